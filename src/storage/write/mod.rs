//! The write path: from an append to its acknowledgement.
//!
//! The [`Appender`] gives a batch its offsets and puts it on its log's route. The [`Committer`] makes
//! the journal's batches durable, and the [`DirectWriter`] those that skip it. `policy.rs` chooses
//! the route.

mod appender;
mod committer;
mod direct;
mod overtaking;
mod policy;
mod rules;

#[cfg(feature = "unstable-internals")]
pub use appender::Appended;
pub use appender::{Appender, Leader};
pub use committer::Committer;
pub use direct::DirectWriter;

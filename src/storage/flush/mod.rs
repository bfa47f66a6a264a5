//! Moves batches from the journal to their segments, and frees the journal behind them.
//!
//! The [`FlushScheduler`] runs rounds. In each, the [`Flusher`] writes every dirty log, and the
//! [`Checkpointer`] syncs them and frees journal files. `policy.rs` says when and how fast, from the
//! numbers that the [`Backlog`] keeps.

mod backlog;
mod checkpointer;
mod flusher;
mod policy;
mod scheduler;

pub use backlog::Backlog;
pub use checkpointer::Checkpointer;
pub use flusher::{Flusher, Urgency};
pub use scheduler::FlushScheduler;

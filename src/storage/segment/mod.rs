//! Segment files and their indexes, in Kafka's format.

mod index;
mod indexer;
mod verifier;
mod walk;
mod writer;

pub use indexer::Indexer;
pub use verifier::{Sound, Verifier};
pub use walk::Walk;

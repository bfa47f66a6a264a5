//! Segment files and their indexes, in Kafka's format.

mod index;
mod indexer;
mod walk;
mod writer;

pub use indexer::Indexer;
pub use walk::Walk;

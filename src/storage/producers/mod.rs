//! Keeps the producers that memory has no room for, in sorted files beside their log's segments.
//!
//! The longest silent go first. A file is written and synced, and one journal entry then gives it to
//! the log and drops its producers from memory, so after any crash each is in one place or the
//! other. Files are merged in the background, and removed when all of their producers have expired.
//!
//! A file's range of ids and its filter rule out most searches, so a new producer costs no read.

mod backlog;
mod evict;
mod file;
mod filter;
mod load;
mod merge;
mod policy;
mod rebuild;
mod refile;
mod registry;
pub mod snapshot;

pub use backlog::ProducerBacklog;
pub use evict::Evictor;
pub use load::ProducerLoader;
pub use merge::Merger;
pub use rebuild::Rebuilder;
pub use refile::Refiler;
pub use registry::FileRegistry;

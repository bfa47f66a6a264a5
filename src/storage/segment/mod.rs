//! Segment files and their indexes, in Kafka's format. Nothing here knows of the journal.
//!
//! Anyone may read a log's files, through [`SegmentFiles`]. Only a [`SegmentWriter`] changes them,
//! and the only way to one is the log's [`WriterLock`].

mod cursor;
mod files;
mod index;
mod indexer;
mod lock;
mod txn_index;
mod write;
mod writer;

pub use cursor::{Bookmark, SegmentCursor};
pub use files::SegmentFiles;
pub use index::IndexReader;
pub use indexer::Indexer;
pub use lock::WriterLock;
pub use txn_index::{is_txn_index_full, read_txn_index};
pub use write::SegmentWrite;
pub use writer::{SegmentWriter, WriteMode, WriterResources};

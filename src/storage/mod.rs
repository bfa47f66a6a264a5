//! The storage engine. A [`Store`] holds one core's logs on one drive.
//!
//! All of it is written against the traits of [`crate::io`], and none of it knows about sockets or
//! other cores. ARCHITECTURE.md has a table of the modules.

#![deny(missing_docs)]

mod cache;
mod checkpoint;
mod commit;
mod decompressor;
mod dir;
mod edit;
mod entry;
mod error;
mod flush;
mod format;
mod gauges;
pub mod identity;
pub mod inspect;
mod journal;
mod lifecycle;
mod local;
mod log;
mod maintenance;
mod pipeline;
mod producers;
mod read;
mod recorder;
pub mod recovery;
mod segment;
mod store;
#[cfg(test)]
mod testing;
mod write;

pub use commit::Commit;
pub use dir::{Levels, Limits, Share, SharedDrive, Stats, Traffic};
pub use error::{Action, Damage, Error, Result};
pub use format::layout::LogId;
pub use format::manifest::Manifest;
pub use local::LocalLog;
#[cfg(test)]
pub use log::Segment;
pub use log::{LogState, Presence, URGENT, Watcher};
pub use maintenance::{DetachedLog, Handover, Transfer, TransferPace};
pub use read::{Found, Read, ReadLimit, Reader};
pub use store::Store;
pub use write::Leader;
#[cfg(feature = "unstable-internals")]
pub use {
    dir::{Admitted, BackgroundBudget},
    edit::{LogRemover, Truncator},
    log::Log,
    maintenance::{Cleaner, Mover, Retention, Scrubber},
    producers::ProducerLoader,
    read::LogReader,
    write::{Appended, Appender},
};

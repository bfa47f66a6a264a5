//! The storage engine: journals, segments, checkpoints, recovery, retention and compaction.
//!
//! A [`Store`] holds one core's logs on one drive. All of it is written against the traits of
//! [`crate::io`], and none of it knows about sockets or other cores.

mod aborted;
mod address;
mod append;
mod cache;
mod checkpoint;
mod commit;
mod compaction;
mod direct;
mod drain;
mod drive;
mod error;
mod expander;
mod files;
mod follower;
pub mod identity;
pub mod inspect;
mod journal;
mod layout;
mod limits;
mod log;
mod lookup;
mod manifest;
pub mod metadata_log;
mod mirror;
mod producers;
mod read;
pub mod recovery;
mod reshape;
mod retention;
mod scan;
mod scrub;
mod segment;
mod space;
mod stats;
mod store;
mod stored;
mod transfer;

pub use append::Leader;
pub use commit::Commit;
pub use drive::SharedDrive;
pub use error::{Damage, Error, Result};
pub use limits::Limits;
pub use log::{Log, LogId, LogState, Presence, URGENT, Watcher};
pub use lookup::Found;
pub use manifest::Manifest;
pub use read::{Read, ReadLimit, Reader};
pub use stats::{Distribution, Levels, Share, Stats, Traffic};
pub use store::Store;
pub use transfer::Transfer;

//! The object store of tiered topics: the calls that reach it, and what its objects hold.
//!
//! | Module | Job |
//! |---|---|
//! | `store` | the four calls, as a thread makes them and as a core awaits them |
//! | `s3`, `credentials`, `directory` | the stores themselves |
//! | `layout`, `objects` | the objects' names and bytes |
//! | `manifest` | a partition's list of segments, and what expires from it |
//! | `survey`, `restore` | reading a store with no cluster's metadata, and copying topics out of it |

mod credentials;
mod directory;
pub mod layout;
pub mod manifest;
pub mod objects;
pub mod restore;
mod s3;
mod store;
pub mod survey;

pub use store::{Bucket, Call, Listing, Reply, Store, ThreadedBucket, open};

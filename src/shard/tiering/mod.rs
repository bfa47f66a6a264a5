//! A leader's upkeep of its partitions in the object store.
//!
//! | Module | Job |
//! |---|---|
//! | `access` | confirms that this broker can read a partition's objects, before it drops its own copy |
//! | `policy` | says when there is something to upload |
//! | `scheduler` | looks at the core's tiered partitions, and runs a few at a time |
//! | `revision` | uploads, expires, and commits the next manifest |
//! | `sweep` | deletes the objects that no manifest will ever name, and those of deleted topics |

mod access;
mod policy;
mod revision;
mod scheduler;
mod sweep;

pub use access::AccessCheck;
pub use scheduler::TieringScheduler;

//! The group coordinator: who is in each consumer group, and how far each group has read.
//!
//! There is one [`Coordinator`] for each partition of `__consumer_offsets`. It has no clock, socket
//! or file: requests and the time go in, and records and replies come out.

mod budget;
mod classic;
mod commit;
mod consumer;
mod coordinator;
mod effects;
mod entry;
mod fetch;
mod host;
mod map;
mod membership;
mod offsets;
mod pending;
mod records;
mod table;
#[cfg(test)]
mod tests;
mod timers;

pub use budget::{Budget, Charge, Claimant, GroupCount};
pub use commit::refuse_txn_offset_commit;
pub use consumer::Pattern;
pub use coordinator::Coordinator;
pub use fetch::refuse_offset_fetch;
pub use host::{Context, Output, Record, Reply, Settings, Time, Token, TopicInfo, Topics};
#[cfg(any(test, feature = "unstable-internals"))]
pub use records::ReplayError;
pub use records::{Change, OffsetCommitKey, OffsetCommitValue, encode as encode_record};

/// The partition of an internal topic that holds a group or a transactional id. It is Kafka's choice, made from
/// Java's hash of the id. `partitions` must be positive.
pub fn partition_for(group_id: &str, partitions: i32) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    group_id.encode_utf16().fold(0, step).checked_abs().unwrap_or(0) % partitions
}

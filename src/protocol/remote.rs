//! What is said and stored about the records that a partition has in an object store.

use super::{Str, Uuid, messages};
use crate::protocol::peer::PartitionKey;

messages! {
    /// Names an object of a partition. No name is written twice with different bytes.
    #[derive(Copy, Eq, Hash)]
    pub struct ObjectId {
        /// The first offset that it is about.
        start: i64,
        leader_epoch: i32,
        /// The revision of the partition's remote log that it was made for.
        revision: u64,
        /// Random.
        nonce: u64,
    }

    /// A remote segment, or a page that lists many. It covers `id.start..end`.
    #[derive(Copy)]
    pub struct RemoteSegment {
        id: ObjectId,
        end: i64,
        bytes: u64,
        /// Its largest timestamp, and the time by which it expires.
        peak_ms: i64,
        newest_ms: i64,
    }

    /// All that the cluster's metadata holds of a partition's remote records, however many they are.
    pub struct RemoteLog {
        /// Rises with each new manifest.
        revision: u64,
        /// How often it has been emptied, after which an offset may mean another record.
        resets: u32,
        manifest: Option<ObjectId>,
        /// No record before this is served from either tier. It may be ahead of the manifest's.
        start: i64,
        end: i64,
        /// The leader epoch of the last batch.
        last_epoch: i32,
        bytes: u64,
        peak_ms: i64,
        /// The segment that expires next.
        oldest: Option<RemoteSegment>,
    }

    /// A leader's change to its partition's remote log.
    pub struct RemoteChange {
        key: PartitionKey,
        start: i64,
        /// It takes the place of the revision before it. `None` moves only the start.
        revised: Option<RemoteLog>,
    }

    /// Makes a new topic one whose records have been copied into the cluster's object store.
    pub struct Restoration {
        name: Str,
        topic_id: Uuid,
        partitions: Vec<RemoteLog>,
    }

    /// Where a tiered partition's bytes are, as its leader sees it.
    pub struct Tiers {
        local_start: i64,
        local_bytes: u64,
        remote_bytes: u64,
        /// About how much is not uploaded yet, and for how long some of it has been due.
        pending_bytes: u64,
        lag_ms: u64,
        /// Why the last upload failed, unless one has succeeded since.
        error: Option<Str>,
    }
}

impl RemoteLog {
    /// Whether the store serves this offset.
    pub fn has(&self, offset: i64) -> bool {
        (self.start..self.end).contains(&offset)
    }

    /// Where a partition starts whose local log starts at `local_start`.
    pub fn log_start(&self, local_start: i64) -> i64 {
        if local_start <= self.end { self.start } else { local_start.max(self.start) }
    }

    /// Every offset before this has been given to a record for good.
    pub fn floor(&self) -> i64 {
        self.start.max(self.end)
    }
}

//! The figures that a core reports.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::io::Distribution;
use crate::protocol::{ApiKey, ErrorCode, Str};
use crate::storage::{Levels, LogId, Share, Stats, Traffic};

/// How many cheap steps a walk takes between looks at the clock.
pub(super) const STRIDE: usize = 64;
const API_SLOTS: usize = ApiKey::ALL[ApiKey::ALL.len() - 1] as usize + 1;

/// The requests that this core's connections have had answered.
#[derive(Clone)]
pub struct Requests {
    /// By API key.
    pub micros: Vec<Distribution>,
    /// Replies that carried an error, by API key and the first code in them.
    pub errors: FxHashMap<(i16, ErrorCode), u64>,
    /// Closed by the broker for a bad request, or for being too slow.
    pub dropped_connections: u64,
}

impl Default for Requests {
    fn default() -> Self {
        let micros = vec![Distribution::default(); API_SLOTS];
        Self { micros, errors: FxHashMap::default(), dropped_connections: 0 }
    }
}

impl Requests {
    /// Counts a request that has been answered.
    pub fn count(&mut self, key: i16, took: Duration) {
        if let Some(micros) = self.micros.get_mut(key as usize) {
            micros.record(took.as_micros() as u64);
        }
    }

    /// Counts a reply that carried an error.
    pub fn count_error(&mut self, key: i16, code: ErrorCode) {
        *self.errors.entry((key, code)).or_default() += 1;
    }
}

/// One core's figures.
pub struct CoreReport {
    /// To other cores.
    pub messages_sent: u64,
    /// Dropped to follow the leaders of unclean elections.
    pub cut_records: u64,
    /// The replicas that have come to it from other cores.
    pub moved_replicas: u64,
    /// `None` if the broker has no object store.
    pub remote: Option<crate::shard::remote::RemoteCounters>,
    /// What its connections have asked.
    pub requests: Requests,
    /// Each share of its memory.
    pub memory: Vec<Share>,
    /// One for each drive that it has opened.
    pub stores: Vec<StoreReport>,
    /// Its partitions.
    pub census: Census,
}

/// One store's figures.
pub struct StoreReport {
    /// An index of the node's roots.
    pub drive: usize,
    /// What it has done since the start.
    pub stats: Stats,
    /// What it holds now.
    pub levels: Levels,
}

/// The partitions that one core owns.
#[derive(Default)]
pub struct Census {
    /// Those that have a replica on this broker.
    pub partitions: u64,
    /// Their logs are damaged.
    pub fenced: u64,
    /// Their drive has failed or is missing.
    pub offline: u64,
    /// Of the tiered ones that it leads: what the object store has.
    pub remote_bytes: u64,
    /// What it has yet to get.
    pub pending_bytes: u64,
    /// The longest that an upload has been due.
    pub upload_lag_ms: u64,
    /// The totals of each topic that has any.
    pub topics: Vec<(Str, Usage)>,
    /// Only if they were asked for, and only those that have been used.
    pub rows: Vec<PartitionReport>,
}

/// The size and traffic of some partitions.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// How many they are.
    pub partitions: u64,
    /// Of their logs.
    pub size_bytes: u64,
    /// Since the start.
    pub traffic: Traffic,
}

impl Usage {
    /// Adds another partition or topic to this one.
    pub fn add(&mut self, other: &Self) {
        self.partitions += other.partitions;
        self.size_bytes += other.size_bytes;
        self.traffic.appended_bytes += other.traffic.appended_bytes;
        self.traffic.appended_records += other.traffic.appended_records;
        self.traffic.fetched_bytes += other.traffic.fetched_bytes;
    }
}

/// One partition's figures.
pub struct PartitionReport {
    /// The partition.
    pub id: LogId,
    /// Its topic's name.
    pub topic: Str,
    /// An index of the node's roots.
    pub drive: usize,
    /// Its size and traffic.
    pub usage: Usage,
    /// The log's first offset.
    pub start: i64,
    /// The offset below which consumers read.
    pub high_watermark: i64,
}

/// Which partitions are reported one by one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    /// No partition.
    None,
    /// Those of the topic with this name.
    Topic(String),
    /// Every partition.
    All,
}

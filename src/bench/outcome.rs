//! What a run measured. It is also the JSON of `corelog bench`, so its names are fixed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::doctor::Ceilings;
use super::latency::Latencies;
use super::{Distribution, Machine, Percentiles, RatePoint, Spread, Trial, Workload};

/// Rates and latencies leave out the warm-up. Bytes are those of values, before compression.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// What the run is called in comparisons.
    #[serde(default)]
    pub name: Option<String>,
    /// Of the generator.
    pub version: String,
    /// When the warm-up ended.
    pub started_unix_ms: u64,
    /// From then to the last acknowledgement; with no producers, to the last record read.
    pub seconds: f64,
    /// Every record acknowledged, in the backlog and the warm-up too.
    pub records_acked: u64,
    /// How far the partitions' ends moved. It is unknown if the run was interrupted.
    pub log_growth_records: Option<u64>,
    /// Those behind the rates: acknowledged after the warm-up, or with no producers, read.
    pub records_measured: u64,
    /// Scheduled, and still waiting when the run ended.
    pub records_unsent: u64,
    pub records_per_s: f64,
    pub mb_per_s: f64,
    /// The bytes of produce requests as sent.
    pub wire_mb_per_s: f64,
    pub requests_per_s: f64,
    /// What the drive takes alone, if it was measured, and the share of its sequential rate that
    /// `wire_mb_per_s` is.
    pub ceiling: Option<Ceilings>,
    pub ceiling_share: Option<f64>,
    pub records_per_batch: f64,
    pub batches_per_request: f64,
    pub partitions_written: u64,
    pub hottest_partition_records: u64,
    pub ack_latency_us: Percentiles,
    pub send_delay_us: Percentiles,
    pub request_latency_us: Percentiles,
    pub end_to_end_latency_us: Option<Percentiles>,
    /// How far the clocks of two workers may have differed, and so that latency be wrong.
    #[serde(default)]
    pub clock_error_us: Option<f64>,
    /// Of all members, if the consumers are in groups.
    #[serde(default)]
    pub commits_per_s: Option<f64>,
    /// By all subscriptions, in the warm-up too.
    pub records_consumed: u64,
    pub consumed_records_per_s: f64,
    pub consumed_mb_per_s: f64,
    /// How long the consumers took to read what was there at the start.
    pub drain_seconds: Option<f64>,
    /// Present if consumers read to the end what this run wrote.
    pub check: Option<Check>,
    /// Failures that were retried, by name.
    pub errors: BTreeMap<String, u64>,
    pub records_retried: u64,
    pub flags: Vec<Flag>,
    /// The main figures over all the repeats, of which this is the middle one.
    pub spread: BTreeMap<String, Spread>,
    /// The rates that a search tried, in order.
    pub search: Vec<Trial>,
    /// The rates that a sweep tried, lowest first.
    #[serde(default)]
    pub sweep: Vec<RatePoint>,
    pub workload: Workload,
    pub machine: Machine,
    pub generator: Generator,
    pub broker: BrokerFacts,
    pub histograms: Latencies<Distribution>,
    pub series: Vec<Second>,
}

impl Outcome {
    pub fn has_flag(&self, kind: FlagKind) -> bool {
        self.flags.iter().any(|flag| flag.kind == kind)
    }

    pub fn set_ceiling(&mut self, ceiling: Ceilings) {
        let share = self.wire_mb_per_s / ceiling.sequential_mb_per_s;
        self.ceiling_share = self.workload.mode.produces().then_some(share);
        self.ceiling = Some(ceiling);
    }

    /// Adds a flag, unless there is one of its kind.
    pub fn raise(&mut self, flag: Flag) {
        if !self.has_flag(flag.kind) {
            self.flags.push(flag);
        }
    }

    /// Whether the checker, if it ran, found nothing wrong.
    pub fn is_clean(&self) -> bool {
        self.check.is_none_or(|check| [check.lost, check.duplicated, check.reordered] == [0; 3])
    }

    /// Whether no further run should follow this one.
    pub fn ends_a_series(&self) -> bool {
        !self.is_clean() || self.has_flag(FlagKind::Interrupted)
    }
}

/// Counts of records, summed over the subscriptions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// Acknowledged and never read.
    pub lost: u64,
    pub duplicated: u64,
    /// Read after a later record of the same producer and partition.
    pub reordered: u64,
    /// Deleted by retention before they could be read. They do not count as lost.
    pub expired: u64,
}

/// A reason to doubt a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    pub kind: FlagKind,
    pub message: String,
}

/// The reasons for which a result may need a caution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlagKind {
    GeneratorLimited,
    RateNotHeld,
    Tmpfs,
    SharedCpus,
    NoCheckpoint,
    LogGrowthDiffers,
    RecordsExpired,
    Interrupted,
    DebugBuild,
    NotSimultaneous,
    TopicNotRemoved,
}

/// What the load generator itself has used, which shows whether it was the limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Generator {
    /// One thread ran on each.
    pub cpus: Vec<usize>,
    /// If the threads were theirs. `cpus` then has only those on this machine.
    #[serde(default)]
    pub workers: Vec<String>,
    pub cpu_seconds: f64,
    /// The share of the time in which the busiest thread was not waiting for a socket or a timer.
    pub busy_share: f64,
}

/// The brokers that were measured, and their settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrokerFacts {
    pub bootstrap: Vec<String>,
    pub brokers: usize,
    /// Of each partition.
    #[serde(default)]
    pub replicas: Option<usize>,
    /// `fsync` or `relaxed`, if the topic's settings tell.
    pub durability: Option<String>,
    /// The settings that a broker of our own was given.
    pub settings: BTreeMap<String, String>,
    /// Every setting of the topic, as the broker reports it.
    pub topic_settings: BTreeMap<String, String>,
    pub produce_version: i16,
    pub fetch_version: i16,
    /// The rest is known only of a local broker.
    pub filesystem: Option<String>,
    pub cpus: Option<Vec<usize>>,
    pub usage: Option<BrokerUsage>,
}

/// What a local broker's process used after the warm-up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BrokerUsage {
    pub cpu_seconds: f64,
    pub cpu_seconds_per_gb: Option<f64>,
    pub cores_busy: f64,
    /// Of the whole machine, so with the kernel's I/O threads and the generator.
    pub machine_cpu_seconds: f64,
    /// Resident, since the process started.
    pub peak_memory_bytes: u64,
    pub memory_bytes: u64,
    /// The most seen, once a second. This and the next are hidden for another user's process.
    pub descriptors: Option<u64>,
    pub disk_bytes_written: Option<u64>,
    /// Bytes written to disk for each byte of produce request.
    pub write_amplification: Option<f64>,
    /// These two come from corelog's metrics.
    pub syncs_per_s: Option<f64>,
    pub checkpoints: Option<u64>,
}

/// What completed in one second of a run. The last may be shorter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Second {
    /// From the end of the warm-up, so negative within it.
    pub second: i64,
    pub seconds: f64,
    pub records_acked: u64,
    pub bytes_acked: u64,
    pub records_consumed: u64,
    pub bytes_consumed: u64,
    pub errors: u64,
    pub ack_latency_us: Percentiles,
    #[serde(default)]
    pub request_latency_us: Percentiles,
    pub end_to_end_latency_us: Option<Percentiles>,
    #[serde(skip)]
    pub histograms: Latencies<Distribution>,
}

//! What happened in a stretch of time, on one thread or summed over several.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::bench::latency::{Histogram, Latencies};

/// The counts and latencies of a stretch of time.
#[derive(Serialize, Deserialize)]
pub struct Tally {
    pub records_acked: u64,
    pub bytes_acked: u64,
    pub commits: u64,
    pub batches_acked: u64,
    pub requests: u64,
    pub wire_bytes: u64,
    pub records_retried: u64,
    pub records_consumed: u64,
    pub bytes_consumed: u64,
    pub errors: BTreeMap<String, u64>,
    #[serde(with = "crate::bench::latency::saved")]
    pub latencies: Latencies<Histogram>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            records_acked: 0,
            bytes_acked: 0,
            commits: 0,
            batches_acked: 0,
            requests: 0,
            wire_bytes: 0,
            records_retried: 0,
            records_consumed: 0,
            bytes_consumed: 0,
            errors: BTreeMap::new(),
            latencies: Latencies::empty(),
        }
    }
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.records_acked += other.records_acked;
        self.bytes_acked += other.bytes_acked;
        self.commits += other.commits;
        self.batches_acked += other.batches_acked;
        self.requests += other.requests;
        self.wire_bytes += other.wire_bytes;
        self.records_retried += other.records_retried;
        self.records_consumed += other.records_consumed;
        self.bytes_consumed += other.bytes_consumed;
        for (name, count) in &other.errors {
            *self.errors.entry(name.clone()).or_default() += count;
        }
        self.latencies.add(&other.latencies);
    }
}

/// Records that `count` records took from one time to another.
#[inline]
pub fn record(histogram: &mut Histogram, from_ns: u64, to_ns: u64, count: usize) {
    let micros = to_ns.saturating_sub(from_ns).div_ceil(1000);
    histogram.record_n(micros, count as u64).expect("the histogram grows");
}

//! How a topic's traffic is shared among its keys, and so among its partitions.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::bench::load::key_bytes;
use crate::bench::{Keys, Workload};
use crate::client::Partitioner;
use crate::io::text;

/// Past this many, generated keys are so light that they count as spread evenly.
const GENERATED_MAX: u32 = 200_000;
const FILE_MAX_BYTES: u64 = 256 << 20;

/// Each key's share of a topic's traffic.
#[derive(Clone, Debug, Default)]
pub struct KeyShares {
    /// Each key with its share of the traffic. What they leave is spread evenly.
    shares: Vec<(Vec<u8>, f64)>,
}

impl KeyShares {
    /// The keys that the load generator draws.
    pub fn generated(workload: &Workload) -> Self {
        let exponent = match workload.keys {
            Keys::None => return Self::default(),
            Keys::Uniform => 0.0,
            Keys::Zipf => workload.zipf_exponent,
        };
        let weight = |key: u32| (f64::from(key) + 1.0).powf(-exponent);
        let total: f64 = (0..workload.key_count).map(weight).sum();
        let keys = 0..workload.key_count.min(GENERATED_MAX);
        Self { shares: keys.map(|key| (key_bytes(key).to_vec(), weight(key) / total)).collect() }
    }

    /// A sample of real traffic: one key a line, as often as it occurs.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = text::read(path, FILE_MAX_BYTES)
            .map_err(Into::into)
            .and_then(|text| Self::parse(&text));
        read.with_context(|| format!("cannot use the keys in {}", path.display()))
    }

    pub(super) fn parse(text: &str) -> anyhow::Result<Self> {
        let mut counts = BTreeMap::<_, u64>::new();
        for key in text.split(['\r', '\n']).filter(|key| !key.trim().is_empty()) {
            *counts.entry(key).or_default() += 1;
        }
        let total: u64 = counts.values().sum();
        ensure!(total > 0, "it has no keys; put one on each line");
        Ok(Self {
            shares: counts
                .into_iter()
                .map(|(key, count)| (key.into(), count as f64 / total as f64))
                .collect(),
        })
    }

    /// The share of the busiest key.
    pub fn hottest(&self) -> f64 {
        self.shares.iter().map(|(_, share)| *share).fold(0.0, f64::max)
    }

    /// Each partition's share, with keys placed as the Java client places them.
    pub fn by_partition(&self, partitions: u32) -> Vec<f64> {
        let unkeyed = (1.0 - self.shares.iter().map(|(_, share)| share).sum::<f64>()).max(0.0);
        let mut shares = vec![unkeyed / f64::from(partitions); partitions as usize];
        for (key, share) in &self.shares {
            shares[Partitioner::Java.partition(Some(key), partitions as i32).unwrap_or(0)
                as usize] += share;
        }
        shares
    }
}

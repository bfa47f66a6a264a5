//! What a seed decides before the first start. Every limit is small, so that a run of a few
//! hundred commits wraps journals, evicts caches, rolls segments and switches routes.

use std::time::Duration;

use corelog::config::Settings;
use fastrand::Rng;

use crate::harness::pick;

/// A kind of sync that the drives can be told to ignore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkippedSync {
    Journal,
    DirectWrite,
    BeforeCheckpoint,
    Directory,
}

/// The most that a topic's settings ever allow the broker to drop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct TopicPlan {
    pub name: String,
    pub policy: Policy,
    pub keys: u16,
    pub relaxed_percent: u8,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub drives: usize,
    pub lives: usize,
    /// The first is never deleted.
    pub topics: Vec<TopicPlan>,
    pub segment_bytes: Vec<u64>,
    pub segment_ms: Vec<u64>,
    pub direct_bytes: Vec<u64>,
    pub value_bytes_max: usize,
    pub latency: Duration,
    /// The usual time between one client's requests.
    pub pause: Duration,
    pub skipped: Option<SkippedSync>,
}

pub const FLUSH_MS: i64 = 20;
pub const JOURNAL_BYTES_PER_CORE: u64 = 1 << 20;

impl Plan {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        Self {
            seed,
            drives: pick(rng, &[1, 1, 1, 2, 3]),
            lives: rng.usize(2..=5),
            topics: (0..rng.usize(1..=3)).map(|index| TopicPlan::new(index, rng)).collect(),
            segment_bytes: vec![1 << 10, 8 << 10, 8 << 10, 50_000, 1 << 20],
            segment_ms: vec![20, 200, 1 << 30, 1 << 30],
            direct_bytes: vec![1, 500, 2000, 8000, 1 << 30],
            value_bytes_max: pick(rng, &[40, 300, 2000, 9000]),
            latency: Duration::from_micros(pick(rng, &[50, 200, 200, 600])),
            pause: Duration::from_micros(pick(rng, &[500, 2000, 8000])),
            skipped: None,
        }
    }

    /// Narrows the plan so that no other sync of a segment can be mistaken for this one.
    pub fn leading_to(mut self, sync: SkippedSync) -> Self {
        if matches!(sync, SkippedSync::DirectWrite | SkippedSync::BeforeCheckpoint) {
            (self.segment_bytes, self.segment_ms) = (vec![1 << 30], vec![1 << 30]);
            self.direct_bytes = vec![if sync == SkippedSync::DirectWrite { 1 } else { 1 << 30 }];
        }
        self
    }

    /// The broker's settings for one start.
    pub fn settings(&self, cores: usize, rng: &mut Rng) -> Settings {
        let milliseconds =
            |rng: &mut Rng, choices: &[u64]| Duration::from_millis(pick(rng, choices));
        Settings {
            journal_max_bytes: Some(JOURNAL_BYTES_PER_CORE * cores as u64),
            journal_direct_bytes: pick(rng, &self.direct_bytes),
            checkpoint_interval: milliseconds(rng, &[10, 60, 1000]),
            tail_cache_bytes: pick(rng, &[0, 16 << 10, 1 << 20]),
            disk_reserve_bytes: Some(pick(rng, &[128 << 10, 1 << 20])),
            retention_check_interval: milliseconds(rng, &[10, 100]),
            cleaner_backoff: milliseconds(rng, &[10, 100]),
            max_producers_per_partition: pick(rng, &[1, 1, 4, 10_000]),
            offsets_topic_partitions: 2,
            offsets_topic_segment_bytes: 1 << 10,
            ..Settings::default()
        }
    }

    /// A topic's settings, at its creation or at a change.
    pub fn topic_settings(&self, topic: &TopicPlan, rng: &mut Rng) -> Vec<(&'static str, String)> {
        let Policy { compact, delete_retention_ms, retention_ms, retention_bytes } = topic.policy;
        let compact = compact && rng.u8(..8) > 0;
        let relaxed = rng.u8(..100) < topic.relaxed_percent;
        vec![
            ("durability", if relaxed { "relaxed" } else { "fsync" }.into()),
            ("flush.ms", FLUSH_MS.to_string()),
            ("segment.bytes", pick(rng, &self.segment_bytes).to_string()),
            ("segment.ms", pick(rng, &self.segment_ms).to_string()),
            ("index.interval.bytes", pick(rng, &[0, 500, 4096]).to_string()),
            ("cleanup.policy", if compact { "compact,delete" } else { "delete" }.into()),
            ("min.cleanable.dirty.ratio", pick(rng, &["0.01", "0.5"]).into()),
            ("delete.retention.ms", delete_retention_ms.to_string()),
            ("retention.ms", retention_ms.unwrap_or(-1).to_string()),
            ("retention.bytes", retention_bytes.map_or(-1, |bytes| bytes as i64).to_string()),
        ]
    }
}

impl TopicPlan {
    fn new(index: usize, rng: &mut Rng) -> Self {
        let compact = rng.u8(..3) == 0;
        let policy = Policy {
            compact,
            delete_retention_ms: pick(rng, &[0, 30]),
            retention_ms: pick(rng, &[None, None, None, Some(40), Some(300)]),
            // The model does not know the size of a compacted log.
            retention_bytes: pick(rng, &[None, None, None, Some(20_000)]).filter(|_| !compact),
        };
        let (keys, relaxed_percent) = (pick(rng, &[3, 20, 300]), pick(rng, &[0, 0, 0, 50, 100]));
        Self { name: format!("topic{index}"), policy, keys, relaxed_percent }
    }
}

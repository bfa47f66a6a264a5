//! One point of a sweep: its repeats, boiled down.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::bench::{BrokerUsage, FlagKind, MB, Outcome};

/// One figure over the repeats of a point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let crate::bench::Spread { median, min, max, .. } =
            crate::bench::Spread::of(values.collect())?;
        Some(Self { median, min, max })
    }
}

/// What is varied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub partitions: u32,
    pub producers: u32,
    /// Unknown for a broker that is not ours.
    pub cores: Option<usize>,
    pub record_bytes: usize,
}

impl Shape {
    /// Whether the two differ in nothing but their partitions.
    pub fn is_in_series_of(self, other: Self) -> bool {
        self == Self { partitions: self.partitions, ..other }
    }
}

/// One repeat of a point.
pub struct Trial {
    pub flat_out: Outcome,
    pub at_need: Option<Outcome>,
    /// At full speed with the subscriptions reading, and with one that catches up.
    pub followed: Option<Outcome>,
    pub catching_up: Option<Outcome>,
    pub restart: Option<Duration>,
}

/// The figures are of the load at full speed. Those of the broker's process are known only for a
/// local one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    #[serde(flatten)]
    pub shape: Shape,
    pub repeats: usize,
    pub mb_per_s: Spread,
    pub records_per_s: Spread,
    pub ack_p50_ms: Spread,
    pub ack_p99_ms: Spread,
    pub batch_bytes: Spread,
    pub cores_busy: Option<Spread>,
    pub cpu_seconds_per_gb: Option<Spread>,
    pub peak_memory_bytes: Option<Spread>,
    pub descriptors: Option<Spread>,
    pub syncs_per_s: Option<Spread>,
    pub write_amplification: Option<Spread>,
    /// From `kill -9` under load to serving again.
    pub restart_seconds: Option<Spread>,
    pub generator_limited: bool,
    /// What it ran on.
    pub brokers: usize,
    pub replicas: usize,
    /// Bytes in the log for each byte of values.
    pub stored_per_byte: Option<f64>,
    pub with_consumers: Option<WithConsumers>,
    pub at_need: Option<AtNeed>,
    pub cautions: BTreeSet<String>,
}

/// The same point at full speed while it is read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WithConsumers {
    pub subscriptions: u32,
    /// What was both written, and read by each subscription.
    pub mb_per_s: Spread,
    pub cpu_seconds_per_gb: Option<Spread>,
    /// What one consumer reads of a backlog while the producers write.
    pub catch_up_mb_per_s: Option<Spread>,
}

impl WithConsumers {
    fn of(trials: &[Trial]) -> Option<Self> {
        let followed = || trials.iter().filter_map(|trial| trial.followed.as_ref());
        let catch_up = |trial: &Trial| {
            let outcome = trial.catching_up.as_ref()?;
            Some(outcome.workload.backlog_bytes as f64 / MB / outcome.drain_seconds?.max(1e-3))
        };
        Some(Self {
            subscriptions: followed().next()?.workload.subscriptions,
            mb_per_s: Spread::of(followed().map(followed_mb_per_s))?,
            cpu_seconds_per_gb: Spread::of(
                followed().filter_map(|it| usage(it)?.cpu_seconds_per_gb),
            ),
            catch_up_mb_per_s: Spread::of(trials.iter().filter_map(catch_up)),
        })
    }
}

/// The rate that producers and consumers both kept.
pub fn followed_mb_per_s(outcome: &Outcome) -> f64 {
    match outcome.workload.mode.consumes() {
        true => outcome
            .mb_per_s
            .min(outcome.consumed_mb_per_s / f64::from(outcome.workload.subscriptions)),
        false => outcome.mb_per_s,
    }
}

/// The same point at the planned rate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AtNeed {
    /// Whether every repeat kept up.
    pub held: bool,
    pub ack_p99_ms: Spread,
    pub batch_bytes: Spread,
    /// Bytes in the log, and bytes written to the drive, for each byte of values.
    pub stored_per_byte: f64,
    pub written_per_byte: Option<f64>,
}

fn usage(outcome: &Outcome) -> Option<&BrokerUsage> {
    outcome.broker.usage.as_ref()
}

fn batch_bytes(outcome: &Outcome) -> f64 {
    outcome.records_per_batch * outcome.workload.record_bytes as f64
}

fn stored_per_byte(outcome: &Outcome) -> f64 {
    outcome.wire_mb_per_s / outcome.mb_per_s.max(1e-9)
}

fn p99_ms(outcome: &Outcome) -> f64 {
    outcome.ack_latency_us.p99 as f64 / 1e3
}

impl Point {
    pub fn of(shape: Shape, trials: &[Trial]) -> Self {
        let outcomes = || trials.iter().map(|trial| &trial.flat_out);
        let spread =
            |figure: fn(&Outcome) -> f64| Spread::of(outcomes().map(figure)).unwrap_or_default();
        let of_broker = |figure: fn(&BrokerUsage) -> Option<f64>| {
            Spread::of(outcomes().filter_map(usage).filter_map(figure))
        };
        // One message of each kind, because they carry figures that differ between repeats.
        let mut flags: Vec<_> = outcomes().flat_map(|outcome| &outcome.flags).collect();
        flags.sort_by_key(|flag| flag.kind as u8);
        flags.dedup_by_key(|flag| flag.kind);
        Self {
            shape,
            repeats: trials.len(),
            mb_per_s: spread(|outcome| outcome.mb_per_s),
            records_per_s: spread(|outcome| outcome.records_per_s),
            ack_p50_ms: spread(|outcome| outcome.ack_latency_us.p50 as f64 / 1e3),
            ack_p99_ms: spread(p99_ms),
            batch_bytes: spread(batch_bytes),
            cores_busy: of_broker(|usage| Some(usage.cores_busy)),
            cpu_seconds_per_gb: of_broker(|usage| usage.cpu_seconds_per_gb),
            peak_memory_bytes: of_broker(|usage| Some(usage.peak_memory_bytes as f64)),
            descriptors: of_broker(|usage| usage.descriptors.map(|count| count as f64)),
            syncs_per_s: of_broker(|usage| usage.syncs_per_s),
            write_amplification: of_broker(|usage| usage.write_amplification),
            restart_seconds: Spread::of(
                trials.iter().filter_map(|trial| Some(trial.restart?.as_secs_f64())),
            ),
            generator_limited: outcomes()
                .any(|outcome| outcome.has_flag(FlagKind::GeneratorLimited)),
            brokers: outcomes().next().map_or(1, |it| it.broker.brokers),
            replicas: outcomes().next().and_then(|it| it.broker.replicas).unwrap_or(1),
            stored_per_byte: Some(spread(stored_per_byte).median),
            with_consumers: WithConsumers::of(trials),
            at_need: AtNeed::of(
                &trials.iter().filter_map(|trial| trial.at_need.as_ref()).collect::<Vec<_>>(),
            ),
            cautions: flags.into_iter().map(|flag| flag.message.clone()).collect(),
        }
    }

    /// What to expect at a rate, when the sweep ran `at_need` at `swept`. A run at a higher rate
    /// stands in for a lower one, and full speed for any other.
    pub fn at_rate(&self, mb_per_s: f64, swept: Option<f64>) -> AtNeed {
        let stands_in = |it: &&AtNeed| {
            swept.is_none_or(|swept| swept == mb_per_s || (it.held && swept > mb_per_s))
        };
        self.at_need.as_ref().filter(stands_in).cloned().unwrap_or_else(|| {
            let stored_per_byte = self
                .stored_per_byte
                .or(self.at_need.as_ref().map(|it| it.stored_per_byte))
                .unwrap_or(1.0);
            AtNeed {
                held: mb_per_s <= self.mb_per_s.min,
                ack_p99_ms: self.ack_p99_ms,
                batch_bytes: self.batch_bytes,
                stored_per_byte,
                written_per_byte: self.write_amplification.map(|it| it.median * stored_per_byte),
            }
        })
    }
}

impl AtNeed {
    fn of(outcomes: &[&Outcome]) -> Option<Self> {
        let spread = |figure: fn(&Outcome) -> f64| Spread::of(outcomes.iter().copied().map(figure));
        let stored_per_byte = spread(stored_per_byte)?.median;
        let amplification =
            outcomes.iter().filter_map(|outcome| usage(outcome)?.write_amplification);
        Some(Self {
            held: outcomes.iter().all(|outcome| !outcome.has_flag(FlagKind::RateNotHeld)),
            ack_p99_ms: spread(p99_ms)?,
            batch_bytes: spread(batch_bytes)?,
            stored_per_byte,
            written_per_byte: Spread::of(amplification)
                .map(|spread| spread.median * stored_per_byte),
        })
    }
}

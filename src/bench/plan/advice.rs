//! Answers a need from measured points. It runs nothing, and never looks beyond the counts that
//! were measured.

use serde::Serialize;

use super::point::{AtNeed, Point};
use super::{ClusterAdvice, KeyShares, Need, Plan, cluster, verdict};
use crate::bench::MB;

/// A broker or a consumer is planned to be at most this busy.
pub(super) const LOAD_MAX: f64 = 0.8;
pub(super) const DAY_SECONDS: f64 = 86_400.0;

/// Whether a figure was measured or worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Measured,
    /// Worked out from measurements: between two points, or over a longer time.
    Extrapolated,
    /// Worked out by a formula.
    Reckoned,
}

/// A number in the advice, with how it is known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Figure {
    pub value: f64,
    pub basis: Basis,
}

fn extrapolated(value: f64) -> Figure {
    Figure { value, basis: Basis::Extrapolated }
}

/// Something that can keep a broker from meeting a need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    BrokerCpu,
    Drive,
    /// The broker's throughput, where nothing says what limits it.
    Broker,
    /// The broker went at least this fast.
    Generator,
    Latency,
    Consumers,
    DiskSpace,
    Network,
    /// Fewer nodes would carry the load, but not hold the replicas or a majority.
    Replicas,
}

/// How many times today's need a resource can carry.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Headroom {
    pub resource: Resource,
    pub times_today: f64,
}

/// One partition count at the planned rate.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub partitions: u32,
    /// What stops it from meeting the need, if anything does.
    pub fails_on: Option<Resource>,
    pub capacity_mb_per_s: Figure,
    pub ack_p99_ms: Figure,
    pub batch_bytes: Figure,
    pub hottest_partition_mb_per_s: Figure,
    pub hottest_core_mb_per_s: Option<Figure>,
    pub busiest_consumer_mb_per_s: Figure,
    pub idle_consumers: u32,
    pub disk_bytes: Option<Figure>,
    pub daily_write_bytes: Option<Figure>,
    /// Tightest first.
    pub headroom: Vec<Headroom>,
}

/// The partition count that a need calls for, and the reasons.
#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    /// `None` if no count meets the need.
    pub partitions: Option<u32>,
    /// The least and the most of the unbroken range around it that works too.
    pub range: Option<(u32, u32)>,
    /// The recommended count, or else the one that comes nearest.
    pub details: Candidate,
    pub hottest_key_share: f64,
    /// The same in sentences, the answer first.
    pub verdict: Vec<String>,
    /// Runs the recommended load.
    pub check_command: Option<String>,
    /// The rest is about the brokers that were measured. This is about those to buy.
    pub cluster: Option<ClusterAdvice>,
}

/// `keys` are the need's. The points were measured with the keys of the plan's workload.
pub fn advise(plan: &Plan, keys: &KeyShares, broker_flags: &str) -> Option<Advice> {
    let (need, first) = (plan.need.as_ref()?, plan.points.first()?);
    let at_rate = |point: &Point| point.at_rate(need.planned_mb_per_s(), plan.swept_need_mb_per_s);
    let at_need = Vec::from_iter(plan.first_series().iter().map(at_rate));
    let series = Vec::from_iter(plan.first_series().iter().zip(&at_need));
    let estimator = Estimator {
        plan,
        need,
        series: &series,
        keys,
        measured_keys: &KeyShares::generated(&plan.workload),
    };
    let candidates: Vec<_> =
        counts(need, &series).into_iter().map(|count| estimator.candidate(count)).collect();

    // Every core and every consumer should have a partition, and the consumers equally many.
    let consumers = need.consumers.unwrap_or(1);
    let preference = |it: &Candidate| {
        let covers = it.partitions >= consumers.max(first.shape.cores.unwrap_or(1) as u32);
        (
            !covers,
            !it.partitions.is_multiple_of(consumers),
            if covers { i64::from(it.partitions) } else { -i64::from(it.partitions) },
        )
    };
    let works = |it: &&Candidate| it.fails_on.is_none();
    let best = candidates
        .iter()
        .enumerate()
        .filter(|(_, it)| works(it))
        .min_by_key(|(_, it)| preference(it));
    let range = best.map(|(index, best)| {
        let least = candidates[..index].iter().rev().take_while(works).last().unwrap_or(best);
        (
            least.partitions,
            candidates[index..].iter().take_while(works).last().unwrap_or(best).partitions,
        )
    });
    let nearness = |it: &Candidate| match it.fails_on {
        Some(Resource::Latency) => f64::from(u32::MAX) - it.ack_p99_ms.value,
        _ => it
            .headroom
            .iter()
            .find(|it| it.resource != Resource::DiskSpace)
            .map_or(0.0, |it| it.times_today),
    };
    let nearest = || candidates.iter().rev().max_by(|a, b| nearness(a).total_cmp(&nearness(b)));
    let details = best.map(|(_, best)| best).or_else(nearest)?.clone();
    let partitions = best.map(|(_, best)| best.partitions);
    let check_command =
        partitions.map(|count| verdict::check_command(plan, need, count, broker_flags));
    let mut advice = Advice {
        partitions,
        range,
        details,
        hottest_key_share: keys.hottest(),
        verdict: Vec::new(),
        check_command,
        cluster: cluster::advise(plan, need, keys.hottest()),
    };
    advice.verdict = verdict::sentences(plan, need, &advice);
    Some(advice)
}

/// The measured counts, and between them those that divide well.
fn counts(need: &Need, series: &[(&Point, &AtNeed)]) -> Vec<u32> {
    let mut counts: Vec<_> = series.iter().map(|(point, _)| point.shape.partitions).collect();
    let (Some(&least), Some(&most)) = (counts.first(), counts.last()) else { return counts };
    let round = (0..20).flat_map(|power| [1 << power, 3 << power]);
    let between =
        round.flat_map(|count: u32| [count, count.saturating_mul(need.consumers.unwrap_or(1))]);
    counts.extend(between.filter(|count| (least..most).contains(count)));
    counts.sort_unstable();
    counts.dedup();
    counts
}

struct Estimator<'a> {
    plan: &'a Plan,
    need: &'a Need,
    series: &'a [(&'a Point, &'a AtNeed)],
    keys: &'a KeyShares,
    measured_keys: &'a KeyShares,
}

/// The largest sum when partitions are dealt to cores in turn.
fn hottest_core(shares: &[f64], cores: usize) -> f64 {
    (0..cores).map(|core| shares.iter().skip(core).step_by(cores).sum()).fold(0.0, f64::max)
}

/// The largest sum under the range assignor, the clients' default.
fn busiest_consumer(shares: &[f64], consumers: usize) -> f64 {
    let (each, longer) = (shares.len() / consumers, shares.len() % consumers);
    let (long, short) = shares.split_at(longer * (each + 1));
    long.chunks(each + 1)
        .chain(short.chunks(each.max(1)))
        .map(|range| range.iter().sum())
        .fold(0.0, f64::max)
}

/// How many times today's rate each limit allows, the tightest first.
fn headroom(limits: [Option<(Resource, f64)>; 3], mb_per_s: f64) -> Vec<Headroom> {
    let limits = limits.into_iter().flatten();
    let mut headroom = Vec::from_iter(
        limits.map(|(resource, most)| Headroom { resource, times_today: most / mb_per_s }),
    );
    headroom.sort_by(|a, b| a.times_today.total_cmp(&b.times_today));
    headroom
}

impl Estimator<'_> {
    fn candidate(&self, partitions: u32) -> Candidate {
        let above = self.series.partition_point(|(point, _)| point.shape.partitions < partitions);
        let measured = self.series[above].0.shape.partitions == partitions;
        let (low, high) = (self.series[above - usize::from(!measured)], self.series[above]);
        let log = |count: u32| f64::from(count).ln();
        let (from, to) = (log(low.0.shape.partitions), log(high.0.shape.partitions));
        let weight = if measured { 0.0 } else { (log(partitions) - from) / (to - from) };
        let between = |figure: &dyn Fn(&Point, &AtNeed) -> f64| Figure {
            value: figure(low.0, low.1) * (1.0 - weight) + figure(high.0, high.1) * weight,
            basis: if measured { Basis::Measured } else { Basis::Extrapolated },
        };

        let is_swept_rate =
            self.plan.swept_need_mb_per_s.is_none_or(|it| it == self.need.planned_mb_per_s());
        let is_measured = is_swept_rate && low.0.at_need.is_some();
        let at_rate =
            |figure: Figure| if is_measured { figure } else { extrapolated(figure.value) };

        let (need, rate, shares) =
            (self.need, self.need.planned_mb_per_s(), self.keys.by_partition(partitions));
        let cores = low.0.shape.cores;
        let mut capacity = between(&|point, _| point.mb_per_s.min);
        let skew = cores.map_or(1.0, |cores| {
            hottest_core(&shares, cores)
                / hottest_core(&self.measured_keys.by_partition(partitions), cores)
        });
        if skew > 1.01 {
            capacity = extrapolated(capacity.value / skew);
        }
        let consumer_share =
            busiest_consumer(&shares, need.consumers.unwrap_or(partitions) as usize);
        let stored = between(&|_, at_need| at_need.stored_per_byte).value;
        let kept = [need.retention, need.topology.local_retention].into_iter().flatten().min();
        let disk_bytes = kept.map(|kept| rate * MB * stored * kept.as_secs_f64());
        let written = low
            .1
            .written_per_byte
            .map(|_| between(&|_, at_need| at_need.written_per_byte.unwrap_or(0.0)).value);

        let broker = limit_of(if weight < 0.5 { low.0 } else { high.0 });
        let limits = [
            Some((broker, capacity.value)),
            need.consumer_mb_per_s.map(|each| (Resource::Consumers, each / consumer_share)),
            disk_bytes
                .zip(self.plan.disk_free_bytes)
                .map(|(bytes, free)| (Resource::DiskSpace, rate * free as f64 / bytes)),
        ];
        let headroom = headroom(limits, need.mb_per_s);
        // Disk space is the same at every count, so it is reported and rules none out.
        let short = headroom.iter().find(|it| {
            it.resource != Resource::DiskSpace && it.times_today * LOAD_MAX < need.growth
        });
        let slow = need
            .p99_ms
            .is_some_and(|limit| between(&|_, at_need| at_need.ack_p99_ms.max).value > limit);
        let behind = !(low.1.held && high.1.held);
        Candidate {
            partitions,
            fails_on: short
                .map(|it| it.resource)
                .or(behind.then_some(broker))
                .or(slow.then_some(Resource::Latency)),
            capacity_mb_per_s: capacity,
            ack_p99_ms: at_rate(between(&|_, at_need| at_need.ack_p99_ms.median)),
            batch_bytes: at_rate(between(&|_, at_need| at_need.batch_bytes.median)),
            hottest_partition_mb_per_s: extrapolated(
                rate * shares.iter().copied().fold(0.0, f64::max),
            ),
            hottest_core_mb_per_s: cores
                .map(|cores| extrapolated(rate * hottest_core(&shares, cores))),
            busiest_consumer_mb_per_s: extrapolated(rate * consumer_share),
            idle_consumers: need.consumers.unwrap_or(0).saturating_sub(partitions),
            disk_bytes: disk_bytes.map(extrapolated),
            daily_write_bytes: written
                .map(|written| extrapolated(rate * MB * written * DAY_SECONDS)),
            headroom,
        }
    }
}

/// What held a point back at full speed.
fn limit_of(point: &Point) -> Resource {
    let usable = point.shape.cores.map(|cores| cores.min(point.shape.partitions as usize) as f64);
    match point.cores_busy.zip(usable) {
        Some((busy, usable)) if busy.median >= 0.85 * usable => Resource::BrokerCpu,
        _ if point.generator_limited => Resource::Generator,
        Some(_) => Resource::Drive,
        None => Resource::Broker,
    }
}

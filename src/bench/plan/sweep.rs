//! Runs the points of a plan, each repeat on a fresh broker or a fresh topic.

use std::time::{Duration, Instant};

use super::model::{Costs, ModelCheck, representative};
use super::point::{Point, Shape, Spread, Trial, followed_mb_per_s};
use super::{Need, Plan};
use crate::bench::load::STAMP_BYTES;
use crate::bench::{
    self, FlagKind, MB, Machine, Mode, Outcome, Progress, Scratch, Target, Workload,
};
use crate::client::{Cluster, Interrupt};

/// A workload, and the values of each dimension to run it at.
pub struct Sweep {
    pub workload: Workload,
    pub partitions: Vec<u32>,
    pub producers: Vec<u32>,
    /// Empty for all of the broker's CPUs.
    pub cores: Vec<usize>,
    pub record_bytes: Vec<usize>,
    pub repeats: usize,
    pub subscriptions: u32,
    pub need: Option<Need>,
}

/// How far a sweep has come.
pub struct Step {
    pub shape: Shape,
    /// Counted from one, over all points and repeats.
    pub trial: usize,
    pub trials: usize,
    pub time_left: Duration,
}

/// Gives brokers with that many cores and nodes, and their processes if they are ours.
type Start<'a> = &'a dyn Fn(Option<usize>, usize) -> anyhow::Result<(Target, Option<Scratch>)>;

impl Sweep {
    /// The series of the first producers, cores and record size comes first. It answers the need.
    fn shapes(&self) -> Vec<Shape> {
        let mut partitions = self.partitions.clone();
        partitions.sort_unstable();
        partitions.dedup();
        let cores: Vec<_> = self
            .cores
            .iter()
            .copied()
            .map(Some)
            .chain(self.cores.is_empty().then_some(None))
            .collect();
        let mut shapes = Vec::new();
        for &record_bytes in &self.record_bytes {
            for (&cores, &producers) in
                cores.iter().flat_map(|cores| self.producers.iter().map(move |it| (cores, it)))
            {
                shapes.extend(partitions.iter().map(|&partitions| Shape {
                    partitions,
                    producers,
                    cores,
                    record_bytes,
                }));
            }
        }
        shapes
    }

    fn workload(&self, shape: Shape) -> Workload {
        let Shape { partitions, producers, record_bytes, .. } = shape;
        Workload { partitions: Some(partitions), producers, record_bytes, ..self.workload.clone() }
    }

    /// `None` if nothing reads, or the records are too small for the consumers' check.
    fn with_consumers(&self, workload: &Workload) -> Option<Workload> {
        let reads = self.subscriptions > 0 && workload.record_bytes >= STAMP_BYTES;
        let subscriptions = self.subscriptions;
        reads.then(|| Workload {
            mode: Mode::EndToEnd,
            consumers: 1,
            subscriptions,
            ..workload.clone()
        })
    }

    /// The plan before any point. It fails if some point could not be run.
    pub fn begin(&self) -> anyhow::Result<Plan> {
        let shapes = self.shapes();
        for workload in shapes.iter().map(|shape| self.workload(*shape)) {
            self.with_consumers(&workload).unwrap_or(workload).validate()?;
        }
        Ok(Plan {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            machine: Machine::describe(),
            workload: Workload { partitions: None, ..self.workload(shapes[0]) },
            swept_need_mb_per_s: self.need.as_ref().map(Need::planned_mb_per_s),
            need: self.need.clone(),
            ..Plan::default()
        })
    }

    /// Adds each point to `plan` as it is finished, so that an error or an interruption keeps
    /// those before it.
    pub fn run(
        &self,
        plan: &mut Plan,
        start: Start<'_>,
        show: &mut dyn FnMut(&Step),
        cancel: &Interrupt,
    ) -> anyhow::Result<()> {
        let (shapes, started) = (self.shapes(), Instant::now());
        let (trials, mut done) = (shapes.len() * self.repeats, 0);
        let runs = 1 + u32::from(self.need.is_some()) + 2 * self.subscriptions.min(1);
        let mut each = (self.workload.warmup + self.workload.duration.unwrap_or_default()) * runs;
        for &shape in &shapes {
            let mut repeats = Vec::new();
            let mut measured = shape;
            for _ in 0..self.repeats {
                let (due, trial) = (Instant::now() + each * (trials - done) as u32, done + 1);
                let mut tick = |_: Progress<'_>| {
                    show(&Step {
                        shape,
                        trial,
                        trials,
                        time_left: due.saturating_duration_since(Instant::now()),
                    });
                };
                let (target, scratch) = start(shape.cores, 1)?;
                plan.disk_free_bytes =
                    plan.disk_free_bytes.or(scratch.as_ref().map(|scratch| scratch.free_bytes));
                let need = self.need.as_ref().filter(|_| shape.is_in_series_of(shapes[0]));
                match self.trial((shape, need), (target, scratch), &mut tick, cancel) {
                    _ if cancel.check().is_err() => return Ok(()),
                    trial => repeats.push(trial?),
                }
                measured.cores =
                    shape.cores.or(repeats[0].flat_out.broker.cpus.as_ref().map(Vec::len));
                done += 1;
                each = started.elapsed() / done as u32;
            }
            plan.points.push(Point::of(measured, &repeats));
        }
        plan.complete = true;
        Ok(())
    }

    /// Predicts a cluster of as many nodes as replicas from the sweep, and runs it where the one
    /// temporary broker ran. `None` if there was no such broker, or there are no replicas.
    pub fn check_model(
        &self,
        plan: &Plan,
        start: Start<'_>,
        show: &mut dyn FnMut(Progress<'_>),
        cancel: &Interrupt,
    ) -> anyhow::Result<Option<ModelCheck>> {
        let nodes = self.workload.replication_factor.unwrap_or(1) as usize;
        let is_wanted = (2..=5).contains(&nodes) && plan.complete && plan.disk_free_bytes.is_some();
        let point = representative(plan.first_series(), nodes as u32).filter(|_| is_wanted);
        let Some((point, costs)) = point.and_then(|it| Some((it, Costs::of(it)?))) else {
            return Ok(None);
        };
        let workload = self.workload(point.shape);
        let workload = self.with_consumers(&workload).unwrap_or(workload);
        let subscriptions = point.with_consumers.as_ref().map_or(0, |it| it.subscriptions);
        let predicted_mb_per_s = costs.shared_mb_per_s(nodes as f64, subscriptions.into());
        let mut rates = Vec::new();
        for _ in 0..self.repeats {
            let (target, _scratch) = start(self.cores.first().copied(), nodes)?;
            rates.push(followed_mb_per_s(&bench::run(&target, &workload, show, cancel)?));
            cancel.check()?;
        }
        Ok(Spread::of(rates.into_iter()).map(|measured_mb_per_s| ModelCheck {
            nodes,
            partitions: point.shape.partitions,
            predicted_mb_per_s,
            measured_mb_per_s,
            error: predicted_mb_per_s / measured_mb_per_s.median.max(1e-9) - 1.0,
        }))
    }

    /// Brokers that are too few for the replicas are measured with as many as they can hold.
    fn fitted(&self, shape: Shape, target: &Target) -> anyhow::Result<Workload> {
        let mut workload = self.workload(shape);
        let brokers = Cluster::connect(&target.bootstrap, &target.security, workload.timeout)?
            .brokers()
            .len();
        if workload.replication_factor.is_some_and(|asked| asked as usize > brokers) {
            workload.replication_factor = Some(brokers as i16);
            workload.topic_settings.remove("min.insync.replicas");
        }
        Ok(workload)
    }

    fn trial(
        &self,
        (shape, need): (Shape, Option<&Need>),
        (target, mut scratch): (Target, Option<Scratch>),
        tick: &mut dyn FnMut(Progress<'_>),
        cancel: &Interrupt,
    ) -> anyhow::Result<Trial> {
        let mut run = |workload: Workload| -> anyhow::Result<Outcome> {
            let outcome = bench::run(&target, &workload, tick, cancel)?;
            anyhow::ensure!(
                !outcome.has_flag(FlagKind::LogGrowthDiffers),
                "the broker does not hold what it acknowledged"
            );
            Ok(outcome)
        };
        let rate = need.map(|need| need.planned_mb_per_s() * MB / shape.record_bytes as f64);
        let base = self.fitted(shape, &target)?;
        let read = self.with_consumers(&base);
        let at_need =
            rate.map(|_| run(Workload { rate, ..read.clone().unwrap_or_else(|| base.clone()) }));
        let (at_need, followed) = (at_need.transpose()?, read.map(&mut run).transpose()?);
        let catching_up = followed
            .as_ref()
            .map(|it| run(catch_up(it, rate, target.disk_cap_bytes)))
            .transpose()?;
        // The topic stays on a broker of our own, so that the restart has it to recover.
        let flat_out = run(Workload { keep_topic: scratch.is_some(), ..base })?;
        let restart = scratch.as_mut().map(Scratch::restart).transpose()?;
        Ok(Trial { flat_out, at_need, followed, catching_up, restart })
    }
}

/// One consumer reads a backlog of half of what `followed` wrote, while producers keep the need's
/// rate, or at most a quarter of full speed.
fn catch_up(followed: &Outcome, rate: Option<f64>, disk_cap_bytes: Option<u64>) -> Workload {
    let written = followed.records_measured * followed.workload.record_bytes as u64;
    Workload {
        mode: Mode::Backlog,
        subscriptions: 1,
        backlog_bytes: (written / 2).min(disk_cap_bytes.unwrap_or(u64::MAX) / 16).max(1),
        rate: Some(rate.unwrap_or(f64::MAX).min(followed.records_per_s / 4.0).max(1.0)),
        warmup: Duration::ZERO,
        duration: None,
        ..followed.workload.clone()
    }
}

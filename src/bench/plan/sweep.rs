//! Runs the points of a plan, each repeat on a fresh broker or a fresh topic.

use std::time::{Duration, Instant};

use super::point::{Point, Shape, Trial};
use super::{Need, Plan};
use crate::bench::{self, FlagKind, MB, Machine, Outcome, Progress, Scratch, Target, Workload};
use crate::client::Interrupt;

/// A workload, and the values of each dimension to run it at.
pub struct Sweep {
    pub workload: Workload,
    pub partitions: Vec<u32>,
    pub producers: Vec<u32>,
    /// Empty for all of the broker's CPUs.
    pub cores: Vec<usize>,
    pub record_bytes: Vec<usize>,
    pub repeats: usize,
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

/// Gives a broker with that many cores, and its process if it is ours.
type Start<'a> = &'a dyn Fn(Option<usize>) -> anyhow::Result<(Target, Option<Scratch>)>;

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

    /// The plan before any point. It fails if some point could not be run.
    pub fn begin(&self) -> anyhow::Result<Plan> {
        let shapes = self.shapes();
        shapes.iter().try_for_each(|shape| self.workload(*shape).validate())?;
        Ok(Plan {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            machine: Machine::describe(),
            workload: Workload { partitions: None, ..self.workload(shapes[0]) },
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
        let runs = 1 + u32::from(self.need.is_some());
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
                let (target, scratch) = start(shape.cores)?;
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
        let at_need = rate
            .map(|rate| run(Workload { rate: Some(rate), ..self.workload(shape) }))
            .transpose()?;
        // The topic stays on a broker of our own, so that the restart has it to recover.
        let flat_out = run(Workload { keep_topic: scratch.is_some(), ..self.workload(shape) })?;
        let restart = scratch.as_mut().map(Scratch::restart).transpose()?;
        Ok(Trial { flat_out, at_need, restart })
    }
}

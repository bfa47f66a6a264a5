//! One run from end to end: topics, backlog, load, figures and cleaning up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::load::{Job, Measured, Observer, Routes, Workers, drive};
use super::meter::Meter;
use super::topics::{Offsets, Topics};
use super::{Acks, Flag, FlagKind, Mode, Outcome, Process, Second, Workload, assess};
use crate::client::{EARLIEST, Interrupt, LATEST, Security};
use crate::config::Address;

/// How long the ends must stand still, if an acknowledgement does not mean that they have moved.
const SETTLE_TIME: Duration = Duration::from_millis(200);

/// Where the load goes, and where it comes from.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub bootstrap: Vec<Address>,
    pub security: Security,
    /// The generator pins a thread to each, if it has that many producers and consumers.
    pub generator_cpus: Vec<usize>,
    /// They make the load instead, if there are any.
    pub workers: Option<Workers>,
    /// The brokers' processes, if they are on this machine.
    pub processes: Vec<Process>,
    /// Where those serve their metrics, if they are corelog's.
    pub metrics: Vec<Address>,
    /// Gives new topics a retention that keeps the broker's directory under this size.
    pub disk_cap_bytes: Option<u64>,
    /// What the broker was started with, for the record.
    pub settings: BTreeMap<String, String>,
}

/// The stage that a run has reached, for whoever shows it.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// Finding or creating topics, and waiting for their leaders.
    Preparing,
    /// The backlog has grown to this many bytes.
    Filling(u64),
    Second(&'a Second),
    /// The producers have finished.
    Finishing,
}

/// Runs a workload, and removes the topics that it created unless the workload keeps them.
///
/// Once the load has started, `cancel` ends it early with an outcome flagged as interrupted. Before
/// that it gives an error.
pub fn run(
    target: &Target,
    workload: &Workload,
    progress: &mut dyn FnMut(Progress<'_>),
    cancel: &Interrupt,
) -> anyhow::Result<Outcome> {
    workload.validate()?;
    ensure!(!target.generator_cpus.is_empty(), "the generator has no CPU to run on");
    Process::total_usage(&target.processes)?;
    target.workers.iter().try_for_each(|workers| workers.check(&target.bootstrap))?;
    crate::io::system::descriptor_limit();
    progress(Progress::Preparing);
    let topics = Topics::connect(target, workload, cancel)?;
    let mut run = Run {
        target,
        topics,
        progress,
        cancel,
        meter: None,
        filled: None,
        ends: None,
        acks: workload.acks,
    };
    let outcome = run.measure(workload);
    // A broker that has died cannot remove anything, and would be retried for the whole timeout.
    Process::total_usage(&target.processes)?;
    let removed = run.topics.remove_created();
    let mut outcome = outcome?;
    if let Err(error) = removed {
        outcome.raise(Flag { kind: FlagKind::TopicNotRemoved, message: error.to_string() });
    }
    Ok(outcome)
}

struct Run<'a> {
    target: &'a Target,
    topics: Topics,
    progress: &'a mut dyn FnMut(Progress<'_>),
    cancel: &'a Interrupt,
    acks: Acks,
    meter: Option<Meter>,
    /// The bytes of the backlog, while it is being written.
    filled: Option<u64>,
    /// Once the producers have finished.
    ends: Option<Offsets>,
}

impl Run<'_> {
    fn measure(&mut self, workload: &Workload) -> anyhow::Result<Outcome> {
        self.topics.prepare(self.target, workload)?;
        let workload = &Workload { partitions: Some(self.topics.partitions), ..workload.clone() };
        workload.validate()?;
        // Not from the seed: an earlier run with the same one may have written to the topic.
        let id = fastrand::u32(..);
        let before = self.topics.offsets(LATEST)?;
        let filled = if workload.backlog_bytes > 0 { self.fill(workload, id, &before)? } else { 0 };
        let backlog = match workload.mode.reads_from_start() {
            true => Some((self.topics.offsets(EARLIEST)?, self.ends()?)),
            false => None,
        };
        let (from, backlog_ends) = backlog.unzip();
        let mut job =
            Job::new(workload, &mut self.topics, id, from.unwrap_or_else(|| before.clone()))?;
        job.backlog_ends = backlog_ends;
        job.first_producer = if filled > 0 { workload.producers } else { 0 };
        let routes = Routes::find(&mut self.topics.cluster, &self.topics.names[..1], 1)?;
        let mut broker = assess::broker_facts(self.target, &mut self.topics, &routes);
        self.ends = None;
        let measured = self.drive(&job)?;
        let mut outcome = assess::figures(workload, &measured, filled);
        broker.usage = self.meter.take().map(|meter| meter.finish(&outcome)).transpose()?;
        broker.cpus = Process::all_cpus(&self.target.processes);
        outcome.broker = broker;
        let is_interrupted = self.cancel.check().is_err();
        if !is_interrupted {
            let after = self.ends.take().map_or_else(|| self.ends(), Ok)?;
            assess::growth(&mut outcome, &before, &after);
        }
        assess::flag(&mut outcome, is_interrupted);
        Ok(outcome)
    }

    /// Writes the backlog at full speed, and gives its records.
    fn fill(&mut self, workload: &Workload, id: u32, before: &Offsets) -> anyhow::Result<u64> {
        let filling = Workload {
            mode: Mode::Produce,
            consumers: 0,
            groups: false,
            backlog_bytes: 0,
            rate: None,
            warmup: Duration::ZERO,
            duration: None,
            records: None,
            bytes: Some(workload.backlog_bytes),
            ..workload.clone()
        };
        self.filled = Some(0);
        let job = Job::new(&filling, &mut self.topics, id, before.clone())?;
        let Measured { after_warmup, .. } = self.drive(&job)?;
        self.filled = None;
        self.cancel.check()?;
        Ok(after_warmup.records_acked)
    }

    fn drive(&mut self, job: &Job) -> anyhow::Result<Measured> {
        let (target, cancel) = (self.target, self.cancel);
        drive(job, target, self, cancel)
    }
}

impl Observer for Run<'_> {
    fn warmed_up(&mut self) -> anyhow::Result<()> {
        self.meter = Meter::start(self.target)?;
        Ok(())
    }

    fn second(&mut self, second: &Second) -> anyhow::Result<()> {
        self.meter.as_mut().map(Meter::sample).transpose()?;
        if let Some(filled) = &mut self.filled {
            *filled += second.bytes_acked;
        }
        (self.progress)(self.filled.map_or(Progress::Second(second), Progress::Filling));
        Ok(())
    }

    fn ends(&mut self) -> anyhow::Result<Offsets> {
        (self.progress)(Progress::Finishing);
        let deadline = Instant::now() + SETTLE_TIME * 50;
        let mut ends = self.topics.offsets(LATEST)?;
        while self.acks != Acks::All && Instant::now() < deadline {
            std::thread::sleep(SETTLE_TIME);
            if std::mem::replace(&mut ends, self.topics.offsets(LATEST)?) == ends {
                break;
            }
        }
        Ok(self.ends.insert(ends).clone())
    }
}

//! Leads the generator's threads through a run, and adds up what they report.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::bail;

use super::checker::Findings;
use super::routes::{Router, Routes};
use super::tally::Tally;
use super::worker::{Report, Worker};
use super::{Plan, SECOND_NS, Shared, unix_ms};
use crate::bench::topics::Offsets;
use crate::bench::{Distribution, Generator, Percentiles, Second, Target};
use crate::client::{Cluster, Interrupt};

const POLL: Duration = Duration::from_millis(10);
/// Time for the threads to start before the first record is due.
const START_DELAY: Duration = Duration::from_millis(5);
/// How long an interrupted run waits for the requests in flight.
const CANCEL_GRACE: Duration = Duration::from_secs(1);

/// What the caller does at the turns of a run. An error ends it.
pub trait Observer {
    fn warmed_up(&mut self) -> anyhow::Result<()>;
    fn second(&mut self, second: &Second) -> anyhow::Result<()>;
    /// The producers have finished: gives the ends that the consumers must reach.
    fn ends(&mut self) -> anyhow::Result<Offsets>;
}

/// What all of the generator's threads have counted in a run.
#[derive(Default)]
pub struct Measured {
    pub warmup: Tally,
    pub after_warmup: Tally,
    pub series: Vec<Second>,
    pub started_unix_ms: u64,
    /// These three count from the end of the warm-up.
    pub producing: Duration,
    pub whole: Duration,
    pub draining: Option<Duration>,
    pub unsent: u64,
    pub findings: Findings,
    /// Whether the consumers read to the end.
    pub is_complete: bool,
    pub generator: Generator,
}

pub fn drive(
    plan: &Plan<'_>,
    target: &Target,
    routes: Routes,
    observer: &mut dyn Observer,
    cancel: &Interrupt,
) -> anyhow::Result<Measured> {
    let connect = || Cluster::connect(&target.bootstrap, &target.security, plan.workload.timeout);
    let shared = Shared {
        router: Router::new(routes),
        cluster: connect()?.into(),
        security: target.security.clone(),
        stop_sending: false.into(),
        final_ends: Default::default(),
        end: Interrupt::default(),
        records_consumed: 0.into(),
        bytes_consumed: 0.into(),
    };
    let threads = target.generator_cpus.len().min(plan.identities.len() + plan.consumers());
    let (reports, inbox) = mpsc::channel();
    let worker = |thread| Worker::connect(plan, &shared, (thread, threads), reports.clone());
    let workers = (0..threads).map(worker).collect::<anyhow::Result<Vec<_>>>()?;
    drop(reports);
    let cluster = connect()?;
    let epoch = Instant::now() + START_DELAY;
    let mut supervisor = Supervisor::new(plan, &shared, threads, epoch);
    supervisor.measured.generator.cpus = target.generator_cpus[..threads].to_vec();
    std::thread::scope(|scope| {
        scope.spawn(|| shared.router.serve(cluster, &plan.topics, plan.partitions, &shared.end));
        for (worker, &cpu) in workers.into_iter().zip(&target.generator_cpus) {
            scope.spawn(move || worker.run(cpu, epoch));
        }
        let led = supervisor.lead(&inbox, observer, cancel);
        shared.end.0.store(true, Ordering::Relaxed);
        led
    })?;
    Ok(supervisor.measured)
}

struct Supervisor<'a> {
    plan: &'a Plan<'a>,
    shared: &'a Shared,
    epoch: Instant,
    /// How many threads have yet to finish each stage.
    sending: usize,
    draining: usize,
    running: usize,
    /// Seconds that some thread has yet to report, and how many have.
    open: BTreeMap<i64, (usize, Tally)>,
    /// The last second of each thread that has ended.
    last_seconds: Vec<i64>,
    measured: Measured,
}

impl<'a> Supervisor<'a> {
    fn new(plan: &'a Plan<'a>, shared: &'a Shared, threads: usize, epoch: Instant) -> Self {
        let started_unix_ms = unix_ms() + (START_DELAY + plan.workload.warmup).as_millis() as u64;
        Self {
            plan,
            shared,
            epoch,
            sending: threads,
            draining: threads,
            running: threads,
            open: BTreeMap::new(),
            last_seconds: Vec::new(),
            measured: Measured { started_unix_ms, is_complete: true, ..Measured::default() },
        }
    }

    fn lead(
        &mut self,
        inbox: &Receiver<Report>,
        observer: &mut dyn Observer,
        cancel: &Interrupt,
    ) -> anyhow::Result<()> {
        let workload = self.plan.workload;
        let (mut is_warm, mut cancelled) = (false, None);
        while self.running > 0 {
            if !is_warm && self.epoch.elapsed() >= workload.warmup {
                is_warm = true;
                observer.warmed_up()?;
            }
            match inbox.recv_timeout(POLL) {
                Ok(report) => self.note(report)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("a thread of the generator failed"),
            }
            self.close_seconds(observer)?;
            if cancel.check().is_err() {
                self.shared.stop_sending.store(true, Ordering::Relaxed);
                let waited = cancelled.get_or_insert_with(Instant::now).elapsed();
                if self.sending == 0 || waited >= CANCEL_GRACE {
                    self.cut_short();
                }
            } else if !workload.mode.produces() {
                if self.has_read_enough() {
                    self.cut_short();
                }
            } else if self.sending == 0
                && workload.mode.consumes()
                && self.shared.final_ends.get().is_none()
            {
                match observer.ends() {
                    Ok(ends) => _ = self.shared.final_ends.set(ends),
                    Err(_) if cancel.check().is_err() => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn cut_short(&mut self) {
        self.measured.is_complete = false;
        self.shared.end.0.store(true, Ordering::Relaxed);
    }

    fn has_read_enough(&self) -> bool {
        let workload = self.plan.workload;
        let records = self.shared.records_consumed.load(Ordering::Relaxed);
        let bytes = self.shared.bytes_consumed.load(Ordering::Relaxed);
        workload.duration.is_some_and(|duration| self.epoch.elapsed() >= duration)
            || workload.records.is_some_and(|limit| records >= limit)
            || workload.bytes.is_some_and(|limit| bytes >= limit)
    }

    fn note(&mut self, report: Report) -> anyhow::Result<()> {
        let since_warmup = |ns: u64| Duration::from_nanos(ns.saturating_sub(self.plan.warmup_ns));
        let measured = &mut self.measured;
        match report {
            Report::Second(second, tally) => {
                let (count, sum) = self.open.entry(second).or_default();
                *count += 1;
                sum.add(&tally);
            }
            Report::Sent(ns) => {
                self.sending -= 1;
                measured.producing = measured.producing.max(since_warmup(ns));
            }
            Report::Drained(ns) => {
                self.draining -= 1;
                if self.draining == 0 {
                    measured.draining = Some(since_warmup(ns));
                    let is_end = !self.plan.workload.is_limited();
                    self.shared.stop_sending.fetch_or(is_end, Ordering::Relaxed);
                }
            }
            Report::Ended(summary) => {
                let summary = summary?;
                self.running -= 1;
                let (second, tally) = &summary.last_second;
                self.last_seconds.push(*second);
                let (count, sum) = self.open.entry(*second).or_default();
                *count += 1;
                sum.add(tally);
                measured.whole = measured.whole.max(since_warmup(summary.ended_ns));
                if self.running == 0 && self.sending > 0 {
                    measured.producing = measured.whole;
                }
                measured.unsent += summary.unsent;
                measured.findings.add(summary.findings);
                let generator = &mut measured.generator;
                generator.cpu_seconds += summary.cpu.as_secs_f64();
                generator.busy_share = generator.busy_share.max(summary.busy_share);
            }
        }
        Ok(())
    }

    /// Moves to the series each second that every thread has reported or ended before.
    fn close_seconds(&mut self, observer: &mut dyn Observer) -> anyhow::Result<()> {
        while let Some(entry) = self.open.first_entry() {
            let second = *entry.key();
            let owed =
                self.running + self.last_seconds.iter().filter(|&&last| last >= second).count();
            if entry.get().0 < owed {
                break;
            }
            let tally = entry.remove().1;
            let seconds = match second {
                ..0 => {
                    (self.plan.warmup_ns as f64 / SECOND_NS as f64 + (second + 1) as f64).min(1.0)
                }
                _ if self.running > 0 => 1.0,
                _ => (self.measured.whole.as_secs_f64() - second as f64).clamp(0.0, 1.0),
            };
            let end_to_end = &tally.latencies.end_to_end;
            let closed = Second {
                second,
                seconds,
                records_acked: tally.records_acked,
                bytes_acked: tally.records_acked * self.plan.workload.record_bytes as u64,
                records_consumed: tally.records_consumed,
                bytes_consumed: tally.bytes_consumed,
                errors: tally.errors.values().sum(),
                ack_latency_us: Percentiles::of(&tally.latencies.ack),
                end_to_end_latency_us: (!end_to_end.is_empty())
                    .then(|| Percentiles::of(end_to_end)),
                histograms: tally.latencies.map(Distribution::of),
            };
            observer.second(&closed)?;
            let measured = &mut self.measured;
            measured.series.push(closed);
            if second < 0 { &mut measured.warmup } else { &mut measured.after_warmup }.add(&tally);
        }
        Ok(())
    }
}

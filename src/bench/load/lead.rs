//! Leads the generator's threads through a run, and adds up what they report.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};

use super::checker::Findings;
use super::event_loop::Report;
use super::generator::{Order, Share, Threads, generate};
use super::job::Job;
use super::tally::Tally;
use super::{SECOND_NS, unix_ms};
use crate::bench::topics::Offsets;
use crate::bench::{Distribution, Generator, Percentiles, Second, Target};
use crate::client::Interrupt;

const POLL: Duration = Duration::from_millis(10);
/// What connecting and forming groups may take, beside the workload's timeout.
const READY_TIME: Duration = Duration::from_secs(120);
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
    pub clock_error_us: Option<f64>,
}

pub fn drive(
    job: &Job,
    target: &Target,
    observer: &mut dyn Observer,
    cancel: &Interrupt,
) -> anyhow::Result<Measured> {
    let (reports, inbox) = mpsc::channel();
    let mut lead = |threads: &dyn Threads, count, generator| {
        await_readiness(&inbox, count, job.workload.timeout + READY_TIME, cancel)?;
        let mut supervisor = Supervisor::new(job, threads, count, threads.start()?);
        supervisor.measured.generator = generator;
        supervisor.lead(&inbox, observer, cancel)?;
        Ok(Measured { clock_error_us: threads.clock_error_us()?, ..supervisor.measured })
    };
    if let Some(workers) = &target.workers {
        return workers.generate(job, &target.bootstrap, reports, &mut lead);
    }
    let count = target.generator_cpus.len().min(job.clients());
    let generator =
        Generator { cpus: target.generator_cpus[..count].to_vec(), ..Generator::default() };
    let share = Share { first: 0, count, total: count };
    generate(job, target, share, reports, |shared| lead(shared, count, generator))
}

fn await_readiness(
    inbox: &Receiver<Report>,
    mut waiting: usize,
    time: Duration,
    cancel: &Interrupt,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + time;
    while waiting > 0 {
        cancel.check()?;
        ensure!(
            Instant::now() < deadline,
            "the consumers' groups did not form; see the broker's log"
        );
        match inbox.recv_timeout(POLL) {
            Ok(Report::Failed(message)) => bail!(message),
            Ok(_) => waiting -= 1,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => bail!("a thread of the generator failed"),
        }
    }
    Ok(())
}

struct Supervisor<'a> {
    job: &'a Job,
    threads: &'a dyn Threads,
    epoch: Instant,
    /// With no producers, the records and bytes that have been read.
    read: (u64, u64),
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
    fn new(job: &'a Job, threads: &'a dyn Threads, count: usize, epoch: Instant) -> Self {
        let until_warm = (epoch + job.workload.warmup).saturating_duration_since(Instant::now());
        let started_unix_ms = unix_ms() + until_warm.as_millis() as u64;
        Self {
            job,
            threads,
            epoch,
            read: (0, 0),
            sending: count,
            draining: count,
            running: count,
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
        let workload = &self.job.workload;
        let (mut is_warm, mut has_ends, mut cancelled) = (false, false, None);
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
                let stop = || {
                    self.threads.order(Order::StopSending);
                    Instant::now()
                };
                let waited = cancelled.get_or_insert_with(stop).elapsed();
                if self.sending == 0 || waited >= CANCEL_GRACE {
                    self.cut_short();
                }
            } else if !workload.mode.produces() {
                if self.has_read_enough() {
                    self.cut_short();
                }
            } else if self.sending == 0 && workload.mode.consumes() && !has_ends {
                match observer.ends() {
                    Ok(ends) => {
                        has_ends = true;
                        self.threads.order(Order::FinalEnds(ends));
                    }
                    Err(_) if cancel.check().is_err() => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    fn cut_short(&mut self) {
        if std::mem::take(&mut self.measured.is_complete) {
            self.threads.order(Order::End);
        }
    }

    fn has_read_enough(&self) -> bool {
        let workload = &self.job.workload;
        let (records, bytes) = self.read;
        workload.duration.is_some_and(|duration| self.epoch.elapsed() >= duration)
            || workload.records.is_some_and(|limit| records >= limit)
            || workload.bytes.is_some_and(|limit| bytes >= limit)
    }

    fn note(&mut self, report: Report) -> anyhow::Result<()> {
        let since_warmup = |ns: u64| Duration::from_nanos(ns.saturating_sub(self.job.warmup_ns()));
        let measured = &mut self.measured;
        match report {
            Report::Ready => {}
            Report::Failed(message) => bail!(message),
            Report::Read(records, bytes) => {
                self.read = (self.read.0 + records, self.read.1 + bytes)
            }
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
                    if !self.job.workload.is_limited() {
                        self.threads.order(Order::StopSending);
                    }
                }
            }
            Report::Ended(summary) => {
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
                    (self.job.warmup_ns() as f64 / SECOND_NS as f64 + (second + 1) as f64).min(1.0)
                }
                _ if self.running > 0 => 1.0,
                _ => (self.measured.whole.as_secs_f64() - second as f64).clamp(0.0, 1.0),
            };
            let end_to_end = &tally.latencies.end_to_end;
            let closed = Second {
                second,
                seconds,
                records_acked: tally.records_acked,
                bytes_acked: tally.bytes_acked,
                records_consumed: tally.records_consumed,
                bytes_consumed: tally.bytes_consumed,
                errors: tally.errors.values().sum(),
                ack_latency_us: Percentiles::of(&tally.latencies.ack),
                request_latency_us: Percentiles::of(&tally.latencies.request),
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

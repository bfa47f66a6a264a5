//! What a local broker uses between the end of the warm-up and the end of the run.

use std::io::{BufRead, BufReader, Read};
use std::time::Instant;

use anyhow::Context;

use super::{BrokerUsage, MB, Outcome, Process, Target, Usage, machine};
use crate::client::http_open;
use crate::config::Address;

const COUNTERS: [&str; 2] = ["corelog_syncs_total", "corelog_checkpoints_total"];
/// The page has lines for each topic.
const PAGE_BYTES_MAX: u64 = 1 << 30;

/// Measures what a local broker uses, from its start until [`Meter::finish`].
pub(super) struct Meter {
    processes: Vec<Process>,
    started: Instant,
    first: Usage,
    machine_seconds: f64,
    descriptors: Option<u64>,
    metrics: Option<(Vec<Address>, Counters)>,
}

impl Meter {
    pub fn start(target: &Target) -> anyhow::Result<Option<Self>> {
        let processes = target.processes.clone();
        if processes.is_empty() {
            return Ok(None);
        }
        let metrics = match &target.metrics[..] {
            [] => None,
            addresses => Some((addresses.to_vec(), Counters::scrape(addresses)?)),
        };
        let (first, machine_seconds) = (Process::total_usage(&processes)?, machine::busy_seconds());
        Ok(Some(Self {
            processes,
            started: Instant::now(),
            first,
            machine_seconds,
            descriptors: None,
            metrics,
        }))
    }

    /// Fails if the broker has ended.
    pub fn sample(&mut self) -> anyhow::Result<Usage> {
        let usage = Process::total_usage(&self.processes)?;
        self.descriptors = self.descriptors.max(usage.descriptors);
        Ok(usage)
    }

    pub fn finish(mut self, outcome: &Outcome) -> anyhow::Result<BrokerUsage> {
        let (last, seconds) = (self.sample()?, self.started.elapsed().as_secs_f64());
        let cpu_seconds = last.cpu.saturating_sub(self.first.cpu).as_secs_f64();
        let written = last.written_bytes.zip(self.first.written_bytes);
        let written = written.map(|(last, first)| last.saturating_sub(first));
        let machine_cpu_seconds = machine::busy_seconds() - self.machine_seconds;
        let counted = self
            .metrics
            .map(|(address, first)| Counters::scrape(&address).map(|last| (first, last)));
        let counted = counted.transpose()?;
        let per = |amount: f64, whole: f64| (whole > 0.0).then(|| amount / whole);
        let wire_bytes = outcome.wire_mb_per_s * outcome.seconds * MB;
        Ok(BrokerUsage {
            cpu_seconds,
            cpu_seconds_per_gb: per(cpu_seconds, outcome.mb_per_s * outcome.seconds / 1000.0),
            cores_busy: cpu_seconds / seconds,
            machine_cpu_seconds,
            peak_memory_bytes: last.peak_memory_bytes,
            memory_bytes: last.memory_bytes,
            descriptors: self.descriptors,
            disk_bytes_written: written,
            write_amplification: written.and_then(|written| per(written as f64, wire_bytes)),
            syncs_per_s: counted.map(|(first, last)| (last.syncs - first.syncs) / seconds),
            checkpoints: counted.map(|(first, last)| (last.checkpoints - first.checkpoints) as u64),
        })
    }
}

/// From corelog's metrics, summed over its cores and drives.
#[derive(Clone, Copy)]
struct Counters {
    syncs: f64,
    checkpoints: f64,
}

impl Counters {
    fn scrape(addresses: &[Address]) -> anyhow::Result<Self> {
        let mut page = String::new();
        for address in addresses {
            let unreadable = || format!("cannot read corelog's metrics at {address}");
            let body = http_open(address, None, "/metrics").with_context(unreadable)?.into_body();
            for line in BufReader::new(body.into_reader().take(PAGE_BYTES_MAX)).lines() {
                let line = line.with_context(unreadable)?;
                if COUNTERS.iter().any(|name| line.starts_with(name)) {
                    page.extend([&line, "\n"]);
                }
            }
        }
        let unreadable = || format!("the metrics at {} are not corelog's", addresses[0]);
        let sum = |name| {
            let samples = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
            let values = samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
            values.reduce(|sum, value| sum + value).with_context(unreadable)
        };
        Ok(Self { syncs: sum(COUNTERS[0])?, checkpoints: sum(COUNTERS[1])? })
    }
}

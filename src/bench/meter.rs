//! What a local broker uses between the end of the warm-up and the end of the run.

use std::time::Instant;

use super::{BrokerUsage, MB, Outcome, Process, Target, Usage, machine};

pub(super) struct Meter {
    process: Process,
    started: Instant,
    first: Usage,
    machine_seconds: f64,
    descriptors: Option<u64>,
}

impl Meter {
    pub fn start(target: &Target) -> anyhow::Result<Option<Self>> {
        let Some(process) = target.process else { return Ok(None) };
        let (first, machine_seconds) = (process.usage()?, machine::busy_seconds());
        Ok(Some(Self {
            process,
            started: Instant::now(),
            first,
            machine_seconds,
            descriptors: None,
        }))
    }

    /// Fails if the broker has ended.
    pub fn sample(&mut self) -> anyhow::Result<Usage> {
        let usage = self.process.usage()?;
        self.descriptors = self.descriptors.max(usage.descriptors);
        Ok(usage)
    }

    pub fn finish(mut self, outcome: &Outcome) -> anyhow::Result<BrokerUsage> {
        let (last, seconds) = (self.sample()?, self.started.elapsed().as_secs_f64());
        let cpu_seconds = last.cpu.saturating_sub(self.first.cpu).as_secs_f64();
        let written = last.written_bytes.zip(self.first.written_bytes);
        let written = written.map(|(last, first)| last.saturating_sub(first));
        let per = |amount: f64, whole: f64| (whole > 0.0).then(|| amount / whole);
        let wire_bytes = outcome.wire_mb_per_s * outcome.seconds * MB;
        Ok(BrokerUsage {
            cpu_seconds,
            cpu_seconds_per_gb: per(cpu_seconds, outcome.mb_per_s * outcome.seconds / 1000.0),
            cores_busy: cpu_seconds / seconds,
            machine_cpu_seconds: machine::busy_seconds() - self.machine_seconds,
            peak_memory_bytes: last.peak_memory_bytes,
            memory_bytes: last.memory_bytes,
            descriptors: self.descriptors,
            disk_bytes_written: written,
            write_amplification: written.and_then(|written| per(written as f64, wire_bytes)),
            syncs_per_s: None,
            checkpoints: None,
        })
    }
}

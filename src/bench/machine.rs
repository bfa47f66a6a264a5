//! The machine that a result was taken on.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::process::field;
use crate::io::{cpu, system};

/// The unit of /proc/stat on every architecture that corelog runs on.
const TICKS_PER_SECOND: f64 = 100.0;

/// The hardware and kernel that a result was measured on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu_model: String,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub kernel: String,
}

impl Machine {
    pub fn describe() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let processors = read("/proc/cpuinfo");
        Self {
            cpu_model: field(&processors, "model name")
                .unwrap_or(std::env::consts::ARCH)
                .to_owned(),
            cpus: cpu::usable_count(),
            memory_bytes: system::memory_bytes(),
            kernel: read("/proc/sys/kernel/osrelease").trim().to_owned(),
        }
    }
}

/// The CPUs for a local broker and for the generator. A side that is not given takes what the other
/// leaves, or half. They overlap only if they must.
pub fn split_cpus(
    broker: Option<Vec<usize>>,
    generator: Option<Vec<usize>>,
) -> (Vec<usize>, Vec<usize>) {
    let mut all = cpu::allowed();
    all.truncate(cpu::usable_count());
    // SMT siblings go to the same side.
    all.sort_by_key(|cpu| (cpu.core, cpu.id));
    let all: Vec<_> = all.iter().map(|cpu| cpu.id).collect();
    let rest = |taken: &[usize]| {
        let rest: Vec<_> = all.iter().copied().filter(|cpu| !taken.contains(cpu)).collect();
        if rest.is_empty() { all[all.len() / 2..].to_vec() } else { rest }
    };
    let broker = broker.unwrap_or_else(|| match &generator {
        Some(generator) => rest(generator),
        None => all[..all.len().div_ceil(2)].to_vec(),
    });
    let generator = generator.unwrap_or_else(|| rest(&broker));
    (broker, generator)
}

/// The time that all CPUs have spent working since boot.
pub(super) fn busy_seconds() -> f64 {
    const IDLE_AND_IOWAIT: [usize; 2] = [3, 4];
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let ticks = stat.split_whitespace().skip(1).take(7).enumerate();
    let busy = ticks.filter(|(index, _)| !IDLE_AND_IOWAIT.contains(index));
    busy.filter_map(|(_, ticks)| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND
}

/// The type of the filesystem that holds `path`, such as `ext4`.
pub(super) fn filesystem(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let holders = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (point, kind) = (fields.next()?.replace("\\040", " "), fields.next()?);
        path.starts_with(&point).then_some((point.len(), kind))
    });
    // Of mounts on one point the last is on top, and `max_by_key` gives the last.
    holders.max_by_key(|holder| holder.0).map(|holder| holder.1.to_owned())
}

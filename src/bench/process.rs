//! What a local process has used, from /proc.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use crate::config::parse_cpus;
use crate::io::process::cpu_time;

/// A process on this machine whose usage can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
}

/// Totals since a process started, and its present size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Of all its threads, io_uring's workers included.
    pub cpu: Duration,
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    /// This and the next are hidden for another user's process.
    pub descriptors: Option<u64>,
    pub written_bytes: Option<u64>,
}

impl Process {
    /// Of several together. It fails if one has ended.
    pub fn total_usage(all: &[Self]) -> anyhow::Result<Usage> {
        let none = Usage { descriptors: Some(0), written_bytes: Some(0), ..Usage::default() };
        all.iter().try_fold(none, |sum, process| {
            let one = process.usage()?;
            Ok(Usage {
                cpu: sum.cpu + one.cpu,
                memory_bytes: sum.memory_bytes + one.memory_bytes,
                peak_memory_bytes: sum.peak_memory_bytes + one.peak_memory_bytes,
                descriptors: sum.descriptors.zip(one.descriptors).map(|(a, b)| a + b),
                written_bytes: sum.written_bytes.zip(one.written_bytes).map(|(a, b)| a + b),
            })
        })
    }

    /// The CPUs that any of them works on. `None` if there is no process.
    pub fn all_cpus(all: &[Self]) -> Option<Vec<usize>> {
        let cpus = BTreeSet::from_iter(all.iter().flat_map(|process| process.cpus()));
        (!all.is_empty()).then(|| cpus.into_iter().collect())
    }

    /// Fails if the process has ended.
    pub fn usage(self) -> anyhow::Result<Usage> {
        let gone = || format!("the broker's process, {}, is not running on this machine", self.pid);
        let status = fs::read_to_string(self.path("status")).ok().with_context(gone)?;
        // A process that has ended and not been waited for has a status with no memory in it.
        let kibibytes = |name| number(&status, name).with_context(gone);
        let io = fs::read_to_string(self.path("io")).unwrap_or_default();
        Ok(Usage {
            memory_bytes: kibibytes("VmRSS")? << 10,
            peak_memory_bytes: kibibytes("VmHWM")? << 10,
            cpu: cpu_time(self.pid).with_context(gone)?,
            descriptors: fs::read_dir(self.path("fd")).ok().map(|open| open.count() as u64),
            written_bytes: number(&io, "write_bytes"),
        })
    }

    /// The CPUs that its working threads may run on. A thread with under a twentieth of the
    /// busiest one's time is left out, since a broker need not pin its housekeeping.
    pub fn cpus(self) -> Vec<usize> {
        let tasks = fs::read_dir(self.path("task")).into_iter().flatten().flatten();
        let threads = tasks.filter_map(|task| {
            let stat = fs::read_to_string(task.path().join("stat")).ok()?;
            // User and system time are the 12th and 13th fields after the thread's name.
            let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
            let ticks: u64 = times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum();
            let status = fs::read_to_string(task.path().join("status")).ok()?;
            Some((ticks, parse_cpus(field(&status, "Cpus_allowed_list")?).ok()?))
        });
        let threads: Vec<_> = threads.collect();
        let most = threads.iter().map(|thread| thread.0).max().unwrap_or(0);
        let working = threads.into_iter().filter(|thread| thread.0 * 20 >= most);
        working.flat_map(|thread| thread.1).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A path as the process sees it, which may be relative to its working directory.
    pub(super) fn resolve(self, path: &std::path::Path) -> PathBuf {
        self.path("cwd").join(path)
    }

    fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }
}

/// The value on a line of the form `name: value`.
pub(super) fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|pair| pair.0.trim() == name).map(|pair| pair.1.trim())
}

fn number(text: &str, name: &str) -> Option<u64> {
    field(text, name)?.split(' ').next()?.parse().ok()
}

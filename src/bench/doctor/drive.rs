//! A data directory's file system and the device under it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Bounds, Ceilings, DriveReport, Finding, measure_ceilings};
use crate::io::probe::Unnamed;

const SLOW_SYNC_MICROS: u64 = 5000;
const FREE_ADVISED_BYTES: u64 = 2 << 30;

pub fn examine(directory: &Path, bounds: Option<Bounds>) -> DriveReport {
    let path = directory.display().to_string();
    let mut report = DriveReport { path, findings: Vec::new(), ceilings: None };
    let inspected = nearest_existing(directory).and_then(|place| Ok((inspect(&place)?, place)));
    let (findings, place) = match inspected {
        Ok(inspected) => inspected,
        Err(error) => {
            let remedy = "name a directory that this user may write to, on a drive with room";
            report.findings.push(Finding::problem("writable", error.to_string(), remedy));
            return report;
        }
    };
    report.findings = findings;
    match bounds.map(|bounds| measure_ceilings(&place, bounds)) {
        Some(Ok(ceilings)) => {
            report.findings.extend(describe(&ceilings));
            report.ceilings = Some(ceilings);
        }
        Some(Err(error)) => report.findings.push(Finding::problem(
            "measurement",
            error.to_string(),
            "free some space, raise --max-size, or look in the kernel's log for drive errors",
        )),
        None => {}
    }
    report
}

/// Where the broker would make the directory, if there is none yet.
fn nearest_existing(directory: &Path) -> io::Result<PathBuf> {
    let directory = std::path::absolute(directory)?;
    directory.ancestors().find(|place| place.exists()).unwrap_or(&directory).canonicalize()
}

fn inspect(place: &Path) -> io::Result<Vec<Finding>> {
    let scratch = Unnamed::create(place)?;
    let (space, (major, minor)) = (scratch.space()?, scratch.device()?);
    // A partition has no queue of its own.
    let setting = |name: &str| {
        let read =
            |queue| fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/{queue}/{name}"));
        Some(read("queue").or_else(|_| read("../queue")).ok()?.trim().to_owned())
    };
    let direct = match scratch.direct {
        true => format!("supported, in blocks of {} bytes", scratch.block_size),
        false => "not supported, so writes go through the page cache".to_owned(),
    };
    let (free_gb, total_gb) = (space.available as f64 / 1e9, space.total as f64 / 1e9);
    Ok(vec![
        filesystem(&fs::read_to_string("/proc/self/mounts").unwrap_or_default(), place),
        Finding::new("o_direct", direct).warn_if(!scratch.direct, "use ext4 or XFS to save CPU"),
        Finding::new("free_space", format!("{free_gb:.1} GB of {total_gb:.1} GB")).warn_if(
            space.available < FREE_ADVISED_BYTES.min(space.total / 8),
            "free some space: the broker refuses writes once only disk.reserve.bytes is left",
        ),
        write_cache(setting("write_cache")),
        scheduler(setting("scheduler")),
    ])
}

fn filesystem(mounts: &str, place: &Path) -> Finding {
    let holders = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?.replace("\\040", " ");
        place.starts_with(&point).then_some((point, fields.next()?, fields.next()?))
    });
    // Of mounts on one point the last is on top, and `max_by_key` gives the last.
    let Some((point, kind, options)) = holders.max_by_key(|(point, ..)| point.len()) else {
        return Finding::unknown("filesystem", "/proc does not list its mount");
    };
    let ignores_syncs = ["nobarrier", "barrier=0", "volatile", "fsync=volatile"];
    let finding = Finding::new("filesystem", format!("{kind} on {point}"));
    let remedy = match kind {
        _ if options.split(',').any(|option| ignores_syncs.contains(&option)) => {
            "it is mounted so that syncs do not reach the drive, and a power cut can lose \
             acknowledged records; mount it with its defaults"
        }
        "ext4" | "xfs" => return finding,
        "tmpfs" | "ramfs" => "it is memory, and a reboot loses everything; use a drive",
        "overlay" => "it goes when the container does; mount a volume for the data",
        "btrfs" | "zfs" | "bcachefs" => "copy-on-write makes each sync dear; prefer ext4 or XFS",
        _ => "syncs and locks on it may be slow or weak; prefer ext4 or XFS on a block device",
    };
    finding.warn(remedy)
}

fn write_cache(mode: Option<String>) -> Finding {
    match mode.as_deref() {
        Some("write back") => Finding::new("write_cache", "write back: each sync flushes it"),
        Some("write through") => Finding::new(
            "write_cache",
            "write through: no flush is sent, so the device must keep writes through a power cut",
        ),
        _ => Finding::unknown("write_cache", "no block device is visible"),
    }
}

fn scheduler(choices: Option<String>) -> Finding {
    let Some(choices) = choices else {
        return Finding::unknown("scheduler", "no block device is visible");
    };
    let chosen = choices.split(['[', ']']).nth(1).unwrap_or(&choices);
    Finding::new("scheduler", chosen).warn_if(
        chosen == "bfq",
        "bfq delays synced writes; write none or mq-deadline to /sys/block/DEVICE/queue/scheduler",
    )
}

fn describe(ceilings: &Ceilings) -> [Finding; 3] {
    let Ceilings { sequential_mb_per_s, synced_mb_per_s, syncs_per_s, .. } = ceilings;
    let (p50, p99) = (ceilings.sync_latency_us.p50, ceilings.sync_latency_us.p99);
    let syncs = format!("{syncs_per_s:.0} a second (one block; p50 {p50} µs, p99 {p99} µs)");
    [
        Finding::new("sequential", format!("{sequential_mb_per_s:.0} MB/s (1 MiB, four at once)")),
        Finding::new("synced", format!("{synced_mb_per_s:.0} MB/s (1 MiB, a sync after each)")),
        Finding::new("syncs", syncs).warn_if(
            p50 > SLOW_SYNC_MICROS,
            "every acknowledgement waits this long; use a drive with power-loss protection, or \
             durability=relaxed for topics that can lose a second of writes",
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::super::Status;
    use super::*;

    #[test]
    fn a_directory_is_judged_by_the_innermost_and_topmost_mount() {
        let mounts = "/dev/a / ext4 rw 0 0\n/dev/b /data xfs rw 0 0\nnone /data tmpfs rw 0 0\n\
                      /dev/c /fast\\040disk ext4 rw,nobarrier 0 0\n";
        for (place, detail, status) in [
            ("/database", "ext4 on /", Status::Ok),
            ("/data/logs", "tmpfs on /data", Status::Warning),
            ("/fast disk", "ext4 on /fast disk", Status::Warning),
        ] {
            let finding = filesystem(mounts, Path::new(place));
            assert_eq!((&*finding.detail, finding.status), (detail, status));
        }
    }

    #[test]
    fn only_the_chosen_scheduler_counts() {
        let status = |choices: &str| scheduler(Some(choices.to_owned())).status;
        let statuses = ["[none] bfq", "none [bfq]", "none"].map(status);
        assert_eq!(statuses, [Status::Ok, Status::Warning, Status::Ok]);
    }
}

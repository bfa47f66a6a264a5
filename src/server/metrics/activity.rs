//! What `corelog top` shows: the difference between two snapshots. The broker works it out, so
//! that only the busiest topics and partitions cross the network.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::collect::{Core, Snapshot, Source, Unanswered, written_bytes};
use crate::io::Distribution;
use crate::shard::stats::{Detail, Usage};
use crate::storage::Traffic;

/// The most topics, partitions and groups that are listed.
const ROWS_MAX: usize = 50;

/// What a broker has done in one interval: the body of `/top`.
#[derive(Serialize, Deserialize)]
pub struct Activity {
    pub cluster_id: String,
    pub node_id: i32,
    pub interval_s: f64,
    pub total: Rates,
    pub cores: Vec<CoreActivity>,
    pub drives: Vec<DriveActivity>,
    pub apis: Vec<ApiActivity>,
    pub topics: Vec<TopicActivity>,
    pub partitions: Vec<PartitionActivity>,
    pub groups: Vec<GroupActivity>,
}

/// The traffic and size of a partition, a topic or the whole broker.
#[derive(Serialize, Deserialize)]
pub struct Rates {
    pub appended_bytes_per_s: f64,
    pub appended_records_per_s: f64,
    pub fetched_bytes_per_s: f64,
    pub size_bytes: u64,
}

/// One core's load and commits in the interval.
#[derive(Serialize, Deserialize)]
pub struct CoreActivity {
    pub core: usize,
    /// The share of one CPU that its thread used.
    pub load: f64,
    pub connections: usize,
    pub partitions: u64,
    pub unavailable_partitions: u64,
    pub messages_per_s: f64,
    pub commits_per_s: f64,
    pub commit_bytes_mean: Option<f64>,
    pub commit_latency_us: Option<Latency>,
}

/// A summary of the interval's latencies, in the unit that its field names.
#[derive(Serialize, Deserialize)]
pub struct Latency {
    pub mean: f64,
    /// Interpolated within a power of two.
    pub p99: f64,
}

/// One drive's state, and its writes in the interval.
#[derive(Serialize, Deserialize)]
pub struct DriveActivity {
    pub drive: String,
    pub online: bool,
    pub full: bool,
    pub free_bytes: Option<u64>,
    pub written_bytes_per_s: f64,
    pub write_amplification: Option<f64>,
}

/// The interval's requests of one type.
#[derive(Serialize, Deserialize)]
pub struct ApiActivity {
    pub api: String,
    pub requests_per_s: f64,
    pub errors_per_s: f64,
    pub latency_us: Option<Latency>,
}

/// One topic's traffic on this broker.
#[derive(Serialize, Deserialize)]
pub struct TopicActivity {
    pub topic: String,
    pub partitions: u64,
    #[serde(flatten)]
    pub rates: Rates,
}

/// One partition's traffic, and the core and drive that carry it.
#[derive(Serialize, Deserialize)]
pub struct PartitionActivity {
    pub topic: String,
    pub partition: i32,
    pub core: usize,
    pub drive: String,
    #[serde(flatten)]
    pub rates: Rates,
}

/// How far a group is behind in one topic.
#[derive(Serialize, Deserialize)]
pub struct GroupActivity {
    pub group: String,
    pub topic: String,
    /// `None` if it would be 0 only because some partitions are unknown.
    pub lag_records: Option<i64>,
    pub lag_s: Option<f64>,
    #[serde(default)]
    pub unknown_partitions: usize,
    pub expired_records: i64,
    pub retention_margin_s: Option<f64>,
}

pub(super) fn watch(source: &Source, interval: Duration) -> Result<Activity, Unanswered> {
    let (started, before) = (Instant::now(), source.counters(Detail::All)?);
    std::thread::sleep(interval.saturating_sub(started.elapsed()));
    let (seconds, after) = (started.elapsed().as_secs_f64(), source.snapshot(Detail::All)?);
    let window = Window { before: &before, after: &after, seconds };
    let mut total = Usage::default();
    window.topic_changes().for_each(|(_, usage)| total.add(&usage));
    Ok(Activity {
        cluster_id: after.cluster_id.clone(),
        node_id: after.node_id,
        interval_s: seconds,
        total: window.rates(&total),
        cores: (0..after.cores.len()).map(|core| window.core(core)).collect(),
        drives: (0..after.drives.len()).map(|drive| window.drive(drive)).collect(),
        apis: window.apis(),
        topics: window.topics(),
        partitions: window.partitions(),
        groups: window.groups(),
    })
}

struct Window<'a> {
    before: &'a Snapshot,
    after: &'a Snapshot,
    seconds: f64,
}

impl Window<'_> {
    fn rate(&self, count: u64) -> f64 {
        count as f64 / self.seconds
    }

    fn rates(&self, Usage { traffic, size_bytes, .. }: &Usage) -> Rates {
        Rates {
            appended_bytes_per_s: self.rate(traffic.appended_bytes),
            appended_records_per_s: self.rate(traffic.appended_records),
            fetched_bytes_per_s: self.rate(traffic.fetched_bytes),
            size_bytes: *size_bytes,
        }
    }

    fn core(&self, core: usize) -> CoreActivity {
        let commits = |core: &Core| {
            let (mut bytes, mut micros) = (Distribution::default(), Distribution::default());
            for store in &core.report.stores {
                bytes.add(&store.stats.commit_bytes);
                micros.add(&store.stats.commit_micros);
            }
            (bytes, micros)
        };
        let (old, new) = (&self.before.cores[core], &self.after.cores[core]);
        let (was, now) = (commits(old), commits(new));
        let (bytes, census) = (since(&now.0, &was.0), &new.report.census);
        CoreActivity {
            core,
            load: (new.cpu_time - old.cpu_time).as_secs_f64() / self.seconds,
            connections: new.connections,
            partitions: census.partitions,
            unavailable_partitions: census.fenced + census.offline,
            messages_per_s: self.rate(new.report.messages_sent - old.report.messages_sent),
            commits_per_s: self.rate(bytes.count()),
            commit_bytes_mean: mean(&bytes),
            commit_latency_us: latency(&since(&now.1, &was.1)),
        }
    }

    fn drive(&self, index: usize) -> DriveActivity {
        let totals = |snapshot: &Snapshot| {
            let stores = snapshot.cores.iter().flat_map(|core| &core.report.stores);
            let stats = stores.filter(|store| store.drive == index).map(|store| &store.stats);
            let written: u64 = stats.clone().flat_map(written_bytes).map(|kind| kind.1).sum();
            (written, stats.map(|stats| stats.appended_bytes).sum::<u64>())
        };
        let (drive, (written, appended)) = (&self.after.drives[index], totals(self.after));
        DriveActivity {
            drive: drive.path.clone(),
            online: drive.online,
            full: drive.full,
            free_bytes: drive.space.map(|space| space.available),
            written_bytes_per_s: self.rate(written - totals(self.before).0),
            // Since the start: drains come in bursts, so an interval's own ratio would mislead.
            write_amplification: (appended > 0).then(|| written as f64 / appended as f64),
        }
    }

    fn apis(&self) -> Vec<ApiActivity> {
        let changes = self.after.apis.iter().map(|(key, now)| {
            (key, self.before.apis.get(key).map_or_else(|| now.clone(), |was| since(now, was)))
        });
        let busy = changes.filter(|(_, micros)| micros.count() > 0);
        let rows = highest(busy, |(_, micros)| micros.count()).map(|(key, micros)| {
            let errors = |snapshot: &Snapshot| -> u64 {
                snapshot.errors.iter().filter(|((api, _), _)| api == key).map(|each| each.1).sum()
            };
            ApiActivity {
                api: key.to_string(),
                requests_per_s: self.rate(micros.count()),
                errors_per_s: self.rate(errors(self.after) - errors(self.before)),
                latency_us: latency(&micros),
            }
        });
        rows.collect()
    }

    fn topic_changes(&self) -> impl Iterator<Item = (&str, Usage)> {
        let topics = self.after.topics.iter();
        topics.map(|(topic, now)| (&**topic, growth(now, self.before.topics.get(topic))))
    }

    fn topics(&self) -> Vec<TopicActivity> {
        let rows = highest(self.topic_changes(), |(_, usage)| heat(usage));
        let row = |(topic, usage): (&str, Usage)| TopicActivity {
            topic: topic.to_owned(),
            partitions: usage.partitions,
            rates: self.rates(&usage),
        };
        rows.map(row).collect()
    }

    fn partitions(&self) -> Vec<PartitionActivity> {
        let was = self.before.cores.iter().flat_map(|core| &core.report.census.rows);
        let was: &FxHashMap<_, _> = &was.map(|row| (row.id, &row.usage)).collect();
        let changes = self.after.cores.iter().enumerate().flat_map(|(index, core)| {
            let rows = core.report.census.rows.iter();
            rows.map(move |row| (index, row, growth(&row.usage, was.get(&row.id).copied())))
        });
        let busy = changes.filter(|(.., usage)| heat(usage).0 > 0);
        let rows = highest(busy, |(.., usage)| heat(usage));
        let rows = rows.map(|(core, row, usage)| PartitionActivity {
            topic: row.topic.to_string(),
            partition: row.id.partition,
            core,
            drive: self.after.drives[row.drive].path.clone(),
            rates: self.rates(&usage),
        });
        rows.collect()
    }

    fn groups(&self) -> Vec<GroupActivity> {
        let rows =
            highest(self.after.lags.iter(), |(_, lag)| (lag.records, lag.unknown_partitions));
        let rows = rows.map(|((group, topic), lag)| GroupActivity {
            group: group.to_string(),
            topic: topic.to_string(),
            lag_records: lag.telling().map(|it| it.records),
            lag_s: lag.telling().map(|it| it.age_ms as f64 / 1e3),
            unknown_partitions: lag.unknown_partitions,
            expired_records: lag.expired_records,
            retention_margin_s: lag.margin_ms.map(|ms| ms as f64 / 1e3),
        });
        rows.collect()
    }
}

fn highest<T, K: Ord>(
    rows: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = T> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse(key(row)));
    rows.into_iter().take(ROWS_MAX)
}

fn heat(usage: &Usage) -> (u64, u64) {
    (usage.traffic.appended_bytes + usage.traffic.fetched_bytes, usage.size_bytes)
}

/// A counter that has fallen belongs to a new topic of the same name, so all of it is new.
fn growth(now: &Usage, was: Option<&Usage>) -> Usage {
    let was = was.map(|was| was.traffic).unwrap_or_default();
    let grown = |now: u64, was| now.checked_sub(was).unwrap_or(now);
    let traffic = Traffic {
        appended_bytes: grown(now.traffic.appended_bytes, was.appended_bytes),
        appended_records: grown(now.traffic.appended_records, was.appended_records),
        fetched_bytes: grown(now.traffic.fetched_bytes, was.fetched_bytes),
    };
    Usage { traffic, ..*now }
}

fn since(now: &Distribution, was: &Distribution) -> Distribution {
    let counts = std::array::from_fn(|power| now.counts[power] - was.counts[power]);
    Distribution { counts, sum: now.sum.wrapping_sub(was.sum) }
}

fn mean(values: &Distribution) -> Option<f64> {
    (values.count() > 0).then(|| values.sum as f64 / values.count() as f64)
}

fn latency(micros: &Distribution) -> Option<Latency> {
    let (mean, mut rank) = (mean(micros)?, micros.count() as f64 * 0.99);
    for (power, count) in micros.counts.iter().map(|count| *count as f64).enumerate() {
        if rank <= count {
            let floor = (1_u64 << power) as f64 / 2.0;
            return Some(Latency { mean, p99: floor + floor * rank / count });
        }
        rank -= count;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_s_latency_leaves_out_what_came_before_it() {
        let mut was = Distribution::default();
        (0..500).for_each(|_| was.record(1_000_000));
        let mut now = was.clone();
        (1..=1024).for_each(|micros| now.record(micros));
        let Latency { mean, p99 } = latency(&since(&now, &was)).unwrap();
        assert_eq!((mean, p99.round()), (512.5, 1014.0));
        assert!(latency(&since(&was, &was)).is_none());
    }
}

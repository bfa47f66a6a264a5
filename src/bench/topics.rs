//! A run's topics: finding or creating them, reading their ends, and removing those it created.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, ensure};

use super::workload::RECORD_OVERHEAD_BYTES;
use super::{Target, Workload};
use crate::client::{ClientError, Cluster, Interrupt, TopicShape};
use crate::config::{parse_duration, parse_size};
use crate::record::HEADER_BYTES;

/// What each partition adds to the time allowed for an admin call. Kafka makes files for each.
const TIME_PER_PARTITION: Duration = Duration::from_millis(50);
const SEGMENT_BYTES_MAX: u64 = 1 << 30;

/// An offset for each partition of each set of topics that share their clients.
pub(super) type Offsets = Vec<Vec<i64>>;

/// A run's topics, and which of them it has created.
pub(super) struct Topics {
    pub cluster: Cluster,
    /// The one topic's, or the prefix of several.
    pub name: String,
    pub names: Vec<String>,
    /// Of each topic.
    pub partitions: u32,
    topics_per_client: u32,
    /// Those to remove at the end.
    created: BTreeSet<String>,
}

impl Topics {
    pub fn connect(
        target: &Target,
        workload: &Workload,
        cancel: &Interrupt,
    ) -> anyhow::Result<Self> {
        let partitions = workload.partitions.unwrap_or(Workload::DEFAULT_PARTITIONS);
        let at_once = partitions.max(partitions.saturating_mul(workload.topics).min(5000));
        let timeout = workload.timeout + TIME_PER_PARTITION * at_once;
        let mut cluster = Cluster::connect(&target.bootstrap, &target.security, timeout)?;
        cluster.set_interrupt(cancel.clone());
        let made_up = || format!("corelog-bench-{:08x}", fastrand::u32(..));
        let name = workload.topic.clone().unwrap_or_else(made_up);
        let (names, topics_per_client) = (names(&name, workload), workload.topics_per_client());
        Ok(Self { cluster, name, names, partitions, topics_per_client, created: BTreeSet::new() })
    }

    /// Creates the topics that do not exist, and checks that the others suit the workload.
    pub fn prepare(&mut self, target: &Target, workload: &Workload) -> anyhow::Result<()> {
        let found = self.cluster.bulk().find(&self.names);
        let found = found.with_context(|| format!("cannot look up topic {:?}", self.name))?;
        if let Some(first) = found[0].as_ref().filter(|_| workload.partitions.is_none()) {
            self.partitions = first.partition_count() as u32;
        }
        for topic in found.iter().flatten() {
            let (name, count) = (&*topic.name, topic.partition_count() as u32);
            ensure!(
                count == self.partitions,
                "topic {name:?} exists with {count} partitions, not {}: leave out --partitions or \
                 name another --topic",
                self.partitions
            );
            self.check_existing(name, workload, topic.partitions[0].replica_nodes.len())?;
        }
        let missing = self.names.iter().zip(&found).filter(|(_, topic)| topic.is_none());
        let missing = Vec::from_iter(missing.map(|(name, _)| name.clone()));
        let Some(first) = missing.first() else { return Ok(()) };
        ensure!(
            !workload.mode.reads_from_start() || workload.backlog_bytes > 0,
            "there is nothing to read: name a --topic that exists, or write a --backlog"
        );
        self.create(&missing, target, workload)
            .with_context(|| format!("cannot create topic {first:?}"))
    }

    /// A topic that is not ours is never changed, so what was asked of it must hold already.
    fn check_existing(
        &mut self,
        name: &str,
        workload: &Workload,
        replicas: usize,
    ) -> anyhow::Result<()> {
        ensure!(
            workload.replication_factor.is_none_or(|asked| asked as usize == replicas),
            "topic {name:?} exists with {replicas} replicas: leave out --replication-factor"
        );
        if workload.topic_settings.is_empty() {
            return Ok(());
        }
        let actual = self.settings(name)?;
        for (key, value) in &workload.topic_settings {
            ensure!(
                actual.get(key).is_some_and(|actual| means_the_same(value, actual)),
                "topic {name:?} exists, and its {key} is {}, not {value}: leave out --topic-set or \
                 name another --topic",
                actual.get(key).map_or("unset", String::as_str)
            );
        }
        Ok(())
    }

    fn create(
        &mut self,
        names: &[String],
        target: &Target,
        workload: &Workload,
    ) -> anyhow::Result<()> {
        let mut settings = match target.disk_cap_bytes {
            Some(cap) => retention_within(cap, self.partitions, workload)?,
            None => BTreeMap::new(),
        };
        settings.extend(workload.topic_settings.clone());
        let (partitions, replication_factor) = (self.partitions, workload.replication_factor);
        let shape = TopicShape { partitions, replication_factor, settings: &settings };
        let created = self.cluster.bulk().create(names, &shape, &mut self.created);
        if workload.keep_topic {
            self.created.clear();
        }
        Ok(created?)
    }

    pub fn settings(&mut self, name: &str) -> anyhow::Result<BTreeMap<String, String>> {
        let settings = self.cluster.topics().settings(name)?.into_iter();
        Ok(settings.filter_map(|setting| Some((setting.name, setting.value?))).collect())
    }

    /// Only a leader that is ready answers, so this also waits for new partitions.
    pub fn offsets(&mut self, timestamp: i64) -> Result<Offsets, ClientError> {
        let all = self.cluster.bulk().offsets(&self.names, self.partitions, timestamp)?;
        let each = (self.partitions * self.topics_per_client) as usize;
        Ok(all.chunks(each).map(<[_]>::to_vec).collect())
    }

    pub fn remove_created(mut self) -> anyhow::Result<()> {
        self.cluster.set_interrupt(Interrupt::default());
        let deleted = self.cluster.bulk().delete(&Vec::from_iter(self.created));
        deleted.map_err(|error| {
            anyhow::anyhow!("cannot remove topic {:?}, which the run made: {error}", self.name)
        })
    }
}

/// `name` itself, or else `name-0` and on.
pub(super) fn names(name: &str, workload: &Workload) -> Vec<String> {
    match workload.topics {
        1 => vec![name.to_owned()],
        count => (0..count).map(|index| format!("{name}-{index}")).collect(),
    }
}

/// A broker reports plain bytes and milliseconds, whichever units a setting was given in.
fn means_the_same(asked: &str, actual: &str) -> bool {
    let milliseconds = parse_duration(asked).map(|time| time.as_millis() as u64);
    let is_actual = |number: Result<u64, String>| number.is_ok_and(|it| actual.parse() == Ok(it));
    asked == actual || is_actual(parse_size(asked)) || is_actual(milliseconds)
}

/// A partition holds up to `retention.bytes`, a segment more, and the space allocated for its newest
/// segment. Together the partitions get five eighths of the cap; the journal has a quarter, and the
/// rest is for the delay of deletion.
fn retention_within(
    cap_bytes: u64,
    partitions: u32,
    workload: &Workload,
) -> anyhow::Result<BTreeMap<String, String>> {
    let partitions = u64::from(partitions) * u64::from(workload.topics);
    let share = cap_bytes / 8 * 5 / partitions;
    let segment = (share / 4).min(SEGMENT_BYTES_MAX);
    let retention = share - 2 * segment;
    let record_bytes = workload.largest_record_bytes() + RECORD_OVERHEAD_BYTES;
    let batch = (HEADER_BYTES + workload.records_per_batch() * record_bytes) as u64;
    ensure!(
        segment >= batch.max(4096) && retention * partitions >= workload.backlog_bytes,
        "a cap of {} on disk space is too small for these partitions, batches and backlog: raise \
         --disk-cap",
        bytesize::ByteSize(cap_bytes)
    );
    let settings = [("segment.bytes", segment), ("retention.bytes", retention)];
    Ok(settings.map(|(key, bytes)| (key.to_owned(), bytes.to_string())).into())
}

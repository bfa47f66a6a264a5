//! A run's topics: finding or creating them, reading their ends, and removing those it created.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::workload::RECORD_OVERHEAD_BYTES;
use super::{Target, Workload};
use crate::client::{ClientError, Cluster, Interrupt, Isolation, Position};
use crate::config::{parse_duration, parse_size};
use crate::record::HEADER_BYTES;

/// Kafka's controller refuses a request that makes more than 10,000 metadata records.
const PARTITIONS_PER_REQUEST: u32 = 5000;
/// What each partition adds to the time allowed for an admin call. Kafka makes files for each.
const TIME_PER_PARTITION: Duration = Duration::from_millis(50);
const SEGMENT_BYTES_MAX: u64 = 1 << 30;

/// An offset for each partition of each topic.
pub(super) type Offsets = Vec<Vec<i64>>;

/// A run's topics, and which of them it has created.
pub(super) struct Topics {
    pub cluster: Cluster,
    pub names: Vec<String>,
    /// Of each topic.
    pub partitions: u32,
    /// Those to remove at the end.
    created: Vec<String>,
}

impl Topics {
    pub fn connect(
        target: &Target,
        workload: &Workload,
        cancel: &Interrupt,
    ) -> anyhow::Result<Self> {
        let partitions = workload.partitions.unwrap_or(Workload::DEFAULT_PARTITIONS);
        let timeout = workload.timeout + TIME_PER_PARTITION * partitions;
        let mut cluster = Cluster::connect(&target.bootstrap, &target.security, timeout)?;
        cluster.set_interrupt(cancel.clone());
        let made_up = || format!("corelog-bench-{:08x}", fastrand::u32(..));
        let name = workload.topic.clone().unwrap_or_else(made_up);
        let names = match workload.topics {
            1 => vec![name],
            count => (0..count).map(|index| format!("{name}-{index}")).collect(),
        };
        Ok(Self { cluster, names, partitions, created: Vec::new() })
    }

    /// Creates the topics that do not exist, and checks that the others suit the workload.
    pub fn prepare(&mut self, target: &Target, workload: &Workload) -> anyhow::Result<()> {
        for (index, name) in self.names.clone().iter().enumerate() {
            match self.cluster.topic(name) {
                Ok(topic) => {
                    let found = topic.partition_count() as u32;
                    if index == 0 && workload.partitions.is_none() {
                        self.partitions = found;
                    }
                    ensure!(
                        found == self.partitions,
                        "topic {name:?} exists with {found} partitions, not {}: leave out \
                         --partitions or name another --topic",
                        self.partitions
                    );
                    self.check_existing(name, workload, topic.partitions[0].replica_nodes.len())?;
                }
                Err(ClientError::NoTopic(_)) => {
                    ensure!(
                        !workload.mode.reads_from_start() || workload.backlog_bytes > 0,
                        "there is nothing to read: name a --topic that exists, or write a --backlog"
                    );
                    let created = self.create(name, target, workload);
                    created.with_context(|| format!("cannot create topic {name:?}"))?;
                }
                Err(error) => bail!("cannot look up topic {name:?}: {error}"),
            }
        }
        Ok(())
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

    fn create(&mut self, name: &str, target: &Target, workload: &Workload) -> anyhow::Result<()> {
        let mut settings = match target.disk_cap_bytes {
            Some(cap) => retention_within(cap, self.partitions, workload)?,
            None => BTreeMap::new(),
        };
        settings.extend(workload.topic_settings.clone());
        let settings: Vec<_> = settings.into_iter().collect();
        let mut count = self.partitions.min(PARTITIONS_PER_REQUEST);
        let replicas = workload.replication_factor;
        let created = self.cluster.topics().create(name, Some(count as i32), replicas, &settings);
        // Short of a refusal, the topic may be there even though the wait for it failed.
        if !workload.keep_topic && !matches!(created, Err(ClientError::Refused { .. })) {
            self.created.push(name.to_owned());
        }
        created?;
        while count < self.partitions {
            count = self.partitions.min(count + PARTITIONS_PER_REQUEST);
            self.cluster.topics().add_partitions(name, count as i32)?;
        }
        Ok(())
    }

    pub fn settings(&mut self, name: &str) -> anyhow::Result<BTreeMap<String, String>> {
        let settings = self.cluster.topics().settings(name)?.into_iter();
        Ok(settings.filter_map(|setting| Some((setting.name, setting.value?))).collect())
    }

    /// Only a leader that is ready answers, so this also waits for new partitions.
    pub fn offsets(&mut self, position: Position) -> Result<Offsets, ClientError> {
        let all: Vec<_> = (0..self.partitions as i32).collect();
        let list = |name: &String| {
            let offsets =
                self.cluster.offsets().find(name, &all, position, Isolation::ReadUncommitted)?;
            Ok(offsets.into_values().collect())
        };
        self.names.iter().map(list).collect()
    }

    pub fn remove_created(mut self) -> anyhow::Result<()> {
        self.cluster.set_interrupt(Interrupt::default());
        for name in &self.created {
            match self.cluster.topics().delete(name) {
                Ok(()) | Err(ClientError::NoTopic(_)) => {}
                Err(error) => bail!("cannot remove topic {name:?}, which the run made: {error}"),
            }
        }
        Ok(())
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
    let record_bytes = workload.record_bytes + RECORD_OVERHEAD_BYTES;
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

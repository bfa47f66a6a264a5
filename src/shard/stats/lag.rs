//! How far consumer groups are behind. A coordinator's core lists the committed offsets, and the core
//! that leads each partition then measures them against its log.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::report::STRIDE;
use crate::config::TopicConfig;
use crate::io::{Chunk, Pacer};
use crate::metadata::Partition;
use crate::protocol::Str;
use crate::protocol::peer::Position;
use crate::protocol::remote::RemoteLog;
use crate::record::{BatchHeader, Offset};
use crate::shard::context::CoreContext;
use crate::shard::groups::GroupHost;
use crate::shard::stores::Stores;
use crate::storage::{LocalLog, LogId, LogState, ReadLimit, Reader, Store};

/// What one core may spend in one scrape on reading batches for their times.
const READS_MAX: usize = 256;
const READ_BYTES_MAX: usize = 8 << 20;
const READ_TIME_MAX: Duration = Duration::from_millis(500);

/// One group's offsets in one topic.
pub struct Subscriber {
    /// The group's id.
    pub group: Str,
    /// The topic's name.
    pub topic: Str,
    /// One for each partition in which it has committed.
    pub positions: Vec<Position>,
}

/// How far a group is behind, in one partition or several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lag {
    /// Committed records that have not been consumed.
    pub records: i64,
    /// The age of the oldest record that has not been consumed.
    pub age_ms: i64,
    /// Records that were deleted before they were consumed.
    pub expired_records: i64,
    /// The time that is left before retention may take a record that has not been consumed.
    pub margin_ms: Option<i64>,
    /// The same in bytes that may still be appended.
    pub margin_bytes: Option<i64>,
    /// The partitions that are left out of all that, because no leader has answered for them.
    pub unknown_partitions: usize,
}

impl Lag {
    pub(super) fn unknown() -> Self {
        Self { unknown_partitions: 1, ..Self::default() }
    }

    /// `None` if its figures would say that a group has caught up, which may not be so.
    pub fn telling(&self) -> Option<&Self> {
        (self.records > 0 || self.unknown_partitions == 0).then_some(self)
    }

    /// Sums the records, and keeps the worst of the rest.
    pub fn add(&mut self, other: &Self) {
        let least = |a: Option<i64>, b: Option<i64>| a.into_iter().chain(b).min();
        self.records = self.records.saturating_add(other.records);
        self.expired_records = self.expired_records.saturating_add(other.expired_records);
        self.age_ms = self.age_ms.max(other.age_ms);
        self.unknown_partitions += other.unknown_partitions;
        self.margin_ms = least(self.margin_ms, other.margin_ms);
        self.margin_bytes = least(self.margin_bytes, other.margin_bytes);
    }

    fn caught_up(config: &TopicConfig) -> Self {
        let limit = |limit: i64| (config.cleanup_delete && limit >= 0).then_some(limit);
        let (margin_ms, margin_bytes) = (limit(config.retention_ms), limit(config.retention_bytes));
        Self { margin_ms, margin_bytes, ..Self::default() }
    }

    /// From memory alone: the age assumes that a segment's records came at an even pace.
    fn estimate(
        state: &LogState,
        config: &TopicConfig,
        (offset, high_watermark): (Offset, Offset),
        now_ms: i64,
    ) -> Self {
        let (mut lag, next) = (Self::caught_up(config), offset.max(state.start));
        lag.expired_records = next - offset;
        lag.records = (high_watermark - next).max(0);
        let index = state.segments.partition_point(|segment| segment.base <= next).max(1) - 1;
        let Some(segment) = state.segments.get(index).filter(|_| lag.records > 0) else {
            return lag;
        };
        let steps = (state.segment_end(index) - segment.base - 1).max(1);
        let share = (next - segment.base).max(0) as f64 / steps as f64;
        let span_ms = segment.newest_ms().saturating_sub(segment.first_ms);
        let time_ms = segment.first_ms.saturating_add((share * span_ms as f64) as i64);
        lag.age_ms = now_ms.saturating_sub(time_ms).max(0);
        // Retention takes whole segments, by their newest record and by the bytes after them.
        let idle_ms = now_ms.saturating_sub(segment.newest_ms());
        let later = state.segments[index + 1..].iter().map(|segment| i64::from(segment.size));
        lag.margin_ms = lag.margin_ms.map(|limit| limit.saturating_sub(idle_ms).max(0));
        lag.margin_bytes = lag.margin_bytes.map(|limit| (limit - later.sum::<i64>()).max(0));
        lag
    }

    /// The same for a reader in the object store, whose records are taken to have come at an even pace.
    fn estimate_remote(
        (remote, state): (&RemoteLog, &LogState),
        config: &TopicConfig,
        (offset, high_watermark): (Offset, Offset),
        now_ms: i64,
    ) -> Self {
        let (mut lag, next) = (Self::caught_up(config), offset.max(Offset(remote.start)));
        (lag.expired_records, lag.records) = (next - offset, (high_watermark - next).max(0));
        let left = (remote.end - next.0) as f64 / (remote.end - remote.start).max(1) as f64;
        let span_ms = remote.oldest.map_or(0, |it| remote.peak_ms.saturating_sub(it.newest_ms));
        let newest_ms = remote.peak_ms.max(remote.oldest.map_or(0, |it| it.newest_ms));
        lag.age_ms =
            now_ms.saturating_sub(newest_ms).saturating_add((left * span_ms as f64) as i64).max(0);
        let later =
            (left * remote.bytes as f64) as i64 + state.bytes_from(Offset(remote.end)) as i64;
        lag.margin_ms = lag.margin_ms.map(|limit| limit.saturating_sub(lag.age_ms).max(0));
        lag.margin_bytes = lag.margin_bytes.map(|limit| (limit - later).max(0));
        lag
    }
}

/// Lists the offsets of this core's groups, and measures lag in this core's partitions.
pub struct LagMeter {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    groups: Rc<GroupHost>,
}

impl LagMeter {
    pub(in crate::shard) fn new(
        core: Rc<CoreContext>,
        stores: Rc<Stores>,
        groups: Rc<GroupHost>,
    ) -> Rc<Self> {
        Rc::new(Self { core, stores, groups })
    }

    /// The committed offsets of the groups that this core coordinates.
    pub async fn subscribers(&self) -> Vec<Subscriber> {
        let (image, mut pacer) = (self.core.image(), Pacer::new(&*self.core.runtime));
        let mut subscribers = Vec::new();
        for host in self.groups.partitions() {
            let groups = self.groups.inspect(host, |coordinator| coordinator.group_ids());
            for group in groups.unwrap_or_default() {
                self.groups.inspect(host, |coordinator| {
                    for (name, offsets) in coordinator.committed_offsets(&group) {
                        let Some(topic) = image.topic(name) else { continue };
                        let positions = offsets.filter(|(partition, offset)| {
                            *offset >= 0 && topic.partition(*partition).is_some()
                        });
                        let positions = positions.map(|(partition, offset)| Position {
                            topic_id: topic.id,
                            partition,
                            offset,
                        });
                        let (group, positions) = (group.clone(), positions.collect::<Vec<_>>());
                        if !positions.is_empty() {
                            subscribers.push(Subscriber { group, topic: name.clone(), positions });
                        }
                    }
                });
                pacer.breathe().await;
            }
        }
        subscribers
    }

    /// The lag at each position, from whichever of this broker's cores has it.
    pub(super) async fn on_this_broker(self: &Rc<Self>, positions: Vec<Position>) -> Vec<Lag> {
        let (core, image) = (&self.core, self.core.image());
        let owner = |it: &Position| {
            let partition = image.topic_by_id(it.topic_id)?.partition(it.partition)?;
            // Only a replica whose drive is here knows where the log ends.
            let knows = measuring_node(partition) == Some(core.node_id())
                && self.stores.of(partition).is_some();
            knows.then(|| {
                core.owner(LogId { topic: it.topic_id, partition: it.partition }, partition)
            })
        };
        let ask =
            |owner, share| core.calls.call(self, owner, |meter| meter.clone().on_this_core(share));
        scatter(core, positions, owner, ask).await
    }

    async fn on_this_core(self: Rc<Self>, positions: Vec<Position>) -> Vec<Lag> {
        let (image, mut pacer) = (self.core.image(), Pacer::new(&*self.core.runtime));
        let (now_ms, deadline) =
            (self.core.runtime.wall_ms(), self.core.runtime.now() + READ_TIME_MAX);
        let (mut lags, mut reads, mut read_bytes) = (Vec::with_capacity(positions.len()), 0, 0);
        for Position { topic_id, partition, offset } in positions {
            let (log, offset) = (LogId { topic: topic_id, partition }, Offset(offset));
            if lags.len() % STRIDE == 0 {
                pacer.breathe().await;
            }
            let topic = image.topic_by_id(log.topic);
            let Some((_, store, log)) =
                topic.and_then(|topic| self.stores.find_log(topic, log.partition))
            else {
                lags.push(match topic {
                    Some(_) if self.core.find_owner(log) != Some(self.core.index) => Lag::unknown(),
                    Some(topic) => Lag::caught_up(&topic.config),
                    None => Lag::default(),
                });
                continue;
            };
            let range = (offset, log.high_watermark());
            let remote = self.core.remote_log(&log);
            let is_remote = offset.max(self.core.log_start(&log)) < log.state().start;
            let mut lag = match remote.filter(|_| is_remote) {
                Some(remote) => {
                    Lag::estimate_remote((&remote, &log.state()), &log.config(), range, now_ms)
                }
                None => Lag::estimate(&log.state(), &log.config(), range, now_ms),
            };
            let affordable = !is_remote && reads < READS_MAX && read_bytes < READ_BYTES_MAX;
            if lag.records > 0 && affordable && self.core.runtime.now() < deadline {
                reads += 1;
                if let Some(batch) = batch_at(&store, &log, offset + lag.expired_records).await {
                    read_bytes += batch.size();
                    if batch.max_timestamp >= 0 {
                        lag.age_ms = (now_ms - batch.max_timestamp).max(0);
                    }
                }
            }
            lags.push(lag);
        }
        lags
    }
}

/// Its leader, or the node of its only replica, which may be out of service and still know its end.
pub(super) fn measuring_node(partition: &Partition) -> Option<i32> {
    let only = partition.replicas.first().filter(|_| !partition.is_replicated()).copied();
    Some(partition.leader).filter(|leader| *leader >= 0).or(only)
}

/// Asks each place for its share of the positions, all at once, and puts the answers in their order.
/// A position that has no place, or gets no answer, is unknown.
pub(super) async fn scatter<P: Ord + Copy, F: Future<Output = Vec<Lag>>>(
    core: &CoreContext,
    positions: Vec<Position>,
    place_of: impl Fn(&Position) -> Option<P>,
    ask: impl Fn(P, Vec<Position>) -> F,
) -> Vec<Lag> {
    let (mut lags, mut pacer) = (vec![Lag::unknown(); positions.len()], Pacer::new(&*core.runtime));
    let mut shares = BTreeMap::<P, (Vec<usize>, Vec<Position>)>::new();
    for (index, position) in positions.into_iter().enumerate() {
        if index % STRIDE == 0 {
            pacer.breathe().await;
        }
        if let Some(place) = place_of(&position) {
            shares.entry(place).or_default().extend([(index, position)]);
        }
    }
    let asked = shares
        .into_iter()
        .map(|(place, (indexes, share))| ask(place, share).map(|it| indexes.into_iter().zip(it)));
    join_all(asked).await.into_iter().flatten().for_each(|(index, lag)| lags[index] = lag);
    lags
}

async fn batch_at(store: &Store, log: &Rc<LocalLog>, offset: Offset) -> Option<BatchHeader> {
    let limit = ReadLimit {
        max_bytes: 1,
        at_least_one: true,
        reader: Reader::Consumer { may_lend: false },
    };
    match store.reader().read(log, offset, limit).await.ok()?.chunks.first()? {
        Chunk::Memory(bytes) => BatchHeader::parse(bytes).ok(),
        Chunk::File(_) => None,
    }
}

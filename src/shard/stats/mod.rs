//! What one core tells a scrape. The counters are plain fields that only this core touches, and
//! every walk over partitions or groups is paced.

mod lag;

use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Shard;
use crate::io::Pacer;
use crate::metadata::Topic;
use crate::protocol::{ApiKey, ErrorCode, Str};
use crate::storage::{Distribution, Levels, Log, LogId, Share, Stats, Store, Traffic};

pub use lag::{Lag, Subscriber};

/// How many cheap steps a walk takes between looks at the clock.
const STRIDE: usize = 64;
const API_SLOTS: usize = ApiKey::ALL[ApiKey::ALL.len() - 1] as usize + 1;

/// The requests that this core's connections have had answered.
#[derive(Clone)]
pub struct Requests {
    /// By API key.
    pub micros: Vec<Distribution>,
    /// Replies that carried an error, by API key and the first code in them.
    pub errors: FxHashMap<(i16, ErrorCode), u64>,
    /// Closed by the broker for a bad request, or for being too slow.
    pub dropped_connections: u64,
}

impl Default for Requests {
    fn default() -> Self {
        let micros = vec![Distribution::default(); API_SLOTS];
        Self { micros, errors: FxHashMap::default(), dropped_connections: 0 }
    }
}

impl Requests {
    pub fn count(&mut self, key: i16, took: Duration) {
        if let Some(micros) = self.micros.get_mut(key as usize) {
            micros.record(took.as_micros() as u64);
        }
    }

    pub fn count_error(&mut self, key: i16, code: ErrorCode) {
        *self.errors.entry((key, code)).or_default() += 1;
    }
}

pub struct CoreReport {
    pub messages_sent: u64,
    pub cut_records: u64,
    pub requests: Requests,
    pub memory: Vec<Share>,
    pub stores: Vec<StoreReport>,
    pub census: Census,
}

pub struct StoreReport {
    /// An index of the node's roots.
    pub drive: usize,
    pub stats: Stats,
    pub levels: Levels,
}

/// The partitions that one core owns.
#[derive(Default)]
pub struct Census {
    pub partitions: u64,
    pub fenced: u64,
    /// Their drive has failed or is missing.
    pub offline: u64,
    pub topics: Vec<(Str, Usage)>,
    /// Only if they were asked for, and only those that have been used.
    pub rows: Vec<PartitionReport>,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub partitions: u64,
    pub size_bytes: u64,
    pub traffic: Traffic,
}

impl Usage {
    pub fn add(&mut self, other: &Self) {
        self.partitions += other.partitions;
        self.size_bytes += other.size_bytes;
        self.traffic.appended_bytes += other.traffic.appended_bytes;
        self.traffic.appended_records += other.traffic.appended_records;
        self.traffic.fetched_bytes += other.traffic.fetched_bytes;
    }
}

pub struct PartitionReport {
    pub id: LogId,
    pub topic: Str,
    pub drive: usize,
    pub usage: Usage,
    pub start: i64,
    pub high_watermark: i64,
}

/// Which partitions are reported one by one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    Topic(String),
    All,
}

impl Shard {
    pub async fn report(&self, detail: Detail) -> CoreReport {
        let census = self.census(&detail).await;
        let stores = self.stores.borrow();
        let stores = stores.iter().enumerate().filter_map(|(drive, store)| {
            let store = store.as_ref()?;
            Some(StoreReport { drive, stats: store.stats.borrow().clone(), levels: store.levels() })
        });
        let stores: Vec<_> = stores.collect();
        CoreReport {
            messages_sent: self.messages_sent(),
            cut_records: self.replicas.cut_records(),
            requests: self.requests.borrow().clone(),
            memory: self.memory_shares(&stores),
            stores,
            census,
        }
    }

    /// The drives on which this core refuses writes for want of space.
    pub fn full_drives(&self) -> Vec<usize> {
        let stores = self.stores.borrow();
        let full = |drive: &usize| stores[*drive].as_ref().is_some_and(|store| store.is_full());
        (0..stores.len()).filter(full).collect()
    }

    fn memory_shares(&self, stores: &[StoreReport]) -> Vec<Share> {
        let memory = &self.memory;
        let (used_bytes, limit_bytes) = (self.coordinator_memory.used_bytes(), memory.group_bytes);
        let mut shares = vec![
            Share::of("produce", &memory.produce),
            Share::of("control", &memory.control),
            Share::of("arriving", &memory.arriving),
            Share::of("first_requests", &memory.first_requests),
            Share::of("replies", &memory.replies),
            Share::of("fetches", &memory.fetches),
            Share::of("tls", &memory.tls),
            Share { name: "groups", used_bytes, limit_bytes },
        ];
        if self.is_clustered() {
            shares.push(Share::of("to_followers", &memory.to_followers));
            shares.push(Share::of("from_leaders", &memory.from_leaders));
        }
        for share in stores.iter().flat_map(|store| store.levels.memory) {
            match shares.iter_mut().find(|known| known.name == share.name) {
                Some(known) => {
                    known.used_bytes += share.used_bytes;
                    known.limit_bytes += share.limit_bytes;
                }
                None => shares.push(share),
            }
        }
        shares
    }

    /// Walks the image rather than the stores, because an image can be held across a yield.
    async fn census(&self, detail: &Detail) -> Census {
        let (image, mut pacer) = (self.image(), Pacer::new(&*self.runtime));
        let (mut census, mut steps) = (Census::default(), 0_usize);
        census.topics.reserve(image.topics().len());
        census.rows.reserve(if *detail == Detail::All { image.partition_count() } else { 0 });
        for topic in image.topics() {
            let listed = match detail {
                Detail::Topic(name) => **name == *topic.name,
                other => *other == Detail::All,
            };
            let mut total = Usage::default();
            for (partition, index) in topic.partitions.iter().zip(0..) {
                if self.owner(partition) == self.index
                    && partition.replicas.contains(&self.node_id())
                {
                    total.add(&self.count(&mut census, topic, index, listed));
                }
                steps += 1;
                if steps % STRIDE == 0 {
                    pacer.breathe().await;
                }
            }
            census.partitions += total.partitions;
            census.topics.extend((total.partitions > 0).then(|| (topic.name.clone(), total)));
        }
        census
    }

    fn count(&self, census: &mut Census, topic: &Topic, partition: i32, listed: bool) -> Usage {
        let directory = topic.partitions[partition as usize].directory_on(self.node_id());
        census.offline += u64::from(directory.and_then(|id| self.node.online_drive(id)).is_none());
        let Some((drive, _, log)) = self.find_log(topic, partition) else {
            return Usage { partitions: 1, ..Usage::default() };
        };
        let state = log.state();
        let usage = Usage { partitions: 1, size_bytes: state.size(), traffic: log.traffic() };
        census.fenced += u64::from(state.damage.is_some());
        census.rows.extend(listed.then(|| PartitionReport {
            id: log.id,
            topic: topic.name.clone(),
            drive,
            usage,
            start: state.start.0,
            high_watermark: log.high_watermark().0,
        }));
        usage
    }

    /// Unlike [`Shard::lead`], it makes no log, and finds one that is out of service.
    fn find_log(&self, topic: &Topic, partition: i32) -> Option<(usize, Rc<Store>, Rc<Log>)> {
        let directory = topic.partition(partition)?.directory_on(self.node_id())?;
        let drive = self.node.storage().drives.iter().position(|drive| drive.id == directory)?;
        let store = self.stores.borrow()[drive].clone()?;
        let log = store.find(LogId { topic: topic.id, partition })?;
        Some((drive, store, log))
    }
}

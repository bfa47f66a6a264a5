//! Gathers one core's figures from its parts.

use std::cell::RefCell;
use std::rc::Rc;

use super::report::{
    Census, CoreReport, Detail, PartitionReport, Requests, STRIDE, StoreReport, Usage,
};
use crate::io::Pacer;
use crate::metadata::Topic;
use crate::shard::balance::CoreMover;
use crate::shard::context::CoreContext;
use crate::shard::remote::RemoteStorage;
use crate::shard::replica::ReplicaManager;
use crate::shard::stores::Stores;
use crate::storage::{LogId, Share};

/// Makes a core's report.
pub struct StatsCollector {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    replicas: Rc<ReplicaManager>,
    requests: Rc<RefCell<Requests>>,
    mover: Rc<CoreMover>,
    remote: Rc<RemoteStorage>,
}

impl StatsCollector {
    pub(in crate::shard) fn new(
        core: Rc<CoreContext>,
        stores: Rc<Stores>,
        replicas: Rc<ReplicaManager>,
        requests: Rc<RefCell<Requests>>,
        mover: Rc<CoreMover>,
        remote: Rc<RemoteStorage>,
    ) -> Self {
        Self { core, stores, replicas, requests, mover, remote }
    }

    /// The core's figures now. It yields as it walks the partitions.
    pub async fn report(&self, detail: Detail) -> CoreReport {
        let census = self.census(&detail).await;
        let stores = (0..self.core.disks.len()).filter_map(|drive| {
            let store = self.stores.on_drive(drive)?;
            Some(StoreReport { drive, stats: store.stats(), levels: store.levels() })
        });
        let stores: Vec<_> = stores.collect();
        CoreReport {
            messages_sent: self.core.calls.messages_sent(),
            moved_replicas: self.mover.arrivals(),
            remote: self.remote.client.counters(),
            cut_records: self.replicas.cut_records(),
            requests: self.requests.borrow().clone(),
            memory: self.memory_shares(&stores),
            stores,
            census,
        }
    }

    fn memory_shares(&self, stores: &[StoreReport]) -> Vec<Share> {
        let memory = &self.core.memory;
        let (used_bytes, limit_bytes) =
            (self.core.coordinator_memory.used_bytes(), memory.group_bytes);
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
        if self.core.is_clustered() {
            shares.push(Share::of("to_followers", &memory.to_followers));
            shares.push(Share::of("from_leaders", &memory.from_leaders));
        }
        if self.remote.client.counters().is_some() {
            shares.push(Share::of("uploads", &memory.uploads));
            shares.push(Share::of("remote_reads", &memory.remote_reads));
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
        let (image, mut pacer) = (self.core.image(), Pacer::new(&*self.core.runtime));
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
                if self.core.owner(LogId { topic: topic.id, partition: index }, partition)
                    == self.core.index
                    && partition.replicas.contains(&self.core.node_id())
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
        let directory = topic.partitions[partition as usize].directory_on(self.core.node_id());
        census.offline +=
            u64::from(directory.and_then(|id| self.core.node.online_drive(id)).is_none());
        let Some((drive, _, log)) = self.stores.find_log(topic, partition) else {
            return Usage { partitions: 1, ..Usage::default() };
        };
        let state = log.state();
        let usage = Usage { partitions: 1, size_bytes: state.size(), traffic: log.traffic() };
        let leads = topic.partitions[partition as usize].leader == self.core.node_id();
        if let Some(tiers) = leads.then(|| self.remote.lags.tiers(&log)).flatten() {
            census.remote_bytes += tiers.remote_bytes;
            census.pending_bytes += tiers.pending_bytes;
            census.upload_lag_ms = census.upload_lag_ms.max(tiers.lag_ms);
        }
        census.fenced += u64::from(state.damage.is_some());
        census.rows.extend(listed.then(|| PartitionReport {
            id: log.id(),
            topic: topic.name.clone(),
            drive,
            usage,
            start: self.core.log_start(&log).0,
            high_watermark: log.high_watermark().0,
        }));
        usage
    }
}

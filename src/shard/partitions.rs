//! Finds a partition's owner, and on that core its log.

use std::cmp::Ordering;
use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};

use super::Shard;
use super::replica::Replica;
use crate::metadata::{Image, Partition};
use crate::protocol::{ApiError, ErrorCode, Uuid};
use crate::record::LeaderEpoch;
use crate::storage::{self, Leader, Log, LogId, Store};

/// A partition, and the core that owns it.
pub type Located = (LogId, usize);

/// A partition that this core leads.
#[derive(Clone)]
pub struct Led {
    pub store: Rc<Store>,
    pub log: Rc<Log>,
    pub epoch: LeaderEpoch,
    /// `None` unless the partition has had another replica while this core held it.
    pub(super) replica: Option<Rc<Replica>>,
    pub(super) metadata_version: u64,
    internal: bool,
}

impl Led {
    pub fn leader(&self, now_ms: i64) -> Leader {
        Leader {
            epoch: self.epoch,
            now_ms,
            metadata_version: self.metadata_version,
            essential: self.internal,
        }
    }
}

pub(super) fn not_leader() -> ApiError {
    ApiError::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, "This broker does not lead the partition.")
}

/// Checks the epoch that a client believes in. A negative one asks for no check.
pub fn check_epoch(claimed: i32, epoch: LeaderEpoch) -> Result<(), ErrorCode> {
    match claimed.cmp(&epoch.0) {
        _ if claimed < 0 => Ok(()),
        Ordering::Less => Err(ErrorCode::FENCED_LEADER_EPOCH),
        Ordering::Equal => Ok(()),
        Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
    }
}

impl Shard {
    pub fn owner(&self, partition: &Partition) -> usize {
        partition.slot as usize % self.node.cores()
    }

    /// The partition's id and owner, by the topic's name.
    pub fn locate(&self, image: &Image, topic: &str, partition: i32) -> Result<Located, ErrorCode> {
        let located = image.topic(topic).and_then(|topic| {
            Some((LogId { topic: topic.id, partition }, self.owner(topic.partition(partition)?)))
        });
        located.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// This core's store on the drive that has the broker's replica, even if that drive has failed.
    pub(super) fn store_of(&self, partition: &Partition) -> Option<Rc<Store>> {
        self.store_in(partition.directory_on(self.node_id())?)
    }

    pub(super) fn store_in(&self, directory: Uuid) -> Option<Rc<Store>> {
        let drive = self.node.storage().drives.iter().position(|drive| drive.id == directory)?;
        self.stores.borrow()[drive].clone()
    }

    /// A partition of this core's, if the broker leads it and it is in service.
    pub fn lead(&self, id: LogId) -> Result<Led, ApiError> {
        let image = self.image.borrow();
        let topic = image.topic_by_id(id.topic).ok_or(storage::Error::Deleted)?;
        let partition = topic.partition(id.partition).ok_or(storage::Error::Deleted)?;
        assert_eq!(self.owner(partition), self.index, "{id:?} was routed to the wrong core");
        let directory = partition.directory_on(self.node_id());
        if directory.is_none() || self.withheld.has(id, directory) {
            return Err(not_leader());
        }
        let store = self.store_of(partition).ok_or(storage::Error::Offline)?;
        let (log, epoch) = (store.log(id, &topic.name, &topic.config), partition.leader_epoch);
        store.check(&log)?;
        let replica = self.replicas.get(id);
        let leads = match &replica {
            Some(replica) => replica.leading(epoch, |_| ()).is_some(),
            None => partition.leader == self.node_id() && self.registration().is_some(),
        };
        let (metadata_version, internal) = (image.version(), topic.internal);
        leads
            .then(|| Led { store, log, epoch, replica, metadata_version, internal })
            .ok_or_else(not_leader)
    }

    /// Runs `work` for each partition on its owner, with one call to each core, and gives the
    /// results in order. The work is finished even if the caller stops waiting.
    pub async fn on_owners<I, O, F>(
        self: &Rc<Self>,
        items: Vec<Result<(Located, I), ErrorCode>>,
        work: fn(Led, I) -> F,
    ) -> Vec<Result<O, ErrorCode>>
    where
        I: Send + 'static,
        O: Send + 'static,
        F: Future<Output = Result<O, ErrorCode>> + 'static,
    {
        let mut by_core: Vec<Vec<_>> = (0..self.node.cores()).map(|_| Vec::new()).collect();
        let mut results = Vec::with_capacity(items.len());
        for (index, item) in items.into_iter().enumerate() {
            let routed = item.map(|((id, core), input)| by_core[core].push((index, id, input)));
            results.push(routed.and(Err(ErrorCode::UNKNOWN_SERVER_ERROR)));
        }
        let busy = by_core.into_iter().enumerate().filter(|(_, items)| !items.is_empty());
        let calls = busy.map(|(core, items)| {
            self.call(core, move |shard| {
                let owner = shard.clone();
                let run = move |(index, id, input)| {
                    let running = owner.lead(id).map(|led| work(led, input));
                    async move {
                        match running {
                            Ok(running) => (index, running.await),
                            Err(error) => (index, Err(error.code)),
                        }
                    }
                };
                shard.detach(stream::iter(items).map(run).buffer_unordered(8).collect::<Vec<_>>())
            })
        });
        for (index, result) in join_all(calls).await.into_iter().flatten() {
            results[index] = result;
        }
        results
    }
}

//! Finds a partition's owner, and on that core its log.

use std::cmp::Ordering;
use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};

use super::Shard;
use crate::metadata::{Image, Partition};
use crate::protocol::{ApiError, ErrorCode};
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
    metadata_version: u64,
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

    /// A partition of this core's, if it is in service.
    pub fn lead(&self, id: LogId) -> Result<Led, ApiError> {
        let image = self.image.borrow();
        let topic = image.topic_by_id(id.topic).ok_or(storage::Error::Deleted)?;
        let partition = topic.partition(id.partition).ok_or(storage::Error::Deleted)?;
        assert_eq!(self.owner(partition), self.index, "{id:?} was routed to the wrong core");
        let drive = self.node.online_drive(partition.directory);
        let store = drive
            .and_then(|drive| self.stores.borrow()[drive].clone())
            .ok_or(storage::Error::Offline)?;
        let log = store.log(id, &topic.name, &topic.config);
        store.check(&log)?;
        Ok(Led {
            store,
            log,
            epoch: partition.leader_epoch,
            metadata_version: image.version(),
            internal: topic.internal,
        })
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

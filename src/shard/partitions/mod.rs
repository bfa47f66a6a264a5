//! The partitions that this core leads: finding their logs, and appending to them.

mod leader;
mod produce;
mod served;

use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};

use super::context::{CoreContext, Located};
use super::remote::RemoteStorage;
use super::replica::{ReplicaManager, not_leader};
use super::stores::Stores;
use crate::protocol::{ApiError, ErrorCode};
use crate::storage::{self, LogId};

pub use leader::LeaderLog;
pub use produce::{Acks, Append, Outcomes};
pub use served::{Locality, ServedLog};

/// Serves the partitions that this core owns and the broker leads.
pub struct PartitionHost {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    replicas: Rc<ReplicaManager>,
    remote: Rc<RemoteStorage>,
}

impl PartitionHost {
    pub(super) fn new(
        core: Rc<CoreContext>,
        stores: Rc<Stores>,
        replicas: Rc<ReplicaManager>,
        remote: Rc<RemoteStorage>,
    ) -> Rc<Self> {
        Rc::new(Self { core, stores, replicas, remote })
    }

    /// The way to the object store.
    pub fn remote(&self) -> &Rc<RemoteStorage> {
        &self.remote
    }

    /// A partition of this core's, if the broker leads it and it is in service.
    pub fn leader_log(&self, id: LogId) -> Result<LeaderLog, ApiError> {
        let image = self.core.image();
        let topic = image.topic_by_id(id.topic).ok_or(storage::Error::Deleted)?;
        let partition = topic.partition(id.partition).ok_or(storage::Error::Deleted)?;
        let directory = partition.directory_on(self.core.node_id());
        if directory.is_none()
            || self.core.owner(id, partition) != self.core.index
            || self.stores.blocked().has(id, directory)
        {
            return Err(not_leader());
        }
        let store = self.stores.of(partition).ok_or(storage::Error::Offline)?;
        let (log, epoch) = (store.log(id, &topic.name, &topic.config), partition.leader_epoch);
        log.check()?;
        let replica = self.replicas.get(id);
        let leads = match &replica {
            Some(replica) => replica.leading(epoch, |_| ()).is_some(),
            None => partition.leader == self.core.node_id() && self.core.registration().is_some(),
        };
        let (metadata_version, internal) = (image.version(), topic.internal);
        leads
            .then(|| LeaderLog {
                store,
                log,
                epoch,
                remote: self.remote.clone(),
                replica,
                metadata_version,
                internal,
            })
            .ok_or_else(not_leader)
    }

    /// Whether a client's write would only be caught by a hand-over.
    pub(super) fn is_handing_over(&self, leader: &LeaderLog) -> bool {
        leader.replica.is_some() && !self.replicas.is_serving()
    }

    /// Runs `work` for each partition on its owner, with one call to each core, and gives the
    /// results in order. The work is finished even if the caller stops waiting.
    pub async fn on_owners<I, O, F>(
        self: &Rc<Self>,
        items: Vec<Result<(Located, I), ErrorCode>>,
        work: fn(LeaderLog, I) -> F,
    ) -> Vec<Result<O, ErrorCode>>
    where
        I: Send + 'static,
        O: Send + 'static,
        F: Future<Output = Result<O, ErrorCode>> + 'static,
    {
        let mut by_core: Vec<Vec<_>> = (0..self.core.node.cores()).map(|_| Vec::new()).collect();
        let mut results = Vec::with_capacity(items.len());
        for (index, item) in items.into_iter().enumerate() {
            let routed = item.map(|((id, core), input)| by_core[core].push((index, id, input)));
            results.push(routed.and(Err(ErrorCode::UNKNOWN_SERVER_ERROR)));
        }
        let busy = by_core.into_iter().enumerate().filter(|(_, items)| !items.is_empty());
        let calls = busy.map(|(core, items)| {
            self.core.calls.call(self, core, move |host| {
                let owner = host.clone();
                let run = move |(index, id, input)| {
                    let running = owner.leader_log(id).map(|leader| work(leader, input));
                    async move {
                        match running {
                            Ok(running) => (index, running.await),
                            Err(error) => (index, Err(error.code)),
                        }
                    }
                };
                host.core
                    .detach(stream::iter(items).map(run).buffer_unordered(8).collect::<Vec<_>>())
            })
        });
        for (index, result) in join_all(calls).await.into_iter().flatten() {
            results[index] = result;
        }
        results
    }
}

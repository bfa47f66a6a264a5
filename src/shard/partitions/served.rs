//! A replica that consumers read: the leader, or an in-sync follower in their rack (KIP-392).

use std::rc::Rc;

use super::PartitionHost;
use super::leader::LeaderLog;
use crate::protocol::{ApiError, ErrorCode, Str};
use crate::record::{LeaderEpoch, Offset};
use crate::shard::context::CoreContext;
use crate::shard::replica::Replica;
use crate::storage::{LocalLog, LogId, Store};

/// Where a consumer is, if it has said so and the cluster goes by that.
#[derive(Clone, Debug)]
pub struct Locality {
    /// Its `client.rack`.
    pub rack: Str,
    /// The listener that it uses, which any broker that it is sent to must have too.
    pub listener: Str,
}

impl Locality {
    fn is_here(&self, core: &CoreContext) -> bool {
        core.node.settings.rack.as_deref() == Some(&*self.rack)
    }
}

/// A log that a consumer may read, as of one version of the metadata.
#[derive(Clone)]
pub struct ServedLog {
    /// The store that has the log.
    pub store: Rc<Store>,
    /// The partition's log.
    pub log: Rc<LocalLog>,
    /// The epoch in which it leads or follows.
    pub epoch: LeaderEpoch,
    /// That version.
    pub metadata_version: u64,
    replica: Option<Rc<Replica>>,
    is_follower: bool,
}

impl ServedLog {
    pub(in crate::shard) fn find(
        host: &PartitionHost,
        id: LogId,
        locality: Option<&Locality>,
    ) -> Result<Self, ApiError> {
        match host.leader_log(id) {
            Ok(LeaderLog { store, log, epoch, replica, metadata_version, .. }) => {
                Ok(Self { store, log, epoch, replica, metadata_version, is_follower: false })
            }
            Err(error) => locality.and_then(|_| Self::follower(host, id)).ok_or(error),
        }
    }

    fn follower(PartitionHost { core, replicas, .. }: &PartitionHost, id: LogId) -> Option<Self> {
        let (image, replica) = (core.image(), replicas.get(id)?);
        let partition = image.partition(id.topic, id.partition)?;
        partition.isr.contains(&core.node_id()).then(|| Self {
            store: replica.store().clone(),
            log: replica.log().clone(),
            epoch: partition.leader_epoch,
            metadata_version: image.version(),
            replica: Some(replica),
            is_follower: true,
        })
    }

    /// Whether another broker leads.
    pub fn is_follower(&self) -> bool {
        self.is_follower
    }

    /// Whether it leads, and another broker could have taken over.
    pub fn may_be_deposed(&self) -> bool {
        self.replica.is_some() && !self.is_follower
    }

    /// Sends a consumer back to the leader, if this is a follower that could be falling behind.
    pub(in crate::shard) fn check(
        &self,
        core: &CoreContext,
        locality: Option<&Locality>,
    ) -> Result<(), ErrorCode> {
        let follows = || self.replica.as_ref().and_then(|it| it.following()).map(|it| it.0);
        let may_serve = !self.is_follower
            || (follows() == Some(self.epoch)
                && core.is_in_touch()
                && locality.is_some_and(|it| it.is_here(core)));
        may_serve.then_some(()).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)
    }

    /// The follower that a consumer at `offset` should read from, if this leader is in another rack.
    pub(in crate::shard) fn preferred_replica(
        &self,
        core: &CoreContext,
        locality: &Locality,
        offset: Offset,
    ) -> Option<i32> {
        let is_readable = (self.log.state().start..=self.log.high_watermark()).contains(&offset);
        if !is_readable || locality.is_here(core) || !core.is_in_touch() {
            return None;
        }
        let image = core.image();
        let is_near = |node: &i32| {
            image.broker(*node).is_some_and(|it| {
                it.rack.as_ref() == Some(&locality.rack)
                    && it.address(&locality.listener).is_some()
                    // An older release would send it straight back.
                    && it.settings.is_some()
            })
        };
        self.replica.as_ref()?.leading(self.epoch, |it| it.holders_of(offset).find(is_near))?
    }
}

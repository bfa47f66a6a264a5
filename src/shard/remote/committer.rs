//! Has the controller commit a leader's changes to its remote log.

use std::rc::Rc;
use std::time::Duration;

use crate::protocol::ErrorCode;
use crate::protocol::Uuid;
use crate::protocol::peer::{PartitionKey, Report};
use crate::protocol::remote::{RemoteChange, RemoteLog};
use crate::record::{LeaderEpoch, Offset};
use crate::shard::context::CoreContext;
use crate::shard::controller::ControllerChannel;
use crate::storage::LogId;

const TIMEOUT: Duration = Duration::from_secs(2);

/// A change may be committed though no answer comes, so only the image says what has become of it.
pub struct RemoteCommitter {
    core: Rc<CoreContext>,
    controller: Rc<ControllerChannel>,
}

impl RemoteCommitter {
    pub(super) fn new(core: Rc<CoreContext>, controller: Rc<ControllerChannel>) -> Self {
        Self { core, controller }
    }

    /// Moves the start of both tiers. Once this succeeds, no later leader serves what is before it.
    pub async fn advance_start(
        &self,
        (log, epoch): (LogId, LeaderEpoch),
        start: Offset,
    ) -> Result<(), ErrorCode> {
        let change = RemoteChange { key: key(log, epoch), start: start.0, revised: None };
        self.commit(change, |remote| (remote.start >= start.0).then_some(())).await
    }

    /// Says whether this revision was committed, or another in its place. After an error it may yet be.
    pub async fn revise(
        &self,
        (log, epoch): (LogId, LeaderEpoch),
        revised: &RemoteLog,
    ) -> Result<bool, ErrorCode> {
        let change =
            RemoteChange { key: key(log, epoch), start: 0, revised: Some(revised.clone()) };
        let outcome = |remote: &RemoteLog| {
            (remote.revision >= revised.revision).then_some(remote.manifest == revised.manifest)
        };
        self.commit(change, outcome).await
    }

    /// Says that the store has nothing left of a deleted topic. If that is lost, it is found so again.
    pub async fn report_purged(&self, topic: Uuid) {
        self.send(Report { purged: vec![topic], ..Report::default() }).await;
    }

    async fn commit<T>(
        &self,
        change: RemoteChange,
        judge: impl Fn(&RemoteLog) -> Option<T>,
    ) -> Result<T, ErrorCode> {
        let key = change.key.clone();
        let outcome = || {
            let image = self.core.image();
            let Some(partition) = image.partition(key.topic_id, key.partition) else {
                return Some(Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
            };
            let is_deposed = partition.leader_epoch.0 != key.leader_epoch;
            (partition.remote.as_deref().and_then(&judge).map(Ok))
                .or(is_deposed.then_some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)))
        };
        if outcome().is_none() {
            self.send(Report { remote: vec![change], ..Report::default() }).await;
            self.core.runtime.timeout(TIMEOUT, self.core.until_image(|| outcome().is_some())).await;
        }
        outcome().unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
    }

    async fn send(&self, report: Report) {
        if let Some(broker_epoch) = self.core.registration() {
            let report = Report { node_id: self.core.node_id(), broker_epoch, ..report };
            let _ = self.controller.send(report, TIMEOUT).await;
        }
    }
}

fn key(log: LogId, epoch: LeaderEpoch) -> PartitionKey {
    PartitionKey { topic_id: log.topic, partition: log.partition, leader_epoch: epoch.0 }
}

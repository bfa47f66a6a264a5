//! A partition in the hands of its leader.

use std::rc::Rc;
use std::time::Duration;

use crate::protocol::{ApiError, ErrorCode};
use crate::record::{LeaderEpoch, Offset};
use crate::shard::context::CoreContext;
use crate::shard::remote::RemoteStorage;
use crate::shard::replica::{Pending, Replica, not_leader};
use crate::storage::{Commit, Leader, LocalLog, Store};

/// The log of a partition that this core leads, as of one version of the metadata.
#[derive(Clone)]
pub struct LeaderLog {
    /// The store that has the log.
    pub store: Rc<Store>,
    /// The partition's log.
    pub log: Rc<LocalLog>,
    /// The epoch in which it leads.
    pub epoch: LeaderEpoch,
    /// The way to what the object store has of it.
    pub remote: Rc<RemoteStorage>,
    /// `None` unless the partition has had another replica while this core held it.
    pub(super) replica: Option<Rc<Replica>>,
    pub(in crate::shard) metadata_version: u64,
    pub(super) internal: bool,
}

impl LeaderLog {
    /// What the store must know to append for this leader.
    pub fn append_context(&self, now_ms: i64) -> Leader {
        Leader {
            epoch: self.epoch,
            now_ms,
            metadata_version: self.metadata_version,
            essential: self.internal,
        }
    }

    /// Everything before `end`, of which `commit` holds the newest.
    pub fn pending(&self, commit: Option<Commit>, end: Offset) -> Pending {
        match self.replica.clone() {
            Some(replica) => Pending::replicated(commit, replica, self.epoch, end),
            None => Pending::local(commit),
        }
    }

    /// Refuses a write that could not be committed as things stand.
    pub fn check_in_sync(&self) -> Result<(), ApiError> {
        match self.replica.as_ref().map(|it| it.leading(self.epoch, |it| it.is_under_min_isr())) {
            None | Some(Some(false)) => Ok(()),
            Some(None) => Err(not_leader()),
            Some(Some(true)) => Err(ApiError::new(
                ErrorCode::NOT_ENOUGH_REPLICAS,
                "Fewer replicas are in sync than min.insync.replicas.",
            )),
        }
    }

    /// Whether it has led without a break since this was made.
    pub(in crate::shard) fn is_current(&self, core: &CoreContext) -> bool {
        let (id, image) = (self.log.id(), core.image());
        image.partition(id.topic, id.partition).is_some_and(|it| it.leader_epoch == self.epoch)
            && self.replica.as_ref().is_none_or(|it| it.leading(self.epoch, |_| ()).is_some())
    }

    /// Whether the high watermark is at least what any earlier leader has told.
    pub fn knows_high_watermark(&self) -> bool {
        let caught_up = |it: &Rc<Replica>| {
            it.leading(self.epoch, |it| self.log.high_watermark() >= it.epoch_start)
        };
        self.replica.as_ref().is_none_or(|replica| caught_up(replica) == Some(true))
    }

    /// Moves the start of both tiers up to `start`, durably.
    pub async fn delete_before(&self, start: Offset) -> Result<(), ErrorCode> {
        if self.log.config().remote_storage && start <= self.log.high_watermark() {
            self.remote.committer.advance_start((self.log.id(), self.epoch), start).await?;
        }
        let advanced = self.store.truncator().advance_start(&self.log, start).await;
        advanced.map_err(|error| ApiError::from(error).code)
    }

    /// Waits until every in-sync follower has dropped what is before `start`.
    pub async fn followers_start_at(
        &self,
        start: Offset,
        timeout: Duration,
    ) -> Result<(), ErrorCode> {
        let Some(replica) = &self.replica else { return Ok(()) };
        let deadline = replica.now() + timeout;
        let outcome =
            || match replica.leading(self.epoch, |leadership| leadership.all_start_at(start)) {
                None => Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
                Some(done) => done.then_some(Ok(())),
            };
        replica.wait(deadline, outcome).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
    }
}

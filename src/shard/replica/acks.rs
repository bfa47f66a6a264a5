//! When a leader may say that a write is committed.

use std::rc::Rc;
use std::time::Duration;

use super::{Phase, Replica, Role};
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{LeaderEpoch, Offset};
use crate::shard::partitions::not_leader;
use crate::shard::{Led, Shard};
use crate::storage::Commit;

/// How long a stopping broker lets its followers take what it has appended.
const QUIESCE_TIME_MAX: Duration = Duration::from_secs(1);

/// A point in a log that has been appended, and may not be committed yet.
#[derive(Clone, Default)]
pub struct Pending {
    commit: Option<Commit>,
    /// It holds only for the epoch that appended it: under another the offset may be reused.
    replicated: Option<(Rc<Replica>, LeaderEpoch, Offset)>,
}

impl Pending {
    /// What the leader's own drive must do, whatever the followers have.
    pub fn local(commit: Option<Commit>) -> Self {
        Self { commit, replicated: None }
    }

    /// Resolves when every in-sync replica has it durably, or gives up at `deadline`.
    pub async fn committed(self, deadline: Duration) -> Result<(), ApiError> {
        if let Some(commit) = self.commit {
            commit.durable().await?;
        }
        let Some((replica, epoch, end)) = self.replicated else { return Ok(()) };
        let outcome = || match replica.leading(epoch, |leadership| leadership.is_under_min_isr()) {
            None => Some(Err(not_leader())),
            Some(_) if replica.log.high_watermark() >= end => Some(Ok(())),
            Some(true) => Some(Err(ApiError::new(
                ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
                "The in-sync replicas fell below min.insync.replicas before they all had the write.",
            ))),
            Some(false) => None,
        };
        replica.wait(deadline, outcome).await.unwrap_or_else(|| {
            Err(ApiError::new(
                ErrorCode::REQUEST_TIMED_OUT,
                "Not every in-sync replica has taken the write yet.",
            ))
        })
    }
}

impl Replica {
    async fn wait<T>(&self, deadline: Duration, outcome: impl Fn() -> Option<T>) -> Option<T> {
        let (runtime, mut found) = (&self.attention.runtime, outcome());
        if found.is_none() {
            let decided = self.changed.until(|| {
                found = outcome();
                found.is_some()
            });
            runtime.timeout(deadline.saturating_sub(runtime.now()), decided).await;
        }
        found
    }
}

impl Led {
    /// Everything before `end`, of which `commit` holds the newest.
    pub fn pending(&self, commit: Option<Commit>, end: Offset) -> Pending {
        Pending {
            commit,
            replicated: self.replica.clone().map(|replica| (replica, self.epoch, end)),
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

    /// Whether the high watermark is at least what any earlier leader has told.
    pub fn knows_high_watermark(&self) -> bool {
        let caught_up = |it: &Rc<Replica>| {
            it.leading(self.epoch, |it| self.log.high_watermark() >= it.epoch_start)
        };
        self.replica.as_ref().is_none_or(|replica| caught_up(replica) == Some(true))
    }

    /// Waits until every in-sync follower has dropped what is before `start`.
    pub async fn followers_start_at(
        &self,
        start: Offset,
        timeout: Duration,
    ) -> Result<(), ErrorCode> {
        let Some(replica) = &self.replica else { return Ok(()) };
        let deadline = replica.attention.runtime.now() + timeout;
        let outcome =
            || match replica.leading(self.epoch, |leadership| leadership.all_start_at(start)) {
                None => Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
                Some(done) => done.then_some(Ok(())),
            };
        replica.wait(deadline, outcome).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
    }
}

impl Shard {
    /// Whether a client's write would only be caught by a hand-over.
    pub(in crate::shard) fn is_handing_over(&self, led: &Led) -> bool {
        led.replica.is_some() && self.replicas.phase.get() != Phase::Serving
    }

    /// Refuses clients' writes, and waits a moment for those in flight to be committed. A producer
    /// without idempotence would double any that were left in doubt.
    pub(in crate::shard) async fn quiesce_replicas(self: Rc<Self>) {
        self.replicas.phase.set(Phase::Quiet);
        let deadline = self.runtime.now() + QUIESCE_TIME_MAX;
        for replica in self.replicas.list() {
            let Some(epoch) = (match &*replica.role.borrow() {
                Role::Leader(leadership) => Some(leadership.epoch()),
                _ => None,
            }) else {
                continue;
            };
            let end = replica.log.state().end;
            let _ = Pending { commit: None, replicated: Some((replica, epoch, end)) }
                .committed(deadline)
                .await;
        }
    }
}

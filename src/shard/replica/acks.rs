//! When a leader may say that a write is committed, and what it says when it does not lead.

use std::cmp::Ordering;
use std::rc::Rc;
use std::time::Duration;

use super::state::Replica;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{LeaderEpoch, Offset};
use crate::storage::Commit;

pub fn not_leader() -> ApiError {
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

/// A point in a log that has been appended, and may not be committed yet.
#[derive(Clone, Default)]
pub struct Pending {
    commit: Option<Commit>,
    /// It holds only while the replica leads without a break: under another leader the offset may be reused.
    replicated: Option<(Rc<Replica>, LeaderEpoch, Offset)>,
}

impl Pending {
    /// What the leader's own drive must do, whatever the followers have.
    pub fn local(commit: Option<Commit>) -> Self {
        Self { commit, replicated: None }
    }

    /// Everything before `end` that the replica has appended as the leader of `epoch`.
    pub fn replicated(
        commit: Option<Commit>,
        replica: Rc<Replica>,
        epoch: LeaderEpoch,
        end: Offset,
    ) -> Self {
        Self { commit, replicated: Some((replica, epoch, end)) }
    }

    /// Resolves when every in-sync replica has it durably, or gives up at `deadline`.
    pub async fn committed(self, deadline: Duration) -> Result<(), ApiError> {
        if let Some(commit) = self.commit {
            commit.durable().await?;
        }
        let Some((replica, epoch, end)) = self.replicated else { return Ok(()) };
        // The end of a move raises the epoch. To refuse then would make the producer write again.
        let epoch = || replica.last_epoch_from(epoch);
        let outcome = || match replica.leading(epoch(), |leadership| leadership.is_under_min_isr())
        {
            None => Some(replica.had_committed(epoch(), end).then_some(()).ok_or_else(not_leader)),
            Some(_) if replica.log().high_watermark() >= end => Some(Ok(())),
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

//! One member of a group: what it says of itself, and its right to commit and fetch offsets.

use std::rc::Rc;

use super::current::CurrentAssignment;
use super::partitions::{Partition, Partitions};
use super::records::ClassicMemberMetadata;
use super::subscription::Subscription;
use crate::group::timers::TimerId;
use crate::protocol::join_group::JoinGroupRequestProtocol;
use crate::protocol::{ErrorCode, Str};

/// The first version of OffsetCommit whose clients know of member epochs.
const EPOCH_COMMIT_VERSION: i16 = 9;

/// What a member says of itself.
#[derive(Clone, Default, PartialEq)]
pub struct Profile {
    pub instance_id: Option<Str>,
    pub rack_id: Option<Str>,
    pub client_id: Str,
    pub client_host: Str,
    /// Empty if it is not known, as for a classic member.
    pub principal: Str,
    pub subscription: Rc<Subscription>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Str>,
    /// Present if it speaks the classic protocol.
    pub classic: Option<ClassicMemberMetadata>,
}

impl Profile {
    /// Most wanted first. A member that speaks the consumer protocol has none.
    pub fn protocols(&self) -> &[JoinGroupRequestProtocol] {
        self.classic.as_ref().map_or(&[], |classic| &classic.supported_protocols)
    }
}

/// A member of either protocol, with what it is to hold and what it holds now.
#[derive(Default)]
pub struct Member {
    pub id: Str,
    pub profile: Profile,
    pub target: Partitions,
    pub current: CurrentAssignment,
    pub deadlines: Deadlines,
}

/// A member's deadlines. A heartbeat only moves them, and the timer catches up when it fires.
#[derive(Default)]
pub struct Deadlines {
    pub session_ends_ms: u64,
    /// When it must have taken the step that it was asked to: revoking, joining or syncing.
    pub step_due_ms: Option<u64>,
    pub timer: Option<TimerId>,
}

impl Member {
    /// A member's epoch may move while its commit is on the way. That is harmless if it has held
    /// each of the partitions ever since the epoch that it gives.
    pub fn check_commit(
        &self,
        epoch: i32,
        version: i16,
        mut partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), ErrorCode> {
        if self.profile.classic.is_none() && version < EPOCH_COMMIT_VERSION {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let current = &self.current;
        let has_held = |partition| {
            let since = current.assigned.get(&partition).or(current.revoking.get(&partition));
            since.is_some_and(|&since| since <= epoch)
        };
        if epoch < current.epoch && partitions.all(has_held) {
            return Ok(());
        }
        self.check_epoch(epoch)
    }

    pub fn check_epoch(&self, epoch: i32) -> Result<(), ErrorCode> {
        match self.profile.classic {
            _ if epoch == self.current.epoch => Ok(()),
            Some(_) => Err(ErrorCode::ILLEGAL_GENERATION),
            None => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }
}

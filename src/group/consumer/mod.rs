//! Membership under the consumer protocol of KIP-848, in which the broker assigns.
//!
//! A change of members, subscriptions or topics raises the group's epoch. An assignor then gives
//! each member a target, and each member moves to its own at its own pace: it first gives up what
//! it must, and is given a partition only when nobody holds it. Members that speak the classic
//! protocol take the same steps, one for each JoinGroup.

mod admission;
mod assignor;
mod classic;
mod describe;
mod heartbeat;
mod members;
mod migration;
mod partitions;
mod pattern;
mod reconcile;
pub mod records;
mod session;
mod stored;
mod subscription;
mod survey;
mod target;

pub use pattern::Pattern;

pub use self::assignor::Assignor;
pub use self::heartbeat::check_heartbeat;
use self::members::{Members, Stage};
pub use self::partitions::Partition;
use super::budget::Budget;
use super::membership::SubscriptionTest;
use crate::protocol::Str;

/// A member's epoch is never below this once it has joined, because 0 asks to join.
const FIRST_EPOCH: i32 = 1;

pub struct ConsumerGroup {
    id: Str,
    epoch: i32,
    /// The epoch that the members' targets were computed for.
    assignment_epoch: i32,
    /// Of the subscribed topics' ids and sizes, to notice a change even across a restart.
    topics_hash: i64,
    /// When the last member left, or -1.
    emptied_unix_ms: i64,
    members: Members,
    /// The version of the topics that the targets are known to cover.
    topics_version: Option<u64>,
    /// The earliest time to compute targets again.
    next_assignment_ms: u64,
    /// The earliest time to look for changed topics again.
    next_survey_ms: u64,
}

impl ConsumerGroup {
    pub fn new(id: Str, budget: &Budget) -> Self {
        Self {
            members: Members::new(&id, budget),
            id,
            epoch: FIRST_EPOCH,
            assignment_epoch: FIRST_EPOCH,
            topics_hash: 0,
            emptied_unix_ms: -1,
            topics_version: None,
            next_assignment_ms: 0,
            next_survey_ms: 0,
        }
    }

    pub fn id(&self) -> &Str {
        &self.id
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn emptied_unix_ms(&self) -> i64 {
        self.emptied_unix_ms
    }

    pub fn state_name(&self) -> &'static str {
        let mut progress = self.members.iter().map(|member| &member.progress);
        if self.is_empty() {
            "Empty"
        } else if self.epoch != self.assignment_epoch {
            "Assigning"
        } else if progress.all(|it| it.stage == Stage::Stable && it.epoch == self.epoch) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// A test of whether any member subscribes to a topic, which need not exist.
    pub fn subscription_test(&self) -> SubscriptionTest {
        subscription::any_of(self.members.subscriptions())
    }
}

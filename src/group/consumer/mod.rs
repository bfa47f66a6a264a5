//! Membership under the consumer protocol of KIP-848, in which the broker assigns.
//!
//! A change of members, subscriptions or topics raises the group's epoch. An assignor then gives
//! each member a target, and each member moves to its own at its own pace: it first gives up what
//! it must, and is given a partition only when nobody holds it. Members that speak the classic
//! protocol take the same steps, one for each JoinGroup.

mod admission;
mod assignable;
mod assignor;
mod classic;
mod current;
mod describe;
mod heartbeat;
mod member;
mod members;
mod migration;
mod partitions;
mod pattern;
mod reconcile;
pub mod records;
mod session;
mod stored;
mod subscription;
mod target;

use self::admission::Admission;
pub use self::assignor::Assignor;
use self::current::MemberState;
use self::describe::describe_member;
pub use self::heartbeat::check_heartbeat;
use self::members::Members;
pub use self::partitions::Partition;
use self::partitions::Partitions;
pub use self::pattern::Pattern;
use self::reconcile::CurrentAssignmentBuilder;
use self::records::ConsumerChange;
use self::stored::{FIRST_EPOCH, StoredGroup};
use self::target::TargetAssigner;
use super::budget::Budget;
use super::classic::ClassicGroup;
use super::effects::Effects;
use super::host::{Settings, Topics};
use super::membership::SubscriptionTest;
use super::records::GroupMetadataValue;
use crate::protocol::consumer_group_describe::DescribedGroup;
use crate::protocol::offset_commit::OffsetCommitRequest;
use crate::protocol::offset_fetch::OffsetFetchRequestGroup;
use crate::protocol::{ApiError, ErrorCode, Str};

/// The state machine of a group under the consumer protocol.
pub struct ConsumerGroup {
    stored: StoredGroup,
    assigner: TargetAssigner,
}

impl ConsumerGroup {
    pub fn new(id: Str, budget: &Budget) -> Self {
        let members = Members::new(&id, budget);
        Self { stored: StoredGroup::new(id, FIRST_EPOCH, members), assigner: Default::default() }
    }

    /// Converts a classic group. Nothing is stored until [`establish`](Self::establish).
    pub fn upgraded(
        old: &ClassicGroup,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> Result<Self, ApiError> {
        Ok(Self { stored: migration::upgrade(old, topics, effects)?, assigner: Default::default() })
    }

    /// Writes the whole of a new or converted group, and starts its timers.
    pub fn establish(&mut self, effects: &mut Effects) {
        self.stored.store_all(effects);
        self.resume(effects);
    }

    /// Whether only classic members are left, and may have the group back.
    pub fn should_downgrade(&self, settings: &Settings) -> bool {
        settings.consumer.may_downgrade
            && self.stored.members().are_all_classic()
            && (1..=settings.max_group_members).contains(&self.stored.members().len())
    }

    /// The record of the classic group that takes this one's place.
    pub fn downgraded(&self, topics: &dyn Topics, now_unix_ms: i64) -> GroupMetadataValue {
        migration::downgrade(&self.stored, topics, now_unix_ms)
    }

    pub fn member_epochs(&self) -> Vec<(Str, i32)> {
        self.stored.members().iter().map(|it| (it.id.clone(), it.current.epoch)).collect()
    }

    pub fn id(&self) -> &Str {
        self.stored.id()
    }

    pub fn is_empty(&self) -> bool {
        self.stored.members().is_empty()
    }

    pub fn emptied_unix_ms(&self) -> i64 {
        self.stored.emptied_unix_ms()
    }

    pub fn state_name(&self) -> &'static str {
        let mut current = self.stored.members().iter().map(|member| &member.current);
        if self.is_empty() {
            "Empty"
        } else if self.stored.epoch() != self.stored.assignment_epoch() {
            "Assigning"
        } else if current
            .all(|it| it.state == MemberState::Stable && it.epoch == self.stored.epoch())
        {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// A test of whether any member subscribes to a topic, which need not exist.
    pub fn subscription_test(&self) -> SubscriptionTest {
        subscription::any_of(self.stored.members().subscriptions())
    }

    pub fn describe(&self, topics: &dyn Topics, settings: &Settings) -> DescribedGroup {
        let members = self.stored.members().iter().map(|member| describe_member(member, topics));
        DescribedGroup {
            group_id: self.stored.id().clone(),
            group_state: Str::from_static(self.state_name()),
            group_epoch: self.stored.epoch(),
            assignment_epoch: self.stored.assignment_epoch(),
            assignor_name: Str::from_static(
                self.stored.members().preferred_assignor(settings).name(),
            ),
            members: members.collect(),
            ..Default::default()
        }
    }

    pub fn apply(&mut self, change: &ConsumerChange, effects: &mut Effects) {
        self.stored.apply(change, effects);
    }

    /// The records that delete the whole group.
    pub fn tombstones(&self) -> Vec<ConsumerChange> {
        self.stored.tombstones()
    }

    /// Starts the timers of a group that has been loaded or converted.
    pub fn resume(&mut self, effects: &mut Effects) {
        for member_id in self.stored.members().ids() {
            self.stored.session(&member_id).renew(effects);
            if self.stored.members().known(&member_id).current.state
                == MemberState::UnrevokedPartitions
            {
                self.stored.session(&member_id).start_step(effects);
            }
        }
    }

    pub fn cancel_timers(&self, effects: &mut Effects) {
        self.stored
            .members()
            .iter()
            .for_each(|member| effects.timers.cancel(member.deadlines.timer));
    }

    /// Acts on a member's timer.
    pub fn check_session(&mut self, member_id: &Str, effects: &mut Effects) {
        if self.stored.members().get(member_id).is_some()
            && self.stored.session(member_id).check(effects)
        {
            self.stored.store_removal(member_id, effects);
            self.stored.raise_epoch(effects);
        }
    }

    pub fn check_commit(
        &self,
        request: &OffsetCommitRequest,
        version: i16,
        partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), ErrorCode> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        self.stored
            .members()
            .identify(&request.member_id, None)?
            .check_commit(epoch, version, partitions)
    }

    /// Anyone may fetch who does not claim to be a member.
    pub fn check_fetch(&self, request: &OffsetFetchRequestGroup) -> Result<(), ErrorCode> {
        if request.member_id.is_none() && request.member_epoch < 0 {
            return Ok(());
        }
        let member_id = request.member_id.as_deref().unwrap_or_default();
        self.stored.members().identify(member_id, None)?.check_epoch(request.member_epoch)
    }

    /// Stores a member, and brings the targets up to date. Returns its id.
    fn admit(&mut self, admission: Admission, topics: &dyn Topics, effects: &mut Effects) -> Str {
        // Its rights may differ with its principal or its host.
        if admission.changes_member() && effects.settings.access.is_some() {
            self.assigner.forget_topics();
        }
        if self.stored.members().is_empty() {
            self.assigner.forget_last();
        }
        let member_id = admission.store(&mut self.stored, topics, effects);
        self.assigner.update(&mut self.stored, topics, effects);
        member_id
    }

    fn builder(&self, member_id: &str) -> CurrentAssignmentBuilder<'_> {
        CurrentAssignmentBuilder::new(
            member_id,
            self.stored.members(),
            self.stored.assignment_epoch(),
        )
    }

    /// Takes the member's next step, if it can take one. Returns whether its assignment changed.
    fn reconcile(
        &mut self,
        member_id: &Str,
        owned: Option<&Partitions>,
        topics: &dyn Topics,
        effects: &mut Effects,
    ) -> bool {
        let (member, builder) = (self.stored.members().known(member_id), self.builder(member_id));
        let Some(next) = builder.next_step(owned).filter(|it| *it != member.current) else {
            let Some(next) = builder.without_unsubscribed(topics) else { return false };
            self.stored.store_current(member_id, &next, effects);
            return true;
        };
        let has_changed = !next.assigned.keys().eq(member.current.assigned.keys());
        self.stored.store_current(member_id, &next, effects);
        self.stored.session(member_id).end_step();
        if next.state == MemberState::UnrevokedPartitions {
            self.stored.session(member_id).start_step(effects);
        }
        has_changed
    }
}

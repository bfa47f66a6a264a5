//! Membership under the classic protocol, in which one member computes the assignments.
//!
//! A rebalance collects a JoinGroup from every member (`PreparingRebalance`), starts a generation
//! and waits for the leader's SyncGroup (`CompletingRebalance`), then stores the result (`Stable`).
//! Eager and cooperative rebalancing differ only in the clients.

mod generation;
mod join;
mod member;
mod members;
mod pending;
mod rebalance;
mod refusal;
mod timer;

use std::collections::BTreeSet;

use bytes::Bytes;

use self::generation::Generation;
pub use self::join::MAX_PROTOCOLS;
pub use self::member::{Member, Profile};
use self::members::Members;
use self::pending::PendingMembers;
pub use self::refusal::{join_refusal, sync_refusal};
use self::timer::RebalanceTimer;
use super::budget::{Budget, Claimant};
use super::effects::Effects;
use super::records::GroupMetadataValue;
use crate::protocol::describe_groups::{DescribedGroup, DescribedGroupMember};
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::leave_group::MemberIdentity;
use crate::protocol::offset_commit::OffsetCommitRequest;
use crate::protocol::{ErrorCode, Str};

/// Where a classic group is in its rebalance, by Kafka's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// The state machine of a group under the classic protocol.
pub struct ClassicGroup {
    id: Str,
    state: State,
    generation: Generation,
    members: Members,
    pending: PendingMembers,
    timer: RebalanceTimer,
}

impl ClassicGroup {
    pub fn new(id: Str, budget: &Budget) -> Self {
        Self {
            id,
            state: State::Empty,
            generation: Generation::new(budget),
            members: Members::new(budget),
            pending: PendingMembers::new(budget),
            timer: RebalanceTimer::default(),
        }
    }

    pub fn id(&self) -> &Str {
        &self.id
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn generation(&self) -> &Generation {
        &self.generation
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter()
    }

    /// It has no member, and none on the way.
    pub fn is_deserted(&self) -> bool {
        self.state == State::Empty && self.pending.is_empty()
    }

    /// The topics that members subscribe to, or `None` if their metadata does not tell.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Str>> {
        self.generation.subscribed_topics(&self.members)
    }

    pub fn describe(&self) -> DescribedGroup {
        let is_stable = self.state == State::Stable;
        let if_stable = |it: Option<&Bytes>| it.filter(|_| is_stable).cloned().unwrap_or_default();
        let members = self.members.iter().map(|member| DescribedGroupMember {
            member_id: member.id.clone(),
            group_instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            member_metadata: if_stable(self.generation.metadata_of(member)),
            member_assignment: member.assignment.clone(),
        });
        DescribedGroup {
            group_id: self.id.clone(),
            group_state: Str::from_static(self.state.name()),
            protocol_type: self.generation.protocol_type().clone(),
            protocol_data: self
                .generation
                .protocol()
                .filter(|_| is_stable)
                .cloned()
                .unwrap_or_default(),
            members: members.collect(),
            ..Default::default()
        }
    }

    /// Makes the group what its record says, both live and when loading.
    pub fn apply(&mut self, value: &GroupMetadataValue, effects: &mut Effects) {
        self.state = if value.members.is_empty() { State::Empty } else { State::Stable };
        self.generation.apply(value);
        let protocol = self.generation.protocol().cloned().unwrap_or_default();
        self.members.apply(&value.members, &protocol, effects);
    }

    /// Starts the timers of a group that has been loaded. One that has just come back from the
    /// consumer protocol has no leader, and needs an assignment.
    pub fn resume(&mut self, effects: &mut Effects) {
        self.members.update_all(|member| member.renew(&self.id, effects));
        if self.generation.leader().is_none()
            || self.members.len() > effects.settings.max_group_members
        {
            self.rebalance(effects);
        }
    }

    /// Stops every timer, and tells the members that wait to join again.
    pub fn dissolve(&mut self, effects: &mut Effects) {
        self.members.evict_all(ErrorCode::REBALANCE_IN_PROGRESS, effects);
        self.timer.cancel(effects);
        self.pending.clear(effects);
    }

    /// Under the consumer protocol each member had an epoch of its own. It stands for the
    /// generation until the next one, or a member that was behind would drop its partitions
    /// without committing.
    pub fn honour_epochs(&mut self, epochs: &[(Str, i32)]) {
        for (member_id, epoch) in epochs {
            self.members.update(member_id, |member| member.last_epoch = Some(*epoch));
        }
    }

    /// Checks that a request comes from a member of this generation.
    pub fn check_member(
        &self,
        member_id: &str,
        instance_id: &Option<Str>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        let member = self.members.identify(member_id, instance_id.as_deref())?;
        let is_current = generation == self.generation.id()
            || self.generation.leader().is_none() && member.last_epoch == Some(generation);
        if is_current { Ok(()) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    pub fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        self.check_member(&request.member_id, &request.group_instance_id, request.generation_id)?;
        self.members.renew(&request.member_id, &self.id, effects);
        match self.state {
            State::PreparingRebalance => Err(ErrorCode::REBALANCE_IN_PROGRESS),
            _ => Ok(()),
        }
    }

    /// Checks a commit's sender, and takes the commit as a heartbeat. Commits pass while joins are
    /// collected, because that is when members give up their partitions.
    pub fn accept_commit(
        &mut self,
        request: &OffsetCommitRequest,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.state == State::Empty {
            return Ok(());
        }
        self.check_member(&request.member_id, &request.group_instance_id, generation)?;
        if self.state == State::CompletingRebalance {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        self.members.renew(&request.member_id, &self.id, effects);
        Ok(())
    }

    /// Gives a code for each leaver.
    pub fn leave(&mut self, leavers: &[MemberIdentity], effects: &mut Effects) -> Vec<ErrorCode> {
        let outcomes = leavers.iter().map(|leaver| {
            if self.pending.remove(&leaver.member_id, effects) {
                return Ok(());
            }
            self.members.remove_leaver(leaver, effects)
        });
        let codes: Vec<_> = outcomes.map(|outcome| outcome.err().unwrap_or_default()).collect();
        if codes.contains(&ErrorCode::NONE) {
            self.rebalance(effects);
        }
        codes
    }

    /// Acts on a member's timer.
    pub fn check_session(&mut self, member_id: &str, effects: &mut Effects) {
        if self.members.check_session(member_id, &self.id, effects) {
            self.rebalance(effects);
        }
    }

    /// Stops waiting for an id that was handed out.
    pub fn abandon_pending(&mut self, member_id: &str, effects: &mut Effects) {
        self.pending.remove(member_id, effects);
        self.complete_join_if_ready(effects);
    }

    /// Checks that the group may grow by `bytes`.
    fn admit(
        &self,
        bytes: usize,
        claimant: Claimant,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let held_bytes = self.members.bytes() + self.pending.bytes();
        if bytes > 0 && held_bytes + bytes > effects.settings.max_write_bytes {
            effects.warn(&self.id, "the group's members and assignments are too large; split it");
        } else if effects.admit(&self.id, bytes, claimant) {
            return Ok(());
        }
        Err(ErrorCode::GROUP_MAX_SIZE_REACHED)
    }
}

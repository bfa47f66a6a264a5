//! Membership under the classic protocol, in which one member computes the assignments.
//!
//! A rebalance collects a JoinGroup from every member (`PreparingRebalance`), starts a generation
//! and waits for the leader's SyncGroup (`CompletingRebalance`), then stores the result (`Stable`).
//! Eager and cooperative rebalancing differ only in the clients.

mod join;
mod members;
mod rebalance;
mod session;
mod stored;
mod sync;

use std::collections::BTreeSet;

use bytes::Bytes;

pub use self::join::{MAX_PROTOCOLS, join_refusal, profile_of};
use self::members::Members;
pub use self::members::{Member, Profile};
use self::rebalance::InitialDelay;
pub use self::sync::sync_refusal;
use super::budget::{Budget, Charge, Claimant};
use super::effects::Effects;
use super::map::Map;
use super::timers::TimerId;
use crate::protocol::consumer::{ConsumerProtocolSubscription, PROTOCOL_TYPE};
use crate::protocol::describe_groups::{DescribedGroup, DescribedGroupMember};
use crate::protocol::{ErrorCode, Message, Str, Version};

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

pub struct ClassicGroup {
    id: Str,
    state: State,
    generation: i32,
    /// Empty for a group that has only ever stored offsets.
    protocol_type: Str,
    protocol: Option<Str>,
    /// This generation's leader, who may have left since.
    leader: Option<Str>,
    stored_unix_ms: i64,
    members: Members,
    /// Member ids that were handed out and have not joined yet.
    pending: Map<Str, TimerId>,
    /// Ends the wait for joins or syncs.
    rebalance_timer: Option<TimerId>,
    initial_delay: Option<InitialDelay>,
    pending_charge: Charge,
    names_charge: Charge,
}

impl ClassicGroup {
    pub fn new(id: Str, budget: &Budget) -> Self {
        Self {
            id,
            state: State::Empty,
            generation: 0,
            protocol_type: Str::default(),
            protocol: None,
            leader: None,
            stored_unix_ms: -1,
            members: Members::new(budget),
            pending: Map::new(),
            rebalance_timer: None,
            initial_delay: None,
            pending_charge: budget.charge(),
            names_charge: budget.charge(),
        }
    }

    pub fn id(&self) -> &Str {
        &self.id
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter()
    }

    pub fn protocol_type(&self) -> &Str {
        &self.protocol_type
    }

    /// When the group last became empty or stable, or -1.
    pub fn stored_unix_ms(&self) -> i64 {
        self.stored_unix_ms
    }

    pub fn is_of_consumers(&self) -> bool {
        self.protocol_type == PROTOCOL_TYPE
    }

    /// It has no member, and none on the way.
    pub fn is_deserted(&self) -> bool {
        self.state == State::Empty && self.pending.is_empty()
    }

    /// The topics that members subscribe to, or `None` if their metadata does not tell.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<Str>> {
        if !self.members.is_empty() && !self.is_of_consumers() {
            return None;
        }
        let mut topics = BTreeSet::new();
        for member in self.members.iter() {
            let preferred = member.profile.protocols.first().map(|protocol| &protocol.metadata);
            let metadata = self.metadata_of(member).or(preferred).filter(|it| it.len() >= 2)?;
            // Every version starts as version 0 does, and some clients get the rest wrong.
            let subscription =
                ConsumerProtocolSubscription::from_bytes(&metadata.slice(2..), Version::classic(0));
            topics.extend(subscription.ok()?.topics);
        }
        Some(topics)
    }

    pub fn describe(&self) -> DescribedGroup {
        let is_stable = self.state == State::Stable;
        let if_stable = |it: Option<&Bytes>| it.filter(|_| is_stable).cloned().unwrap_or_default();
        let members = self.members.iter().map(|member| DescribedGroupMember {
            member_id: member.id.clone(),
            group_instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            member_metadata: if_stable(self.metadata_of(member)),
            member_assignment: member.assignment.clone(),
        });
        DescribedGroup {
            group_id: self.id.clone(),
            group_state: Str::from_static(self.state.name()),
            protocol_type: self.protocol_type.clone(),
            protocol_data: self.protocol.clone().filter(|_| is_stable).unwrap_or_default(),
            members: members.collect(),
            ..Default::default()
        }
    }

    fn metadata_of<'a>(&self, member: &'a Member) -> Option<&'a Bytes> {
        member.profile.metadata(self.protocol.as_ref()?)
    }

    fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    /// These names can outlive the members that they came from.
    fn charge_names(&mut self) {
        let names = [&self.protocol, &self.leader].into_iter().flatten().map(|name| name.len());
        self.names_charge.set(self.protocol_type.len() + names.sum::<usize>());
    }

    /// Checks that the group may grow by `bytes`.
    fn admit(
        &self,
        bytes: usize,
        claimant: Claimant,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let held_bytes = self.members.bytes() + self.pending_charge.bytes();
        if bytes > 0 && held_bytes + bytes > effects.settings.max_write_bytes {
            effects.warn(&self.id, "the group's members and assignments are too large; split it");
        } else if effects.admit(&self.id, bytes, claimant) {
            return Ok(());
        }
        Err(ErrorCode::GROUP_MAX_SIZE_REACHED)
    }
}

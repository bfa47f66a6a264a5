//! The steps from one generation to the next: collecting joins, electing a leader, and handing out
//! its assignments through SyncGroup.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::member::Member;
use super::{ClassicGroup, State, sync_refusal};
use crate::group::budget::Claimant;
use crate::group::effects::Effects;
use crate::group::host::{Reply, Token};
use crate::group::records::encode_group;
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::{ErrorCode, Str};

/// The shortest further wait for absent static members, whose own timeout may be zero.
const MIN_REPEATED_WAIT_MS: u64 = 1_000;

impl ClassicGroup {
    /// Starts a rebalance, or moves on the one that is collecting joins.
    pub(super) fn rebalance(&mut self, effects: &mut Effects) {
        match self.state {
            State::PreparingRebalance => {}
            State::Empty if self.members.is_empty() => return,
            State::Empty => {
                self.timer.start_initial_delay(
                    self.members.rebalance_timeout_ms(),
                    &self.id,
                    effects,
                );
            }
            State::CompletingRebalance | State::Stable => {
                self.members.update_all(|member| {
                    member.owes_sync = false;
                    if let Some(token) = member.parked_sync.take() {
                        let refusal = sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS);
                        effects.reply(token, Reply::Sync(refusal));
                        member.renew(&self.id, effects);
                    }
                });
                self.timer.start(self.members.rebalance_timeout_ms(), &self.id, effects);
            }
        }
        self.state = State::PreparingRebalance;
        self.complete_join_if_ready(effects);
    }

    pub(super) fn complete_join_if_ready(&mut self, effects: &mut Effects) {
        if self.state == State::PreparingRebalance
            && !self.timer.is_in_initial_delay()
            && self.members.joined() == self.members.len()
            && self.pending.is_empty()
        {
            self.complete_join(effects);
        }
    }

    /// Acts on the rebalance timer.
    pub fn end_wait(&mut self, effects: &mut Effects) {
        if self.state != State::PreparingRebalance {
            // Static members go too: one that heartbeats and never syncs would strand partitions.
            if self.members.evict_late(|member| member.owes_sync, &self.id, effects) {
                self.rebalance(effects);
            }
        } else if !self.timer.repeat_initial_delay(&self.id, effects) {
            self.complete_join(effects);
        }
    }

    /// Starts a generation of those who have joined. Static members stay until their sessions end.
    fn complete_join(&mut self, effects: &mut Effects) {
        let has_joined = |member: &Member| member.parked_join.is_some();
        let is_late = |it: &Member| !has_joined(it) && it.profile.instance_id.is_none();
        self.members.evict_late(is_late, &self.id, effects);
        let incumbent = self.generation.leader().and_then(|leader| self.members.get(leader));
        let leader = incumbent.into_iter().chain(self.members.iter()).find(|it| has_joined(it));
        let timeout_ms = self.members.rebalance_timeout_ms();
        if leader.is_none() && !self.members.is_empty() {
            return self.timer.start(timeout_ms.max(MIN_REPEATED_WAIT_MS), &self.id, effects);
        }
        self.generation.advance(leader.map(|it| it.id.clone()), self.members.elect_protocol());
        if self.members.is_empty() {
            self.timer.cancel(effects);
            return self.store(|_| Bytes::new(), effects);
        }
        self.state = State::CompletingRebalance;
        for member in self.members.iter() {
            if let Some(token) = member.parked_join {
                let reply = self.generation.join_reply(&member.id, &self.members);
                effects.reply(token, Reply::Join(reply));
            }
        }
        self.members.update_all(|member| {
            member.parked_join = None;
            member.is_new = false;
            member.owes_sync = true;
            member.renew(&self.id, effects);
        });
        self.timer.start(timeout_ms, &self.id, effects);
    }

    /// Gives a reply, `None` for a parked request, or a refusal.
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        token: Token,
        effects: &mut Effects,
    ) -> Result<Option<SyncGroupResponse>, ErrorCode> {
        let member_id = &request.member_id;
        self.check_member(member_id, &request.group_instance_id, request.generation_id)?;
        if !self.generation.has_protocol_of(request) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if self.state == State::PreparingRebalance {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        if self.state == State::CompletingRebalance && self.generation.is_leader(member_id) {
            self.assign(request, effects).inspect_err(|_| self.rebalance(effects))?;
        }
        let must_wait = self.state == State::CompletingRebalance;
        self.members.update(member_id, |member| {
            member.owes_sync = false;
            member.renew(&self.id, effects);
            if must_wait && let Some(earlier) = member.parked_sync.replace(token) {
                effects.reply(earlier, Reply::Sync(sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS)));
            }
        });
        if self.members.owing_sync() == 0 {
            self.timer.cancel(effects);
        }
        let member = self.members.get(member_id).filter(|_| !must_wait);
        Ok(member.map(|member| self.generation.sync_reply(member)))
    }

    /// Stores the leader's assignments and answers those who wait for them.
    fn assign(
        &mut self,
        request: &SyncGroupRequest,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let given =
            request.assignments.iter().filter(|it| self.members.get(&it.member_id).is_some());
        let given: BTreeMap<&Str, &Bytes> =
            given.map(|it| (&it.member_id, &it.assignment)).collect();
        let new_bytes: usize = given.values().map(|assignment| assignment.len()).sum();
        let old_bytes: usize = self.members.iter().map(|member| member.assignment.len()).sum();
        self.admit(new_bytes.saturating_sub(old_bytes), Claimant::Resident, effects)?;
        self.store(|it| given.get(&it.id).copied().cloned().unwrap_or_default(), effects);
        for member in self.members.iter() {
            if let Some(token) = member.parked_sync {
                effects.reply(token, Reply::Sync(self.generation.sync_reply(member)));
            }
        }
        self.members.update_all(|member| {
            if member.parked_sync.take().is_some() {
                member.renew(&self.id, effects);
            }
        });
        let (generation, members) = (self.generation.id(), self.members.len());
        tracing::debug!(group = ?self.id, generation, members, "a group is stable");
        Ok(())
    }

    /// Records this generation with the given assignments, which makes the group stable or empty.
    pub(super) fn store(&mut self, assignment: impl Fn(&Member) -> Bytes, effects: &mut Effects) {
        assert_eq!(self.members.joined(), 0, "no JoinGroup may stay parked in {:?}", self.id);
        let value = self.generation.to_record(&self.members, assignment, effects.now.unix_ms);
        effects.output.records.push(encode_group(&self.id, Some(&value)));
        self.apply(&value, effects);
    }
}

//! A group's members, with running totals so that no request has to scan them.

use std::collections::BTreeSet;

use super::member::Member;
use super::refusal::{join_refusal, sync_refusal};
use crate::group::budget::{Budget, Charge};
use crate::group::effects::Effects;
use crate::group::host::Reply;
use crate::group::map::{Map, take};
use crate::group::records::MemberMetadata;
use crate::protocol::leave_group::MemberIdentity;
use crate::protocol::{ErrorCode, Str};

/// A classic group's members, oldest first.
pub struct Members {
    by_id: Map<Str, Member>,
    totals: Totals,
}

struct Totals {
    /// The member id that holds each instance id.
    instances: Map<Str, Str>,
    /// How many members offer each protocol.
    support: Map<Str, usize>,
    joined: usize,
    owing_sync: usize,
    charge: Charge,
}

impl Totals {
    fn add(&mut self, member: &Member) {
        if let Some(instance_id) = &member.profile.instance_id {
            self.instances.insert(instance_id.clone(), member.id.clone());
        }
        for protocol in &member.profile.protocols {
            *self.support.entry(protocol.name.clone()).or_insert(0) += 1;
        }
        self.joined += usize::from(member.parked_join.is_some());
        self.owing_sync += usize::from(member.owes_sync);
        self.charge.add(member.bytes());
    }

    fn subtract(&mut self, member: &Member) {
        if let Some(instance_id) = &member.profile.instance_id {
            take(&mut self.instances, instance_id);
        }
        for protocol in &member.profile.protocols {
            match self.support.get_mut(&protocol.name) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = take(&mut self.support, &protocol.name),
            }
        }
        self.joined -= usize::from(member.parked_join.is_some());
        self.owing_sync -= usize::from(member.owes_sync);
        self.charge.subtract(member.bytes());
    }

    fn around<T>(&mut self, member: &mut Member, change: impl FnOnce(&mut Member) -> T) -> T {
        self.subtract(member);
        let result = change(member);
        self.add(member);
        result
    }
}

impl Members {
    pub fn new(budget: &Budget) -> Self {
        let (instances, support, charge) = (Map::new(), Map::new(), budget.charge());
        let totals = Totals { instances, support, joined: 0, owing_sync: 0, charge };
        Self { by_id: Map::new(), totals }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.totals.charge.bytes()
    }

    /// How many have a JoinGroup parked.
    pub fn joined(&self) -> usize {
        self.totals.joined
    }

    pub fn owing_sync(&self) -> usize {
        self.totals.owing_sync
    }

    pub fn get(&self, member_id: &str) -> Option<&Member> {
        self.by_id.get(member_id)
    }

    pub fn by_instance(&self, instance_id: &str) -> Option<&Member> {
        self.get(self.totals.instances.get(instance_id)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    fn ids_where(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Str> {
        self.iter().filter(|member| wanted(member)).map(|member| member.id.clone()).collect()
    }

    /// The member that a request speaks for.
    pub fn identify(
        &self,
        member_id: &str,
        instance_id: Option<&str>,
    ) -> Result<&Member, ErrorCode> {
        match instance_id.map_or_else(|| self.get(member_id), |id| self.by_instance(id)) {
            Some(member) if member.id == member_id => Ok(member),
            Some(_) => Err(ErrorCode::FENCED_INSTANCE_ID),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    /// The member's id must be new to the group.
    pub fn insert(&mut self, member: Member) {
        self.totals.add(&member);
        let old = self.by_id.insert(member.id.clone(), member);
        assert!(old.is_none(), "a member id was added twice");
    }

    /// Removes a member, stops its timer and refuses its parked requests with `code`.
    pub fn evict(
        &mut self,
        member_id: &str,
        code: ErrorCode,
        effects: &mut Effects,
    ) -> Option<Member> {
        let mut member = take(&mut self.by_id, member_id)?;
        self.totals.subtract(&member);
        if self.is_empty() {
            let totals = (self.joined(), self.owing_sync(), self.bytes());
            assert_eq!(totals, (0, 0, 0), "the totals have outlived the last member");
        }
        effects.timers.cancel(member.timer.take());
        if let Some(token) = member.parked_join.take() {
            effects.reply(token, Reply::Join(join_refusal(&member.id, code)));
        }
        if let Some(token) = member.parked_sync.take() {
            effects.reply(token, Reply::Sync(sync_refusal(code)));
        }
        Some(member)
    }

    pub fn evict_all(&mut self, code: ErrorCode, effects: &mut Effects) {
        for member_id in self.ids_where(|_| true) {
            self.evict(&member_id, code, effects);
        }
    }

    /// Evicts those who have missed a step of a rebalance. Returns whether any has.
    pub fn evict_late(
        &mut self,
        is_late: impl Fn(&Member) -> bool,
        group_id: &Str,
        effects: &mut Effects,
    ) -> bool {
        let late = self.ids_where(is_late);
        for member_id in &late {
            tracing::info!(group = ?group_id, member = ?member_id, "a member missed a rebalance");
            self.evict(member_id, ErrorCode::UNKNOWN_MEMBER_ID, effects);
        }
        !late.is_empty()
    }

    pub fn remove_leaver(
        &mut self,
        leaver: &MemberIdentity,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let member = match leaver.group_instance_id.as_deref() {
            // An administrator removes a static member by its instance id alone.
            Some(instance_id) if leaver.member_id.is_empty() => {
                self.by_instance(instance_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?
            }
            instance_id => self.identify(&leaver.member_id, instance_id)?,
        };
        self.evict(&member.id.clone(), ErrorCode::UNKNOWN_MEMBER_ID, effects);
        Ok(())
    }

    /// Acts on a member's timer, and returns whether the member was evicted. A member cannot
    /// heartbeat behind a parked request, so that counts as one, unless the member is new.
    pub fn check_session(
        &mut self,
        member_id: &str,
        group_id: &Str,
        effects: &mut Effects,
    ) -> bool {
        let Some(member) = self.get(member_id) else { return false };
        let is_waiting = member.parked_join.is_some() || member.parked_sync.is_some();
        if member.expires_at_ms > effects.now.monotonic_ms {
            self.update(member_id, |member| member.restart_timer(group_id, effects));
        } else if is_waiting && !member.is_new {
            self.update(member_id, |member| {
                member.timer = None;
                member.renew(group_id, effects);
            });
        } else {
            tracing::info!(group = ?group_id, member = ?member_id, "a member's session timed out");
            self.evict(member_id, ErrorCode::UNKNOWN_MEMBER_ID, effects);
            return true;
        }
        false
    }

    /// Makes the members what the group's record says. One that agrees with it keeps what is not
    /// stored: its other protocols, its session and its parked requests.
    pub fn apply(&mut self, stored: &[MemberMetadata], protocol: &Str, effects: &mut Effects) {
        let kept: BTreeSet<&Str> = stored.iter().map(|member| &member.member_id).collect();
        for member_id in self.ids_where(|member| !kept.contains(&member.id)) {
            self.evict(&member_id, ErrorCode::UNKNOWN_MEMBER_ID, effects);
        }
        for stored in stored {
            if self.get(&stored.member_id).is_none() {
                self.insert(Member { id: stored.member_id.detached(), ..Default::default() });
            }
            self.update(&stored.member_id, |member| member.restore(stored, protocol));
        }
    }

    /// Changes anything of a member but its id.
    pub fn update(&mut self, member_id: &str, change: impl FnOnce(&mut Member)) {
        if let Some(member) = self.by_id.get_mut(member_id) {
            self.totals.around(member, change);
        }
    }

    pub fn update_all(&mut self, mut change: impl FnMut(&mut Member)) {
        for member in self.by_id.values_mut() {
            self.totals.around(member, &mut change);
        }
    }

    /// Takes a sign of life, which changes no total.
    pub fn renew(&mut self, member_id: &str, group_id: &Str, effects: &mut Effects) {
        if let Some(member) = self.by_id.get_mut(member_id) {
            member.renew(group_id, effects);
        }
    }

    pub fn all_support(&self, protocol: &str) -> bool {
        self.totals.support.get(protocol).copied().unwrap_or(0) == self.len()
    }

    /// Of the protocols that all offer, the one that most prefer. The oldest member breaks a tie.
    pub fn elect_protocol(&self) -> Option<Str> {
        let offered = self.iter().next()?.profile.protocols.iter().map(|protocol| &protocol.name);
        let mut votes: Map<&Str, usize> =
            offered.filter(|name| self.all_support(name)).map(|name| (name, 0)).collect();
        for member in self.iter() {
            let mut names = member.profile.protocols.iter().map(|protocol| &protocol.name);
            if let Some(name) = names.find(|name| votes.contains_key(name)) {
                votes[&name] += 1;
            }
        }
        votes.into_iter().rev().max_by_key(|&(_, count)| count).map(|(name, _)| name.clone())
    }

    pub fn rebalance_timeout_ms(&self) -> u64 {
        self.iter().map(|member| member.profile.rebalance_timeout_ms).fold(0, i32::max) as u64
    }
}

//! A group's members, with running totals so that no request has to scan them.

use bytes::Bytes;

use crate::group::budget::{Budget, Charge};
use crate::group::effects::Effects;
use crate::group::host::Token;
use crate::group::map::{ENTRY_BYTES, Map, take};
use crate::group::timers::{TIMER_BYTES, TimerId, TimerKind};
use crate::protocol::join_group::JoinGroupRequestProtocol;
use crate::protocol::{ErrorCode, Str};

/// How long a member may wait for its first generation. Its client has given up by then.
const NEW_MEMBER_TIMEOUT_MS: u64 = 5 * 60_000;

/// What a member says of itself when it joins.
#[derive(Default, PartialEq)]
pub struct Profile {
    pub instance_id: Option<Str>,
    pub client_id: Str,
    pub client_host: Str,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// Distinct, and most wanted first.
    pub protocols: Vec<JoinGroupRequestProtocol>,
}

impl Profile {
    /// A copy that keeps no request or batch alive.
    pub fn detached(&self) -> Self {
        let protocols = self.protocols.iter().map(|protocol| JoinGroupRequestProtocol {
            name: protocol.name.detached(),
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        });
        Self {
            instance_id: self.instance_id.as_ref().map(Str::detached),
            client_id: self.client_id.detached(),
            client_host: self.client_host.detached(),
            protocols: protocols.collect(),
            ..*self
        }
    }

    /// The size of a member with this profile and no assignment.
    pub fn member_bytes(&self, member_id: &str) -> usize {
        let entry = size_of::<JoinGroupRequestProtocol>() + 2 * ENTRY_BYTES;
        let protocols = self.protocols.iter().map(|it| entry + it.name.len() + it.metadata.len());
        let instance = self.instance_id.as_ref().map_or(0, |id| 2 * ENTRY_BYTES + id.len());
        let text = member_id.len() + self.client_id.len() + self.client_host.len();
        let fixed = size_of::<(Str, Member)>() + TIMER_BYTES + 3 * ENTRY_BYTES;
        fixed + text + instance + protocols.sum::<usize>()
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == protocol).map(|it| &it.metadata)
    }
}

#[derive(Default)]
pub struct Member {
    pub id: Str,
    pub profile: Profile,
    pub assignment: Bytes,
    pub parked_join: Option<Token>,
    pub parked_sync: Option<Token>,
    /// It has sent no SyncGroup for this generation.
    pub owes_sync: bool,
    /// It has been in no generation yet.
    pub is_new: bool,
    /// A heartbeat only moves this. The timer catches up when it fires.
    pub expires_at_ms: u64,
    pub timer: Option<TimerId>,
}

impl Member {
    /// Starts the member's session afresh.
    pub fn renew(&mut self, group_id: &Str, effects: &mut Effects) {
        // A stored timeout is unchecked, and one of zero would fire for ever.
        let session_ms = self.profile.session_timeout_ms.max(1) as u64;
        let timeout_ms = if self.is_new { NEW_MEMBER_TIMEOUT_MS } else { session_ms };
        self.expires_at_ms = effects.after(timeout_ms);
        if self.timer.is_none_or(|timer| timer.deadline_ms > self.expires_at_ms) {
            self.restart_timer(group_id, effects);
        }
    }

    pub fn restart_timer(&mut self, group_id: &Str, effects: &mut Effects) {
        let kind = TimerKind::Session(self.id.clone());
        let timer = effects.timers.start(self.expires_at_ms, group_id, kind);
        effects.timers.cancel(self.timer.replace(timer));
    }

    fn bytes(&self) -> usize {
        self.profile.member_bytes(&self.id) + self.assignment.len()
    }
}

/// Members, oldest first.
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

    pub fn ids_where(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Str> {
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

    pub fn remove(&mut self, member_id: &str) -> Option<Member> {
        take(&mut self.by_id, member_id).inspect(|member| self.totals.subtract(member))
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

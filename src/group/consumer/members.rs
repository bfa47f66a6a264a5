//! A group's members, with running totals so that an ordinary heartbeat scans nothing.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hash;
use std::mem;
use std::rc::Rc;

use super::partitions::{Held, Partition, Partitions};
use super::records::ClassicMemberMetadata;
use super::subscription::Subscription;
use crate::group::budget::{Budget, Charge};
use crate::group::map::{ENTRY_BYTES, Map, take};
use crate::group::timers::{TIMER_BYTES, TimerId};
use crate::protocol::join_group::JoinGroupRequestProtocol;
use crate::protocol::{ErrorCode, Str};

/// What a partition costs: in a target, with the member that holds it, and in the index of those.
pub const PARTITION_BYTES: usize = 128;

/// The most that a partition adds to the records of one change, when it has its topic to itself.
pub const PARTITION_RECORD_BYTES: usize = 64;

/// What a member costs beside its records: itself, its timer, its entries and its sets' roots.
pub const MEMBER_BYTES: usize = size_of::<(Str, Member)>() + TIMER_BYTES + 16 * ENTRY_BYTES;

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// It holds the target of its epoch.
    #[default]
    Stable,
    /// It stays at its epoch until it has given some partitions up.
    Revoking,
    /// Others still hold some of its target.
    Awaiting,
}

/// How far a member has come towards its target.
#[derive(Clone, Default, PartialEq)]
pub struct Progress {
    pub epoch: i32,
    /// What the member still goes by if it missed the last reply.
    pub previous_epoch: i32,
    pub stage: Stage,
    pub assigned: Held,
    /// It was told to give these up, and has not said that it has.
    pub revoking: Held,
}

impl Progress {
    pub fn held(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

#[derive(Default)]
pub struct Member {
    pub id: Str,
    pub profile: Profile,
    pub target: Partitions,
    pub progress: Progress,
    pub clock: Clock,
}

/// A member's deadlines. A heartbeat only moves them, and the timer catches up when it fires.
#[derive(Default)]
pub struct Clock {
    pub session_ends_ms: u64,
    /// When it must have taken the step that it was asked to: revoking, joining or syncing.
    pub step_due_ms: Option<u64>,
    pub timer: Option<TimerId>,
}

/// How many times each key has been counted.
struct Tally<K>(Map<K, usize>);

impl<K: Clone + Eq + Hash> Tally<K> {
    /// Whether the key has appeared or gone.
    fn count(&mut self, key: &K, is_added: bool) -> bool {
        match self.0.get_mut(key) {
            Some(count) if is_added => *count += 1,
            Some(count @ 2..) => *count -= 1,
            Some(_) => return take(&mut self.0, key).is_some(),
            None => return self.0.insert(key.clone(), 1).is_none(),
        }
        false
    }
}

/// Members, oldest first.
pub struct Members {
    by_id: Map<Str, Member>,
    /// The member id that holds each instance id.
    instances: Map<Str, Str>,
    subscriptions: Tally<Rc<Subscription>>,
    assignors: Tally<Str>,
    protocols: Tally<Str>,
    /// How many hold each partition: one, except part way through loading a compacted log.
    holders: BTreeMap<Partition, u32>,
    classic: usize,
    targeted: usize,
    record_bytes: usize,
    subscription_bytes: usize,
    group_id_bytes: usize,
    charge: Charge,
}

impl Members {
    pub fn new(group_id: &str, budget: &Budget) -> Self {
        Self {
            by_id: Map::new(),
            instances: Map::new(),
            subscriptions: Tally(Map::new()),
            assignors: Tally(Map::new()),
            protocols: Tally(Map::new()),
            holders: BTreeMap::new(),
            classic: 0,
            targeted: 0,
            record_bytes: 0,
            subscription_bytes: 0,
            group_id_bytes: group_id.len(),
            charge: budget.charge(),
        }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn are_all_classic(&self) -> bool {
        self.classic == self.len()
    }

    /// A bound on all the members' records, but for their partitions.
    pub fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    /// One member's part of `record_bytes`. Each of its three records has both ids in its key.
    pub fn record_bytes_of(&self, member_id: &str, profile: &Profile) -> usize {
        let optional = [&profile.instance_id, &profile.rack_id, &profile.assignor];
        let texts = optional.into_iter().flatten().chain([
            &profile.client_id,
            &profile.client_host,
            &profile.principal,
        ]);
        let protocols = profile.protocols().iter();
        3 * (self.group_id_bytes + member_id.len() + ENTRY_BYTES)
            + texts.map(|text| text.len()).sum::<usize>()
            + protocols.map(|it| 3 * ENTRY_BYTES + it.name.len() + it.metadata.len()).sum::<usize>()
            + profile.subscription.record_bytes()
    }

    /// How many partitions the budget has been charged for.
    pub fn charged_partitions(&self) -> usize {
        self.targeted.max(self.holders.len())
    }

    pub fn get(&self, member_id: &str) -> Option<&Member> {
        self.by_id.get(member_id)
    }

    /// A member that is known to be there.
    pub fn known(&self, member_id: &str) -> &Member {
        &self.by_id[member_id]
    }

    pub fn by_instance(&self, instance_id: &str) -> Option<&Member> {
        self.get(self.instances.get(instance_id)?)
    }

    /// The member that a request speaks for.
    pub fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, ErrorCode> {
        match instance_id.map_or_else(|| self.get(id), |instance| self.by_instance(instance)) {
            Some(member) if member.id == id => Ok(member),
            Some(_) => Err(ErrorCode::FENCED_INSTANCE_ID),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Member> {
        self.by_id.values()
    }

    pub fn ids(&self) -> Vec<Str> {
        self.by_id.keys().cloned().collect()
    }

    /// Each distinct one.
    pub fn subscriptions(&self) -> impl Iterator<Item = &Rc<Subscription>> {
        self.subscriptions.0.keys()
    }

    /// The copy that members share, if any has this subscription.
    pub fn shared(&self, subscription: &Subscription) -> Option<&Rc<Subscription>> {
        self.subscriptions.0.get_key_value(subscription).map(|(shared, _)| shared)
    }

    pub fn votes_for(&self, assignor: &str) -> usize {
        self.assignors.0.get(assignor).copied().unwrap_or(0)
    }

    pub fn all_classic_support(&self, protocol: &str) -> bool {
        self.protocols.0.get(protocol).copied().unwrap_or(0) == self.classic
    }

    pub fn is_held(&self, partition: &Partition) -> bool {
        self.holders.contains_key(partition)
    }

    pub fn clock(&mut self, member_id: &str) -> Option<&mut Clock> {
        self.by_id.get_mut(member_id).map(|member| &mut member.clock)
    }

    /// This and the other setters add the member if need be.
    pub fn set_profile(&mut self, member_id: &str, profile: Profile) {
        let member = self.entry(member_id);
        let (id, old) = (member.id.clone(), mem::replace(&mut member.profile, profile.clone()));
        self.count_profile(&id, &old, false);
        self.count_profile(&id, &profile, true);
        self.recharge();
    }

    pub fn set_target(&mut self, member_id: &str, target: Partitions) {
        self.targeted += target.len();
        self.targeted -= mem::replace(&mut self.entry(member_id).target, target).len();
        self.recharge();
    }

    pub fn set_progress(&mut self, member_id: &str, progress: Progress) {
        progress.held().for_each(|&partition| *self.holders.entry(partition).or_default() += 1);
        let old = mem::replace(&mut self.entry(member_id).progress, progress);
        self.release(&old);
        self.recharge();
    }

    pub fn remove(&mut self, member_id: &str) -> Option<Member> {
        let member = take(&mut self.by_id, member_id)?;
        self.count_profile(&member.id, &member.profile, false);
        self.targeted -= member.target.len();
        self.release(&member.progress);
        self.recharge();
        Some(member)
    }

    fn entry(&mut self, member_id: &str) -> &mut Member {
        if !self.by_id.contains_key(member_id) {
            let mut member = Member { id: member_id.into(), ..Default::default() };
            if let Some(shared) = self.shared(&member.profile.subscription) {
                member.profile.subscription = shared.clone();
            }
            self.count_profile(&member.id, &member.profile, true);
            self.by_id.insert(member.id.clone(), member);
        }
        &mut self.by_id[member_id]
    }

    fn release(&mut self, progress: &Progress) {
        for &partition in progress.held() {
            if let Entry::Occupied(mut holders) = self.holders.entry(partition) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                }
            }
        }
    }

    fn count_profile(&mut self, member_id: &Str, profile: &Profile, is_added: bool) {
        let shift = |total: usize, part: usize| if is_added { total + part } else { total - part };
        self.record_bytes = shift(self.record_bytes, self.record_bytes_of(member_id, profile));
        self.classic = shift(self.classic, profile.classic.is_some().into());
        if self.subscriptions.count(&profile.subscription, is_added) {
            let bytes = profile.subscription.memory_bytes();
            self.subscription_bytes = shift(self.subscription_bytes, bytes);
        }
        if let Some(assignor) = &profile.assignor {
            self.assignors.count(assignor, is_added);
        }
        for protocol in profile.protocols() {
            self.protocols.count(&protocol.name, is_added);
        }
        match &profile.instance_id {
            Some(id) if is_added => _ = self.instances.insert(id.clone(), member_id.clone()),
            Some(id) if self.instances.get(id) == Some(member_id) => {
                take(&mut self.instances, id);
            }
            _ => {}
        }
    }

    fn recharge(&mut self) {
        let counted = self.len() * MEMBER_BYTES + self.charged_partitions() * PARTITION_BYTES;
        self.charge.set(counted + self.record_bytes + self.subscription_bytes);
    }
}

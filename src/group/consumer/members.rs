//! A group's members, with running totals so that an ordinary heartbeat scans nothing.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::Hash;
use std::mem;
use std::rc::Rc;

use super::assignor::Assignor;
use super::current::CurrentAssignment;
use super::member::{Member, Profile};
use super::partitions::{Partition, Partitions};
use super::session::Session;
use super::subscription::Subscription;
use crate::group::budget::{Budget, Charge};
use crate::group::host::Settings;
use crate::group::map::{ENTRY_BYTES, Map, take};
use crate::group::timers::TIMER_BYTES;
use crate::protocol::{ErrorCode, Str};

/// What a partition costs: in a target, with the member that holds it, and in the index of those.
const PARTITION_BYTES: usize = 128;

/// The most that a partition adds to the records of one change, when it has its topic to itself.
const PARTITION_RECORD_BYTES: usize = 64;

/// What a member costs beside its records: itself, its timer, its entries and its sets' roots.
pub const MEMBER_BYTES: usize = size_of::<(Str, Member)>() + TIMER_BYTES + 16 * ENTRY_BYTES;

/// The most partitions that one group may have, so that any change to it fits a batch.
pub fn max_partitions(settings: &Settings) -> usize {
    settings.max_write_bytes / PARTITION_RECORD_BYTES
}

/// How many times each key has been counted.
struct Counts<K>(Map<K, usize>);

impl<K: Clone + Eq + Hash> Counts<K> {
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

/// A consumer group's members, oldest first.
pub struct Members {
    by_id: Map<Str, Member>,
    /// The member id that holds each instance id.
    instances: Map<Str, Str>,
    subscriptions: Counts<Rc<Subscription>>,
    assignors: Counts<Str>,
    protocols: Counts<Str>,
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
            subscriptions: Counts(Map::new()),
            assignors: Counts(Map::new()),
            protocols: Counts(Map::new()),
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

    /// The memory that the group lacks for this many partitions in all.
    pub fn growth_bytes(&self, partitions: usize) -> usize {
        partitions.saturating_sub(self.charged_partitions()) * PARTITION_BYTES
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

    /// Of the enabled assignors, the one that most members ask for. The first breaks a tie.
    pub fn preferred_assignor(&self, settings: &Settings) -> Assignor {
        let enabled = settings.consumer.assignors.iter().rev().copied();
        let votes = |it: &Assignor| self.assignors.0.get(it.name()).copied().unwrap_or(0);
        enabled.max_by_key(votes).unwrap_or(Assignor::Uniform)
    }

    pub fn all_classic_support(&self, protocol: &str) -> bool {
        self.protocols.0.get(protocol).copied().unwrap_or(0) == self.classic
    }

    pub fn is_held(&self, partition: &Partition) -> bool {
        self.holders.contains_key(partition)
    }

    /// The member must be there.
    pub fn session<'a>(&'a mut self, group_id: &'a Str, member_id: &str) -> Session<'a> {
        Session::new(group_id, &mut self.by_id[member_id])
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

    pub fn set_current(&mut self, member_id: &str, current: CurrentAssignment) {
        current.held().for_each(|&partition| *self.holders.entry(partition).or_default() += 1);
        let old = mem::replace(&mut self.entry(member_id).current, current);
        self.release(&old);
        self.recharge();
    }

    pub fn remove(&mut self, member_id: &str) -> Option<Member> {
        let member = take(&mut self.by_id, member_id)?;
        self.count_profile(&member.id, &member.profile, false);
        self.targeted -= member.target.len();
        self.release(&member.current);
        self.recharge();
        if self.is_empty() {
            let totals = (self.classic, self.charged_partitions(), self.record_bytes);
            assert_eq!(totals, (0, 0, 0), "the totals have outlived the last member");
        }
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

    fn release(&mut self, current: &CurrentAssignment) {
        for &partition in current.held() {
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

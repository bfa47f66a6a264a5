//! The limits on the number of groups and on the memory that they and transactional ids hold.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// How many groups a broker has. Its cores share it, since groups fall to them unevenly.
#[derive(Clone, Debug, Default)]
pub struct GroupCount(Arc<AtomicUsize>);

/// The memory that a core's groups and transactional ids may hold, and the limit on groups.
/// Clones share the limits, so a core's coordinators need not split them evenly.
/// Loading may exceed them: what was acknowledged is never dropped, and only growth is refused.
#[derive(Clone, Debug)]
pub struct Budget(Rc<Account>);

#[derive(Debug)]
struct Account {
    limit_bytes: usize,
    used_bytes: Rc<Cell<usize>>,
    max_groups: Cell<usize>,
    groups: GroupCount,
    /// Whether `groups` includes one that has been admitted and not yet made.
    has_reserved: Cell<bool>,
}

/// Who is asking for memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claimant {
    /// A new group or member. It cannot have the last eighth, so that a flood of them leaves
    /// working groups room to rebalance and commit.
    Newcomer,
    Resident,
}

impl Budget {
    #[cfg(test)]
    pub fn new(limit_bytes: usize, max_groups: usize) -> Self {
        Self::counting_in(GroupCount::default(), limit_bytes, max_groups)
    }

    /// `max_groups` is for all the budgets that share `groups`.
    pub fn counting_in(groups: GroupCount, limit_bytes: usize, max_groups: usize) -> Self {
        let ((used_bytes, has_reserved), max_groups) = (Default::default(), Cell::new(max_groups));
        Self(Rc::new(Account { limit_bytes, used_bytes, max_groups, groups, has_reserved }))
    }

    /// For copies of groups, which take memory but are no further groups.
    pub fn for_copies(&self) -> Self {
        let (limit_bytes, used_bytes) = (self.0.limit_bytes, self.0.used_bytes.clone());
        let (max_groups, groups, has_reserved) = Default::default();
        Self(Rc::new(Account { limit_bytes, used_bytes, max_groups, groups, has_reserved }))
    }

    pub fn set_max_groups(&self, max_groups: usize) {
        self.0.max_groups.set(max_groups);
    }

    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.get()
    }

    pub fn has_room(&self, bytes: usize, claimant: Claimant) -> bool {
        let reserve = if claimant == Claimant::Newcomer { self.0.limit_bytes / 8 } else { 0 };
        bytes == 0 || self.used_bytes().saturating_add(bytes) <= self.0.limit_bytes - reserve
    }

    /// Keeps a place for the next group to be charged, so that no other core takes it meanwhile.
    pub(super) fn reserve_group(&self) -> bool {
        let Account { groups, max_groups, has_reserved, .. } = &*self.0;
        let add = |count: usize| (count < max_groups.get()).then_some(count + 1);
        has_reserved.update(|has| has || groups.0.fetch_update(Relaxed, Relaxed, add).is_ok());
        has_reserved.get()
    }

    /// Gives back a place that no group has taken.
    pub(super) fn release_reserved(&self) {
        if self.0.has_reserved.take() {
            self.0.groups.0.fetch_sub(1, Relaxed);
        }
    }

    pub(super) fn charge_group(&self, bytes: usize) -> GroupCharge {
        if !self.0.has_reserved.take() {
            self.0.groups.0.fetch_add(1, Relaxed);
        }
        let mut charge = self.charge();
        charge.set(bytes);
        GroupCharge(charge)
    }

    pub fn charge(&self) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }
}

/// A share of a budget, given back when it is dropped.
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        self.budget.0.used_bytes.set(self.budget.used_bytes() - self.bytes + bytes);
        self.bytes = bytes;
    }

    pub fn add(&mut self, bytes: usize) {
        self.set(self.bytes + bytes);
    }

    pub fn subtract(&mut self, bytes: usize) {
        assert!(bytes <= self.bytes, "{bytes} bytes were given back of {}", self.bytes);
        self.set(self.bytes - bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A charge that also counts as one group.
pub(super) struct GroupCharge(Charge);

impl Drop for GroupCharge {
    fn drop(&mut self) {
        self.0.budget.0.groups.0.fetch_sub(1, Relaxed);
    }
}

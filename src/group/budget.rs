//! The limits on the number of groups and on the memory that they and transactional ids hold.

use std::cell::Cell;
use std::rc::Rc;

/// Clones share the limits, so a core's coordinators need not split them evenly.
/// Loading may exceed them: what was acknowledged is never dropped, and only growth is refused.
#[derive(Clone, Debug)]
pub struct Budget(Rc<Account>);

#[derive(Debug)]
struct Account {
    limit_bytes: usize,
    used_bytes: Cell<usize>,
    max_groups: usize,
    groups: Cell<usize>,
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
    pub fn new(limit_bytes: usize, max_groups: usize) -> Self {
        let (used_bytes, groups) = (Cell::new(0), Cell::new(0));
        Self(Rc::new(Account { limit_bytes, used_bytes, max_groups, groups }))
    }

    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.get()
    }

    pub fn has_room(&self, bytes: usize, claimant: Claimant) -> bool {
        let reserve = if claimant == Claimant::Newcomer { self.0.limit_bytes / 8 } else { 0 };
        bytes == 0 || self.used_bytes().saturating_add(bytes) <= self.0.limit_bytes - reserve
    }

    pub(super) fn has_room_for_group(&self) -> bool {
        self.0.groups.get() < self.0.max_groups
    }

    pub(super) fn charge_group(&self, bytes: usize) -> GroupCharge {
        self.0.groups.update(|groups| groups + 1);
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
        self.0.budget.0.groups.update(|groups| groups - 1);
    }
}

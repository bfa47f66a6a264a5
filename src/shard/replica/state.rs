//! One replica and its role, and the queue of replicas that are due for review.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::io::Runtime;
use crate::io::sync::Notify;
use crate::metadata::{Image, Partition};
use crate::partition::{Leadership, Moment};
use crate::record::{LeaderEpoch, Offset};
use crate::storage::{LocalLog, LogId, Store, URGENT, Watcher};

/// One core of one run of a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub node: i32,
    pub broker_epoch: i64,
    pub core: u32,
}

impl Source {
    pub fn of(image: &Image, partition: &Partition) -> Option<Self> {
        let leader = image.broker(partition.leader)?;
        Some(Self {
            node: leader.node_id,
            broker_epoch: leader.epoch,
            core: partition.slot % leader.cores.max(1),
        })
    }

    /// Whether both are of one run of one leader.
    pub fn is_beside(self, other: Self) -> bool {
        (self.node, self.broker_epoch) == (other.node, other.broker_epoch)
    }
}

/// The replicas to which something has happened since they were last reviewed.
#[derive(Default)]
pub struct ReviewQueue {
    due: RefCell<Vec<LogId>>,
    wake: Notify,
}

impl ReviewQueue {
    pub async fn until_any(&self) {
        self.wake.until(|| !self.due.borrow().is_empty()).await;
    }

    pub fn take(&self) -> Vec<LogId> {
        self.due.take()
    }

    fn push(&self, id: LogId) {
        self.due.borrow_mut().push(id);
        self.wake.notify();
    }
}

/// This broker's copy of a partition that has several, and what it does as leader or follower.
pub struct Replica {
    store: Rc<Store>,
    log: Rc<LocalLog>,
    /// `None` once the replica has been taken from this broker.
    partition: RefCell<Option<Arc<Partition>>>,
    role: RefCell<Role>,
    /// Where a leader has said that it has moved the partition to.
    redirect: Cell<Option<Source>>,
    /// The last epoch in which it led, and the high watermark when that ended.
    last_led: Cell<Option<(LeaderEpoch, Offset)>>,
    /// Since which epoch it has led every one, up to the last in which it led.
    led_since: Cell<Option<LeaderEpoch>>,
    /// Whether its log is being cut or emptied. It takes no new role meanwhile.
    truncating: Cell<bool>,
    /// Whether the controller knows that it is damaged, and no longer counts on it.
    released: Cell<bool>,
    /// Whether it is in the queue for review.
    is_queued: Cell<bool>,
    reviews: Rc<ReviewQueue>,
    runtime: Rc<dyn Runtime>,
    /// Signalled when its role, its high watermark or a follower's position changes.
    changed: Notify,
}

enum Role {
    Idle,
    Leader(Box<Leadership>),
    Follower {
        epoch: LeaderEpoch,
        source: Source,
        slot: u64,
    },
    /// It will not follow this epoch's leader, which lacks records that were committed.
    Stuck(LeaderEpoch),
}

impl Watcher for Replica {
    fn signal(&self, _: usize, bytes: usize) {
        self.changed.notify();
        if bytes == URGENT {
            self.request_review();
        }
    }

    fn grown(&self, _: usize) {
        self.request_review();
    }
}

impl Replica {
    /// It starts idle, and watches its log.
    pub(super) fn new(
        store: Rc<Store>,
        log: Rc<LocalLog>,
        reviews: Rc<ReviewQueue>,
        runtime: Rc<dyn Runtime>,
    ) -> Rc<Self> {
        let (partition, truncating, released, is_queued, changed) = Default::default();
        let role = RefCell::new(Role::Idle);
        let replica = Rc::new(Self {
            store,
            log,
            partition,
            role,
            redirect: Cell::new(None),
            last_led: Cell::new(None),
            led_since: Cell::new(None),
            truncating,
            released,
            is_queued,
            reviews,
            runtime,
            changed,
        });
        replica.log.watchers().add(&replica, 0);
        replica
    }

    pub fn store(&self) -> &Rc<Store> {
        &self.store
    }

    pub fn log(&self) -> &Rc<LocalLog> {
        &self.log
    }

    pub(super) fn partition(&self) -> Option<Arc<Partition>> {
        self.partition.borrow().clone()
    }

    pub(super) fn set_partition(&self, partition: Option<Arc<Partition>>) {
        self.partition.replace(partition);
    }

    pub(super) fn become_leader(&self, leadership: Box<Leadership>) {
        let epoch = leadership.epoch();
        let goes_on = self.last_led.get().is_some_and(|(last, _)| last.0 + 1 == epoch.0);
        self.led_since.update(|since| since.filter(|_| goes_on).or(Some(epoch)));
        self.take_role(Role::Leader(leadership));
        self.update_leadership(|_, _| ());
    }

    /// Stops leading here, if it does, so that another core can go on in the same epoch.
    pub(super) fn take_leadership(&self) -> Option<Box<Leadership>> {
        self.leading_epoch()?;
        match self.end_role() {
            Role::Leader(leadership) => Some(leadership),
            _ => None,
        }
    }

    /// The core that its leader has it on.
    pub(super) fn source(&self, image: &Image, partition: &Partition) -> Option<Source> {
        let usual = Source::of(image, partition)?;
        Some(self.redirect.get().filter(|it| it.is_beside(usual)).unwrap_or(usual))
    }

    pub(super) fn redirect_to(&self, source: Source) {
        self.redirect.set(Some(source));
    }

    /// The last epoch that it has led with no break since `epoch`. What it appended then is still in its place.
    pub(super) fn last_epoch_from(&self, epoch: LeaderEpoch) -> LeaderEpoch {
        let last = self.leading_epoch().or(self.last_led.get().map(|it| it.0));
        last.filter(|_| self.led_since.get().is_some_and(|since| since <= epoch)).unwrap_or(epoch)
    }

    /// Whether it had committed all before `end` when it stopped leading in that epoch.
    pub(super) fn had_committed(&self, epoch: LeaderEpoch, end: Offset) -> bool {
        self.last_led.get().is_some_and(|(known, mark)| known == epoch && mark >= end)
    }

    /// `slot` is its number on the link to `source`.
    pub(super) fn become_follower(&self, epoch: LeaderEpoch, source: Source, slot: u64) {
        self.take_role(Role::Follower { epoch, source, slot });
    }

    pub(super) fn refuse_to_follow(&self, epoch: LeaderEpoch) {
        self.take_role(Role::Stuck(epoch));
    }

    fn take_role(&self, role: Role) {
        let before = self.role.replace(role);
        assert!(matches!(before, Role::Idle), "{} took a role without resigning", self.log);
    }

    /// Ends its role. Its high watermark stands still, and whatever waits on it looks again. A
    /// follower gives its link and its slot there.
    pub(super) fn resign(&self) -> Option<(Source, u64)> {
        match self.end_role() {
            Role::Follower { source, slot, .. } => Some((source, slot)),
            _ => None,
        }
    }

    fn end_role(&self) -> Role {
        let (role, high_watermark) = (self.role.replace(Role::Idle), self.log.high_watermark());
        if let Role::Leader(leadership) = &role {
            self.last_led.set(Some((leadership.epoch(), high_watermark)));
        }
        self.log.set_ceiling(Some(high_watermark));
        self.log.watchers().signal(URGENT);
        role
    }

    pub(super) fn is_idle(&self) -> bool {
        matches!(*self.role.borrow(), Role::Idle)
    }

    pub(super) fn is_stuck_in(&self, epoch: LeaderEpoch) -> bool {
        matches!(*self.role.borrow(), Role::Stuck(known) if known == epoch)
    }

    /// The epoch that it follows, and its slot on the link.
    pub fn following(&self) -> Option<(LeaderEpoch, u64)> {
        match *self.role.borrow() {
            Role::Follower { epoch, slot, .. } => Some((epoch, slot)),
            _ => None,
        }
    }

    /// The epoch in which it leads.
    pub(super) fn leading_epoch(&self) -> Option<LeaderEpoch> {
        match &*self.role.borrow() {
            Role::Leader(leadership) => Some(leadership.epoch()),
            _ => None,
        }
    }

    /// Gives `look` the leadership, if the replica leads in that epoch.
    pub fn leading<T>(&self, epoch: LeaderEpoch, look: impl FnOnce(&Leadership) -> T) -> Option<T> {
        match &*self.role.borrow() {
            Role::Leader(leadership) if leadership.epoch() == epoch => Some(look(leadership)),
            _ => None,
        }
    }

    /// Changes the leadership, if there is one, and lets the high watermark go where it then may.
    pub(super) fn update_leadership<T>(
        &self,
        change: impl FnOnce(&mut Leadership, Moment) -> T,
    ) -> Option<T> {
        let (output, ceiling) = {
            let Role::Leader(leadership) = &mut *self.role.borrow_mut() else { return None };
            let (end, high_watermark) = (self.log.state().end, self.log.high_watermark());
            let output =
                change(leadership, Moment { now: self.runtime.now(), end, high_watermark });
            if !leadership.is_at_rest(end) {
                self.request_review();
            }
            self.log.set_copied_end(leadership.copied_end().min(high_watermark));
            (output, leadership.ceiling())
        };
        self.log.set_ceiling(Some(ceiling));
        self.changed.notify();
        Some(output)
    }

    /// Waits until `outcome` gives something, or until the deadline.
    pub async fn wait<T>(&self, deadline: Duration, outcome: impl Fn() -> Option<T>) -> Option<T> {
        let (runtime, mut found) = (&self.runtime, outcome());
        if found.is_none() {
            let decided = self.changed.until(|| {
                found = outcome();
                found.is_some()
            });
            runtime.timeout(deadline.saturating_sub(runtime.now()), decided).await;
        }
        found
    }

    pub fn now(&self) -> Duration {
        self.runtime.now()
    }

    pub(super) fn is_truncating(&self) -> bool {
        self.truncating.get()
    }

    pub(super) fn set_truncating(&self, truncating: bool) {
        self.led_since.set(None);
        self.truncating.set(truncating);
    }

    pub(super) fn is_released(&self) -> bool {
        self.released.get()
    }

    pub(super) fn set_released(&self, released: bool) {
        self.released.set(released);
    }

    pub(super) fn request_review(&self) {
        if !self.is_queued.replace(true) {
            self.reviews.push(self.log.id());
        }
    }

    /// Lets the next request queue it again.
    pub(super) fn begin_review(&self) {
        self.is_queued.set(false);
    }
}

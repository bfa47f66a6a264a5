//! This core's replicas of partitions that have several, and the role that each plays.
//!
//! A partition that has only ever had one replica has none of this, and pays nothing for it.

mod acks;
mod feed;
mod fetcher;
mod follow;
mod upkeep;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::fetcher::{Fetcher, Source};
use self::upkeep::Attention;
use super::Shard;
use crate::io::Runtime;
use crate::io::sync::Notify;
use crate::metadata::{Partition, Topic};
use crate::partition::{Leadership, Moment};
use crate::record::LeaderEpoch;
use crate::storage::{Log, LogId, Store, URGENT, Watcher};

pub use acks::Pending;

pub(super) struct Replicas {
    all: RefCell<FxHashMap<LogId, Rc<Replica>>>,
    fetchers: RefCell<FxHashMap<Source, Rc<Fetcher>>>,
    feeds: Cell<usize>,
    cut_records: Cell<u64>,
    attention: Rc<Attention>,
    phase: Cell<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    /// Its leaders take no more writes, because they are about to move.
    Quiet,
    Retired,
}

pub struct Replica {
    store: Rc<Store>,
    log: Rc<Log>,
    /// `None` once the replica has been taken from this broker.
    partition: RefCell<Option<Arc<Partition>>>,
    role: RefCell<Role>,
    /// Whether its log is being cut or emptied. It takes no new role meanwhile.
    mending: Cell<bool>,
    /// Whether the controller knows that it is damaged, and no longer counts on it.
    released: Cell<bool>,
    /// Whether the upkeep is going to look at it.
    listed: Cell<bool>,
    attention: Rc<Attention>,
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

impl Replicas {
    pub fn new(runtime: Rc<dyn Runtime>) -> Self {
        let (all, fetchers, feeds, cut_records) = Default::default();
        Self {
            all,
            fetchers,
            feeds,
            cut_records,
            attention: Attention::new(runtime),
            phase: Cell::new(Phase::Serving),
        }
    }

    /// How many records have been dropped to follow the leaders of unclean elections.
    pub fn cut_records(&self) -> u64 {
        self.cut_records.get()
    }

    pub fn get(&self, id: LogId) -> Option<Rc<Replica>> {
        self.all.borrow().get(&id).cloned()
    }

    fn list(&self) -> Vec<Rc<Replica>> {
        self.all.borrow().values().cloned().collect()
    }
}

impl Watcher for Replica {
    fn signal(&self, _: usize, bytes: usize) {
        self.changed.notify();
        if bytes == URGENT {
            self.attend();
        }
    }

    fn grown(&self, _: usize) {
        self.attend();
    }
}

impl Replica {
    /// Gives `look` the leadership, if the replica leads in that epoch.
    pub fn leading<T>(&self, epoch: LeaderEpoch, look: impl FnOnce(&Leadership) -> T) -> Option<T> {
        match &*self.role.borrow() {
            Role::Leader(leadership) if leadership.epoch() == epoch => Some(look(leadership)),
            _ => None,
        }
    }

    /// Changes the leadership, if there is one, and lets the high watermark go where it then may.
    fn steer<T>(&self, change: impl FnOnce(&mut Leadership, Moment) -> T) -> Option<T> {
        let (output, ceiling) = {
            let Role::Leader(leadership) = &mut *self.role.borrow_mut() else { return None };
            let (end, high_watermark) = (self.log.state().end, self.log.high_watermark());
            let output = change(
                leadership,
                Moment { now: self.attention.runtime.now(), end, high_watermark },
            );
            if !leadership.is_at_rest(end) {
                self.attend();
            }
            self.log.set_copied_end(leadership.copied_end().min(high_watermark));
            (output, leadership.ceiling())
        };
        self.log.set_ceiling(Some(ceiling));
        self.changed.notify();
        Some(output)
    }
}

impl Shard {
    /// Takes the new state of a partition that has a replica in `store`.
    pub(super) fn update_replica(
        self: &Rc<Self>,
        store: Rc<Store>,
        id: LogId,
        topic: &Topic,
        partition: &Arc<Partition>,
    ) {
        let replica = match self.replicas.get(id) {
            Some(replica) => replica,
            None if partition.is_replicated() => self.add_replica(store, id, topic),
            None => {
                if let Some(log) = store.find(id) {
                    log.set_ceiling(None);
                    log.signal(URGENT);
                }
                return;
            }
        };
        replica.partition.replace(Some(partition.clone()));
        self.assume_role(&replica);
    }

    fn add_replica(self: &Rc<Self>, store: Rc<Store>, id: LogId, topic: &Topic) -> Rc<Replica> {
        let log = store.log(id, &topic.name, &topic.config);
        let (partition, mending, released, listed, changed) = Default::default();
        let (role, attention) = (RefCell::new(Role::Idle), self.replicas.attention.clone());
        let replica = Rc::new(Replica {
            store,
            log,
            partition,
            role,
            mending,
            released,
            listed,
            attention,
            changed,
        });
        replica.log.watch(&replica, 0);
        self.replicas.all.borrow_mut().insert(id, replica.clone());
        self.start_upkeep();
        replica
    }

    pub(super) fn remove_replica(&self, id: LogId) {
        let removed = self.replicas.all.borrow_mut().remove(&id);
        if let Some(replica) = removed {
            replica.partition.take();
            self.resign(&replica);
        }
    }

    /// Gives the replica the role that the image says, if it has not got it and is fit for it.
    fn assume_role(self: &Rc<Self>, replica: &Rc<Replica>) {
        let in_service =
            self.registration().is_some() && self.replicas.phase.get() != Phase::Retired;
        let Some(partition) = replica.partition.borrow().clone().filter(|_| in_service) else {
            return self.resign(replica);
        };
        let (epoch, leads) = (partition.leader_epoch, partition.leader == self.node_id());
        let is_fit =
            replica.store.check(&replica.log).is_ok() && !replica.log.state().is_incomplete();
        if replica.leading(epoch, |_| ()).is_some() {
            replica.steer(|leadership, _| leadership.update(partition));
            return;
        }
        match *replica.role.borrow() {
            Role::Follower { epoch: known, .. } if known == epoch && is_fit => return,
            Role::Stuck(known) if known == epoch => return,
            _ => {}
        }
        self.resign(replica);
        if replica.mending.get() {
            return;
        }
        if leads {
            let end = replica.log.state().end;
            replica.role.replace(Role::Leader(Box::new(Leadership::new(partition, end))));
            replica.steer(|_, _| ());
        } else if let Some(source) = Source::of(&self.image(), &partition).filter(|_| is_fit) {
            replica.role.replace(Role::Follower {
                epoch,
                source,
                slot: self.follow(source, replica),
            });
        }
    }

    /// Ends the replica's role. Its high watermark stands still, and whatever waits on it looks again.
    fn resign(&self, replica: &Replica) {
        if let Role::Follower { source, slot, .. } = replica.role.replace(Role::Idle) {
            self.replicas.fetchers.borrow().get(&source).inspect(|fetcher| fetcher.forget(slot));
        }
        replica.log.set_ceiling(Some(replica.log.high_watermark()));
        replica.log.signal(URGENT);
    }

    pub(super) fn resign_all(&self) {
        self.replicas.list().iter().for_each(|replica| self.resign(replica));
    }

    /// Ends every role for good.
    pub(super) fn retire_replicas(&self) {
        self.replicas.phase.set(Phase::Retired);
        self.resign_all();
    }
}

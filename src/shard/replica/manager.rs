//! Gives each replica the role that the metadata says.

mod follow;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::acks::Pending;
use super::fetcher::Fetchers;
use super::state::{Replica, ReviewQueue};
use crate::metadata::{Partition, Topic};
use crate::partition::Leadership;
use crate::record::Offset;
use crate::shard::context::CoreContext;
use crate::shard::stores::Stores;
use crate::storage::{LogId, Store, URGENT};

pub use follow::Truncation;

/// How long a stopping broker lets its followers take what it has appended.
const QUIESCE_TIME_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    /// Its leaders take no more writes, because they are about to move.
    Quiet,
    Retired,
}

/// This core's replicas of partitions that have several.
pub struct ReplicaManager {
    core: Rc<CoreContext>,
    replicas: RefCell<FxHashMap<LogId, Rc<Replica>>>,
    fetchers: Rc<Fetchers>,
    reviews: Rc<ReviewQueue>,
    cut_records: Cell<u64>,
    phase: Cell<Phase>,
}

impl ReplicaManager {
    pub fn new(core: Rc<CoreContext>, stores: Rc<Stores>) -> Rc<Self> {
        let (replicas, reviews, cut_records) = Default::default();
        let (fetchers, phase) = (Fetchers::new(core.clone(), stores), Cell::new(Phase::Serving));
        Rc::new(Self { core, replicas, fetchers, reviews, cut_records, phase })
    }

    /// How many records have been dropped to follow the leaders of unclean elections.
    pub fn cut_records(&self) -> u64 {
        self.cut_records.get()
    }

    pub fn get(&self, id: LogId) -> Option<Rc<Replica>> {
        self.replicas.borrow().get(&id).cloned()
    }

    fn list(&self) -> Vec<Rc<Replica>> {
        self.replicas.borrow().values().cloned().collect()
    }

    pub(super) fn reviews(&self) -> &ReviewQueue {
        &self.reviews
    }

    /// Whether its leaders take clients' writes, which they do until the broker begins to stop.
    pub fn is_serving(&self) -> bool {
        self.phase.get() == Phase::Serving
    }

    /// Takes the new state of a partition that has a replica in `store`.
    pub fn update(
        self: &Rc<Self>,
        store: Rc<Store>,
        id: LogId,
        topic: &Topic,
        partition: &Arc<Partition>,
    ) {
        assert_eq!(self.core.owner(id, partition), self.core.index, "{id:?} is on the wrong core");
        let replica = match self.get(id) {
            Some(replica) => replica,
            None if partition.is_replicated() || is_behind_remote(&store, id, partition) => {
                self.add(store, id, topic)
            }
            None => {
                if let Some(log) = store.find(id) {
                    log.set_ceiling(None);
                    log.watchers().signal(URGENT);
                }
                return;
            }
        };
        let node = self.core.node_id();
        let was_in_sync = replica.partition().is_some_and(|it| it.isr.contains(&node));
        replica.set_partition(Some(partition.clone()));
        if was_in_sync && !partition.isr.contains(&node) {
            // Its consumers are to go back to the leader.
            replica.log().watchers().signal(URGENT);
        }
        self.assume_role(&replica);
    }

    /// Gives up a replica that is going to another core, with its leadership if it has one.
    pub fn hand_over(&self, id: LogId) -> Option<Box<Leadership>> {
        let leadership = self.get(id)?.take_leadership();
        self.remove(id);
        leadership
    }

    /// Takes on a replica from another core, which had the same metadata.
    pub fn take_over(
        self: &Rc<Self>,
        store: Rc<Store>,
        (id, topic, partition): (LogId, &Topic, &Arc<Partition>),
        leadership: Option<Box<Leadership>>,
    ) {
        if let Some(leadership) = leadership {
            self.add(store.clone(), id, topic).become_leader(leadership);
        }
        self.update(store, id, topic, partition);
    }

    fn add(&self, store: Rc<Store>, id: LogId, topic: &Topic) -> Rc<Replica> {
        let log = store.log(id, &topic.name, &topic.config);
        let replica = Replica::new(store, log, self.reviews.clone(), self.core.runtime.clone());
        self.replicas.borrow_mut().insert(id, replica.clone());
        replica
    }

    pub fn remove(&self, id: LogId) {
        let removed = self.replicas.borrow_mut().remove(&id);
        if let Some(replica) = removed {
            replica.set_partition(None);
            self.resign(&replica);
        }
    }

    /// Gives the replica the role that the image says, if it has not got it and is fit for it.
    pub(super) fn assume_role(self: &Rc<Self>, replica: &Rc<Replica>) {
        let in_service = self.core.registration().is_some() && self.phase.get() != Phase::Retired;
        let Some(partition) = replica.partition().filter(|_| in_service) else {
            return self.resign(replica);
        };
        let (epoch, leads) = (partition.leader_epoch, partition.leader == self.core.node_id());
        let is_fit = replica.log().check().is_ok() && !replica.log().state().is_incomplete();
        if replica.leading(epoch, |_| ()).is_some() {
            replica.update_leadership(|leadership, _| leadership.update(partition));
            return;
        }
        let follows = replica.following().is_some_and(|(known, _)| known == epoch);
        if (follows && is_fit) || replica.is_stuck_in(epoch) {
            return;
        }
        self.resign(replica);
        if replica.is_truncating() {
            return;
        }
        let remote = partition.remote.as_ref().filter(|_| leads);
        if let Some(remote) =
            remote.filter(|it| !replica.log().state().continues(it, partition.unclean_epoch))
        {
            // What the store has was committed, so it outweighs a log that lacks it.
            if replica.log().check().is_ok() {
                tracing::info!(partition = %replica.log(), "going on from offset {} in the object store", remote.floor());
                drop(
                    self.truncate(
                        replica,
                        Truncation::Restart(Offset(remote.floor()), Bytes::new()),
                    ),
                );
            }
        } else if leads {
            let end = replica.log().state().end;
            replica.become_leader(Box::new(Leadership::new(partition, end)));
        } else if let Some(source) =
            replica.source(&self.core.image(), &partition).filter(|_| is_fit)
        {
            replica.become_follower(epoch, source, self.fetchers.follow(source, replica, self));
        }
    }

    fn resign(&self, replica: &Replica) {
        if let Some((source, slot)) = replica.resign() {
            self.fetchers.forget(source, slot);
        }
    }

    pub fn resign_all(&self) {
        self.list().iter().for_each(|replica| self.resign(replica));
    }

    /// Refuses clients' writes, and waits a moment for those in flight to be committed. A producer
    /// without idempotence would double any that were left in doubt.
    pub async fn quiesce(self: Rc<Self>) {
        self.phase.set(Phase::Quiet);
        let deadline = self.core.runtime.now() + QUIESCE_TIME_MAX;
        for replica in self.list() {
            let Some(epoch) = replica.leading_epoch() else { continue };
            let end = replica.log().state().end;
            let _ = Pending::replicated(None, replica, epoch, end).committed(deadline).await;
        }
    }

    /// Ends every role for good.
    pub fn retire(&self) {
        self.phase.set(Phase::Retired);
        self.resign_all();
    }
}

/// Such a log needs a role, to wait for while it goes on from the store.
fn is_behind_remote(store: &Store, id: LogId, partition: &Partition) -> bool {
    partition.remote.as_ref().is_some_and(|remote| match store.find(id) {
        Some(log) => !log.state().continues(remote, partition.unclean_epoch),
        None => remote.floor() > 0,
    })
}

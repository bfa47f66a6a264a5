//! This core's store on each drive: finding a partition's, and removing logs from them.

mod blocked;
mod recovery;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};

use super::context::CoreContext;
use crate::io::sync::Notify;
use crate::metadata::{Partition, Topic};
use crate::protocol::Uuid;
use crate::storage::{LocalLog, LogId, Store};

use self::blocked::BlockedLogs;
pub use recovery::RecoveryError;

/// Discards that run together share their commits.
const DISCARDS_AT_ONCE: usize = 64;

/// Logs that are to go, by store, each with whether its partition lives on elsewhere.
#[derive(Default)]
pub struct Removal(Vec<(Rc<Store>, Vec<RemovedLog>)>);

type RemovedLog = (Rc<LocalLog>, bool);

impl Removal {
    pub fn add(&mut self, store: Rc<Store>, log: Rc<LocalLog>, lives_on: bool) {
        match self.0.iter_mut().find(|(known, _)| Rc::ptr_eq(known, &store)) {
            Some((_, logs)) => logs.push((log, lives_on)),
            None => self.0.push((store, vec![(log, lives_on)])),
        }
    }
}

/// One core's stores, much as Kafka's `LogManager` has a broker's log directories.
pub struct Stores {
    core: Rc<CoreContext>,
    /// One for each root, unless it failed at the start.
    by_drive: RefCell<Vec<Option<Rc<Store>>>>,
    blocked: BlockedLogs,
    removals: Cell<usize>,
    removed: Notify,
}

impl Stores {
    pub(super) fn new(core: Rc<CoreContext>) -> Rc<Self> {
        let by_drive = RefCell::new(vec![None; core.disks.len()]);
        let (blocked, removals, removed) = Default::default();
        Rc::new(Self { core, by_drive, blocked, removals, removed })
    }

    /// Every store, also those whose drives have failed since the start.
    pub fn all(&self) -> Vec<Rc<Store>> {
        self.by_drive.borrow().iter().flatten().cloned().collect()
    }

    /// The drives on which this core refuses writes for want of space.
    pub fn full_drives(&self) -> Vec<usize> {
        let is_full = |drive: &usize| self.on_drive(*drive).is_some_and(|store| store.is_full());
        (0..self.core.disks.len()).filter(is_full).collect()
    }

    /// The store on the drive with this index among the node's roots.
    pub(super) fn on_drive(&self, drive: usize) -> Option<Rc<Store>> {
        self.by_drive.borrow()[drive].clone()
    }

    pub(super) fn in_directory(&self, directory: Uuid) -> Option<Rc<Store>> {
        self.on_drive(self.drive_of(directory)?)
    }

    /// The store on the drive that has the broker's replica, even if that drive has failed.
    pub(super) fn of(&self, partition: &Partition) -> Option<Rc<Store>> {
        self.in_directory(partition.directory_on(self.core.node_id())?)
    }

    /// A replica's drive, store and log. It makes no log, and finds one that is out of service.
    pub(super) fn find_log(
        &self,
        topic: &Topic,
        partition: i32,
    ) -> Option<(usize, Rc<Store>, Rc<LocalLog>)> {
        let drive =
            self.drive_of(topic.partition(partition)?.directory_on(self.core.node_id())?)?;
        let store = self.on_drive(drive)?;
        let log = store.find(LogId { topic: topic.id, partition })?;
        Some((drive, store, log))
    }

    fn drive_of(&self, directory: Uuid) -> Option<usize> {
        self.core.node.storage().drives.iter().position(|drive| drive.id() == directory)
    }

    pub(super) fn blocked(&self) -> &BlockedLogs {
        &self.blocked
    }

    /// Removes the logs in a task of its own. An error takes the drive offline, and the next start
    /// finishes the removal.
    pub(super) fn remove(self: &Rc<Self>, Removal(dropped): Removal) {
        if dropped.is_empty() {
            return;
        }
        self.removals.update(|count| count + 1);
        let stores = self.clone();
        self.core.spawn(async move {
            join_all(dropped.iter().map(|(store, logs)| remove_logs(store, logs))).await;
            stores.removals.update(|count| count - 1);
            stores.removed.notify();
        });
    }

    /// Waits until no removal is in progress.
    pub(super) async fn removals_done(self: Rc<Self>) {
        self.removed.until(|| self.removals.get() == 0).await;
    }
}

async fn remove_logs(store: &Rc<Store>, logs: &[RemovedLog]) {
    // A replica that is given back before a crash must be found empty, not half deleted.
    let moved = stream::iter(logs.iter().filter(|(_, lives_on)| *lives_on));
    moved
        .for_each_concurrent(DISCARDS_AT_ONCE, async |(log, _)| {
            drop(store.truncator().discard(log).await)
        })
        .await;
    drop(
        store.remover().delete(&logs.iter().map(|(log, _)| log.clone()).collect::<Vec<_>>()).await,
    );
}

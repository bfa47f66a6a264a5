//! Moves this core's replicas between drives, as the metadata asks.
//!
//! Once a copy is whole, the controller is asked to switch to it. Until the partition epoch shows
//! the outcome, the old log takes no write, so either outcome has everything. After a crash, the
//! broker's new registration comes later in the metadata than any such outcome.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use hashlink::LinkedHashSet;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::context::CoreContext;
use super::controller::ControllerChannel;
use super::partitions::PartitionHost;
use super::stores::Stores;
use crate::metadata::{Partition, Topic};
use crate::protocol::Uuid;
use crate::protocol::peer::{Copied, PartitionKey, Report};
use crate::storage::{self, LogId, Presence, Transfer, TransferPace};

const AT_ONCE: usize = 4;
/// The wait before a report is sent again, and the most that followers are given to catch up.
const TIMEOUT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

/// The directory that has a replica, and the one that is to.
type Route = (Uuid, Uuid);

/// Runs this core's moves between drives, a few at a time.
pub struct TransferManager {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    partitions: Rc<PartitionHost>,
    controller: Rc<ControllerChannel>,
    waiting: RefCell<LinkedHashSet<LogId, FxBuildHasher>>,
    active: RefCell<FxHashSet<LogId>>,
}

/// One attempt's throttle, and its hold on produces, which ends with it.
struct Pace<'a> {
    manager: &'a TransferManager,
    id: LogId,
    route: Route,
}

impl TransferPace for Pace<'_> {
    async fn copied(&self, bytes: usize) {
        let (core, throttle) = (&self.manager.core, &self.manager.core.node.drive_throttle);
        let rate = || throttle.follow(core.settings().drive_throttle, core.runtime.now());
        rate().inspect(|rate| throttle.pay(bytes, *rate, core.runtime.now()));
        while rate().is_some() && self.manager.route(self.id) == Some(self.route) {
            match throttle.wait(core.runtime.now()) {
                Duration::ZERO => return,
                wait => core.runtime.sleep(wait.min(TIMEOUT / 10)).await,
            }
        }
    }

    async fn before_pause(&self) {
        let core = &self.manager.core;
        core.owners.hold_everywhere(&core.calls, self.id).await;
    }
}

impl Drop for Pace<'_> {
    fn drop(&mut self) {
        let (core, id) = (&self.manager.core, self.id);
        for other in 0..core.node.cores() {
            core.calls.tell(&core.owners, other, move |owners| owners.release(id));
        }
    }
}

impl TransferManager {
    pub fn new(
        core: Rc<CoreContext>,
        stores: Rc<Stores>,
        partitions: Rc<PartitionHost>,
        controller: Rc<ControllerChannel>,
    ) -> Rc<Self> {
        let (waiting, active) = Default::default();
        Rc::new(Self { core, stores, partitions, controller, waiting, active })
    }

    /// Takes the new state of a partition that has a replica on this core.
    pub fn update(self: &Rc<Self>, id: LogId, topic: &Topic, partition: &Partition) {
        let target = partition
            .destination_on(self.core.node_id())
            .and_then(|it| self.stores.in_directory(it));
        let Some((source, target)) = self.stores.of(partition).zip(target) else { return };
        source.log(id, &topic.name, &topic.config).availability().set_presence(Presence::Leaving);
        let copy = target.log(id, &topic.name, &topic.config);
        copy.set_config(topic.config.clone());
        copy.availability().set_presence(Presence::Arriving);
        if !self.active.borrow().contains(&id) {
            self.waiting.borrow_mut().replace(id);
            self.start_transfers();
        }
    }

    fn start_transfers(self: &Rc<Self>) {
        let Self { waiting, active, .. } = &**self;
        while active.borrow().len() < AT_ONCE {
            let Some(id) = waiting.borrow_mut().pop_front() else { return };
            active.borrow_mut().insert(id);
            let manager = self.clone();
            self.core.spawn(async move {
                let is_left = manager.attempt(id).await;
                manager.active.borrow_mut().remove(&id);
                if is_left && manager.route(id).is_some() {
                    manager.waiting.borrow_mut().replace(id);
                }
                manager.start_transfers();
            });
        }
    }

    fn route(&self, id: LogId) -> Option<Route> {
        let (image, node) =
            (self.core.image(), self.core.registration().map(|_| self.core.node_id())?);
        let partition = image.partition(id.topic, id.partition)?;
        let destination = partition.destination_on(node);
        partition
            .directory_on(node)
            .zip(destination)
            .filter(|_| !self.stores.blocked().has(id, destination))
    }

    fn transfer(&self, id: LogId, (from, to): Route) -> Option<Transfer> {
        let end = |directory| {
            self.stores
                .in_directory(directory)
                .and_then(|store| Some((store.clone(), store.find(id)?)))
        };
        let ((source, log), (target, copy)) = (end(from)?, end(to)?);
        Some(source.mover().transfer(log, (target.mover(), copy), self.core.image().version()))
    }

    /// Makes one attempt at the move that is wanted now. False means that another is pointless.
    async fn attempt(self: &Rc<Self>, id: LogId) -> bool {
        let Some(route) = self.route(id) else { return false };
        let Some(mut transfer) = self.transfer(id, route) else { return false };
        let (mut outcome, pace) = (Ok(()), Pace { manager: self, id, route });
        while outcome.is_ok() && self.route(id) == Some(route) {
            transfer.resume();
            outcome = transfer.catch_up(&pace).await;
            if outcome.is_ok() && !self.request_switch(id, route, &transfer).await {
                // The switch may still be made, so the copy must stay as it is.
                return false;
            }
        }
        drop(pace);
        transfer.finish().await;
        match outcome {
            Err(storage::Error::Offline) => return false,
            Ok(()) | Err(storage::Error::Deleted | storage::Error::OutOfRange) => {
                self.core.runtime.yield_now().await
            }
            Err(error) => {
                let name = self
                    .core
                    .image()
                    .topic_by_id(id.topic)
                    .map(|it| it.name.clone())
                    .unwrap_or_default();
                tracing::warn!(
                    "the move of {name}-{} to another drive is put off: {error}",
                    id.partition
                );
                self.core.runtime.sleep(RETRY).await;
            }
        }
        true
    }

    /// Asks for the switch, and returns once it is made or can no longer be. False means that the
    /// source has ended first.
    async fn request_switch(self: &Rc<Self>, id: LogId, route: Route, transfer: &Transfer) -> bool {
        // A producer without idempotence would double the writes that a switch left in doubt.
        if let Ok(leader) = self.partitions.leader_log(id) {
            let pending = leader.pending(None, leader.log.state().end);
            let _ = pending.committed(self.core.runtime.now() + TIMEOUT).await;
        }
        let epochs = || {
            let partition = self
                .core
                .image()
                .partition(id.topic, id.partition)
                .map(|it| (it.leader_epoch, it.partition_epoch));
            partition.zip(self.core.registration())
        };
        let Some(asked @ ((leader_epoch, partition_epoch), broker_epoch)) =
            epochs().filter(|_| self.route(id) == Some(route))
        else {
            return true;
        };
        let key = PartitionKey {
            topic_id: id.topic,
            partition: id.partition,
            leader_epoch: leader_epoch.0,
        };
        let copies = vec![Copied { key, partition_epoch, directory: route.1 }];
        let report =
            Report { node_id: self.core.node_id(), broker_epoch, copies, ..Report::default() };
        while epochs() == Some(asked) {
            if transfer.has_source_ended() {
                return false;
            }
            let _ = self.controller.send(report.clone(), TIMEOUT).await;
            self.core
                .runtime
                .timeout(TIMEOUT, self.core.until_image(|| epochs() != Some(asked)))
                .await;
        }
        true
    }
}

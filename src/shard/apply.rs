//! Brings one core in line with a new image: its logs' settings, its replicas' roles, its
//! coordinators, and the logs that it no longer has.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};

use super::Shard;
use super::cluster::token;
use crate::io::sync::Notify;
use crate::metadata::{Image, Partition, Topic};
use crate::protocol::{Str, Uuid};
use crate::storage::{Log, LogId, Presence, Store};

/// Discards that run together share their commits.
const DISCARDS_AT_ONCE: usize = 64;

#[derive(Default)]
pub(super) struct Applied {
    /// The broker epoch of this run, once the image has it.
    registration: Cell<Option<i64>>,
    removals: Cell<usize>,
    /// Signalled after each image, and after each removal.
    pub changed: Notify,
}

/// One store's logs that are to go, each with whether its partition lives on elsewhere.
type Dropped = (Rc<Store>, Vec<(Rc<Log>, bool)>);

impl Shard {
    pub fn registration(&self) -> Option<i64> {
        self.applied.registration.get()
    }

    /// Waits for an image of another version.
    pub async fn image_after(&self, version: u64) -> Rc<Image> {
        self.applied.changed.until(|| self.image.borrow().version() != version).await;
        self.image()
    }

    /// Puts an image and its settings in force, and gives the one before.
    pub(super) fn set_image(&self, image: Rc<Image>) -> Rc<Image> {
        let old = self.image.replace(image.clone());
        if !Arc::ptr_eq(old.effective_settings(), image.effective_settings()) {
            self.settings.replace(Rc::new(image.effective_settings().settings().clone()));
            self.stores().iter().for_each(|store| store.limits().follow(&self.settings()));
        }
        if let Some(dialer) = self.dialer.get() {
            dialer.login.set_rules(token::rules(&self.node.settings, &image, dialer.login.token()));
        }
        old
    }

    /// `in_use` has the names of the topics of which some core is still removing logs.
    pub(super) fn apply_image(self: &Rc<Self>, image: Image, in_use: &BTreeSet<Str>) {
        let image = Rc::new(image);
        let old = self.set_image(image.clone());
        let own = image.broker(self.node_id()).filter(|it| it.incarnation == self.node.incarnation);
        let registration = own.map(|broker| broker.epoch);
        let (changes, mut dropped) = (image.changes_since(&old), Vec::new());
        let renewed = self.applied.registration.replace(registration) != registration;
        if renewed {
            self.resign_all();
        }
        for before in changes.deleted.iter().filter_map(|id| old.topic_by_id(*id)) {
            (0..before.partitions.len())
                .for_each(|index| self.drop_logs(before, index, None, &mut dropped));
        }
        let topics: Vec<_> = match renewed {
            true => image.topics().collect(),
            false => changes.changed.iter().filter_map(|id| image.topic_by_id(*id)).collect(),
        };
        for topic in topics {
            let before = old.topic_by_id(topic.id);
            if in_use.contains(&topic.name) {
                self.withhold_new_copies(topic, before);
            }
            self.apply_topic(topic, before, renewed, &mut dropped);
        }
        self.update_coordinators(!changes.deleted.is_empty());
        if !dropped.is_empty() {
            self.applied.removals.update(|count| count + 1);
            self.spawn(self.clone().remove(dropped));
        }
        self.applied.changed.notify();
    }

    fn apply_topic(
        self: &Rc<Self>,
        topic: &Topic,
        before: Option<&Arc<Topic>>,
        renewed: bool,
        dropped: &mut Vec<Dropped>,
    ) {
        let reconfigured = before.is_some_and(|before| !Arc::ptr_eq(&before.config, &topic.config));
        for (index, partition) in topic.partitions.iter().enumerate() {
            let was = before.and_then(|before| Some((before, before.partitions.get(index)?)));
            let changed = renewed || was.is_none_or(|(_, was)| !Arc::ptr_eq(was, partition));
            if !(changed || reconfigured) || self.owner(partition) != self.index {
                continue;
            }
            if let Some((before, _)) = was {
                self.drop_logs(before, index, Some(partition), dropped);
            }
            let is_unclean =
                was.is_some_and(|(_, was)| was.unclean_epoch != partition.unclean_epoch);
            if is_unclean && partition.leader == self.node_id() {
                tracing::warn!(
                    partition = %format_args!("{}-{index}", topic.name),
                    "leading after an unclean election, so acknowledged records may be lost"
                );
            }
            self.apply_partition(topic, index as i32);
        }
    }

    fn apply_partition(self: &Rc<Self>, topic: &Topic, index: i32) {
        let (id, partition) =
            (LogId { topic: topic.id, partition: index }, &topic.partitions[index as usize]);
        let is_open = |directory| !self.withheld.has(id, directory);
        let store = self.store_of(partition);
        let Some(store) = store.filter(|_| is_open(partition.directory_on(self.node_id()))) else {
            return;
        };
        if let Some(log) = store.find(id) {
            log.set_config(topic.config.clone());
            log.set_presence(Presence::Home);
        }
        if is_open(partition.destination_on(self.node_id())) {
            self.update_transfer(id, topic, partition);
        }
        self.update_replica(store, id, topic, partition);
    }

    fn withhold_new_copies(&self, topic: &Topic, before: Option<&Arc<Topic>>) {
        let (node, all) = (self.node_id(), topic.partitions.iter().zip(0..));
        for (partition, index) in all.filter(|(it, _)| self.owner(it) == self.index) {
            let was = before.and_then(|before| before.partition(index));
            let is_new = |id: &Uuid| was.is_none_or(|was| was.copies_on(node).all(|it| it != *id));
            for directory in partition.copies_on(node).filter(is_new) {
                self.withheld.add(LogId { topic: topic.id, partition: index }, directory);
            }
        }
    }

    /// The old logs of these topics are durably gone.
    pub(super) fn open_withheld(self: &Rc<Self>, names: &BTreeSet<Str>) {
        let image = self.image();
        for topic in names.iter().filter_map(|name| image.topic(name)) {
            self.withheld
                .release(topic.id)
                .into_iter()
                .for_each(|it| self.apply_partition(topic, it));
        }
    }

    /// Drops those of the broker's copies of a partition that it does not have `now`.
    fn drop_logs(
        &self,
        topic: &Topic,
        index: usize,
        now: Option<&Partition>,
        dropped: &mut Vec<Dropped>,
    ) {
        let (was, id) =
            (&topic.partitions[index], LogId { topic: topic.id, partition: index as i32 });
        let node = self.node_id();
        if self.owner(was) != self.index {
            return;
        }
        if was.directory_on(node) != now.and_then(|now| now.directory_on(node)) {
            self.remove_replica(id);
        }
        let is_gone =
            |directory: &Uuid| now.is_none_or(|now| now.copies_on(node).all(|it| it != *directory));
        let opened =
            was.copies_on(node).filter(is_gone).filter(|it| !self.withheld.remove(id, *it));
        for store in opened.filter_map(|it| self.store_in(it)) {
            let Some(log) = store.find(id) else { continue };
            now.inspect(|_| log.set_presence(Presence::Departed));
            match dropped.iter_mut().find(|(known, _)| Rc::ptr_eq(known, &store)) {
                Some((_, logs)) => logs.push((log, now.is_some())),
                None => dropped.push((store, vec![(log, now.is_some())])),
            }
        }
    }

    /// An error takes the drive offline, and the next start finishes the removal.
    async fn remove(self: Rc<Self>, dropped: Vec<Dropped>) {
        let removals = dropped.iter().map(async |(store, logs)| {
            // A replica that is given back before a crash must be found empty, not half deleted.
            let moved = stream::iter(logs.iter().filter(|(_, lives_on)| *lives_on));
            moved
                .for_each_concurrent(DISCARDS_AT_ONCE, async |(log, _)| {
                    drop(store.discard(log).await)
                })
                .await;
            drop(store.delete(&logs.iter().map(|(log, _)| log.clone()).collect::<Vec<_>>()).await);
        });
        join_all(removals).await;
        self.applied.removals.update(|count| count - 1);
        self.applied.changed.notify();
    }

    pub(super) async fn removals_done(self: Rc<Self>) {
        self.applied.changed.until(|| self.applied.removals.get() == 0).await;
    }
}

//! Brings one core in line with a new image: its logs' settings, its replicas' roles, its
//! coordinators, and the logs that it no longer has.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::context::CoreContext;
use super::groups::GroupHost;
use super::replica::ReplicaManager;
use super::stores::{Removal, Stores};
use super::transactions::{MarkerSender, TransactionHost};
use super::transfers::TransferManager;
use crate::metadata::{Image, Partition, Topic};
use crate::protocol::{Str, Uuid};
use crate::storage::{LogId, Presence};

/// Applies each image to the parts of one core. It is the only one to change the core's image.
pub struct MetadataFollower {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    replicas: Rc<ReplicaManager>,
    transfers: Rc<TransferManager>,
    groups: Rc<GroupHost>,
    transactions: Rc<TransactionHost>,
    markers: Rc<MarkerSender>,
}

impl MetadataFollower {
    pub fn new(
        core: Rc<CoreContext>,
        stores: Rc<Stores>,
        replicas: Rc<ReplicaManager>,
        transfers: Rc<TransferManager>,
        groups: Rc<GroupHost>,
        transactions: Rc<TransactionHost>,
        markers: Rc<MarkerSender>,
    ) -> Rc<Self> {
        Rc::new(Self { core, stores, replicas, transfers, groups, transactions, markers })
    }

    /// Puts an image and its settings in force, and gives the one before. No role changes.
    pub fn set_image(&self, image: Rc<Image>) -> Rc<Image> {
        let old = self.core.set_image(image.clone());
        if !Arc::ptr_eq(old.effective_settings(), image.effective_settings()) {
            self.stores.all().iter().for_each(|store| store.limits().follow(&self.core.settings()));
        }
        old
    }

    /// `in_use` has the names of the topics of which some core is still removing logs.
    pub fn apply_image(&self, image: Image, in_use: &BTreeSet<Str>) {
        let image = Rc::new(image);
        let old = self.set_image(image.clone());
        let (changes, mut dropped) = (image.changes_since(&old), Removal::default());
        let renewed = self.core.update_registration();
        if renewed {
            self.replicas.resign_all();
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
                self.block_new_copies(topic, before);
            }
            self.apply_topic(topic, before, renewed, &mut dropped);
        }
        self.core.owners.retain(&image, self.core.node_id());
        self.groups.apply_image(!changes.deleted.is_empty());
        self.transactions.apply_image(self.markers.clone());
        self.stores.remove(dropped);
        self.core.announce_image();
    }

    fn owns(&self, topic: &Topic, index: i32, partition: &Partition) -> bool {
        self.core.owner(LogId { topic: topic.id, partition: index }, partition) == self.core.index
    }

    fn apply_topic(
        &self,
        topic: &Topic,
        before: Option<&Arc<Topic>>,
        renewed: bool,
        dropped: &mut Removal,
    ) {
        let reconfigured = before.is_some_and(|before| !Arc::ptr_eq(&before.config, &topic.config));
        for (index, partition) in topic.partitions.iter().enumerate() {
            let was = before.and_then(|before| Some((before, before.partitions.get(index)?)));
            let changed = renewed || was.is_none_or(|(_, was)| !Arc::ptr_eq(was, partition));
            if !(changed || reconfigured) || !self.owns(topic, index as i32, partition) {
                continue;
            }
            if let Some((before, _)) = was {
                self.drop_logs(before, index, Some(partition), dropped);
            }
            let is_unclean =
                was.is_some_and(|(_, was)| was.unclean_epoch != partition.unclean_epoch);
            if is_unclean && partition.leader == self.core.node_id() {
                tracing::warn!(
                    partition = %format_args!("{}-{index}", topic.name),
                    "leading after an unclean election, so acknowledged records may be lost"
                );
            }
            self.apply_partition(topic, index as i32);
        }
    }

    fn apply_partition(&self, topic: &Topic, index: i32) {
        let (id, partition) =
            (LogId { topic: topic.id, partition: index }, &topic.partitions[index as usize]);
        let is_open = |directory| !self.stores.blocked().has(id, directory);
        let store = self.stores.of(partition);
        let Some(store) = store.filter(|_| is_open(partition.directory_on(self.core.node_id())))
        else {
            return;
        };
        if let Some(log) = store.find(id) {
            log.set_config(topic.config.clone());
            log.availability().set_presence(Presence::Home);
        }
        if is_open(partition.destination_on(self.core.node_id())) {
            self.transfers.update(id, topic, partition);
        }
        self.replicas.update(store, id, topic, partition);
    }

    fn block_new_copies(&self, topic: &Topic, before: Option<&Arc<Topic>>) {
        let (node, all) = (self.core.node_id(), topic.partitions.iter().zip(0..));
        for (partition, index) in all.filter(|(it, index)| self.owns(topic, *index, it)) {
            let was = before.and_then(|before| before.partition(index));
            let is_new = |id: &Uuid| was.is_none_or(|was| was.copies_on(node).all(|it| it != *id));
            for directory in partition.copies_on(node).filter(is_new) {
                self.stores.blocked().add(LogId { topic: topic.id, partition: index }, directory);
            }
        }
    }

    /// The old logs of these topics are durably gone.
    pub fn open_blocked(&self, names: &BTreeSet<Str>) {
        let image = self.core.image();
        for topic in names.iter().filter_map(|name| image.topic(name)) {
            self.stores
                .blocked()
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
        dropped: &mut Removal,
    ) {
        let (was, id) =
            (&topic.partitions[index], LogId { topic: topic.id, partition: index as i32 });
        let node = self.core.node_id();
        if !self.owns(topic, id.partition, was) {
            return;
        }
        if was.directory_on(node) != now.and_then(|now| now.directory_on(node)) {
            self.replicas.remove(id);
        }
        let is_gone =
            |directory: &Uuid| now.is_none_or(|now| now.copies_on(node).all(|it| it != *directory));
        let opened =
            was.copies_on(node).filter(is_gone).filter(|it| !self.stores.blocked().remove(id, *it));
        for store in opened.filter_map(|it| self.stores.in_directory(it)) {
            let Some(log) = store.find(id) else { continue };
            now.inspect(|_| log.availability().set_presence(Presence::Departed));
            dropped.add(store, log, now.is_some());
        }
    }

    /// Waits until the logs that images have dropped from this core are gone.
    pub fn removals_done(&self) -> impl Future<Output = ()> + use<> {
        self.stores.clone().removals_done()
    }
}

//! Brings one core in line with a new image: its logs' settings, its replicas' roles, its
//! coordinators, and the logs that it no longer has.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};

use super::Shard;
use crate::io::sync::Notify;
use crate::metadata::{Image, Topic};
use crate::storage::{Log, LogId, Store};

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

    pub(super) fn apply_image(self: &Rc<Self>, image: Image) {
        let image = Rc::new(image);
        let old = self.image.replace(image.clone());
        let own = image.broker(self.node_id()).filter(|it| it.incarnation == self.node.incarnation);
        let registration = own.map(|broker| broker.epoch);
        let (changes, mut dropped) = (image.changes_since(&old), Vec::new());
        let renewed = self.applied.registration.replace(registration) != registration;
        if renewed {
            self.resign_all();
        }
        for before in changes.deleted.iter().filter_map(|id| old.topic_by_id(*id)) {
            (0..before.partitions.len())
                .for_each(|index| self.drop_log(before, index, false, &mut dropped));
        }
        let topics: Vec<_> = match renewed {
            true => image.topics().collect(),
            false => changes.changed.iter().filter_map(|id| image.topic_by_id(*id)).collect(),
        };
        for topic in topics {
            self.apply_topic(topic, old.topic_by_id(topic.id), renewed, &mut dropped);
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
            let home = partition.directory_on(self.node_id());
            if let Some((before, _)) =
                was.filter(|(_, was)| was.directory_on(self.node_id()) != home)
            {
                self.drop_log(before, index, true, dropped);
            }
            let Some(store) = self.store_of(partition) else { continue };
            let id = LogId { topic: topic.id, partition: index as i32 };
            if let Some(log) = store.find(id).filter(|_| reconfigured) {
                log.set_config(topic.config.clone());
            }
            self.update_replica(store, id, topic, partition);
        }
    }

    fn drop_log(&self, topic: &Topic, index: usize, lives_on: bool, dropped: &mut Vec<Dropped>) {
        let (partition, id) =
            (&topic.partitions[index], LogId { topic: topic.id, partition: index as i32 });
        let Some(store) = self.store_of(partition).filter(|_| self.owner(partition) == self.index)
        else {
            return;
        };
        self.remove_replica(id);
        let Some(log) = store.find(id) else { return };
        match dropped.iter_mut().find(|(known, _)| Rc::ptr_eq(known, &store)) {
            Some((_, logs)) => logs.push((log, lives_on)),
            None => dropped.push((store, vec![(log, lives_on)])),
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

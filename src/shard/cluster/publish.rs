//! Gives each new image to every core, in order.
//!
//! Logs that an image drops are removed beside later images, so that a large deletion holds up
//! no fail-over and no request. Only a new log that needs one of their directories' names waits.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Phase, Seat};
use crate::metadata::{Image, Topic};
use crate::protocol::Str;
use crate::shard::Shard;

/// A node that has lost touch answers a request without having seen its outcome.
const PUBLISH_PATIENCE: Duration = Duration::from_secs(5);

impl Seat {
    fn is_tidy(&self) -> bool {
        self.removals.borrow().is_empty()
    }
}

impl Shard {
    pub(super) async fn publish_images(self: Rc<Self>) {
        let seat = self.seat();
        loop {
            seat.quorum.changed.until(|| seat.quorum.image_version() > seat.published.get()).await;
            let _turn = seat.publishing.reserve(1).await;
            if seat.phase.get() == Phase::Closed {
                return;
            }
            let (old, new) = (self.image(), seat.quorum.image());
            seat.door.has_metadata.set(true);
            let deleted = new.changes_since(&old).deleted;
            if deleted
                .iter()
                .filter_map(|id| old.topic_by_id(*id))
                .any(|it| new.topic(&it.name).is_some())
            {
                self.publish(old.without(&deleted)).await;
            }
            let version = new.version();
            self.publish(new).await;
            seat.published.set(version);
            seat.progress.notify();
        }
    }

    async fn publish(self: &Rc<Self>, new: Image) {
        let (seat, old) = (self.seat(), self.image());
        let in_use: BTreeSet<_> = seat.removals.borrow().keys().cloned().collect();
        let in_use = Arc::new(in_use);
        let dropped = self.only_in(&old, &new);
        let apply = move |shard: &Rc<Shard>| {
            shard.apply_image(new, &in_use);
            async {}
        };
        self.call_all(apply).await;
        if dropped.is_empty() {
            return;
        }
        for name in &dropped {
            *seat.removals.borrow_mut().entry(name.clone()).or_default() += 1;
        }
        self.spawn(self.clone().free_names(dropped));
    }

    /// Once these topics' dropped logs are gone, lets the cores open the new ones that have waited.
    async fn free_names(self: Rc<Self>, mut names: BTreeSet<Str>) {
        self.call_all(|shard| shard.clone().removals_done()).await;
        let seat = self.seat();
        names.retain(|name| {
            let removals = &mut *seat.removals.borrow_mut();
            let count = removals.get_mut(name).expect("it was counted as it was dropped");
            *count -= 1;
            *count == 0 && removals.remove(name).is_some()
        });
        let names = Arc::new(names);
        for core in (0..self.node.cores()).filter(|_| seat.phase.get() != Phase::Closed) {
            let names = names.clone();
            self.tell(core, move |shard| shard.open_withheld(&names));
        }
        seat.progress.notify();
    }

    /// The topics of which this broker has a replica in one image that it has not in the other.
    fn only_in(&self, one: &Image, other: &Image) -> BTreeSet<Str> {
        let differs = |topic: &Topic| {
            let theirs = other.topic_by_id(topic.id);
            topic.partitions.iter().zip(0..).any(|(partition, index)| {
                let theirs = theirs.and_then(|it| it.partition(index));
                let is_kept =
                    |id| theirs.is_some_and(|it| it.copies_on(self.node_id()).any(|it| it == id));
                !partition.copies_on(self.node_id()).all(is_kept)
            })
        };
        let changed = one.changes_since(other).changed;
        let topics = changed.iter().filter_map(|id| one.topic_by_id(*id));
        topics.filter(|topic| differs(topic)).map(|topic| topic.name.clone()).collect()
    }

    /// Waits until every core has this version.
    pub(super) async fn await_published(&self, version: u64) {
        let seat = self.seat();
        let done = || seat.published.get() >= version || seat.phase.get() == Phase::Closed;
        match self.is_clustered() {
            true => _ = self.runtime.timeout(PUBLISH_PATIENCE, seat.progress.until(done)).await,
            false => seat.progress.until(done).await,
        }
    }

    /// Waits until every log that has been dropped is gone.
    pub(super) async fn await_removals(&self) {
        self.seat().progress.until(|| self.seat().is_tidy()).await;
    }

    /// Waits for the decision and the removals in progress, and allows no more.
    pub(super) async fn close_seat(&self) {
        let seat = self.seat();
        let _turn = seat.turn.reserve(1).await;
        self.await_published(seat.quorum.image_version()).await;
        let _publishing = seat.publishing.reserve(1).await;
        seat.phase.set(Phase::Closed);
        seat.progress.notify();
        self.await_removals().await;
    }
}

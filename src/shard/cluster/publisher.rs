//! Gives each new image to every core, in order.
//!
//! Logs that an image drops are removed beside later images, so that a large deletion holds up
//! no fail-over and no request. Only a new log that needs one of their directories' names waits.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::listener::PeerListener;
use crate::metadata::{Image, Topic};
use crate::protocol::Str;
use crate::shard::context::CoreContext;
use crate::shard::controller::{ControllerHost, PublishProgress};
use crate::shard::metadata::MetadataFollower;

/// Follows the metadata log on the first core, and has every core's [`MetadataFollower`] apply it.
pub struct MetadataPublisher {
    core: Rc<CoreContext>,
    host: Rc<ControllerHost>,
    follower: Rc<MetadataFollower>,
    listener: Rc<PeerListener>,
    progress: Rc<PublishProgress>,
}

impl MetadataPublisher {
    /// The cores must have the image that the log had when the host started.
    pub fn start(
        core: Rc<CoreContext>,
        host: Rc<ControllerHost>,
        follower: Rc<MetadataFollower>,
        listener: Rc<PeerListener>,
    ) -> Rc<Self> {
        let progress = PublishProgress::new(core.clone(), core.image().version());
        let publisher = Rc::new(Self { core, host, follower, listener, progress });
        publisher.core.spawn(publisher.clone().run());
        publisher
    }

    pub fn progress(&self) -> &Rc<PublishProgress> {
        &self.progress
    }

    /// Gives the cores what has been committed so far, and nothing after it.
    pub async fn close(&self) {
        self.progress.await_version(self.host.quorum().image_version()).await;
        let _publishing = self.progress.pause().await;
        self.progress.close();
    }

    async fn run(self: Rc<Self>) {
        let quorum = self.host.quorum();
        loop {
            quorum.changed.until(|| quorum.image_version() > self.progress.version()).await;
            let Some(_publishing) = self.progress.pause().await else { return };
            let (old, new) = (self.core.image(), quorum.image());
            self.listener.note_metadata();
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
            self.progress.advance(version);
        }
    }

    async fn publish(self: &Rc<Self>, new: Image) {
        let in_use = Arc::new(self.progress.names_in_use());
        let dropped = self.only_in(&self.core.image(), &new);
        let apply = move |follower: &Rc<MetadataFollower>| {
            follower.apply_image(new, &in_use);
            async {}
        };
        self.core.calls.call_all(&self.follower, apply).await;
        if !dropped.is_empty() {
            self.progress.begin_removal(&dropped);
            self.core.spawn(self.clone().free_names(dropped));
        }
    }

    /// Once these topics' dropped logs are gone, lets the cores open the new ones that have waited.
    async fn free_names(self: Rc<Self>, names: BTreeSet<Str>) {
        let calls = &self.core.calls;
        calls.call_all(&self.follower, |follower| follower.removals_done()).await;
        let names = Arc::new(self.progress.end_removal(names));
        for core in (0..self.core.node.cores()).filter(|_| !self.progress.is_closed()) {
            let names = names.clone();
            calls.tell(&self.follower, core, move |follower| follower.open_blocked(&names));
        }
    }

    /// The topics of which this broker has a replica in one image that it has not in the other.
    fn only_in(&self, one: &Image, other: &Image) -> BTreeSet<Str> {
        let differs = |topic: &Topic| {
            let theirs = other.topic_by_id(topic.id);
            topic.partitions.iter().zip(0..).any(|(partition, index)| {
                let theirs = theirs.and_then(|it| it.partition(index));
                let is_kept = |id| {
                    theirs.is_some_and(|it| it.copies_on(self.core.node_id()).any(|it| it == id))
                };
                !partition.copies_on(self.core.node_id()).all(is_kept)
            })
        };
        let changed = one.changes_since(other).changed;
        let topics = changed.iter().filter_map(|id| one.topic_by_id(*id));
        topics.filter(|topic| differs(topic)).map(|topic| topic.name.clone()).collect()
    }
}

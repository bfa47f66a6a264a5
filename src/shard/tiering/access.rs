//! Finds out whether this broker can itself read a partition's objects.
//!
//! Brokers with one `remote.storage.url` may still reach different stores, as with a directory that is not
//! mounted. A leader adds only to a manifest that it has read, so all of a partition is in one store, and
//! one look is enough.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use rustc_hash::FxHashSet;

use crate::io::{Pacer, Priority};
use crate::protocol::remote::RemoteLog;
use crate::shard::context::CoreContext;
use crate::shard::remote::{Backoff, RemoteStorage};
use crate::storage::{LocalLog, LogId};

const LOOKS_AT_ONCE: usize = 4;

/// Knows which of the core's replicas have their objects within reach.
pub struct AccessCheck {
    core: Rc<CoreContext>,
    remote: Rc<RemoteStorage>,
    confirmed: RefCell<FxHashSet<LogId>>,
}

impl AccessCheck {
    /// It runs until its core ends.
    pub fn start(core: &Rc<CoreContext>, remote: Rc<RemoteStorage>) -> Rc<Self> {
        let this = Rc::new(Self { core: core.clone(), remote, confirmed: RefCell::default() });
        if this.remote.client.counters().is_some() {
            core.runtime.spawn(Priority::Background, Box::pin(this.clone().run()));
        }
        this
    }

    /// What local retention may count on. Until a manifest has been read here, that is no record.
    pub fn trusted(&self, log: &LocalLog) -> Option<Arc<RemoteLog>> {
        let remote = self.core.remote_log(log)?;
        Some(match self.confirmed.borrow().contains(&log.id()) {
            true => remote,
            false => Arc::new(RemoteLog { end: remote.start, ..RemoteLog::clone(&remote) }),
        })
    }

    async fn run(self: Rc<Self>) {
        let (runtime, mut backoff) = (&*self.core.runtime, Backoff::default());
        loop {
            runtime.sleep(self.core.settings().remote_interval).await;
            let looks = stream::iter(self.unconfirmed().await).map(async |id| self.look(id).await);
            match looks.buffer_unordered(LOOKS_AT_ONCE).try_collect::<Vec<_>>().await {
                Ok(missing) if missing.iter().all(Option::is_none) => backoff = Backoff::default(),
                outcome => {
                    let pause = backoff.next(runtime);
                    let cause = outcome.map_or_else(Some, |it| it.into_iter().flatten().next());
                    if let Some(cause) = cause.filter(|_| backoff.is_news()) {
                        tracing::warn!(
                            "local records are kept, since this broker cannot read what the object store \
                             should have; every broker must reach the same store: {cause}"
                        );
                    }
                    runtime.sleep(pause).await;
                }
            }
        }
    }

    async fn unconfirmed(&self) -> Vec<LogId> {
        let (image, mut pacer) = (self.core.image(), Pacer::new(&*self.core.runtime));
        let mut held = FxHashSet::default();
        for (count, topic) in image.topics().enumerate() {
            let partitions = topic.partitions.iter().take_while(|_| topic.config.remote_storage);
            for (partition, index) in partitions.zip(0..) {
                let id = LogId { topic: topic.id, partition: index };
                if partition.remote.as_ref().is_some_and(|it| it.manifest.is_some())
                    && partition.replicas.contains(&self.core.node_id())
                    && self.core.owner(id, partition) == self.core.index
                {
                    held.insert(id);
                }
                if index % 64 == 63 {
                    pacer.breathe().await;
                }
            }
            if count % 64 == 63 {
                pacer.breathe().await;
            }
        }
        let mut confirmed = self.confirmed.borrow_mut();
        confirmed.retain(|id| held.remove(id));
        held.into_iter().collect()
    }

    /// A missing manifest is told beside the outcome, since it must not hold up other partitions.
    async fn look(&self, id: LogId) -> std::io::Result<Option<std::io::Error>> {
        let current = || self.core.image().partition(id.topic, id.partition)?.remote.clone();
        let Some(remote) = current().filter(|it| it.manifest.is_some()) else { return Ok(None) };
        match self.remote.catalog.manifest(id, &remote).await {
            Ok(_) => _ = self.confirmed.borrow_mut().insert(id),
            Err(_) if current().as_ref() != Some(&remote) => {}
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Some(error)),
            Err(error) => return Err(error),
        }
        Ok(None)
    }
}

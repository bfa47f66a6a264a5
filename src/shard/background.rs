//! Retention, compaction and the scrub, in the core's low-priority queue.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use crate::config::Settings;
use crate::io::Priority;
use crate::storage::Store;

impl Shard {
    pub(super) fn start_background_work(self: &Rc<Self>) {
        for store in self.stores() {
            self.repeat(
                &store,
                |it| it.retention_check_interval,
                async |store| store.enforce_retention().await,
            );
            self.repeat(&store, |it| it.cleaner_backoff, async |store| store.compact().await);
            if self.settings().scrub_bytes_per_second > 0 {
                self.start_scrub(store);
            }
        }
    }

    /// It starts early, so that a broker which never runs for a whole pause is scrubbed too.
    fn start_scrub(&self, store: Rc<Store>) {
        let (runtime, pause) = (self.runtime.clone(), self.settings().scrub_pause);
        let share = self.settings().scrub_bytes_per_second / self.node.cores() as u64;
        let task = async move {
            runtime.sleep(pause / 100).await;
            loop {
                store.scrub(share).await;
                runtime.sleep(pause).await;
            }
        };
        self.runtime.spawn(Priority::Background, Box::pin(task));
    }

    fn repeat(
        self: &Rc<Self>,
        store: &Rc<Store>,
        pause: fn(&Settings) -> Duration,
        work: impl AsyncFn(&Store) + 'static,
    ) {
        let (store, shard) = (store.clone(), self.clone());
        let task = async move {
            loop {
                let length = pause(&shard.settings());
                // A new length takes effect at once, however long the old one was.
                let changed = shard.applied.changed.until(|| pause(&shard.settings()) != length);
                if shard
                    .runtime
                    .timeout(length.max(Duration::from_millis(1)), changed)
                    .await
                    .is_none()
                {
                    work(&store).await;
                }
            }
        };
        self.runtime.spawn(Priority::Background, Box::pin(task));
    }
}

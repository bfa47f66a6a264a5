//! Retention, compaction and the scrub, in the core's low-priority queue.
//!
//! To add a job that runs on each store at an interval, give it a line in [`start`].

use std::rc::Rc;
use std::time::Duration;

use super::context::CoreContext;
use super::stores::Stores;
use super::tiering::AccessCheck;
use crate::config::Settings;
use crate::io::Priority;
use crate::storage::Store;

/// Starts this core's jobs. They run until the core ends.
pub fn start(core: &Rc<CoreContext>, stores: &Stores, access: &Rc<AccessCheck>) {
    for store in stores.all() {
        let access = access.clone();
        repeat(
            core,
            &store,
            |it| it.retention_check_interval,
            async move |store| {
                store.retention().enforce_beside(&|log| access.trusted(log)).await;
            },
        );
        repeat(
            core,
            &store,
            |it| it.cleaner_backoff,
            async |store| store.cleaner().compact().await,
        );
        if core.settings().scrub_bytes_per_second > 0 {
            start_scrub(core, store);
        }
    }
}

/// It starts early, so that a broker which never runs for a whole pause is scrubbed too.
fn start_scrub(core: &CoreContext, store: Rc<Store>) {
    let (runtime, pause) = (core.runtime.clone(), core.settings().scrub_pause);
    let share = core.settings().scrub_bytes_per_second / core.node.cores() as u64;
    let task = async move {
        runtime.sleep(pause / 100).await;
        loop {
            store.scrubber().scrub(share).await;
            runtime.sleep(pause).await;
        }
    };
    core.runtime.spawn(Priority::Background, Box::pin(task));
}

/// Does `work` after each `pause`, which follows the settings in force.
#[track_caller]
fn repeat(
    core: &Rc<CoreContext>,
    store: &Rc<Store>,
    pause: fn(&Settings) -> Duration,
    work: impl AsyncFn(&Store) + 'static,
) {
    let (store, runtime, core) = (store.clone(), core.runtime.clone(), core.clone());
    let task = async move {
        loop {
            let length = pause(&core.settings());
            // A new length takes effect at once, however long the old one was.
            let changed = core.until_image(|| pause(&core.settings()) != length);
            if core.runtime.timeout(length.max(Duration::from_millis(1)), changed).await.is_none() {
                work(&store).await;
            }
        }
    };
    runtime.spawn(Priority::Background, Box::pin(task));
}

//! How far this node's cores have followed the metadata log, for requests that must see their own
//! outcome.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use crate::io::sync::{Budget, Notify, Permit};
use crate::protocol::Str;
use crate::shard::context::CoreContext;

/// A node that has lost touch answers a request without having seen its outcome.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);

/// What the publisher of images has finished. It lives on the first core.
pub struct PublishProgress {
    core: Rc<CoreContext>,
    /// The version that every core has.
    version: Cell<u64>,
    /// The topics that have logs being removed, each with how many images have dropped some.
    removals: RefCell<BTreeMap<Str, usize>>,
    /// Whether the cores get no more images.
    is_closed: Cell<bool>,
    changed: Notify,
    /// Held while an image is given to the cores.
    publishing: Rc<Budget>,
}

impl PublishProgress {
    pub fn new(core: Rc<CoreContext>, version: u64) -> Rc<Self> {
        let (removals, is_closed, changed) = Default::default();
        let (version, publishing) = (Cell::new(version), Budget::new(1));
        Rc::new(Self { core, version, removals, is_closed, changed, publishing })
    }

    /// Waits until every core has the same image. They get no other while the permit is held, and there
    /// is none once they get no more.
    pub async fn pause(&self) -> Option<Permit> {
        Some(self.publishing.reserve(1).await).filter(|_| !self.is_closed())
    }

    pub fn version(&self) -> u64 {
        self.version.get()
    }

    pub fn advance(&self, version: u64) {
        let before = self.version.replace(version);
        assert!(version > before, "version {version} was published after {before}");
        self.changed.notify();
    }

    /// The topics of which some core is still removing logs.
    pub fn names_in_use(&self) -> BTreeSet<Str> {
        self.removals.borrow().keys().cloned().collect()
    }

    pub fn begin_removal(&self, names: &BTreeSet<Str>) {
        for name in names {
            *self.removals.borrow_mut().entry(name.clone()).or_default() += 1;
        }
    }

    /// Gives those of the names that no other removal still uses.
    pub fn end_removal(&self, mut names: BTreeSet<Str>) -> BTreeSet<Str> {
        names.retain(|name| {
            let removals = &mut *self.removals.borrow_mut();
            let count = removals.get_mut(name).expect("it was counted as it was dropped");
            *count -= 1;
            *count == 0 && removals.remove(name).is_some()
        });
        self.changed.notify();
        names
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// Waits for a condition that only progress can make true.
    pub async fn until(&self, condition: impl FnMut() -> bool) {
        self.changed.until(condition).await;
    }

    /// Waits until every core has this version.
    pub async fn await_version(&self, version: u64) {
        let done = self.until(|| self.version() >= version || self.is_closed());
        match self.core.is_clustered() {
            true => _ = self.core.runtime.timeout(PUBLISH_TIMEOUT, done).await,
            false => done.await,
        }
    }

    /// Waits until every log that has been dropped is gone.
    pub async fn await_removals(&self) {
        self.until(|| self.removals.borrow().is_empty()).await;
    }
}

//! How fetches, replicas and feeds hear that a log has changed.

use std::rc::{Rc, Weak};

use super::Log;

/// In place of a number of bytes: something else has happened, which must be reported at once.
pub const URGENT: usize = usize::MAX;

pub trait Watcher {
    /// The log known as `slot` has `bytes` more to read, or [`URGENT`]. The call must not touch the log.
    fn signal(&self, slot: usize, bytes: usize);

    /// A replicated log may have more for its followers.
    fn grown(&self, _slot: usize) {}
}

pub(super) type Watchers = slab::Slab<(Weak<dyn Watcher>, usize)>;

impl Log {
    /// Gives a key for [`Log::unwatch`].
    pub fn watch(&self, watcher: &Rc<impl Watcher + 'static>, slot: usize) -> usize {
        let watcher = Rc::downgrade(watcher);
        self.watchers.borrow_mut().insert((watcher, slot))
    }

    pub fn unwatch(&self, key: usize) {
        let mut watchers = self.watchers.borrow_mut();
        watchers.remove(key);
        if watchers.is_empty() && watchers.capacity() > 4 {
            watchers.shrink_to_fit();
        }
    }

    pub(in crate::storage) fn signal_growth(&self) {
        if self.live.borrow().ceiling.is_some() {
            let watchers = self.watchers.borrow();
            let alive = watchers.iter().filter_map(|(_, (it, slot))| Some((it.upgrade()?, *slot)));
            alive.for_each(|(watcher, slot)| watcher.grown(slot));
        }
    }

    pub fn signal(&self, bytes: usize) {
        for (_, (watcher, slot)) in self.watchers.borrow().iter() {
            if let Some(watcher) = watcher.upgrade() {
                watcher.signal(*slot, bytes);
            }
        }
    }
}

//! How fetches, replicas and feeds hear that a log has changed.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

/// In place of a number of bytes: something else has happened, which must be reported at once.
pub const URGENT: usize = usize::MAX;

/// Something that waits for logs to change.
pub trait Watcher {
    /// The log known as `slot` has `bytes` more to read, or [`URGENT`]. The call must not touch the log.
    fn signal(&self, slot: usize, bytes: usize);

    /// A replicated log may have more for its followers.
    fn grown(&self, _slot: usize) {}
}

/// Those who watch one log.
#[derive(Default)]
pub struct Watchers(RefCell<slab::Slab<(Weak<dyn Watcher>, usize)>>);

impl Watchers {
    /// Adds a watcher that knows the log as `slot`. Gives a key for [`Watchers::remove`].
    pub fn add(&self, watcher: &Rc<impl Watcher + 'static>, slot: usize) -> usize {
        let watcher = Rc::downgrade(watcher);
        self.0.borrow_mut().insert((watcher, slot))
    }

    /// The watcher hears no more.
    pub fn remove(&self, key: usize) {
        let mut watchers = self.0.borrow_mut();
        watchers.remove(key);
        if watchers.is_empty() && watchers.capacity() > 4 {
            watchers.shrink_to_fit();
        }
    }

    /// Calls [`Watcher::signal`] on each.
    pub fn signal(&self, bytes: usize) {
        self.for_each(|watcher, slot| watcher.signal(slot, bytes));
    }

    /// Calls [`Watcher::grown`] on each.
    pub(super) fn signal_growth(&self) {
        self.for_each(|watcher, slot| watcher.grown(slot));
    }

    fn for_each(&self, tell: impl Fn(&dyn Watcher, usize)) {
        for (_, (watcher, slot)) in self.0.borrow().iter() {
            if let Some(watcher) = watcher.upgrade() {
                tell(&*watcher, *slot);
            }
        }
    }
}

//! A core's timers, in order of deadline.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

type Key = (Instant, u64);

/// All the sleeping tasks of one core.
#[derive(Default)]
pub struct Timers {
    waiting: RefCell<BTreeMap<Key, Waker>>,
    made: Cell<u64>,
}

impl Timers {
    pub fn sleep(self: &Rc<Self>, duration: Duration) -> Sleep {
        self.made.update(|made| made + 1);
        // A deadline must fit an `Instant`, and clients may ask for any length.
        let deadline = Instant::now() + duration.min(Duration::from_secs(1 << 30));
        Sleep { timers: self.clone(), key: (deadline, self.made.get()), registered: false }
    }

    /// Wakes the timers that are due, and says whether there were any.
    pub fn fire(&self, now: Instant) -> bool {
        let (mut waiting, mut has_fired) = (self.waiting.borrow_mut(), false);
        while let Some(due) = waiting.first_entry().filter(|first| first.key().0 <= now) {
            due.remove().wake();
            has_fired = true;
        }
        has_fired
    }

    /// When the next is due.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.waiting.borrow().first_key_value().map(|(key, _)| key.0)
    }
}

/// A future that ends at its deadline.
pub struct Sleep {
    timers: Rc<Timers>,
    key: Key,
    registered: bool,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let registered = std::mem::replace(&mut self.registered, true);
        let waiting = &self.timers.waiting;
        if registered {
            let mut waiting = waiting.borrow_mut();
            let Some(waker) = waiting.get_mut(&self.key) else { return Poll::Ready(()) };
            waker.clone_from(context.waker());
            return Poll::Pending;
        }
        waiting.borrow_mut().insert(self.key, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _waker = self.timers.waiting.borrow_mut().remove(&self.key);
    }
}

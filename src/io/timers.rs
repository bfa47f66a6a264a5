//! A core's timers, in order of deadline behind a single one of glommio's.
//!
//! glommio looks at every one of its timers on each turn of its reactor, and every connection has
//! a timer, so with its own the cost of a request would grow with the number of connections.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use glommio::timer::Timer;

use super::sync::Notify;

type Key = (Instant, u64);

/// All the sleeping tasks of one core.
#[derive(Default)]
pub struct Timers {
    waiting: RefCell<BTreeMap<Key, Waker>>,
    made: Cell<u64>,
    /// When the driver will next look. It is not put back for a timer that is dropped.
    alarm: Cell<Option<Instant>>,
    driver: Notify,
}

impl Timers {
    pub fn sleep(self: &Rc<Self>, duration: Duration) -> Sleep {
        self.made.update(|made| made + 1);
        // A deadline must fit an `Instant`, and clients may ask for any length.
        let deadline = Instant::now() + duration.min(Duration::from_secs(1 << 30));
        Sleep { timers: self.clone(), key: (deadline, self.made.get()), registered: false }
    }

    /// Wakes the timers as they fall due, for ever.
    pub async fn drive(self: Rc<Self>) {
        loop {
            let now = Instant::now();
            let later = self.waiting.borrow_mut().split_off(&(now, u64::MAX));
            let alarm = later.first_key_value().map(|(key, _)| key.0);
            self.alarm.set(alarm);
            self.waiting.replace(later).into_values().for_each(Waker::wake);
            let mut timer = alarm.map(|alarm| Timer::new(alarm - now));
            poll_fn(|context| {
                let rang =
                    timer.as_mut().is_some_and(|timer| Pin::new(timer).poll(context).is_ready());
                if rang || self.alarm.get() != alarm {
                    return Poll::Ready(());
                }
                self.driver.register(context.waker());
                Poll::Pending
            })
            .await;
        }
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
        let Timers { waiting, alarm, driver, .. } = &*self.timers;
        if registered {
            let mut waiting = waiting.borrow_mut();
            let Some(waker) = waiting.get_mut(&self.key) else { return Poll::Ready(()) };
            waker.clone_from(context.waker());
            return Poll::Pending;
        }
        waiting.borrow_mut().insert(self.key, context.waker().clone());
        if alarm.get().is_none_or(|alarm| self.key.0 < alarm) {
            alarm.set(Some(self.key.0));
            driver.notify();
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _waker = self.timers.waiting.borrow_mut().remove(&self.key);
    }
}

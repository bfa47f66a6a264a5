//! The task that polls a core's ring, timers and doorbells, and sleeps when no other can run.
//!
//! It is always runnable, so glommio's own reactor never takes a turn. That one makes several system
//! calls for a turn, and a `membarrier` that interrupts every other core before it sleeps.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::doorbell::Doorbell;
use super::ring::{Readiness, Ring};
use super::stalls::{Origin, StallDetector};
use super::sync::Notify;
use super::timers::{Sleep, Timers};
use super::{Distribution, Priority, buffer};

/// How long tasks may go on waking each other before the ring is polled.
const SLICE: Duration = Duration::from_micros(100);
/// While messages come closer together than this, a core waits for the next without sleeping.
const SPIN_MAX: Duration = Duration::from_micros(60);
/// On a busy core, background tasks rest this many times as long as they have run.
const BACKGROUND_REST_FACTOR: u32 = 10;
const BACKGROUND_REST_MAX: Duration = Duration::from_millis(10);
const RELEASE_INTERVAL: Duration = Duration::from_secs(1);
const SLEEP_MAX: Duration = Duration::from_secs(3600);

thread_local! {
    static CURRENT: RefCell<Weak<Reactor>> = const { RefCell::new(Weak::new()) };
}

/// A doorbell, and the task that waits for it.
struct Listener {
    #[expect(clippy::redundant_allocation, reason = "the ring holds its descriptors by Rc")]
    doorbell: Rc<Arc<Doorbell>>,
    waker: Option<Waker>,
    event: Readiness<Arc<Doorbell>>,
}

/// Everything that one core's tasks can wait for.
pub struct Reactor {
    listeners: RefCell<Vec<Listener>>,
    ring: Ring,
    timers: Rc<Timers>,
    turns: Cell<u64>,
    turned: Notify,
    /// Whether any task has run since the reactor last did.
    has_stepped: Cell<bool>,
    stepped_at: Cell<Instant>,
    polled_at: Cell<Instant>,
    /// When spare buffers were last given back.
    released_at: Cell<Instant>,
    spins: Cell<bool>,
    background_at: Cell<Instant>,
    background: Notify,
    stalls: RefCell<StallDetector>,
}

impl Reactor {
    /// Makes this thread's. Its kernel workers run on `cpu`.
    pub fn new(cpu: usize) -> io::Result<Rc<Self>> {
        let now = Cell::new(Instant::now());
        let reactor = Rc::new(Self {
            listeners: RefCell::default(),
            ring: Ring::new(cpu)?,
            timers: Rc::default(),
            turns: Cell::new(0),
            turned: Notify::default(),
            has_stepped: Cell::new(true),
            stepped_at: now.clone(),
            polled_at: now.clone(),
            released_at: now.clone(),
            spins: Cell::new(false),
            background_at: now,
            background: Notify::default(),
            stalls: RefCell::default(),
        });
        CURRENT.set(Rc::downgrade(&reactor));
        Ok(reactor)
    }

    /// That of the core that this thread is.
    pub fn current() -> Rc<Self> {
        CURRENT.with_borrow(Weak::upgrade).expect("only a core has a reactor")
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.timers.sleep(duration)
    }

    /// Resolves after the next poll.
    pub async fn next_turn(self: Rc<Self>) {
        let turn = self.turns.get();
        self.turned.until(|| self.turns.get() != turn).await;
    }

    /// Wakes `waker` once `doorbell` has been rung.
    pub fn listen(&self, doorbell: &Arc<Doorbell>, waker: &Waker) {
        let (mut listeners, waker) = (self.listeners.borrow_mut(), Some(waker.clone()));
        match listeners.iter_mut().find(|known| Arc::ptr_eq(&known.doorbell, doorbell)) {
            Some(known) => known.waker = waker,
            None => {
                let doorbell = Rc::new(doorbell.clone());
                let event = self.ring.readiness(&doorbell, libc::POLLIN);
                listeners.push(Listener { doorbell, waker, event });
            }
        }
    }

    /// The times between its polls so far, in microseconds.
    pub fn poll_gaps(&self) -> Distribution {
        self.stalls.borrow().micros().clone()
    }

    /// Polls a task. Every task but the reactor must be polled through here, or the core could fall
    /// asleep while one is runnable.
    pub fn step<T>(
        &self,
        (origin, priority): (Origin, Priority),
        task: Pin<&mut (impl Future<Output = T> + ?Sized)>,
        context: &mut Context<'_>,
    ) -> Poll<T> {
        let (is_background, began) = (priority == Priority::Background, self.stepped_at.get());
        if is_background && began < self.background_at.get() {
            self.background.register(context.waker());
            return Poll::Pending;
        }
        let (outcome, now) = (task.poll(context), Instant::now());
        self.has_stepped.set(true);
        self.stepped_at.set(now);
        self.stalls.borrow_mut().note_step(origin, now - began);
        if is_background {
            let rest = (now - began) * BACKGROUND_REST_FACTOR;
            self.background_at.set(now + rest.min(BACKGROUND_REST_MAX));
        }
        outcome
    }

    /// Runs for ever, behind whatever it has woken. If no task has run since its last step, none is
    /// runnable.
    pub async fn run(self: Rc<Self>) {
        let mut has_waited = false;
        poll_fn(|context| {
            context.waker().wake_by_ref();
            let is_idle = !self.has_stepped.replace(false);
            // The tasks that those have woken go first, so that one system call submits it all.
            if is_idle || (has_waited && self.stepped_at.get() >= self.polled_at.get() + SLICE) {
                self.turn(is_idle);
                has_waited = false;
            } else {
                has_waited = true;
            }
            Poll::Pending
        })
        .await
    }

    fn turn(&self, is_idle: bool) {
        let began = self.stepped_at.get();
        self.stalls.borrow_mut().note_gap(self.polled_at.get(), began);
        let has_work = self.answer_doorbells() | self.timers.fire(began);
        if is_idle && !has_work && !self.turned.has_waiters() && !self.background.has_waiters() {
            self.wait(began);
        } else if !self.ring.poll() && is_idle && !has_work {
            self.background_at.set(began);
        }
        let now = Instant::now();
        self.timers.fire(now);
        self.turns.update(|turns| turns + 1);
        self.turned.notify();
        if now >= self.background_at.get() {
            self.background.notify();
        }
        if now >= self.released_at.get() + RELEASE_INTERVAL {
            self.released_at.set(now);
            buffer::release_spares();
        }
        self.polled_at.set(now);
        self.stepped_at.set(now);
    }

    fn answer_doorbells(&self) -> bool {
        let mut listeners = self.listeners.borrow_mut();
        let rung = listeners.iter_mut().filter(|listener| listener.doorbell.answer());
        rung.filter_map(|listener| listener.waker.take()).map(Waker::wake).count() > 0
    }

    fn wait(&self, since: Instant) {
        while self.spins.get() && since.elapsed() < SPIN_MAX {
            if self.ring.poll() | self.answer_doorbells() {
                return;
            }
            std::hint::spin_loop();
        }
        if self.prepare_to_sleep() {
            let deadline = self.timers.next_deadline().unwrap_or(since + SLEEP_MAX);
            self.ring.wait(deadline.saturating_duration_since(Instant::now()));
        }
        self.spins.set(self.answer_doorbells() && since.elapsed() < SPIN_MAX);
    }

    /// False if a doorbell has been rung.
    fn prepare_to_sleep(&self) -> bool {
        self.listeners.borrow_mut().iter_mut().all(|Listener { doorbell, event, .. }| {
            if Pin::new(&mut *event).poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                doorbell.clear_event();
                *event = self.ring.readiness(doorbell, libc::POLLIN);
            }
            doorbell.prepare_to_sleep()
        })
    }
}

#[cfg(test)]
mod tests;

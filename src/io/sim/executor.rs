//! A single-threaded executor that polls runnable tasks in seeded order under a virtual clock.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;

use crate::io::{LocalFuture, Priority, Runtime};

/// A task, unless it is being polled, and the machine that it runs on.
type Slot = (MachineId, Option<LocalFuture<()>>);

const START_WALL_MS: i64 = 1_800_000_000_000;
/// A periodic timer keeps a stuck system busy for ever, so one run may take only this many steps.
const MAX_STEPS: u64 = 3_000_000;

/// Why a future could not be run to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("the world was halted at the chosen disk operation")]
    Halted,
    #[error("deadlock: no task is runnable, and no timer or disk operation is pending")]
    Deadlock,
    #[error("livelock: tasks and timers ran {MAX_STEPS} times and the future is still pending")]
    Livelock,
}

type RunQueue = Arc<Mutex<Vec<Arc<Signal>>>>;

/// A task's waker. Ids are never reused, so waking a task that has gone does nothing.
struct Signal {
    id: u64,
    queued: AtomicBool,
    queue: RunQueue,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        if !self.queued.swap(true, Ordering::AcqRel) {
            self.queue.lock().unwrap().push(self.clone());
        }
    }
}

/// When an event is due, and an id that keeps simultaneous ones apart.
type EventKey = (Duration, u64);

/// Says whose tasks a crash ends.
pub(super) type MachineId = usize;

/// Runs every task of a simulation in a seeded order, on a virtual clock.
pub(super) struct Executor {
    rng: RefCell<Rng>,
    now: Cell<Duration>,
    wall_start_ms: Cell<i64>,
    next_id: Cell<u64>,
    /// Each with its machine. A task's slot is empty while it is polled.
    tasks: RefCell<BTreeMap<u64, Slot>>,
    paused: RefCell<BTreeSet<MachineId>>,
    /// The tasks that were woken while their machines were paused.
    held: RefCell<Vec<Waker>>,
    runnable: RunQueue,
    events: RefCell<BTreeMap<EventKey, Event>>,
    operations: Cell<u64>,
    halt_at: Cell<u64>,
    step_checks: RefCell<BTreeMap<MachineId, Box<dyn Fn()>>>,
}

enum Event {
    Timer(Waker),
    Completion(Box<dyn FnOnce()>),
}

impl Executor {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: RefCell::new(Rng::with_seed(seed)),
            now: Cell::default(),
            wall_start_ms: Cell::new(START_WALL_MS),
            next_id: Cell::default(),
            tasks: RefCell::default(),
            paused: RefCell::default(),
            held: RefCell::default(),
            runnable: RunQueue::default(),
            events: RefCell::default(),
            operations: Cell::default(),
            halt_at: Cell::new(u64::MAX),
            step_checks: RefCell::default(),
        }
    }

    pub fn now(&self) -> Duration {
        self.now.get()
    }

    pub fn fork_rng(&self) -> Rng {
        self.rng.borrow_mut().fork()
    }

    pub fn step_wall_clock(&self, delta_ms: i64) {
        self.wall_start_ms.update(|start| start + delta_ms);
    }

    pub fn operations(&self) -> u64 {
        self.operations.get()
    }

    pub fn halt_after(&self, operations: u64) {
        self.halt_at.set(self.operations().saturating_add(operations));
    }

    fn is_halted(&self) -> bool {
        self.operations() >= self.halt_at.get()
    }

    /// Counts a disk operation, unless the world has stopped and it may not start.
    pub fn admit_operation(&self) -> bool {
        let admitted = !self.is_halted();
        self.operations.update(|count| count + u64::from(admitted));
        admitted
    }

    pub fn complete_after(&self, delay: Duration, complete: impl FnOnce() + 'static) {
        let key = (self.now() + delay, self.new_id());
        self.events.borrow_mut().insert(key, Event::Completion(Box::new(complete)));
    }

    fn new_id(&self) -> u64 {
        self.next_id.replace(self.next_id.get() + 1)
    }

    /// Makes a new task runnable and returns its id.
    fn enqueue(&self) -> u64 {
        let id = self.new_id();
        Arc::new(Signal { id, queued: false.into(), queue: self.runnable.clone() }).wake();
        id
    }

    fn pick(&self) -> Option<(u64, Waker)> {
        let mut runnable = self.runnable.lock().unwrap();
        let index = self.rng.borrow_mut().choice(0..runnable.len())?;
        let signal = runnable.swap_remove(index);
        signal.queued.store(false, Ordering::Release);
        Some((signal.id, signal.into()))
    }

    pub fn run<F: Future>(&self, future: F) -> Result<F::Output, Stop> {
        let mut future = pin!(future);
        let main = self.enqueue();
        for _ in 0..MAX_STEPS {
            if self.is_halted() {
                return Err(Stop::Halted);
            }
            let Some((id, waker)) = self.pick() else {
                self.fire_next_events()?;
                continue;
            };
            let context = &mut Context::from_waker(&waker);
            if id != main {
                self.poll_task(id, context);
                continue;
            }
            let polled = future.as_mut().poll(context);
            self.check_step(0);
            if let Poll::Ready(output) = polled {
                return Ok(output);
            }
        }
        Err(Stop::Livelock)
    }

    fn poll_task(&self, id: u64, context: &mut Context<'_>) {
        let task = match self.tasks.borrow_mut().get_mut(&id) {
            Some((machine, _)) if self.paused.borrow().contains(machine) => {
                return self.held.borrow_mut().push(context.waker().clone());
            }
            found => found.and_then(|(machine, slot)| Some((*machine, slot.take()?))),
        };
        let Some((machine, mut task)) = task else { return };
        if task.as_mut().poll(context).is_ready() {
            self.tasks.borrow_mut().remove(&id);
        } else if let Some((_, slot)) = self.tasks.borrow_mut().get_mut(&id) {
            *slot = Some(task);
        }
        self.check_step(machine);
    }

    pub fn after_each_step(&self, machine: MachineId, check: Box<dyn Fn()>) {
        self.step_checks.borrow_mut().insert(machine, check);
    }

    fn check_step(&self, machine: MachineId) {
        if let Some(check) = self.step_checks.borrow().get(&machine) {
            check();
        }
    }

    pub fn set_paused(&self, machine: MachineId, paused: bool) {
        if paused {
            self.paused.borrow_mut().insert(machine);
        } else if self.paused.borrow_mut().remove(&machine) {
            self.held.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Drops one machine's tasks, as [`Executor::crash`] drops them all.
    pub fn crash_machine(&self, machine: MachineId) {
        let halt_at = self.halt_at.replace(0);
        self.step_checks.borrow_mut().remove(&machine);
        loop {
            let mut tasks = self.tasks.borrow_mut();
            let doomed: Vec<_> = tasks.extract_if(.., |_, task| task.0 == machine).collect();
            drop(tasks);
            if doomed.is_empty() {
                break;
            }
        }
        self.halt_at.set(halt_at);
        self.set_paused(machine, false);
    }

    /// Moves the clock to the next event and fires all that are due, so that their tasks race.
    fn fire_next_events(&self) -> Result<(), Stop> {
        let (due, _) = *self.events.borrow().keys().next().ok_or(Stop::Deadlock)?;
        self.now.set(due);
        while let Some(event) = self.pop_due_event() {
            match event {
                Event::Timer(waker) => waker.wake(),
                Event::Completion(complete) => complete(),
            }
        }
        Ok(())
    }

    fn pop_due_event(&self) -> Option<Event> {
        let mut events = self.events.borrow_mut();
        Some(events.first_entry().filter(|first| first.key().0 <= self.now())?.remove())
    }

    /// Drops every task and completion. A killed process runs no destructors, so the world stays
    /// halted while these run, and whatever they spawn is dropped too.
    pub fn crash(&self) {
        self.halt_after(0);
        self.step_checks.take();
        while !self.tasks.borrow().is_empty() {
            drop(self.tasks.take());
        }
        let (timers, completions): (BTreeMap<_, _>, _) =
            self.events.take().into_iter().partition(|(_, event)| matches!(event, Event::Timer(_)));
        self.events.replace(timers);
        drop(completions);
        self.halt_at.set(u64::MAX);
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // Queued signals hold the queue that holds them.
        self.runnable.lock().unwrap().clear();
    }
}

struct Sleep {
    executor: Rc<Executor>,
    key: EventKey,
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.executor.now() >= self.key.0 {
            return Poll::Ready(());
        }
        self.executor.events.borrow_mut().insert(self.key, Event::Timer(context.waker().clone()));
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.executor.events.borrow_mut().remove(&self.key);
    }
}

/// The runtime of one simulated machine.
pub(super) struct Core(pub Rc<Executor>, pub MachineId);

impl Runtime for Core {
    fn now(&self) -> Duration {
        self.0.now()
    }

    fn wall_ms(&self) -> i64 {
        self.0.wall_start_ms.get() + self.now().as_millis() as i64
    }

    fn sleep(&self, duration: Duration) -> LocalFuture<()> {
        let Some(due) = self.now().checked_add(duration).filter(|&due| due < Duration::MAX) else {
            return Box::pin(std::future::pending());
        };
        Box::pin(Sleep { executor: self.0.clone(), key: (due, self.0.new_id()) })
    }

    /// A priority promises no order, so both kinds of task race alike.
    fn spawn(&self, _: Priority, task: LocalFuture<()>) {
        self.0.tasks.borrow_mut().insert(self.0.enqueue(), (self.1, Some(task)));
    }

    /// A short sleep: it ends only once nothing else is runnable, and a loop that yields while it
    /// waits for the disk lets the clock reach the completion.
    fn yield_now(&self) -> LocalFuture<()> {
        let core = Core(self.0.clone(), self.1);
        Box::pin(async move { core.sleep(Duration::from_micros(10)).await })
    }

    fn random(&self) -> u64 {
        self.0.rng.borrow_mut().u64(..)
    }
}

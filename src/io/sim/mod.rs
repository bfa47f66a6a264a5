//! A deterministic twin of [`Runtime`] and [`Disk`](super::Disk): one seed decides the order of
//! tasks, the delay of each disk operation, and what a crash loses.
//!
//! A crash test arms [`Sim::halt_after`], drives the code with [`Sim::run`], calls
//! [`Sim::power_cut`] or [`Sim::kill`], and starts the code again on the same drives.

mod content;
mod directory;
mod drive;
mod executor;
mod extents;
mod faults;
mod handles;
mod loss;
#[cfg(feature = "unstable-internals")]
mod machine;
#[cfg(feature = "unstable-internals")]
mod network;
#[cfg(feature = "unstable-internals")]
pub mod socket;
#[cfg(test)]
mod tests;
mod volume;

use std::cell::RefCell;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::Duration;

pub use drive::Drive;
pub use executor::Stop;
pub use faults::{Health, OpKind};
pub use loss::Loss;
#[cfg(feature = "unstable-internals")]
pub use {machine::Machine, network::Net};

use self::executor::{Core, Executor};
use super::{LocalFuture, Runtime};

thread_local! {
    static CURRENT: RefCell<Weak<Executor>> = const { RefCell::new(Weak::new()) };
}

/// The time that a blocking thread would take over a call, if this thread runs a simulation.
pub(super) fn blocking_delay() -> Option<LocalFuture<()>> {
    let core = Core(CURRENT.with_borrow(Weak::upgrade)?, 0);
    Some(core.sleep(Duration::from_micros(core.random() % 500)))
}

/// A simulated world: one machine, and any others that [`Sim::machine`] adds. It prints its seed
/// if it is dropped by a panic.
pub struct Sim {
    seed: u64,
    executor: Rc<Executor>,
    drives: RefCell<Vec<Drive>>,
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        Self { seed, executor: Rc::new(Executor::new(seed)), drives: RefCell::default() }
    }

    /// A core. All cores share one clock and one pool of tasks.
    pub fn runtime(&self) -> Rc<dyn Runtime> {
        Rc::new(Core(self.executor.clone(), 0))
    }

    /// A new drive, with a namespace of its own that holds only the durable directory `root`.
    pub fn drive(&self, root: impl AsRef<Path>) -> Drive {
        let drive = Drive::new(self.executor.clone(), root.as_ref());
        self.drives.borrow_mut().push(drive.clone());
        drive
    }

    /// Runs `future` and the spawned tasks until `future` ends or cannot. Tasks outlive the call.
    /// The clock moves only while nothing is runnable.
    pub fn run<F: Future>(&self, future: F) -> Result<F::Output, Stop> {
        CURRENT.set(Rc::downgrade(&self.executor));
        self.executor.run(future)
    }

    /// Calls `check` after each poll of the future being run, and of a task that is on no
    /// [`Sim::machine`], until the next crash. It does not change the order of tasks.
    pub fn after_each_step(&self, check: Box<dyn Fn()>) {
        self.executor.after_each_step(0, check);
    }

    /// As [`Sim::run`], but it panics if `future` cannot end.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        match self.run(future) {
            Ok(output) => output,
            Err(stop) => panic!("seed {}, at {:?}: {stop}", self.seed, self.executor.now()),
        }
    }

    /// Runs the spawned tasks for `duration` of virtual time.
    #[track_caller]
    pub fn advance(&self, duration: Duration) {
        self.block_on(self.runtime().sleep(duration));
    }

    /// Moves the wall clock, but not the monotonic one.
    pub fn step_wall_clock(&self, delta_ms: i64) {
        self.executor.step_wall_clock(delta_ms);
    }

    /// How many disk operations have started, on all drives.
    pub fn operations(&self) -> u64 {
        self.executor.operations()
    }

    /// Stops the world as the `operations`th disk operation from now starts, counting from 1. That
    /// one stays in flight and [`Sim::run`] gives [`Stop::Halted`] until a crash, which also
    /// disarms a halt that has not come.
    pub fn halt_after(&self, operations: u64) {
        self.executor.halt_after(operations);
    }

    /// `kill -9`: drops every task and closes every file. An operation in flight takes effect
    /// wholly, partly or not at all, and what was unsynced stays so.
    pub fn kill(&self) {
        self.crash(Loss::Writes { keep_percent: 50 });
    }

    /// Kills the process and loses a seeded share of what was unsynced. Returns the mode chosen.
    pub fn power_cut(&self) -> Loss {
        let loss = Loss::choose(&mut self.executor.fork_rng());
        self.power_cut_with(loss);
        loss
    }

    pub fn power_cut_with(&self, loss: Loss) {
        self.crash(Loss::KeepAll);
        self.drives.borrow().iter().for_each(|drive| drive.lose_power(loss));
    }

    fn crash(&self, in_flight: Loss) {
        self.executor.crash();
        self.drives.borrow().iter().for_each(|drive| drive.abandon_operations(in_flight));
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the simulation's seed was {}", self.seed);
        }
        // Tasks hold the executor that holds them.
        self.executor.crash();
        self.drives.take().iter().for_each(Drive::heal);
    }
}

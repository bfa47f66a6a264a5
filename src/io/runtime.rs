//! The clock and the executor of one core.

use std::future::Future;
use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::future::{Either, select};

/// A future that stays on its core.
pub type LocalFuture<T> = Pin<Box<dyn Future<Output = T>>>;

/// Whether a task serves clients or does upkeep, which decides its share of a busy core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Work that a client is waiting for.
    Foreground,
    /// Retention, compaction and scrubbing.
    Background,
}

/// One core's clock, executor and source of randomness.
pub trait Runtime {
    /// Monotonic time since an arbitrary start.
    fn now(&self) -> Duration;
    /// Milliseconds since the Unix epoch. It may step backwards.
    fn wall_ms(&self) -> i64;
    fn sleep(&self, duration: Duration) -> LocalFuture<()>;
    /// Starts a detached task. It does not run before the caller next awaits. The caller's line is its
    /// name in the log.
    #[track_caller]
    fn spawn(&self, priority: Priority, task: LocalFuture<()>);
    /// Lets every runnable task run, and sockets and disks be polled, before it resolves.
    fn yield_now(&self) -> LocalFuture<()>;
    fn random(&self) -> u64;
}

impl dyn Runtime {
    /// Runs `future` for at most `duration`.
    pub async fn timeout<F: Future>(&self, duration: Duration, future: F) -> Option<F::Output> {
        match select(pin!(future), self.sleep(duration)).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }
}

/// Keeps a long computation from holding its core.
pub struct Pacer<'a> {
    runtime: &'a dyn Runtime,
    since: Duration,
}

impl<'a> Pacer<'a> {
    const SLICE: Duration = Duration::from_micros(200);

    pub fn new(runtime: &'a dyn Runtime) -> Self {
        Self { runtime, since: runtime.now() }
    }

    /// Yields if the task has had its slice.
    pub async fn breathe(&mut self) {
        if self.runtime.now() >= self.since + Self::SLICE {
            self.runtime.yield_now().await;
            self.since = self.runtime.now();
        }
    }
}

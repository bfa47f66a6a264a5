//! A pinned thread with a glommio executor, a file ring and a few threads for blocking calls.

use std::cell::RefCell;
use std::future::Future;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use glommio::io::PollableFd;
use glommio::{Latency, LocalExecutorBuilder, Placement, PoolPlacement, Shares, TaskQueueHandle};

use super::drive::{Drive, RingDisk};
use super::ring::Ring;
use super::{Disk, LocalFuture, Priority, Runtime, cpu, mailbox};

/// A `syncfs` or a large unlink holds one for a long time, and cold reads must get past both.
const BLOCKING_THREADS: usize = 4;

/// The executor of the current thread.
pub struct Core {
    ring: Ring,
    started: Instant,
    background: TaskQueueHandle,
    /// Always writable, so waiting on it takes exactly one turn of the reactor.
    always_ready: Rc<PollableFd<OwnedFd>>,
    random: RefCell<fastrand::Rng>,
}

impl Core {
    /// Runs `main` on a new thread pinned to `cpu`.
    pub fn spawn<F: Future + 'static>(
        name: String,
        cpu: usize,
        main: impl FnOnce(Rc<Core>) -> F + Send + 'static,
    ) -> io::Result<JoinHandle<io::Result<F::Output>>>
    where
        F::Output: Send,
    {
        std::thread::Builder::new().name(name).spawn(move || {
            // Before anything is allocated, and inherited by the blocking threads.
            cpu::pin(cpu)?;
            let executor = LocalExecutorBuilder::new(Placement::Unbound)
                .io_memory(0)
                .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS))
                .make()?;
            executor.run(async move { Ok(main(Rc::new(Self::new(cpu)?)).await) })
        })
    }

    fn new(cpu: usize) -> io::Result<Self> {
        let (shares, latency) = (Shares::Static(100), Latency::NotImportant);
        Ok(Self {
            ring: Ring::start(cpu)?,
            started: Instant::now(),
            background: glommio::executor().create_task_queue(shares, latency, "background"),
            always_ready: Rc::new(PollableFd::new(mailbox::event_fd()?)?),
            random: RefCell::new(fastrand::Rng::with_seed(super::system::entropy()?)),
        })
    }

    pub fn disk(&self, drive: Arc<Drive>) -> io::Result<Rc<dyn Disk>> {
        Ok(Rc::new(RingDisk::new(self.ring.clone(), drive)?))
    }
}

impl Runtime for Core {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn wall_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }

    fn sleep(&self, duration: Duration) -> LocalFuture<()> {
        // A deadline must fit an `Instant`; clients may ask for any length.
        Box::pin(glommio::timer::sleep(duration.min(Duration::from_secs(1 << 30))))
    }

    fn spawn(&self, priority: Priority, task: LocalFuture<()>) {
        let queue = match priority {
            Priority::Foreground => TaskQueueHandle::default(),
            Priority::Background => self.background,
        };
        glommio::spawn_local_into(task, queue).expect("task queues are never removed").detach();
    }

    fn yield_now(&self) -> LocalFuture<()> {
        let ready = self.always_ready.clone();
        Box::pin(async move { drop(ready.writable().await) })
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }
}

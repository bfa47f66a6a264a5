//! A pinned thread with a glommio executor, a file ring and a few threads for blocking calls.

use std::cell::RefCell;
use std::future::Future;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use glommio::io::PollableFd;
use glommio::{
    Latency, LocalExecutorBuilder, Placement, PoolPlacement, Shares, Task, TaskQueueHandle,
};
use slab::Slab;

use super::drive::{Drive, RingDisk};
use super::ring::Ring;
use super::timers::Timers;
use super::{Disk, LocalFuture, Priority, Runtime, cpu, mailbox};

/// A `syncfs` or a large unlink holds one for a long time, and cold reads must get past both.
const BLOCKING_THREADS: usize = 4;

/// The executor of the current thread.
pub struct Core {
    ring: Ring,
    started: Instant,
    timers: Rc<Timers>,
    background: TaskQueueHandle,
    /// Always writable, so waiting on it takes exactly one turn of the reactor.
    always_ready: Rc<PollableFd<OwnedFd>>,
    random: RefCell<fastrand::Rng>,
    /// Unfinished tasks. glommio would leak them, and their sockets and files, when it ends.
    tasks: Rc<RefCell<Slab<Option<Task<()>>>>>,
}

impl Core {
    /// Runs `main` on a new thread pinned to `cpu`.
    pub fn spawn<F: Future<Output = io::Result<()>> + 'static>(
        name: String,
        cpu: usize,
        main: impl FnOnce(Rc<Core>) -> F + Send + 'static,
    ) -> io::Result<JoinHandle<io::Result<()>>> {
        std::thread::Builder::new().name(name).spawn(move || {
            // Before anything is allocated, and inherited by the blocking threads.
            cpu::pin(cpu)?;
            let executor = LocalExecutorBuilder::new(Placement::Unbound)
                .io_memory(0)
                .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS))
                .make()?;
            executor.run(async move {
                let core = Rc::new(Self::new(cpu)?);
                let output = main(core.clone()).await;
                let tasks: Vec<_> = core
                    .tasks
                    .borrow_mut()
                    .iter_mut()
                    .filter_map(|(_, task)| task.take())
                    .collect();
                for task in tasks {
                    task.cancel().await;
                }
                output
            })
        })
    }

    fn new(cpu: usize) -> io::Result<Self> {
        let (shares, latency) = (Shares::Static(100), Latency::NotImportant);
        let (ring, driver) = Ring::start(cpu)?;
        let mut tasks = Slab::new();
        let timers = Rc::new(Timers::default());
        tasks.insert(Some(driver));
        tasks.insert(Some(glommio::spawn_local(timers.clone().drive())));
        Ok(Self {
            ring,
            timers,
            tasks: Rc::new(RefCell::new(tasks)),
            started: Instant::now(),
            background: glommio::executor().create_task_queue(shares, latency, "background"),
            always_ready: Rc::new(PollableFd::new(mailbox::event_fd()?)?),
            random: RefCell::new(fastrand::Rng::with_seed(super::system::entropy()?)),
        })
    }

    /// This core's handles on all of the drives that it will use.
    pub fn disks(&self, drives: Vec<Arc<Drive>>) -> io::Result<Vec<Rc<dyn Disk>>> {
        let fences: Vec<_> =
            drives.iter().filter_map(|drive| Some(drive.fence.as_ref()?.as_raw_fd())).collect();
        if !fences.is_empty() {
            self.ring.keep_open(&fences)?;
        }
        let open = |drive| Ok(Rc::new(RingDisk::new(self.ring.clone(), drive)?) as Rc<dyn Disk>);
        drives.into_iter().map(open).collect()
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
        Box::pin(self.timers.sleep(duration))
    }

    fn spawn(&self, priority: Priority, task: LocalFuture<()>) {
        let queue = match priority {
            Priority::Foreground => TaskQueueHandle::default(),
            Priority::Background => self.background,
        };
        let (key, tasks) = (self.tasks.borrow_mut().insert(None), self.tasks.clone());
        let tracked = async move {
            task.await;
            tasks.borrow_mut().remove(key).map(Task::detach);
        };
        let task =
            glommio::spawn_local_into(tracked, queue).expect("task queues are never removed");
        self.tasks.borrow_mut()[key] = Some(task);
    }

    fn yield_now(&self) -> LocalFuture<()> {
        let ready = self.always_ready.clone();
        Box::pin(async move { drop(ready.writable().await) })
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }
}

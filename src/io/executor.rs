//! A pinned thread with a glommio executor, a reactor and a few threads for blocking calls.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::panic::Location;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use glommio::{LocalExecutorBuilder, Placement, Task, TaskQueueHandle};
use slab::Slab;

use super::drive::{Drive, RingDisk};
use super::reactor::Reactor;
use super::ring::Ring;
use super::threads::BlockingThreads;
use super::{Disk, LocalFuture, Priority, Runtime, cpu, memlock};

/// glommio's three rings carry nothing, and some kernels count their size as locked memory.
const GLOMMIO_RING_DEPTH: usize = 8;
/// Preemption would only give glommio's reactor a turn, in which it has nothing to do.
const NEVER: Duration = Duration::from_secs(1 << 31);

/// The executor of the current thread.
pub struct Core {
    reactor: Rc<Reactor>,
    /// Tasks may still ask for them while they are being cancelled.
    _threads: Rc<BlockingThreads>,
    started: Instant,
    random: RefCell<fastrand::Rng>,
    /// Unfinished tasks. glommio would leak them, and their sockets and files, when it ends.
    tasks: Rc<RefCell<Slab<Option<Task<()>>>>>,
}

impl Core {
    /// Runs `main` on a new thread pinned to `cpu`.
    #[track_caller]
    pub fn spawn<F: Future<Output = io::Result<()>> + 'static>(
        name: String,
        cpu: usize,
        main: impl FnOnce(Rc<Core>) -> F + Send + 'static,
    ) -> io::Result<JoinHandle<io::Result<()>>> {
        let task = (Location::caller(), Priority::Foreground);
        std::thread::Builder::new().name(name).spawn(move || {
            // Before anything is allocated, and inherited by the blocking threads.
            cpu::pin(cpu)?;
            let first_fd = memlock::next_descriptor()?;
            let executor = LocalExecutorBuilder::new(Placement::Unbound)
                .io_memory(0)
                .ring_depth(GLOMMIO_RING_DEPTH)
                .preempt_timer(NEVER)
                .make()?;
            executor.run(async move {
                memlock::unpin_glommio_buffer(first_fd);
                let core = Self::start(cpu)?;
                let mut main = pin!(main(core.clone()));
                let output =
                    poll_fn(|context| core.reactor.step(task, main.as_mut(), context)).await;
                core.cancel_tasks().await;
                output
            })
        })
    }

    fn start(cpu: usize) -> io::Result<Rc<Self>> {
        let (reactor, threads) = (Reactor::new(cpu)?, BlockingThreads::new()?);
        let core = Rc::new(Self {
            reactor: reactor.clone(),
            _threads: threads.clone(),
            tasks: Rc::default(),
            started: Instant::now(),
            random: RefCell::new(fastrand::Rng::with_seed(super::system::entropy()?)),
        });
        core.tasks.borrow_mut().insert(Some(spawn_later(reactor.run())));
        Runtime::spawn(&*core, Priority::Foreground, Box::pin(threads.deliver()));
        Ok(core)
    }

    /// The reactor is the first, so nothing sleeps meanwhile.
    async fn cancel_tasks(&self) {
        let tasks: Vec<_> =
            self.tasks.borrow_mut().iter_mut().filter_map(|(_, task)| task.take()).collect();
        for task in tasks {
            task.cancel().await;
        }
    }

    /// This core's handles on all of the drives that it will use.
    pub fn disks(&self, drives: Vec<Arc<Drive>>) -> io::Result<Vec<Rc<dyn Disk>>> {
        let fences: Vec<_> =
            drives.iter().filter_map(|drive| Some(drive.fence.as_ref()?.as_raw_fd())).collect();
        if !fences.is_empty() {
            Ring::current().keep_open(&fences)?;
        }
        let open = |drive| Ok(Rc::new(RingDisk::new(Ring::current(), drive)?) as Rc<dyn Disk>);
        drives.into_iter().map(open).collect()
    }
}

/// glommio's plain spawn would run the task at once.
fn spawn_later(task: impl Future<Output = ()> + 'static) -> Task<()> {
    glommio::spawn_local_into(task, TaskQueueHandle::default()).expect("that queue always exists")
}

impl Runtime for Core {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn wall_ms(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
    }

    fn sleep(&self, duration: Duration) -> LocalFuture<()> {
        Box::pin(self.reactor.sleep(duration))
    }

    fn spawn(&self, priority: Priority, mut task: LocalFuture<()>) {
        let (key, tasks) = (self.tasks.borrow_mut().insert(None), self.tasks.clone());
        let (kind, reactor) = ((Location::caller(), priority), self.reactor.clone());
        let tracked = async move {
            poll_fn(|context| reactor.step(kind, task.as_mut(), context)).await;
            tasks.borrow_mut().remove(key).map(Task::detach);
        };
        self.tasks.borrow_mut()[key] = Some(spawn_later(tracked));
    }

    fn yield_now(&self) -> LocalFuture<()> {
        Box::pin(self.reactor.clone().next_turn())
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }
}

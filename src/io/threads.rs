//! A core's few threads for calls that may block. They start when they are first needed.

use std::cell::RefCell;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use slab::Slab;

use super::mailbox::Mailbox;
use super::sync::Promise;

/// A `syncfs` holds one for a long time, and other calls must get past it.
const THREADS_MAX: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static CURRENT: RefCell<Weak<BlockingThreads>> = const { RefCell::new(Weak::new()) };
}

/// The threads of one core. They share its CPU.
pub struct BlockingThreads {
    jobs: mpsc::Sender<Job>,
    queue: Arc<Mutex<mpsc::Receiver<Job>>>,
    threads: RefCell<Vec<JoinHandle<()>>>,
    unfinished: RefCell<Slab<Rc<Promise<()>>>>,
    finished: Arc<Mailbox<usize>>,
    threads_max: usize,
    /// Whether they wait for other machines instead. Those leave the core's CPU, and no stop waits for them.
    is_remote: bool,
}

impl BlockingThreads {
    /// Makes those of this thread's core, which must run [`BlockingThreads::deliver`].
    pub fn new() -> io::Result<Rc<Self>> {
        let this = Self::with(THREADS_MAX, false)?;
        CURRENT.set(Rc::downgrade(&this));
        Ok(this)
    }

    /// Makes further ones, for calls to other machines. The core must deliver theirs too.
    pub fn for_remote_calls(threads_max: usize) -> io::Result<Rc<Self>> {
        Self::with(threads_max, true)
    }

    fn with(threads_max: usize, is_remote: bool) -> io::Result<Rc<Self>> {
        let (jobs, queue) = mpsc::channel();
        Ok(Rc::new(Self {
            jobs,
            queue: Arc::new(Mutex::new(queue)),
            threads: RefCell::default(),
            unfinished: RefCell::default(),
            finished: Arc::new(Mailbox::between_threads()?),
            threads_max,
            is_remote,
        }))
    }

    pub fn current() -> Rc<Self> {
        CURRENT.with_borrow(Weak::upgrade).expect("only a core has blocking threads")
    }

    /// Wakes the callers as their calls finish, for ever.
    pub async fn deliver(self: Rc<Self>) {
        loop {
            let key = self.finished.receive().await;
            self.unfinished.borrow_mut().remove(key).fulfil(());
        }
    }

    /// From its first poll on, the call is made even if the future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let threads = self.threads.borrow().len();
        if threads <= self.unfinished.borrow().len().min(self.threads_max - 1) {
            // With one thread, a call is only later for want of another.
            self.start_thread().or_else(|error| (threads > 0).then_some(()).ok_or(error))?;
        }
        let (done, outcome) = (Promise::new(), Arc::new(Mutex::new(None)));
        let key = self.unfinished.borrow_mut().insert(done.clone());
        let (finished, place) = (self.finished.clone(), outcome.clone());
        let job = move || {
            let result = call();
            *place.lock().expect("nothing panics under it") = Some(result);
            finished.send(key);
        };
        self.jobs.send(Box::new(job)).expect("it holds the queue itself");
        done.take().await;
        outcome.lock().expect("nothing panics under it").take().expect("the call has finished")
    }

    fn start_thread(&self) -> io::Result<()> {
        let queue = self.queue.clone();
        let next = move || queue.lock().expect("nothing panics under it").recv().ok();
        let is_remote = self.is_remote;
        let thread = std::thread::Builder::new().spawn(move || {
            is_remote.then(super::cpu::give_way);
            std::iter::from_fn(next).for_each(|job| job());
        })?;
        self.threads.borrow_mut().push(thread);
        Ok(())
    }
}

/// A call names files by their paths, so none may outlast the locks on the drives.
impl Drop for BlockingThreads {
    fn drop(&mut self) {
        self.jobs = mpsc::channel().0;
        self.threads
            .take()
            .into_iter()
            .filter(|_| !self.is_remote)
            .for_each(|thread| drop(thread.join()));
    }
}

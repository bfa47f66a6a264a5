//! A core's io_uring for files and sockets, driven by one task on its executor.
//!
//! glommio's own files take only buffers that cannot leave their core. This ring takes `Bytes`,
//! so the buffer that was written is the one that later fetches are served from. A turn of it is
//! also at most one system call, where one of glommio's reactor is several.

use std::any::Any;
use std::cell::RefCell;
use std::future::{Future, poll_fn};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use glommio::io::{PollState, PollableFd};
use io_uring::{IoUring, opcode, squeue, types};
use slab::Slab;

const DEPTH: u32 = 128;
/// How many syncs and opens a core may have under way. Syncs that overlap share a flush of the drive.
const WORKERS_MAX: u32 = 32;
/// How long a busy ring may keep glommio's timers, doorbells and background tasks waiting.
const SLICE: Duration = Duration::from_micros(500);

thread_local! {
    static CURRENT: RefCell<Weak<RefCell<State>>> = const { RefCell::new(Weak::new()) };
}

enum Slot {
    Waiting(Option<Waker>),
    Done(i32),
    /// The future is gone, and this is what the kernel may still be using.
    Abandoned {
        _resources: Box<dyn Any>,
    },
}

struct State {
    ring: IoUring,
    slots: Slab<Slot>,
    /// Entries that did not fit the submission queue, oldest first.
    overflow: Vec<squeue::Entry>,
    in_flight: usize,
    driver: Option<Waker>,
}

/// A handle on one core's io_uring.
#[derive(Clone)]
pub struct Ring(Rc<RefCell<State>>);

impl Ring {
    /// Makes a ring whose kernel workers run on `cpu`, and the task that drives it.
    pub fn start(cpu: usize) -> io::Result<(Self, glommio::Task<()>)> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(DEPTH * 4);
        // From Linux 5.19, a completion can wait for the core's next system call to be posted
        // instead of interrupting it.
        let ring = builder.clone().setup_coop_taskrun().setup_taskrun_flag().build(DEPTH);
        let ring = ring.or_else(|_| builder.build(DEPTH))?;
        if let Some(set) = super::cpu::set_of(cpu) {
            // Without it the workers run on any CPU, which is slower but correct.
            let _ = ring.submitter().register_iowq_aff(&set);
        }
        // A thread's first ring sets the limit by its size, and glommio probes with a ring of one.
        ring.submitter().register_iowq_max_workers(&mut [WORKERS_MAX, 0])?;
        let ready = PollableFd::new(ring.as_raw_fd())?;
        let state =
            State { ring, slots: Slab::new(), overflow: Vec::new(), in_flight: 0, driver: None };
        let this = Self(Rc::new(RefCell::new(state)));
        CURRENT.set(Rc::downgrade(&this.0));
        let driver = this.clone();
        let (mut poll, mut slice_end) = (PollState::new(), Instant::now());
        let drive =
            poll_fn(move |context| driver.drive(context, &ready, &mut poll, &mut slice_end));
        Ok((this, glommio::spawn_local(drive)))
    }

    /// The ring of the core that this thread is.
    pub fn current() -> Self {
        Self(CURRENT.with_borrow(Weak::upgrade).expect("only a core has a ring"))
    }

    /// Keeps files open until the last operation has ended, even if the process is killed. It can be
    /// called once.
    pub fn keep_open(&self, files: &[RawFd]) -> io::Result<()> {
        self.0.borrow().ring.submitter().register_files(files)
    }

    /// Resolves when `source` has one of the `events` of `poll(2)`, an error or a hang-up.
    pub fn readiness<T: AsRawFd>(&self, source: &Rc<T>, events: i16) -> Readiness<T> {
        let entry = opcode::PollAdd::new(types::Fd(source.as_raw_fd()), events as u32);
        // SAFETY: the operation owns the descriptor, and names no buffer.
        Readiness(unsafe { self.submit(entry.build(), source.clone()) })
    }

    /// Queues an operation. Its result comes back with `resources`.
    ///
    /// # Safety
    /// `resources` must own every descriptor and buffer that `entry` names, and those must not
    /// move when `resources` does.
    pub unsafe fn submit<R: Unpin + 'static>(
        &self,
        entry: squeue::Entry,
        resources: R,
    ) -> Submitted<R> {
        let state = &mut *self.0.borrow_mut();
        let slot = state.slots.insert(Slot::Waiting(None));
        state.overflow.push(entry.user_data(slot as u64));
        state.in_flight += 1;
        if let Some(driver) = state.driver.take() {
            driver.wake();
        }
        Submitted { ring: self.clone(), slot, resources: Some(resources) }
    }

    /// Runs after the tasks that queued work, so that one system call submits it all. While
    /// operations keep finishing it runs again after their tasks, without glommio's reactor.
    fn drive(
        &self,
        context: &mut Context<'_>,
        ready: &PollableFd<i32>,
        poll: &mut PollState,
        slice_end: &mut Instant,
    ) -> Poll<()> {
        let mut state = self.0.borrow_mut();
        loop {
            state.enter();
            let woke = Instant::now() < *slice_end && state.reap();
            if !state.overflow.is_empty() || !state.ring.submission().is_empty() {
                // A full completion queue is one reason for the kernel to refuse entries.
                state.reap();
            } else if !woke {
                state.driver = Some(context.waker().clone());
                if state.in_flight == 0 || ready.poll_readable(context, poll).is_pending() {
                    return Poll::Pending;
                }
                *slice_end = Instant::now() + SLICE;
                continue;
            }
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
    }
}

impl State {
    /// Hands the kernel what is queued, and has it post what it has finished.
    fn enter(&mut self) {
        let mut queue = self.ring.submission();
        let count = self.overflow.len().min(queue.capacity() - queue.len());
        // SAFETY: the callers of `submit` keep what these entries name alive until completion.
        if unsafe { queue.push_multiple(&self.overflow[..count]) }.is_ok() {
            self.overflow.drain(..count);
        }
        let enter = !queue.is_empty() || queue.cq_overflow() || queue.taskrun();
        drop(queue);
        if enter {
            // A refusal (EBUSY, EAGAIN, EINTR) leaves the entries queued for the next turn.
            let _ = self.ring.submit();
        }
    }

    /// Wakes the owners of finished operations, and says whether there were any.
    fn reap(&mut self) -> bool {
        let before = self.in_flight;
        for completion in self.ring.completion() {
            self.in_flight -= 1;
            let index = completion.user_data() as usize;
            match std::mem::replace(&mut self.slots[index], Slot::Done(completion.result())) {
                Slot::Waiting(waker) => waker.into_iter().for_each(Waker::wake),
                _ => drop(self.slots.remove(index)),
            }
        }
        self.in_flight < before
    }
}

impl Drop for State {
    /// Buffers of abandoned operations must outlive the kernel's use of them.
    fn drop(&mut self) {
        while self.in_flight > 0 {
            self.enter();
            if !self.reap() {
                let _ = self.ring.submit_and_wait(1);
            }
        }
    }
}

/// An operation on the ring. It resolves to the system call's result and the resources.
pub struct Submitted<R: 'static> {
    ring: Ring,
    slot: usize,
    resources: Option<R>,
}

impl<R: Unpin> Future for Submitted<R> {
    type Output = (io::Result<usize>, R);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.ring.0.borrow_mut();
        let Slot::Done(result) = state.slots[self.slot] else {
            state.slots[self.slot] = Slot::Waiting(Some(context.waker().clone()));
            return Poll::Pending;
        };
        state.slots.remove(self.slot);
        drop(state);
        let result = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        Poll::Ready((result, self.resources.take().expect("polled after completion")))
    }
}

impl<R> Drop for Submitted<R> {
    fn drop(&mut self) {
        let Some(resources) = self.resources.take() else { return };
        let slots = &mut self.ring.0.borrow_mut().slots;
        if matches!(slots[self.slot], Slot::Done(_)) {
            slots.remove(self.slot);
        } else {
            slots[self.slot] = Slot::Abandoned { _resources: Box::new(resources) };
        }
    }
}

/// A wait for a descriptor. It might never end, so dropping it calls it off.
pub struct Readiness<T: 'static>(Submitted<Rc<T>>);

impl<T> Future for Readiness<T> {
    type Output = io::Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|(result, _)| result.map(drop))
    }
}

impl<T> Drop for Readiness<T> {
    fn drop(&mut self) {
        let Submitted { ring, slot, resources } = &self.0;
        if resources.is_some() && matches!(ring.0.borrow().slots[*slot], Slot::Waiting(_)) {
            // SAFETY: it names no descriptor or buffer. Entries reach the kernel in order, so it
            // cannot meet a later use of the slot.
            drop(unsafe { ring.submit(opcode::AsyncCancel::new(*slot as u64).build(), ()) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_has_its_workers_whatever_ring_came_first() {
        let main = |_| async {
            let mut limits = [0, 0];
            Ring::current().0.borrow().ring.submitter().register_iowq_max_workers(&mut limits)?;
            assert_eq!(limits[0], WORKERS_MAX);
            Ok(())
        };
        let cpu = core_affinity::get_core_ids().unwrap()[0].id;
        crate::io::Core::spawn("test".into(), cpu, main).unwrap().join().unwrap().unwrap();
    }
}

//! A core's io_uring, for files and sockets. The core also sleeps in it.
//!
//! glommio's own files take only buffers that cannot leave their core. This ring takes `Bytes`,
//! so the buffer that was written is the one that later fetches are served from.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use io_uring::{EnterFlags, IoUring, opcode, squeue, types};
use slab::Slab;

const DEPTH: u32 = 128;
/// How many syncs and opens a core may have under way. Syncs that overlap share a flush of the drive.
const WORKERS_MAX: u32 = 32;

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
}

/// A handle on one core's io_uring.
#[derive(Clone)]
pub struct Ring(Rc<RefCell<State>>);

impl Ring {
    /// Makes this thread's ring, whose kernel workers run on `cpu`.
    pub fn new(cpu: usize) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        builder.setup_cqsize(DEPTH * 4);
        // From Linux 5.19 a completion waits for the core's next system call instead of interrupting
        // it. From 6.1 it waits for the ring's own, and a sleeping core is woken once for many.
        let mut waits = builder.clone();
        waits.setup_coop_taskrun().setup_taskrun_flag();
        let ring = waits.clone().setup_single_issuer().setup_defer_taskrun().build(DEPTH);
        let ring = ring.or_else(|_| waits.build(DEPTH)).or_else(|_| builder.build(DEPTH))?;
        if let Some(set) = super::cpu::set_of(cpu) {
            // Without it the workers run on any CPU, which is slower but correct.
            let _ = ring.submitter().register_iowq_aff(&set);
        }
        // A thread's first ring sets the limit by its size, and glommio probes with a ring of one.
        ring.submitter().register_iowq_max_workers(&mut [WORKERS_MAX, 0])?;
        let state = State { ring, slots: Slab::new(), overflow: Vec::new(), in_flight: 0 };
        let this = Self(Rc::new(RefCell::new(state)));
        CURRENT.set(Rc::downgrade(&this.0));
        Ok(this)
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
        Submitted { ring: self.clone(), slot, resources: Some(resources) }
    }

    /// Submits what is queued, and wakes the owners of what has finished. It says whether any has.
    pub fn poll(&self) -> bool {
        let mut state = self.0.borrow_mut();
        if state.fill_queue() {
            // A refusal (EBUSY, EAGAIN, EINTR) leaves the entries queued for the next turn.
            let _ = state.ring.submit();
        }
        state.reap()
    }

    /// Like [`Ring::poll`], in the same one system call, but it waits up to `patience` for something
    /// to finish.
    pub fn wait(&self, patience: Duration) {
        let mut state = self.0.borrow_mut();
        state.fill_queue();
        let wanted = usize::from(state.overflow.is_empty());
        let timeout = types::Timespec::from(patience);
        // Or else an idle core would show as waiting for a drive.
        let is_idle = state.ring.params().is_feature_no_iowait();
        let flags = if is_idle { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        let arguments = types::SubmitArgs::new().timespec(&timeout);
        let _ = state.ring.submitter().submit_with_args_and_flags(wanted, &arguments, flags);
        state.reap();
    }
}

impl State {
    /// Moves entries to the submission queue, and says whether a system call has anything to do.
    fn fill_queue(&mut self) -> bool {
        let mut queue = self.ring.submission();
        let count = self.overflow.len().min(queue.capacity() - queue.len());
        // SAFETY: the callers of `submit` keep what these entries name alive until completion.
        if unsafe { queue.push_multiple(&self.overflow[..count]) }.is_ok() {
            self.overflow.drain(..count);
        }
        !queue.is_empty() || queue.cq_overflow() || queue.taskrun()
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
            self.fill_queue();
            let _ = self.ring.submit_and_wait(usize::from(self.overflow.is_empty()));
            self.reap();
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

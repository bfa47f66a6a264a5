//! A core's io_uring for files, driven by one task on its executor.
//!
//! glommio's own files take only buffers that cannot leave their core. This ring takes `Bytes`,
//! so the buffer that was written is the one that later fetches are served from.

use std::any::Any;
use std::cell::RefCell;
use std::future::{Future, poll_fn};
use std::io;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use glommio::io::{PollState, PollableFd};
use io_uring::{IoUring, squeue};
use slab::Slab;

const DEPTH: u32 = 128;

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

#[derive(Clone)]
pub struct Ring(Rc<RefCell<State>>);

impl Ring {
    /// Makes a ring whose kernel workers run on `cpu`, and the task that drives it.
    pub fn start(cpu: usize) -> io::Result<(Self, glommio::Task<()>)> {
        let ring = IoUring::builder().setup_cqsize(DEPTH * 4).build(DEPTH)?;
        if let Some(set) = super::cpu::set_of(cpu) {
            // Without it the workers run on any CPU, which is slower but correct.
            let _ = ring.submitter().register_iowq_aff(&set);
        }
        let ready = PollableFd::new(ring.as_raw_fd())?;
        let state =
            State { ring, slots: Slab::new(), overflow: Vec::new(), in_flight: 0, driver: None };
        let this = Self(Rc::new(RefCell::new(state)));
        let driver = this.clone();
        let mut poll = PollState::new();
        let drive = poll_fn(move |context| driver.drive(context, &ready, &mut poll));
        Ok((this, glommio::spawn_local(drive)))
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

    /// Runs after the tasks that queued work, so that one system call submits it all.
    fn drive(
        &self,
        context: &mut Context<'_>,
        ready: &PollableFd<i32>,
        poll: &mut PollState,
    ) -> Poll<()> {
        loop {
            let mut state = self.0.borrow_mut();
            state.turn();
            if !state.overflow.is_empty() || !state.ring.submission().is_empty() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            state.driver = Some(context.waker().clone());
            if state.in_flight == 0 || ready.poll_readable(context, poll).is_pending() {
                return Poll::Pending;
            }
        }
    }
}

impl State {
    fn turn(&mut self) {
        let mut queue = self.ring.submission();
        let count = self.overflow.len().min(queue.capacity() - queue.len());
        // SAFETY: the callers of `submit` keep what these entries name alive until completion.
        if unsafe { queue.push_multiple(&self.overflow[..count]) }.is_ok() {
            self.overflow.drain(..count);
        }
        let enter = !queue.is_empty() || queue.cq_overflow();
        drop(queue);
        if enter {
            // A refusal (EBUSY, EAGAIN, EINTR) leaves the entries queued for the next turn.
            let _ = self.ring.submit();
        }
        for completion in self.ring.completion() {
            self.in_flight -= 1;
            let index = completion.user_data() as usize;
            match std::mem::replace(&mut self.slots[index], Slot::Done(completion.result())) {
                Slot::Waiting(waker) => waker.into_iter().for_each(Waker::wake),
                _ => drop(self.slots.remove(index)),
            }
        }
    }
}

impl Drop for State {
    /// Buffers of abandoned operations must outlive the kernel's use of them.
    fn drop(&mut self) {
        self.turn();
        while self.in_flight > 0 {
            let _ = self.ring.submit_and_wait(1);
            self.turn();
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

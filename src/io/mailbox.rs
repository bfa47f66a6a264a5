//! The way into a core: a lock-free queue, and a doorbell that rings only when the core sleeps.
//!
//! The queue has no limit of its own. Senders hold a share of the memory budget for each request
//! that has a message in it.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_queue::SegQueue;
use glommio::io::PollableFd;

use super::check;

enum Doorbell {
    /// Wakes another thread's executor.
    Event(OwnedFd),
    /// Wakes a task of the same executor.
    #[cfg(any(test, feature = "unstable-internals"))]
    Task(futures_util::task::AtomicWaker),
}

/// Messages from any core to one. Those of one sender arrive in order.
pub struct Mailbox<T> {
    queue: SegQueue<T>,
    asleep: AtomicBool,
    doorbell: Doorbell,
}

pub(super) fn event_fd() -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it makes.
    unsafe {
        let fd = check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) as isize)?;
        Ok(OwnedFd::from_raw_fd(fd as i32))
    }
}

impl<T> Mailbox<T> {
    /// A mailbox for a [`super::Core`].
    pub fn between_threads() -> io::Result<Self> {
        Ok(Self::with(Doorbell::Event(event_fd()?)))
    }

    /// A mailbox for simulated cores, which share one executor.
    #[cfg(any(test, feature = "unstable-internals"))]
    pub fn between_tasks() -> Self {
        Self::with(Doorbell::Task(Default::default()))
    }

    fn with(doorbell: Doorbell) -> Self {
        Self { queue: SegQueue::new(), asleep: AtomicBool::new(false), doorbell }
    }

    pub fn send(&self, message: T) {
        self.queue.push(message);
        if self.asleep.swap(false, Ordering::SeqCst) {
            match &self.doorbell {
                // SAFETY: the descriptor is open, and the call takes no pointer.
                Doorbell::Event(fd) => _ = unsafe { libc::eventfd_write(fd.as_raw_fd(), 1) },
                #[cfg(any(test, feature = "unstable-internals"))]
                Doorbell::Task(waker) => waker.wake(),
            }
        }
    }

    /// The next message. Only the owning core calls this, from one task.
    pub async fn receive(&self) -> T {
        loop {
            if let Some(message) = self.queue.pop() {
                return message;
            }
            self.asleep.swap(true, Ordering::SeqCst);
            if self.queue.is_empty() {
                self.sleep().await;
            }
        }
    }

    async fn sleep(&self) {
        match &self.doorbell {
            Doorbell::Event(fd) => {
                if let Ok(ready) = PollableFd::new(fd.as_raw_fd()) {
                    let _ = ready.readable().await;
                }
                // SAFETY: the descriptor is open, and the count is written to a live `u64`.
                unsafe { libc::eventfd_read(fd.as_raw_fd(), &mut 0) };
            }
            #[cfg(any(test, feature = "unstable-internals"))]
            Doorbell::Task(waker) => {
                use std::task::Poll;
                std::future::poll_fn(|context| {
                    waker.register(context.waker());
                    if self.asleep.load(Ordering::SeqCst) { Poll::Pending } else { Poll::Ready(()) }
                })
                .await;
            }
        }
    }
}

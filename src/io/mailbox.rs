//! The way into a core: a lock-free queue and a doorbell.
//!
//! The queue has no limit of its own. Senders hold a share of the memory budget for each request
//! that has a message in it.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;

use crossbeam_queue::SegQueue;

use super::doorbell::Doorbell;
use super::reactor::Reactor;

enum Signal {
    /// Reaches another thread's reactor.
    Doorbell(Arc<Doorbell>),
    /// Wakes a task of the same executor.
    #[cfg(any(test, feature = "unstable-internals"))]
    Task(futures_util::task::AtomicWaker),
}

/// Messages from any core to one. Those of one sender arrive in order.
pub struct Mailbox<T> {
    queue: SegQueue<T>,
    signal: Signal,
}

impl<T> Mailbox<T> {
    /// A mailbox for a [`super::Core`].
    pub fn between_threads() -> io::Result<Self> {
        Ok(Self { queue: SegQueue::new(), signal: Signal::Doorbell(Arc::new(Doorbell::new()?)) })
    }

    /// A mailbox for simulated cores, which share one executor.
    #[cfg(any(test, feature = "unstable-internals"))]
    pub fn between_tasks() -> Self {
        Self { queue: SegQueue::new(), signal: Signal::Task(Default::default()) }
    }

    pub fn send(&self, message: T) {
        self.queue.push(message);
        match &self.signal {
            Signal::Doorbell(doorbell) => doorbell.ring(),
            #[cfg(any(test, feature = "unstable-internals"))]
            Signal::Task(waker) => waker.wake(),
        }
    }

    /// The next message. Only the owning core calls this, from one task.
    pub async fn receive(&self) -> T {
        poll_fn(|context| {
            if let Some(message) = self.queue.pop() {
                return Poll::Ready(message);
            }
            match &self.signal {
                Signal::Doorbell(doorbell) => Reactor::current().listen(doorbell, context.waker()),
                #[cfg(any(test, feature = "unstable-internals"))]
                Signal::Task(waker) => waker.register(context.waker()),
            }
            Poll::Pending
        })
        .await
    }
}

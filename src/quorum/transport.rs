//! Carries Raft's messages, on a link to each node that does nothing else. It may lose any.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use crate::client::peer::Dialer;
use crate::io::sync::Notify;
use crate::io::{Priority, Runtime};
use crate::protocol::Str;
use crate::protocol::peer::{RaftMessage, purpose};

const QUEUED_MAX: usize = 64;
const IDLE_MAX: Duration = Duration::from_secs(60);

/// The queues of Raft's messages to other nodes.
pub struct Transport {
    runtime: Rc<dyn Runtime>,
    dialer: Rc<Dialer>,
    outboxes: RefCell<BTreeMap<Str, Rc<Outbox>>>,
}

#[derive(Default)]
struct Outbox {
    queue: RefCell<VecDeque<RaftMessage>>,
    wake: Notify,
    closed: Cell<bool>,
}

impl Transport {
    pub fn new(runtime: Rc<dyn Runtime>, dialer: Rc<Dialer>) -> Self {
        Self { runtime, dialer, outboxes: RefCell::default() }
    }

    pub fn send(&self, address: Str, message: RaftMessage) {
        let mut outboxes = self.outboxes.borrow_mut();
        outboxes.retain(|_, outbox| !outbox.closed.get());
        let outbox = outboxes.entry(address.clone()).or_insert_with(|| {
            let outbox = Rc::new(Outbox::default());
            let task = outbox.clone().deliver(self.runtime.clone(), self.dialer.clone(), address);
            self.runtime.spawn(Priority::Foreground, Box::pin(task));
            outbox
        });
        let mut queue = outbox.queue.borrow_mut();
        if queue.len() < QUEUED_MAX {
            queue.push_back(message);
            outbox.wake.notify();
        }
    }
}

impl Outbox {
    /// Lasts as long as one link. The next message after it makes another.
    async fn deliver(self: Rc<Self>, runtime: Rc<dyn Runtime>, dialer: Rc<Dialer>, address: Str) {
        if let Ok((peer, _)) = dialer.dial(&address, purpose::QUORUM, 0).await {
            let sending = async {
                let filled = || self.wake.until(|| !self.queue.borrow().is_empty());
                while runtime.timeout(IDLE_MAX, filled()).await.is_some() {
                    let message = self.queue.borrow_mut().pop_front().expect("it was just filled");
                    if peer.send(&message).await.is_err() {
                        break;
                    }
                }
            };
            // Nothing comes back but the link's end. A quiet link that died unnoticed would swallow
            // the first request for a vote, and so double the time of an election.
            futures_util::future::select(std::pin::pin!(sending), peer.link.receive(0)).await;
        }
        self.closed.set(true);
    }
}

//! Finds out whether this node's metadata is current, which a node that is cut off cannot tell.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::context::CoreContext;
use super::controller::ControllerChannel;
use crate::io::sync::Notify;
use crate::metadata::Image;
use crate::protocol::peer::ProducerIdsRequest;

/// How long a round may keep its callers waiting. Their connections' later answers wait too.
const ROUND_TIME_MAX: Duration = Duration::from_secs(5);

/// A moment, as the first round to begin after it.
#[derive(Clone, Copy)]
pub struct Ticket(u64);

/// It has a change to the metadata committed, in numbered rounds. Callers that wait share a round.
pub struct MetadataBarrier {
    core: Rc<CoreContext>,
    controller: Rc<ControllerChannel>,
    /// The last round to be asked for, to begin, to end and to succeed.
    wanted: Cell<u64>,
    begun: Cell<u64>,
    ended: Cell<u64>,
    passed: Cell<u64>,
    /// When the last round began.
    begun_at: Cell<Duration>,
    changed: Notify,
}

impl MetadataBarrier {
    pub(super) fn new(core: Rc<CoreContext>, controller: Rc<ControllerChannel>) -> Rc<Self> {
        let (wanted, begun, ended, passed, begun_at, changed) = Default::default();
        Rc::new(Self { core, controller, wanted, begun, ended, passed, begun_at, changed })
    }

    /// The present moment. It costs nothing until it is used.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.begun.get() + 1)
    }

    /// An image with every change from before the ticket, or `None` if no controller has answered in time.
    pub async fn image_since(self: &Rc<Self>, Ticket(round): Ticket) -> Option<Rc<Image>> {
        let (runtime, wanted) = (&self.core.runtime, self.wanted.get());
        self.wanted.set(wanted.max(round));
        if round > wanted && wanted == self.ended.get() {
            self.begun_at.set(runtime.now());
            self.core.spawn(self.clone().run());
        }
        while self.ended.get() < round {
            let ended = self.ended.get();
            let left = (self.begun_at.get() + ROUND_TIME_MAX).saturating_sub(runtime.now());
            runtime.timeout(left, self.changed.until(|| self.ended.get() > ended)).await?;
        }
        (self.passed.get() >= round).then(|| self.core.image())
    }

    async fn run(self: Rc<Self>) {
        while self.ended.get() < self.wanted.get() {
            self.begun.update(|round| round + 1);
            self.begun_at.set(self.core.runtime.now());
            // Any change would do. This one harms nothing, and is refused at once if there is no controller.
            let request = ProducerIdsRequest { node_id: self.core.node_id() };
            let (taken, committed) = self.controller.forward(request, 0).await;
            if committed.is_ok() && self.core.image().next_producer_id() >= taken.end {
                self.passed.set(self.begun.get());
            }
            self.ended.set(self.begun.get());
            self.changed.notify();
        }
    }
}

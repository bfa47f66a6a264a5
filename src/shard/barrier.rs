//! Finds out whether this node's metadata is current, which a node that is cut off cannot tell.

use std::cell::Cell;
use std::rc::Rc;

use super::context::CoreContext;
use super::controller::ControllerChannel;
use crate::io::sync::Notify;
use crate::metadata::Image;
use crate::protocol::peer::ProducerIdsRequest;

/// It has a change to the metadata committed, in numbered rounds. Callers that wait share a round.
pub struct MetadataBarrier {
    core: Rc<CoreContext>,
    controller: Rc<ControllerChannel>,
    /// The last round to be asked for, to begin, to end and to succeed.
    wanted: Cell<u64>,
    begun: Cell<u64>,
    ended: Cell<u64>,
    passed: Cell<u64>,
    changed: Notify,
}

impl MetadataBarrier {
    pub(super) fn new(core: Rc<CoreContext>, controller: Rc<ControllerChannel>) -> Rc<Self> {
        let (wanted, begun, ended, passed, changed) = Default::default();
        Rc::new(Self { core, controller, wanted, begun, ended, passed, changed })
    }

    /// An image with every change from before the call, or `None` if no controller has answered.
    pub async fn current_image(self: &Rc<Self>) -> Option<Rc<Image>> {
        let round = self.begun.get() + 1;
        if self.wanted.replace(round) == self.ended.get() {
            self.core.spawn(self.clone().run());
        }
        self.changed.until(|| self.ended.get() >= round).await;
        (self.passed.get() >= round).then(|| self.core.image())
    }

    async fn run(self: Rc<Self>) {
        while self.ended.get() < self.wanted.get() {
            self.begun.update(|round| round + 1);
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

//! Hands out producer ids, from blocks that the controller gives each core.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use super::controller::ControllerChannel;
use crate::protocol::ApiError;
use crate::protocol::peer::ProducerIdsRequest;

/// The ids that this core may hand out.
pub struct ProducerIdManager {
    node_id: i32,
    controller: Rc<ControllerChannel>,
    block: RefCell<Range<i64>>,
}

impl ProducerIdManager {
    pub(super) fn new(node_id: i32, controller: Rc<ControllerChannel>) -> Rc<Self> {
        Rc::new(Self { node_id, controller, block: RefCell::default() })
    }

    /// An id that no producer of the cluster has ever had.
    pub async fn generate(&self) -> Result<i64, ApiError> {
        loop {
            if let Some(id) = self.block.borrow_mut().next() {
                return Ok(id);
            }
            let (block, committed) =
                self.controller.forward(ProducerIdsRequest { node_id: self.node_id }, 0).await;
            committed
                .inspect_err(|it| tracing::info!("no producer id can be given: {}", it.message))?;
            self.block.replace(block.first..block.end);
        }
    }
}

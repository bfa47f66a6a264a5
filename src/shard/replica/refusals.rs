//! What a leader has yet to tell one follower core of the partitions that it has not taken on.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use super::manager::ReplicaManager;
use crate::io::sync::Notify;
use crate::io::{Pacer, Runtime};
use crate::protocol::ErrorCode;
use crate::protocol::peer::PulledPartition;
use crate::record::Offset;
use crate::storage::LogId;

/// No more producers are read while this much of them is waiting to be sent.
const PRODUCER_BYTES_MAX: usize = 64 << 10;

/// A follower that must start again skips records that are deleted or tiered, and must know their
/// retries. So its refusal carries the log's producers, which may first have to be read from disk.
#[derive(Default)]
pub struct Refusals {
    ready: RefCell<Vec<PulledPartition>>,
    producer_bytes: Cell<usize>,
    without_producers: RefCell<VecDeque<(LogId, PulledPartition)>>,
    changed: Notify,
}

impl Refusals {
    pub fn push(&self, id: LogId, refusal: PulledPartition) {
        if refusal.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
            self.without_producers.borrow_mut().push_back((id, refusal));
            self.changed.notify();
        } else {
            self.ready.borrow_mut().push(refusal);
        }
    }

    pub fn are_any_ready(&self) -> bool {
        !self.ready.borrow().is_empty()
    }

    pub fn take_ready(&self) -> Vec<PulledPartition> {
        if self.producer_bytes.take() > 0 {
            self.changed.notify();
        }
        self.ready.take()
    }

    /// Runs beside the link, so that no acknowledgement waits for it. It signals `ready` for each.
    pub async fn add_producers(
        &self,
        replicas: &ReplicaManager,
        runtime: &dyn Runtime,
        ready: &Notify,
    ) {
        let mut pacer = Pacer::new(runtime);
        loop {
            let has_work = || !self.without_producers.borrow().is_empty();
            self.changed
                .until(|| has_work() && self.producer_bytes.get() < PRODUCER_BYTES_MAX)
                .await;
            let next = self.without_producers.borrow_mut().pop_front();
            let Some((id, mut refusal)) = next else { continue };
            match replicas.get(id) {
                Some(it) => {
                    let start = Offset(refusal.start);
                    refusal.producers = it.store().producers().snapshot(it.log(), start).await;
                }
                None => refusal.error_code = ErrorCode::NOT_LEADER_OR_FOLLOWER,
            }
            self.producer_bytes.update(|bytes| bytes + refusal.producers.len());
            self.ready.borrow_mut().push(refusal);
            ready.notify();
            pacer.breathe().await;
        }
    }
}

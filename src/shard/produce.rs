//! The owner's half of a produce, and the ids that producers are given.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use smallvec::SmallVec;

use super::Shard;
use super::partitions::not_leader;
use super::replica::Pending;
use crate::protocol::ApiError;
use crate::protocol::peer::ProducerIdsRequest;
use crate::record::{Batch, Offset};
use crate::storage::{LogId, Store};

/// Who must have a batch before it is acknowledged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    Leader,
    /// Every in-sync replica, within this time.
    All(Duration),
}

/// The ids that this core may hand out.
#[derive(Default)]
pub(super) struct ProducerIds(RefCell<Range<i64>>);

/// A validated batch, with the caller's note of where its answer goes.
pub struct Append<T> {
    pub tag: T,
    pub log: LogId,
    pub batch: Batch,
}

#[derive(Clone, Copy, Debug)]
pub struct Acknowledged {
    pub base_offset: Offset,
    pub max_timestamp: i64,
    pub log_start: Offset,
}

pub type Outcomes<T> = Vec<(T, Result<Acknowledged, ApiError>)>;

impl Shard {
    /// Appends the batches now, in order. The future resolves when each may be acknowledged.
    pub fn append<T>(
        &self,
        appends: Vec<Append<T>>,
        acks: Acks,
    ) -> impl Future<Output = Outcomes<T>> + use<T> {
        let now_ms = self.runtime.wall_ms();
        let mut outcomes = Vec::with_capacity(appends.len());
        let mut deadline = None;
        let mut waits: SmallVec<[(usize, Pending); 1]> = SmallVec::new();
        let mut stores: SmallVec<[Rc<Store>; 1]> = SmallVec::new();
        for Append { tag, log, batch } in appends {
            let outcome = self.lead(log).and_then(|led| {
                if self.is_handing_over(&led) {
                    return Err(not_leader());
                }
                if let (Acks::All(timeout), Some(_)) = (acks, &led.replica) {
                    led.check_in_sync()?;
                    deadline.get_or_insert_with(|| self.runtime.now() + timeout);
                }
                let offsets = i64::from(batch.header.last_offset_delta) + 1;
                let appended = led.store.append(&led.log, batch, led.leader(now_ms))?;
                let pending = match acks {
                    Acks::Leader => Pending::local(appended.commit),
                    Acks::All(_) => led.pending(appended.commit, appended.base_offset + offsets),
                };
                waits.push((outcomes.len(), pending));
                let log_start = led.log.state().start;
                if !stores.iter().any(|known| Rc::ptr_eq(known, &led.store)) {
                    stores.push(led.store);
                }
                Ok(Acknowledged {
                    base_offset: appended.base_offset,
                    max_timestamp: appended.max_timestamp,
                    log_start,
                })
            });
            outcomes.push((tag, outcome));
        }
        async move {
            for (index, pending) in waits {
                if let Err(error) = pending.committed(deadline.unwrap_or_default()).await {
                    outcomes[index].1 = Err(error);
                }
            }
            for store in stores {
                store.room().await;
            }
            outcomes
        }
    }

    /// An id that no producer of the cluster has ever had.
    pub async fn new_producer_id(self: &Rc<Self>) -> Result<i64, ApiError> {
        loop {
            if let Some(id) = self.producer_ids.0.borrow_mut().next() {
                return Ok(id);
            }
            let (block, committed) =
                self.ask(ProducerIdsRequest { node_id: self.node_id() }, 0).await;
            committed
                .inspect_err(|it| tracing::info!("no producer id can be given: {}", it.message))?;
            self.producer_ids.0.replace(block.first..block.end);
        }
    }
}

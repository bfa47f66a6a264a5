//! The owner's half of a produce, and the ids that producers are given.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use smallvec::SmallVec;

use super::Shard;
use super::partitions::{Led, not_leader};
use super::replica::Pending;
use crate::io::LocalFuture;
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
    /// Appends the batches now, in order. Only one whose producer must first be read from disk is
    /// appended later, and that producer's next ones behind it. The future resolves when each may be
    /// acknowledged.
    pub fn append<T>(
        self: &Rc<Self>,
        appends: Vec<Append<T>>,
        acks: Acks,
    ) -> impl Future<Output = Outcomes<T>> + use<T> {
        self.append_all(appends, acks, false)
    }

    fn append_after_recall(
        self: &Rc<Self>,
        Led { store, log, .. }: Led,
        batch: Batch,
        acks: Acks,
    ) -> LocalFuture<Result<Acknowledged, ApiError>> {
        let (shard, recalled) =
            (self.clone(), store.recall_in_turn(&log, batch.header.producer_id));
        Box::pin(self.detach(async move {
            let turn = recalled.await?;
            if !Rc::ptr_eq(&shard.lead(log.id)?.log, &log) {
                return Err(not_leader());
            }
            let appended =
                shard.append_all(vec![Append { tag: (), log: log.id, batch }], acks, true);
            drop(turn);
            appended.await.remove(0).1
        }))
    }

    fn append_all<T>(
        self: &Rc<Self>,
        appends: Vec<Append<T>>,
        acks: Acks,
        are_recalled: bool,
    ) -> impl Future<Output = Outcomes<T>> + use<T> {
        let now_ms = self.runtime.wall_ms();
        let mut outcomes = Vec::with_capacity(appends.len());
        let mut deadline = None;
        let mut waits: SmallVec<[(usize, Pending); 1]> = SmallVec::new();
        let mut stores: SmallVec<[Rc<Store>; 1]> = SmallVec::new();
        let mut recalls = Vec::new();
        for Append { tag, log, batch } in appends {
            let outcome = self.lead(log).and_then(|led| {
                if !are_recalled && led.store.must_recall(&led.log, batch.header.producer_id) {
                    recalls.push((outcomes.len(), self.append_after_recall(led, batch, acks)));
                    // It stands in for the outcome until that is known.
                    return Err(not_leader());
                }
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
            for (index, appended) in recalls {
                outcomes[index].1 = appended.await;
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

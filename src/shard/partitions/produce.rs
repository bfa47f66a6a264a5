//! The owner's half of a produce.

use std::rc::Rc;
use std::time::Duration;

use smallvec::SmallVec;

use super::PartitionHost;
use super::leader::LeaderLog;
use crate::io::LocalFuture;
use crate::protocol::ApiError;
use crate::record::{Batch, Offset};
use crate::shard::replica::{Pending, not_leader};
use crate::storage::{LogId, Store};

/// Who must have a batch before it is acknowledged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Acks {
    /// The leader's own drive.
    Leader,
    /// Every in-sync replica, within this time.
    All(Duration),
}

/// A validated batch, with the caller's note of where its answer goes.
pub struct Append<T> {
    /// It comes back with the outcome.
    pub tag: T,
    /// The partition to append to.
    pub log: LogId,
    /// Its offsets are assigned as it is appended.
    pub batch: Batch,
}

/// Where a batch has gone.
#[derive(Clone, Copy, Debug)]
pub struct Acknowledged {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// Its latest timestamp, as stored.
    pub max_timestamp: i64,
    /// The log's first offset.
    pub log_start: Offset,
}

/// Each append's tag, and what became of it.
pub type Outcomes<T> = Vec<(T, Result<Acknowledged, ApiError>)>;

impl PartitionHost {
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

    fn append_after_load(
        self: &Rc<Self>,
        LeaderLog { store, log, .. }: LeaderLog,
        batch: Batch,
        acks: Acks,
    ) -> LocalFuture<Result<Acknowledged, ApiError>> {
        let (host, loaded) =
            (self.clone(), store.producers().load_in_turn(&log, batch.header.producer_id));
        Box::pin(self.core.detach(async move {
            let place = loaded.await?;
            if !Rc::ptr_eq(&host.leader_log(log.id())?.log, &log) {
                return Err(not_leader());
            }
            let appended =
                host.append_all(vec![Append { tag: (), log: log.id(), batch }], acks, true);
            drop(place);
            appended.await.remove(0).1
        }))
    }

    fn append_all<T>(
        self: &Rc<Self>,
        appends: Vec<Append<T>>,
        acks: Acks,
        are_loaded: bool,
    ) -> impl Future<Output = Outcomes<T>> + use<T> {
        let now_ms = self.core.runtime.wall_ms();
        let mut outcomes = Vec::with_capacity(appends.len());
        let mut deadline = None;
        let mut waits: SmallVec<[(usize, Pending); 1]> = SmallVec::new();
        let mut stores: SmallVec<[Rc<Store>; 1]> = SmallVec::new();
        let mut loads = Vec::new();
        for Append { tag, log, batch } in appends {
            let outcome = self.leader_log(log).and_then(|leader| {
                if !are_loaded
                    && leader.store.producers().must_load(&leader.log, batch.header.producer_id)
                {
                    loads.push((outcomes.len(), self.append_after_load(leader, batch, acks)));
                    // It stands in for the outcome until that is known.
                    return Err(not_leader());
                }
                if self.is_handing_over(&leader) {
                    return Err(not_leader());
                }
                if let (Acks::All(timeout), Some(_)) = (acks, &leader.replica) {
                    leader.check_in_sync()?;
                    deadline.get_or_insert_with(|| self.core.runtime.now() + timeout);
                }
                let offsets = i64::from(batch.header.last_offset_delta) + 1;
                let appended = leader.store.appender().append(
                    &leader.log,
                    batch,
                    leader.append_context(now_ms),
                )?;
                let pending = match acks {
                    Acks::Leader => Pending::local(appended.commit),
                    Acks::All(_) => leader.pending(appended.commit, appended.base_offset + offsets),
                };
                waits.push((outcomes.len(), pending));
                let log_start = self.core.log_start(&leader.log);
                if !stores.iter().any(|known| Rc::ptr_eq(known, &leader.store)) {
                    stores.push(leader.store);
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
            for (index, appended) in loads {
                outcomes[index].1 = appended.await;
            }
            for store in stores {
                store.appender().room().await;
            }
            outcomes
        }
    }
}

//! The owner's half of a produce.

use std::rc::Rc;

use smallvec::SmallVec;

use super::Shard;
use crate::protocol::ApiError;
use crate::record::{Batch, Offset};
use crate::storage::{Commit, LogId, Store};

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

type Outcomes<T> = Vec<(T, Result<Acknowledged, ApiError>)>;

impl Shard {
    /// Appends the batches now, in order. The future resolves when each may be acknowledged.
    pub fn append<T>(&self, appends: Vec<Append<T>>) -> impl Future<Output = Outcomes<T>> + use<T> {
        let now_ms = self.runtime.wall_ms();
        let mut outcomes = Vec::with_capacity(appends.len());
        let mut commits: SmallVec<[(usize, Commit); 1]> = SmallVec::new();
        let mut stores: SmallVec<[Rc<Store>; 1]> = SmallVec::new();
        for Append { tag, log, batch } in appends {
            let outcome = self.lead(log).and_then(|led| {
                let appended = led.store.append(&led.log, batch, led.leader(now_ms))?;
                commits.extend(appended.commit.map(|commit| (outcomes.len(), commit)));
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
            for (index, commit) in commits {
                if let Err(error) = commit.durable().await {
                    outcomes[index].1 = Err(error.into());
                }
            }
            for store in stores {
                store.room().await;
            }
            outcomes
        }
    }
}

//! Keeps a new producer's second batch from being stored before its first.
//!
//! A log accepts any sequence from a producer that it does not know, because it may have forgotten
//! it. But the producer's earlier batches may also have been refused, or have gone to another
//! leader, and could then never be stored. Clients retry in order, so a batch that comes a second
//! time has none before it.

use std::cell::RefCell;
use std::time::Duration;

use hashlink::LinkedHashMap;
use rustc_hash::FxBuildHasher;

use crate::protocol::{ApiError, ErrorCode};
use crate::record::BatchHeader;
use crate::storage::format::layout::LogId;

/// While this many are awaited, others are taken as they come, so that none is refused for ever.
const REFUSALS_MAX: usize = 4096;
const RETRY_TIME_MAX: Duration = Duration::from_secs(120);

/// The batches that have been refused once, by log, producer and sequence, oldest first.
#[derive(Default)]
pub struct OvertakingGuard {
    refused: RefCell<LinkedHashMap<(LogId, i64, i32), Duration, FxBuildHasher>>,
}

impl OvertakingGuard {
    /// For a batch that is [`Unprecedented`](crate::partition::Verdict::Unprecedented).
    pub fn check(&self, log: LogId, batch: &BatchHeader, now: Duration) -> Result<(), ApiError> {
        let (mut refused, id, sequence) =
            (self.refused.borrow_mut(), batch.producer_id, batch.base_sequence);
        if refused.remove(&(log, id, sequence)).is_some() {
            return Ok(());
        }
        while refused.front().is_some_and(|(_, at)| *at + RETRY_TIME_MAX < now) {
            refused.pop_front();
        }
        if refused.len() == REFUSALS_MAX {
            return Ok(());
        }
        refused.insert((log, id, sequence), now);
        // Some clients stop for good on the errors that speak of sequences.
        let message = format!(
            "The partition knows nothing of producer {id} before sequence {sequence}. Send any \
             earlier batches, and then this one again."
        );
        Err(ApiError::new(ErrorCode::REQUEST_TIMED_OUT, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Uuid;
    use crate::record::Marker;

    #[test]
    fn a_flood_of_batches_takes_bounded_memory_and_each_is_taken_by_its_second_try() {
        let (guard, log) =
            (OvertakingGuard::default(), LogId { topic: Uuid([1; 16]), partition: 0 });
        let is_taken = |id: usize, now| {
            let marker = Marker { committed: true, coordinator_epoch: 0 };
            guard.check(log, &marker.to_batch(id as i64, 0, 0).header, now).is_ok()
        };
        let refused: Vec<_> = (0..10_000).filter(|id| !is_taken(*id, Duration::ZERO)).collect();
        assert_eq!(refused.len(), REFUSALS_MAX);
        assert!(refused.iter().all(|id| is_taken(*id, Duration::ZERO)));

        (0..10_000).for_each(|id| _ = is_taken(id, Duration::ZERO));
        assert!(!is_taken(10_000, 2 * RETRY_TIME_MAX));
        assert_eq!(guard.refused.borrow().len(), 1);
    }
}

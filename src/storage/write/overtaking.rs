//! Keeps a new producer's second batch from being stored before its first.
//!
//! A log accepts any sequence from a producer that it does not know, because it may have forgotten
//! it. But the producer's earlier batches may also have been refused, or have gone to another
//! leader, and could then never be stored. Clients retry in order, so the lowest batch has none
//! before it when it comes a second time.

use std::cell::RefCell;
use std::time::Duration;

use hashlink::LinkedHashMap;
use rustc_hash::FxBuildHasher;

use crate::protocol::{ApiError, ErrorCode};
use crate::record::BatchHeader;
use crate::storage::format::layout::LogId;

/// While this many producers are awaited, others' batches are taken as they come, so that none is refused for ever.
const REFUSALS_MAX: usize = 4096;
const RETRY_TIME_MAX: Duration = Duration::from_secs(120);

/// By log and producer, oldest first: the lowest sequence, and when the first was refused.
type Refused = LinkedHashMap<(LogId, i64), (i32, Duration), FxBuildHasher>;

/// The unknown producers whose batches have been refused.
#[derive(Default)]
pub struct OvertakingGuard {
    refused: RefCell<Refused>,
}

impl OvertakingGuard {
    /// For a batch that is appended without a check.
    pub fn note_in_order(&self, log: LogId, batch: &BatchHeader) {
        if batch.base_sequence == 0 {
            self.refused.borrow_mut().remove(&(log, batch.producer_id));
        }
    }

    /// For a batch that is [`Unprecedented`](crate::partition::Verdict::Unprecedented).
    pub fn check(&self, log: LogId, batch: &BatchHeader, now: Duration) -> Result<(), ApiError> {
        let (mut refused, id, sequence) =
            (self.refused.borrow_mut(), batch.producer_id, batch.base_sequence);
        if refused.get(&(log, id)).is_some_and(|(lowest, _)| *lowest == sequence) {
            refused.remove(&(log, id));
            return Ok(());
        }
        while refused.front().is_some_and(|(_, (_, at))| *at + RETRY_TIME_MAX < now) {
            refused.pop_front();
        }
        if let Some((lowest, _)) = refused.get_mut(&(log, id)) {
            // Sequences wrap.
            if lowest.wrapping_sub(sequence) & i32::MAX < i32::MAX / 2 {
                *lowest = sequence;
            }
        } else if refused.len() < REFUSALS_MAX {
            refused.insert((log, id), (sequence, now));
        } else {
            return Ok(());
        }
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

    const LOG: LogId = LogId { topic: Uuid([1; 16]), partition: 0 };

    fn batch(id: usize, base_sequence: i32) -> BatchHeader {
        let marker = Marker { committed: true, coordinator_epoch: 0 };
        BatchHeader { base_sequence, ..marker.to_batch(id as i64, 0, 0).header }
    }

    #[test]
    fn only_the_lowest_batch_is_taken_at_its_second_try() {
        let guard = OvertakingGuard::default();
        let is_taken = |sequence| guard.check(LOG, &batch(1, sequence), Duration::ZERO).is_ok();
        let tries = [3, 4, i32::MAX, 4, 3, i32::MAX];
        assert_eq!(tries.map(is_taken), [false, false, false, false, false, true]);
        assert!(!is_taken(5));
        guard.note_in_order(LOG, &batch(1, 0));
        assert!(guard.refused.borrow().is_empty());
    }

    #[test]
    fn a_flood_of_producers_takes_bounded_memory_and_keeps_the_order_of_each() {
        let guard = OvertakingGuard::default();
        let is_taken = |id, sequence, now| guard.check(LOG, &batch(id, sequence), now).is_ok();
        for id in 0..10_000 {
            let taken = [10, 11].map(|sequence| is_taken(id, sequence, Duration::ZERO));
            assert_eq!(taken, [id >= REFUSALS_MAX; 2]);
        }
        assert!(is_taken(0, 10, Duration::ZERO));
        assert!(!is_taken(10_000, 10, 2 * RETRY_TIME_MAX));
        assert_eq!(guard.refused.borrow().len(), 1);
    }
}

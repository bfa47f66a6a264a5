//! Kafka's rules for what a log accepts, and for when it starts a segment.

use crate::protocol::peer::Ending;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::BatchHeader;
use crate::storage::error::{Error, Result};
use crate::storage::log::{Log, LogState};
use crate::storage::segment::is_txn_index_full;

/// A producer with a transaction open may write nothing outside it.
pub fn check_outside_transaction(log: &Log, batch: &BatchHeader) -> Result<()> {
    let id = batch.producer_id;
    if id >= 0 && !batch.is_transactional() && log.state().transactions.find(id).is_some() {
        let message = format!("Producer {id} has a transaction open, and this batch is not in it.");
        return Err(Error::Refused(ApiError::new(ErrorCode::INVALID_TXN_STATE, message)));
    }
    Ok(())
}

/// Whether a marker is yet to be written. One that is late must not end the next transaction.
pub fn is_news(state: &LogState, ending: &Ending) -> std::result::Result<bool, ApiError> {
    let (id, epoch) = (ending.producer_id, ending.producer_epoch);
    let Some(producer) = state.producers.get(id) else { return Ok(true) };
    let is_stale = match state.transactions.find(id) {
        Some(open) => epoch < open.epoch || (epoch == open.epoch && ending.raises_epoch),
        None => epoch < producer.epoch,
    };
    if is_stale {
        let message = format!("Producer {id} has moved on from the transaction of this marker.");
        return Err(ApiError::new(ErrorCode::INVALID_PRODUCER_EPOCH, message));
    }
    if ending.coordinator_epoch < producer.coordinator_epoch {
        let message = format!("Producer {id} has a newer coordinator than this marker's.");
        return Err(ApiError::new(ErrorCode::TRANSACTION_COORDINATOR_FENCED, message));
    }
    Ok(ending.decision < 0
        || ending.decision > producer.decision
        || ending.coordinator_epoch > producer.coordinator_epoch)
}

/// Whether the batch starts a segment, by Kafka's rules of size, age and index range.
pub fn must_roll(log: &Log, batch: &BatchHeader, now_ms: i64) -> bool {
    let (state, config) = (log.state(), log.config());
    let Some(segment) = state.segments.last() else { return true };
    let time_ms = if batch.max_timestamp >= 0 { batch.max_timestamp } else { now_ms };
    // Any steady number that differs between logs and segments spreads their rolls out.
    let spread =
        (segment.base.0 ^ i64::from(log.id().partition)).wrapping_mul(0x1e37_79b9_7f4a_7c15);
    let jitter_ms =
        (spread >> 16).rem_euclid(config.segment_jitter_ms.min(config.segment_ms).max(1));
    state.must_roll
        || segment.damaged_from.is_some()
        || (batch.is_transactional() && is_txn_index_full(&state, segment.base))
        || u64::from(segment.size) + batch.size() as u64 > config.segment_bytes.min(i32::MAX as u64)
        || time_ms.saturating_sub(segment.first_ms) > config.segment_ms - jitter_ms
        || batch.last_offset() - segment.base > i64::from(i32::MAX)
}

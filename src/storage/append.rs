//! Appending: checks the producer, assigns offsets, and hands the batch to its route.

use std::rc::Rc;
use std::time::Duration;

use super::LogState;
use super::Store;
use super::address::Address;
use super::commit::Commit;
use super::error::{Error, Result};
use super::log::{Change, Log};
use crate::config::Durability;
use crate::partition::Verdict;
use crate::protocol::peer::Ending;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{Batch, BatchHeader, LeaderEpoch, Marker, Offset};

/// What the leader brings to an append.
#[derive(Clone, Copy)]
pub struct Leader {
    pub epoch: LeaderEpoch,
    pub now_ms: i64,
    /// The version of the metadata that says the topic exists.
    pub metadata_version: u64,
    /// Whether the broker itself needs the write, so that it goes on while the disk is nearly full.
    pub essential: bool,
}

pub struct Appended {
    pub base_offset: Offset,
    pub max_timestamp: i64,
    /// What the acknowledgement waits for, unless the topic is relaxed.
    pub commit: Option<Commit>,
}

impl Store {
    /// Appends a validated batch at the end of the log. Nothing is durable on return: wait for
    /// the commit, and then for [`Store::room`]. Any other call may run beside it. The batch's
    /// producer must have been recalled: see [`Store::recall_in_turn`].
    pub fn append(&self, log: &Rc<Log>, mut batch: Batch, leader: Leader) -> Result<Appended> {
        self.check_appendable(log)?;
        let verdict = log.state().producers.check(&batch.header).map_err(Error::Refused)?;
        let (base_offset, max_timestamp) = if let Verdict::Duplicate(original) = verdict {
            (original.base_offset, original.max_timestamp)
        } else {
            check_outside_transaction(log, &batch.header)?;
            self.take_space(batch.header.size(), leader.essential)?;
            if log.live.borrow().config.log_append_time {
                batch.stamp_log_append_time(leader.now_ms);
            }
            (batch.header.base_offset, batch.header.leader_epoch) = (log.state().end, leader.epoch);
            let header = batch.header;
            self.place(log, batch, leader);
            (header.base_offset, header.max_timestamp)
        };
        let live = log.live.borrow();
        let commit =
            live.last_commit.clone().filter(|_| live.config.durability == Durability::Fsync);
        Ok(Appended { base_offset, max_timestamp, commit })
    }

    /// Ends a producer's transaction, unless that has been done. The commit is to be waited for
    /// even if the topic is relaxed: a marker that a crash took would never be sent again.
    pub fn append_marker(
        &self,
        log: &Rc<Log>,
        ending: &Ending,
        leader: Leader,
    ) -> Result<Option<Commit>> {
        self.check_appendable(log)?;
        if is_news(&log.state(), ending).map_err(Error::Refused)? {
            let Ending { producer_id, producer_epoch, committed, coordinator_epoch, .. } = *ending;
            let marker = Marker { committed, coordinator_epoch };
            let mut batch = marker.to_batch(producer_id, producer_epoch, leader.now_ms);
            self.take_space(batch.header.size(), true)?;
            if log.live.borrow().config.log_append_time {
                batch.stamp_log_append_time(leader.now_ms);
            }
            (batch.header.base_offset, batch.header.leader_epoch) = (log.state().end, leader.epoch);
            self.place(log, batch, leader);
            self.update(log, |state| state.producers.note_decision(producer_id, ending.decision));
        }
        Ok(log.live.borrow().last_commit.clone())
    }

    pub(super) fn check_appendable(&self, log: &Log) -> Result<()> {
        self.check_present(log)?;
        if log.live.borrow().paused || self.stopping.get() {
            let message = "The partition takes no writes just now; try again.";
            return Err(Error::Refused(ApiError::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, message)));
        }
        Ok(())
    }

    pub(super) fn ensure_created(&self, log: &Log, metadata_version: u64) {
        if log.state().topic.is_empty() {
            let create = Change::Create { topic: log.topic.clone(), metadata_version };
            self.update(log, |state| state.apply(&create));
            self.journal.builder.borrow_mut().change(log.id, &create);
        }
    }

    pub(super) fn place(&self, log: &Rc<Log>, batch: Batch, leader: Leader) {
        self.ensure_created(log, leader.metadata_version);
        let (header, roll) = (batch.header, must_roll(log, &batch.header, leader.now_ms));
        let (marker, mut live) = (batch.marker(), log.live.borrow_mut());
        let relaxed = live.config.durability == Durability::Relaxed;
        let (address, commit) = match &mut live.direct {
            Some(direct) => {
                self.staged_bytes.update(|staged| staged + header.size());
                (Address::STAGED, direct.stage(batch, roll))
            }
            None => {
                let address = self.journal.builder.borrow_mut().append(log, &batch, roll);
                // Half of the allowance is left for the commit itself.
                let delay = Duration::from_millis(live.config.flush_ms.min(1 << 40) / 2);
                let deadline = if relaxed && marker.is_none() {
                    self.runtime.now() + delay
                } else {
                    Duration::ZERO
                };
                (address, self.commit_by(deadline))
            }
        };
        live.last_commit = Some(commit);
        // A cut may have left it past the end.
        live.relaxed_end =
            if relaxed { header.next_offset() } else { live.relaxed_end.min(header.base_offset) };
        live.traffic.appended_bytes += header.size() as u64;
        live.traffic.appended_records += header.record_count as u64;
        drop(live);
        self.stats.borrow_mut().appended_bytes += header.size() as u64;
        self.update(log, |state| state.append((&header, marker), roll, address, leader.now_ms));
        self.list_for_drain(log);
        if header.producer_id >= 0 {
            self.archive.note_growth(self, log);
        }
        if relaxed {
            log.publish(header.next_offset(), header.size());
        }
        log.signal_growth();
    }

    /// Whether producers may be answered. Holding their answers back holds their requests'
    /// memory, which stops their connections from being read.
    pub fn has_room(&self) -> bool {
        let unsynced = self.journal.sealed_bytes() - self.journal.durable_bytes.get();
        let backlogged = unsynced as usize + self.staged_bytes.get() > self.limits.unsynced_bytes;
        let is_behind = backlogged || self.journal_is_crowded() || self.archive.is_behind(self);
        !is_behind || self.drive.has_failed() || self.is_full()
    }

    pub async fn room(&self) {
        self.room.until(|| self.has_room()).await;
    }
}

fn check_outside_transaction(log: &Log, batch: &BatchHeader) -> Result<()> {
    let id = batch.producer_id;
    if id >= 0 && !batch.is_transactional() && log.state().transactions.find(id).is_some() {
        let message = format!("Producer {id} has a transaction open, and this batch is not in it.");
        return Err(Error::Refused(ApiError::new(ErrorCode::INVALID_TXN_STATE, message)));
    }
    Ok(())
}

/// Whether a marker is yet to be written. One that is late must not end the next transaction.
fn is_news(state: &LogState, ending: &Ending) -> std::result::Result<bool, ApiError> {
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
fn must_roll(log: &Log, batch: &BatchHeader, now_ms: i64) -> bool {
    let (state, live) = (log.state(), log.live.borrow());
    let Some(segment) = state.segments.last() else { return true };
    let config = &live.config;
    let time_ms = if batch.max_timestamp >= 0 { batch.max_timestamp } else { now_ms };
    // Any steady number that differs between logs and segments spreads their rolls out.
    let spread = (segment.base.0 ^ i64::from(log.id.partition)).wrapping_mul(0x1e37_79b9_7f4a_7c15);
    let jitter_ms =
        (spread >> 16).rem_euclid(config.segment_jitter_ms.min(config.segment_ms).max(1));
    state.must_roll
        || segment.damaged_from.is_some()
        || (batch.is_transactional() && super::aborted::is_full(&state, segment.base))
        || u64::from(segment.size) + batch.size() as u64 > config.segment_bytes.min(i32::MAX as u64)
        || time_ms.saturating_sub(segment.first_ms) > config.segment_ms - jitter_ms
        || batch.last_offset() - segment.base > i64::from(i32::MAX)
}

//! Appending: checks the producer, assigns offsets, and hands the batch to its route.

use std::rc::Rc;
use std::time::Duration;

use super::overtaking::OvertakingGuard;
use super::rules::{check_outside_transaction, is_news, must_roll};
use crate::partition::Verdict;
use crate::protocol::peer::Ending;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{Batch, BatchHeader, LeaderEpoch, Marker, Offset};
use crate::storage::commit::Commit;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::error::{Error, Result};
use crate::storage::flush::Backlog;
use crate::storage::format::address::Address;
use crate::storage::local::LocalLog;
use crate::storage::log::Placement;
use crate::storage::producers::ProducerBacklog;
use crate::storage::recorder::Recorder;

/// What the leader brings to an append.
#[derive(Clone, Copy)]
pub struct Leader {
    /// The epoch that the batch is stamped with.
    pub epoch: LeaderEpoch,
    /// The time of the append.
    pub now_ms: i64,
    /// The version of the metadata that says the topic exists.
    pub metadata_version: u64,
    /// Whether the broker itself needs the write, so that it goes on while the disk is nearly full.
    pub essential: bool,
}

/// Where a producer's batch is in the log, now or since an earlier try.
pub struct Appended {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// Its largest timestamp, as it is stored.
    pub max_timestamp: i64,
    /// What the acknowledgement waits for, unless the topic is relaxed.
    pub commit: Option<Commit>,
}

/// Puts batches at the ends of logs. Nothing is durable when a method returns: wait for the commit,
/// and then for [`Appender::room`]. Any other call may run beside it.
pub struct Appender {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    backlog: Rc<Backlog>,
    producers: Rc<ProducerBacklog>,
    overtaking: OvertakingGuard,
}

impl Appender {
    /// For the logs of one store.
    pub(in crate::storage) fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        backlog: &Rc<Backlog>,
        producers: &Rc<ProducerBacklog>,
    ) -> Self {
        Self {
            dir: dir.clone(),
            space: space.clone(),
            recorder: recorder.clone(),
            backlog: backlog.clone(),
            producers: producers.clone(),
            overtaking: OvertakingGuard::default(),
        }
    }

    /// Appends a validated batch, unless it is a retry. Its producer must be in memory: see
    /// [`ProducerLoader::must_load`](crate::storage::ProducerLoader::must_load).
    pub fn append(&self, log: &Rc<LocalLog>, batch: Batch, leader: Leader) -> Result<Appended> {
        log.check_appendable()?;
        let verdict = log.state().producers.check(&batch.header).map_err(Error::Refused)?;
        let (base_offset, max_timestamp) = if let Verdict::Duplicate(original) = verdict {
            (original.base_offset, original.max_timestamp)
        } else {
            check_outside_transaction(log, &batch.header)?;
            if verdict == Verdict::Unprecedented {
                let now = self.dir.runtime().now();
                self.overtaking.check(log.id(), &batch.header, now).map_err(Error::Refused)?;
            } else {
                self.overtaking.note_in_order(log.id(), &batch.header);
            }
            self.dir.background().note_awaited();
            let header = self.place_as_leader(log, batch, leader)?;
            (header.base_offset, header.max_timestamp)
        };
        let commit = log.last_commit().filter(|_| !log.is_relaxed());
        Ok(Appended { base_offset, max_timestamp, commit })
    }

    /// Ends a producer's transaction, unless that has been done. The commit is to be waited for
    /// even if the topic is relaxed: a marker that a crash took would never be sent again.
    pub fn append_marker(
        &self,
        log: &Rc<LocalLog>,
        ending: &Ending,
        leader: Leader,
    ) -> Result<Option<Commit>> {
        log.check_appendable()?;
        if is_news(&log.state(), ending).map_err(Error::Refused)? {
            let Ending { producer_id, producer_epoch, committed, coordinator_epoch, .. } = *ending;
            let marker = Marker { committed, coordinator_epoch };
            let batch = marker.to_batch(producer_id, producer_epoch, leader.now_ms);
            self.place_as_leader(log, batch, Leader { essential: true, ..leader })?;
            log.update(|state| state.producers.note_decision(producer_id, ending.decision));
        }
        Ok(log.last_commit())
    }

    /// Appends a verified batch with the offsets and the epoch that its leader gave it. It may
    /// leave a gap, as the batches of a compacted log do.
    pub fn append_as_follower(
        &self,
        log: &Rc<LocalLog>,
        batch: Batch,
        context: Leader,
    ) -> Result<Commit> {
        log.check_appendable()?;
        let (end, latest) = (log.state().end, log.state().epochs.latest());
        if batch.header.base_offset < end || Some(batch.header.leader_epoch) < latest {
            return Err(Error::OutOfRange);
        }
        self.space.take(batch.header.size(), context.essential)?;
        // Recovery finds a direct tail by its unbroken offsets, so a gap must be journalled.
        if batch.header.base_offset > end && log.route().is_direct() {
            let paused = "The log is leaving the direct route; try again.";
            log.route().request_journal();
            return Err(Error::Refused(ApiError::new(ErrorCode::REQUEST_TIMED_OUT, paused)));
        }
        self.place(log, batch, context);
        Ok(log.last_commit().expect("a batch was just placed"))
    }

    fn place_as_leader(
        &self,
        log: &Rc<LocalLog>,
        mut batch: Batch,
        leader: Leader,
    ) -> Result<BatchHeader> {
        self.space.take(batch.header.size(), leader.essential)?;
        if log.config().log_append_time {
            batch.stamp_log_append_time(leader.now_ms);
        }
        (batch.header.base_offset, batch.header.leader_epoch) = (log.state().end, leader.epoch);
        let header = batch.header;
        self.place(log, batch, leader);
        Ok(header)
    }

    fn place(&self, log: &Rc<LocalLog>, batch: Batch, leader: Leader) {
        self.recorder.ensure_created(log, leader.metadata_version);
        let (header, marker) = (batch.header, batch.marker());
        let rolls = must_roll(log, &header, leader.now_ms);
        let (address, commit) = if log.route().is_direct() {
            (Address::STAGED, self.recorder.stage_batch(log, batch, rolls))
        } else {
            let address = self.recorder.journal_batch(log, &batch, rolls);
            let may_wait = log.is_relaxed() && marker.is_none();
            let deadline = if may_wait { self.relaxed_deadline(log) } else { Duration::ZERO };
            (address, self.recorder.journal().commit_by(deadline))
        };
        self.dir.stats().appended_bytes += header.size() as u64;
        log.append((&header, marker), Placement { rolls, address, commit }, leader.now_ms);
        if header.producer_id >= 0 {
            self.producers.note_growth(log);
        }
    }

    /// Half of the allowance is left for the commit itself.
    fn relaxed_deadline(&self, log: &LocalLog) -> Duration {
        self.dir.runtime().now() + Duration::from_millis(log.config().flush_ms.min(1 << 40) / 2)
    }

    /// Whether producers may be answered. Holding their answers back holds their requests'
    /// memory, which stops their connections from being read.
    pub fn has_room(&self) -> bool {
        let unsynced =
            self.recorder.journal().unsynced_bytes() as usize + self.recorder.staged_bytes();
        let is_behind = unsynced > self.dir.limits().unsynced_bytes
            || self.backlog.holds_producers()
            || self.producers.is_behind();
        !is_behind || self.dir.status().has_failed() || self.space.is_full()
    }

    /// Resolves when they may.
    pub async fn room(&self) {
        self.dir.status().room().until(|| self.has_room()).await;
    }

    /// Like [`Self::room`], for offset commits and the like. They are small, so they are not paced
    /// with producers, and wait only while the journal is at its limit. The wait ends at `deadline`,
    /// because a consumer's heartbeats are behind its commit.
    pub async fn journal_room(&self, deadline: Duration) {
        let (status, runtime) = (self.dir.status(), self.dir.runtime());
        let has_room =
            || !self.backlog.is_journal_full() || status.has_ended() || self.space.is_full();
        if !has_room() {
            let left = deadline.saturating_sub(runtime.now());
            runtime.timeout(left, status.room().until(has_room)).await;
        }
    }
}

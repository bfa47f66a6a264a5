//! Members' deadlines, and their right to commit and fetch offsets.

use super::ConsumerGroup;
use super::members::{Member, Stage};
use super::partitions::Partition;
use crate::group::effects::Effects;
use crate::group::timers::TimerKind;
use crate::protocol::offset_commit::OffsetCommitRequest;
use crate::protocol::offset_fetch::OffsetFetchRequestGroup;
use crate::protocol::{ErrorCode, Str};

/// The first version of OffsetCommit whose clients know of member epochs.
const EPOCH_COMMIT_VERSION: i16 = 9;

fn wrong_epoch(member: &Member) -> ErrorCode {
    match member.profile.classic {
        Some(_) => ErrorCode::ILLEGAL_GENERATION,
        None => ErrorCode::STALE_MEMBER_EPOCH,
    }
}

impl ConsumerGroup {
    /// Starts the timers of a group that has been loaded or converted.
    pub fn resume(&mut self, effects: &mut Effects) {
        for member_id in self.members.ids() {
            self.renew(&member_id, effects);
            if self.members.known(&member_id).progress.stage == Stage::Revoking {
                self.start_step(&member_id, effects);
            }
        }
    }

    pub fn cancel_timers(&self, effects: &mut Effects) {
        self.members.iter().for_each(|member| effects.timers.cancel(member.clock.timer));
    }

    /// Starts the member's session afresh.
    pub(super) fn renew(&mut self, member_id: &str, effects: &mut Effects) {
        let timeout_ms = match &self.members.known(member_id).profile.classic {
            Some(classic) => classic.session_timeout_ms.max(0) as u64,
            None => effects.settings.consumer.session_timeout_ms,
        };
        if let Some(clock) = self.members.clock(member_id) {
            clock.session_ends_ms = effects.after(timeout_ms);
        }
        self.set_timer(member_id, effects);
    }

    /// Gives the member its rebalance timeout for a step, unless that is running already.
    pub(super) fn start_step(&mut self, member_id: &str, effects: &mut Effects) {
        let timeout_ms = self.members.known(member_id).profile.rebalance_timeout_ms.max(0) as u64;
        if let Some(clock) = self.members.clock(member_id) {
            clock.step_due_ms.get_or_insert(effects.after(timeout_ms));
        }
        self.set_timer(member_id, effects);
    }

    pub(super) fn end_step(&mut self, member_id: &str) {
        if let Some(clock) = self.members.clock(member_id) {
            clock.step_due_ms = None;
        }
    }

    /// Makes sure that the member's timer fires no later than its first deadline.
    fn set_timer(&mut self, member_id: &str, effects: &mut Effects) {
        let id = self.members.known(member_id).id.clone();
        let Some(clock) = self.members.clock(member_id) else { return };
        let due_ms = clock.session_ends_ms.min(clock.step_due_ms.unwrap_or(u64::MAX));
        if clock.timer.is_none_or(|timer| timer.deadline_ms > due_ms) {
            let timer = effects.timers.start(due_ms, &self.id, TimerKind::Session(id));
            effects.timers.cancel(clock.timer.replace(timer));
        }
    }

    /// Acts on a member's timer.
    pub fn check_session(&mut self, member_id: &Str, effects: &mut Effects) {
        let Some(clock) = self.members.clock(member_id) else { return };
        clock.timer = None;
        let now_ms = effects.now.monotonic_ms;
        if clock.session_ends_ms <= now_ms {
            tracing::info!(group = ?self.id, member = ?member_id, "a member's session timed out");
        } else if clock.step_due_ms.is_some_and(|due_ms| due_ms <= now_ms) {
            tracing::info!(group = ?self.id, member = ?member_id, "a member missed a rebalance");
        } else {
            return self.set_timer(member_id, effects);
        }
        self.store_removal(member_id, effects);
        self.raise_epoch(effects);
    }

    /// A member's epoch may move while its commit is on the way. That is harmless if it has held
    /// each of the partitions ever since the epoch that it gives.
    pub fn check_commit(
        &self,
        request: &OffsetCommitRequest,
        version: i16,
        mut partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), ErrorCode> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        let member = self.members.identify(&request.member_id, None)?;
        if member.profile.classic.is_none() && version < EPOCH_COMMIT_VERSION {
            return Err(ErrorCode::UNSUPPORTED_VERSION);
        }
        let progress = &member.progress;
        let has_held = |partition| {
            let since = progress.assigned.get(&partition).or(progress.revoking.get(&partition));
            since.is_some_and(|&since| since <= epoch)
        };
        if epoch == progress.epoch || epoch < progress.epoch && partitions.all(has_held) {
            return Ok(());
        }
        Err(wrong_epoch(member))
    }

    /// Anyone may fetch who does not claim to be a member.
    pub fn check_fetch(&self, request: &OffsetFetchRequestGroup) -> Result<(), ErrorCode> {
        if request.member_id.is_none() && request.member_epoch < 0 {
            return Ok(());
        }
        let member =
            self.members.identify(request.member_id.as_deref().unwrap_or_default(), None)?;
        if request.member_epoch == member.progress.epoch {
            Ok(())
        } else {
            Err(wrong_epoch(member))
        }
    }
}

//! What the host calls: loading, timers and offsets here, with the requests of members and of
//! administrators beside them.

mod admin;
mod members;

use std::mem;

use bytes::Bytes;

use super::budget::Budget;
use super::commit::{OffsetCommit, answer_each, plain_request};
use super::effects::Effects;
use super::fetch;
use super::host::{Context, Output, Settings, Time, Topics};
use super::membership::Membership::{Classic, Consumer};
use super::records::{Change, ReplayError};
use super::table::GroupTable;
use super::timers::TimerKind;
use crate::protocol::ErrorCode;
use crate::protocol::offset_commit::{OffsetCommitRequest, OffsetCommitResponse};
use crate::protocol::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchResponse, OffsetFetchResponseGroup,
};
use crate::protocol::txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};

/// One call of `expire` stops after this many timers or records, to let other work run.
const EXPIRE_STEPS: usize = 256;

/// The state machine of one partition of `__consumer_offsets`. Its host must:
///
/// 1. Feed the partition's records to [`replay`](Self::replay), then call [`loaded`](Self::loaded)
///    and [`forget_deleted_topics`](Self::forget_deleted_topics).
/// 2. Call a `handle_*` for each request, and [`expire`](Self::expire) at
///    [`next_deadline`](Self::next_deadline).
/// 3. After each call, [`drain`](Self::drain) and append the records. State changes before its
///    records are durable, so every reply, returned or drained, waits for all records so far.
/// 4. If an append fails, drop the coordinator, refuse the requests that wait, and load a new one.
pub struct Coordinator {
    groups: GroupTable,
    effects: Effects,
}

impl Coordinator {
    /// Member ids are made from `seed`, so it must differ at every load.
    pub fn new(settings: Settings, budget: Budget, seed: u64) -> Self {
        Self { groups: GroupTable::default(), effects: Effects::new(settings, budget, seed) }
    }

    /// Loads one record. One of an unknown type is skipped.
    pub fn replay(&mut self, key: &Bytes, value: Option<&Bytes>) -> Result<(), ReplayError> {
        if let Some(change) = Change::decode(key, value)? {
            self.groups.apply(&change, &mut self.effects);
        }
        Ok(())
    }

    /// Loads one record of a transaction.
    pub fn replay_pending(
        &mut self,
        producer_id: i64,
        key: &Bytes,
        value: Option<&Bytes>,
    ) -> Result<(), ReplayError> {
        if let Some(Change::Offset(key, Some(value))) = Change::decode(key, value)? {
            self.groups.add_pending(producer_id, &key, &value, &mut self.effects);
        }
        Ok(())
    }

    /// Takes note of a marker that is in the log, whether it is being loaded or is new.
    pub fn end_transaction(&mut self, producer_id: i64, committed: bool) {
        self.groups.end_transaction(producer_id, committed);
    }

    /// Ends loading. Every member gets a whole session in which to find this coordinator.
    pub fn loaded(&mut self, now: Time) {
        self.effects.now = now;
        self.groups.resume(&mut self.effects);
    }

    /// Deletes the offsets of topics that are gone or have a new id. Call it after loading and
    /// after a topic is deleted, with a view no older than any that a commit was checked against.
    pub fn forget_deleted_topics(&mut self, topics: &dyn Topics) {
        self.groups.forget_deleted_topics(topics, &mut self.effects);
    }

    /// Takes up changed settings. They hold from the next request or timer on.
    pub fn configure(&mut self, settings: &Settings) {
        if self.effects.settings != *settings {
            self.effects.settings = settings.clone();
        }
    }

    pub fn drain(&mut self) -> Output {
        self.effects.budget.release_reserved();
        mem::take(&mut self.effects.output)
    }

    /// When to call `expire`, in the milliseconds of [`Time::monotonic_ms`].
    pub fn next_deadline(&self) -> Option<u64> {
        self.effects.timers.next_deadline_ms()
    }

    /// Acts on a bounded number of the deadlines up to and including `now`. If more are due,
    /// `next_deadline` stays in the past.
    pub fn expire(&mut self, topics: &dyn Topics, now: Time) {
        self.effects.now = now;
        for _ in 0..EXPIRE_STEPS {
            let effects = &mut self.effects;
            let Some(timer) = effects.timers.pop_due(now.monotonic_ms) else { return };
            let membership = self.groups.membership_mut(&timer.group_id);
            let membership = membership.expect("a group's timers end with it");
            match (timer.kind, membership) {
                (TimerKind::Retention, _) => self.groups.check_retention(&timer.group_id, effects),
                (TimerKind::Session(id), Classic(group)) => group.check_session(&id, effects),
                (TimerKind::PendingMember(id), Classic(group)) => {
                    group.abandon_pending(&id, effects)
                }
                (TimerKind::Rebalance, Classic(group)) => group.end_wait(effects),
                (TimerKind::Session(id), Consumer(group)) => {
                    group.check_session(&id, effects);
                    self.groups.downgrade_if_due(&timer.group_id, topics, effects);
                }
                (_, Consumer(_)) => unreachable!("a classic group's timers end with it"),
            }
            if self.effects.output.records.len() >= EXPIRE_STEPS {
                return;
            }
        }
    }

    /// Stores all of the request's valid offsets, or none.
    pub fn handle_offset_commit(
        &mut self,
        request: &OffsetCommitRequest,
        context: Context<'_>,
        now: Time,
    ) -> OffsetCommitResponse {
        self.effects.now = now;
        let commit = OffsetCommit::new(request, context, None);
        let membership = self.groups.membership_mut(&request.group_id);
        let verdict = commit.check_committer(membership, &mut self.effects);
        commit.store(verdict, &mut self.groups, &mut self.effects)
    }

    /// Likewise, but the offsets count only once the sender's transaction commits. `verdict` says
    /// whether this coordinator's partition is in that transaction.
    pub fn handle_txn_offset_commit(
        &mut self,
        request: &TxnOffsetCommitRequest,
        context: Context<'_>,
        verdict: Result<(), ErrorCode>,
        now: Time,
    ) -> TxnOffsetCommitResponse {
        self.effects.now = now;
        let (plain, has_ids) = (plain_request(request), context.version >= 6);
        let context = Context { version: if has_ids { 10 } else { 9 }, ..context };
        let producer = Some((request.producer_id, request.producer_epoch));
        let commit = OffsetCommit::new(&plain, context, producer);
        let membership = self.groups.membership(&plain.group_id);
        let checked = || match commit.check_transactional_committer(membership) {
            Err(ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::STALE_MEMBER_EPOCH) if !has_ids => {
                Err(ErrorCode::ILLEGAL_GENERATION)
            }
            other => other,
        };
        let verdict = verdict.and_then(|()| checked());
        let topics = commit.store(verdict, &mut self.groups, &mut self.effects).topics;
        let mut codes = topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.error_code);
        answer_each(request, || codes.next().expect("each partition has been answered"))
    }

    /// Answers versions up to 7.
    pub fn handle_offset_fetch(
        &self,
        request: &OffsetFetchRequest,
        context: Context<'_>,
    ) -> OffsetFetchResponse {
        fetch::fetch_single(self.groups.get(&request.group_id), request, context)
    }

    /// Answers for one group of a request of version 8 or later.
    pub fn handle_offset_fetch_group(
        &self,
        request: &OffsetFetchRequestGroup,
        context: Context<'_>,
    ) -> OffsetFetchResponseGroup {
        fetch::fetch_group(self.groups.get(&request.group_id), request, context)
    }

    /// Takes out of an answer the offsets that an open transaction may yet change.
    pub fn withhold_unstable(&self, response: &mut OffsetFetchResponseGroup, topics: &dyn Topics) {
        if let Some(group) = self.groups.get(&response.group_id) {
            fetch::withhold_unstable(group.pending(), response, topics);
        }
    }
}

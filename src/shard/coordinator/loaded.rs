//! A coordinator that is in service: what its handlers are given, and the writing of its records.

use std::rc::{Rc, Weak};
use std::time::Duration;

use slab::Slab;

use crate::group::{self, Record, Reply, Time, Token};
use crate::io::LocalFuture;
use crate::io::sync::Promise;
use crate::metadata::Image;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{BatchBuilder, Compression};
use crate::shard::partitions::LeaderLog;
use crate::shard::replica::Pending;
use crate::storage::{self, Store};

/// A run of tombstones is cut into batches of about this size.
const BATCH_BYTES: usize = 1 << 20;

/// What a handler is given while it has a coordinator to itself.
pub struct CoordinatorAccess<'a, M = group::Coordinator> {
    /// The records of its changes are appended when the handler returns.
    pub coordinator: &'a mut M,
    /// The metadata in force.
    pub topics: &'a Image,
    /// When the handler began.
    pub now: Time,
    pub(in crate::shard) leader: &'a LeaderLog,
    /// A handler that appends to the log itself must move this on.
    pub(in crate::shard) written: &'a mut Pending,
    parked: &'a mut Slab<Rc<Answer<Reply>>>,
}

/// A value, and what must be committed, by when, before it is told.
pub type Answer<T> = Promise<Result<(T, Barrier), ErrorCode>>;

/// What an answer waits for.
#[derive(Clone, Default)]
pub struct Barrier {
    /// What must be committed, and by when.
    pub pending: Pending,
    pub deadline: Duration,
    /// Set if the handler wrote. The answer then waits for room in the journal, which slows the writer.
    pub written_to: Option<Rc<Store>>,
}

impl<M> CoordinatorAccess<'_, M> {
    /// Refuses a change that could not be committed as things stand. Once appended, it would hold
    /// up every later answer, and take effect when the replicas are back.
    pub fn check_in_sync(&self) -> Result<(), ErrorCode> {
        self.leader.check_in_sync().map_err(|error| refusal(&error))
    }
}

impl CoordinatorAccess<'_> {
    /// Runs a handler that may park its request. The future gives the reply either way.
    pub fn park(
        &mut self,
        handle: impl FnOnce(&mut group::Coordinator, Token) -> Option<Reply>,
    ) -> LocalFuture<Result<Reply, ErrorCode>> {
        let answer = Promise::new();
        let key = self.parked.insert(answer.clone());
        if let Some(reply) = handle(self.coordinator, Token(key as u64)) {
            self.parked.remove(key).fulfil(Ok((reply, Barrier::default())));
        }
        Box::pin(when_committed(answer))
    }
}

/// Gives the answer once everything that led to it is committed.
pub async fn when_committed<T>(answer: Rc<Answer<T>>) -> Result<T, ErrorCode> {
    let (value, Barrier { pending, deadline, written_to }) = answer.take().await?;
    pending.committed(deadline).await.map_err(|error| refusal(&error))?;
    if let Some(store) = written_to {
        store.appender().journal_room(deadline).await;
    }
    Ok(value)
}

fn refusal(error: &ApiError) -> ErrorCode {
    match error.code {
        ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
        _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    }
}

/// A coordinator that has replayed its log, with that log.
pub struct Loaded<M> {
    coordinator: M,
    leader: LeaderLog,
    /// All of the log so far.
    written: Pending,
    /// Work on this coordinator's behalf ends when this is dropped.
    life: Rc<()>,
    parked: Slab<Rc<Answer<Reply>>>,
}

impl<M> Loaded<M> {
    pub(super) fn new(coordinator: M, leader: LeaderLog) -> Box<Self> {
        // An earlier leader's last records may not be committed yet.
        let written = leader.pending(leader.log.pending_commit(), leader.log.state().end);
        Box::new(Self { coordinator, leader, written, life: Rc::new(()), parked: Slab::new() })
    }

    pub fn coordinator(&self) -> &M {
        &self.coordinator
    }

    pub fn coordinator_mut(&mut self) -> &mut M {
        &mut self.coordinator
    }

    pub fn leader_log(&self) -> &LeaderLog {
        &self.leader
    }

    /// All of the log so far.
    pub fn written(&self) -> Pending {
        self.written.clone()
    }

    /// It can be upgraded for as long as this coordinator is in service.
    pub fn life(&self) -> Weak<()> {
        Rc::downgrade(&self.life)
    }

    pub(super) fn access<'a>(
        &'a mut self,
        topics: &'a Image,
        now: Time,
    ) -> CoordinatorAccess<'a, M> {
        let Self { coordinator, leader, written, parked, .. } = self;
        CoordinatorAccess { coordinator, topics, now, leader, written, parked }
    }

    pub(super) fn answer_parked(&mut self, Token(key): Token, reply: Reply, barrier: Barrier) {
        self.parked.remove(key as usize).fulfil(Ok((reply, barrier)));
    }

    pub(super) fn fail_parked(&mut self, code: ErrorCode) {
        self.parked.drain().for_each(|answer| answer.fulfil(Err(code)));
    }

    /// Appends the records. They are committed when [`Loaded::written`] is.
    pub(super) fn write(
        &mut self,
        records: &[Record],
        producer: Option<(i64, i16)>,
        now_ms: i64,
    ) -> storage::Result<()> {
        let LeaderLog { store, log, .. } = &self.leader;
        let mut records = records.iter().peekable();
        while records.peek().is_some() {
            let mut batch = BatchBuilder::new(Compression::None);
            if let Some((id, epoch)) = producer {
                let state = log.state();
                let known = state.producers.get(id).filter(|known| known.epoch == epoch);
                let sequence = known.map_or(0, |known| known.next_sequence.max(0));
                batch = batch.producer(id, epoch, sequence).transactional();
            }
            for record @ Record { key, value } in records.by_ref() {
                batch.push(now_ms, Some(key), value.as_deref(), &[]);
                if record.may_end_batch() && batch.size() >= BATCH_BYTES {
                    break;
                }
            }
            let commit = store
                .appender()
                .append(log, batch.finish(), self.leader.append_context(now_ms))?
                .commit;
            self.written = self.leader.pending(commit, log.state().end);
        }
        log.check()
    }
}

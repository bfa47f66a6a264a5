//! What a producer may do with its transactional id, in each state.
//!
//! While an id's markers are being written, every request gets CONCURRENT_TRANSACTIONS.

use super::coordinator::{Coordinator, ID_BYTES, PARTITION_BYTES, TOPIC_BYTES};
use super::records::{
    COMPLETE_ABORT, COMPLETE_COMMIT, EMPTY, ONGOING, PREPARE_ABORT, PREPARE_COMMIT, State,
};
use crate::group::{Claimant, Time};
use crate::protocol::{ErrorCode, Str};

/// The last epoch that a producer is given. One more is left for its last marker.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// The request has changed nothing, and is to be made again after
/// [`Coordinator::supply_producer_id`]. Clients wait and try again on this code.
pub const NEEDS_PRODUCER_ID: ErrorCode = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;

/// A producer's id and epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub id: i64,
    pub epoch: i16,
}

/// How a producer ends its transaction.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub committed: bool,
    /// Whether it takes a new epoch for the next one, as under `transaction.version` 2.
    pub raises_epoch: bool,
}

impl State {
    /// What the producer is to go on with.
    fn identity(&self) -> Identity {
        match self.next_producer_id {
            ..0 => Identity { id: self.producer_id, epoch: self.epoch },
            id => Identity { id, epoch: 0 },
        }
    }

    fn check(&self, sender: Identity) -> Result<(), ErrorCode> {
        match sender {
            Identity { id, .. } if id != self.producer_id => {
                Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
            }
            Identity { epoch, .. } if epoch != self.epoch || epoch > LAST_EPOCH => {
                Err(ErrorCode::PRODUCER_FENCED)
            }
            _ => Ok(()),
        }
    }

    /// Whether the sender is one step behind, as it is if it has missed an answer.
    fn follows(&self, sender: Identity) -> bool {
        let has_rotated = self.epoch == 0 && sender.id == self.previous_producer_id;
        let is_own = if has_rotated {
            sender.epoch >= LAST_EPOCH
        } else {
            sender.id == self.producer_id && sender.epoch < self.epoch
        };
        is_own && sender.epoch >= 0 && sender.epoch == self.last_epoch
    }

    fn rotate(&mut self, producer_id: i64) {
        (self.previous_producer_id, self.next_producer_id) = (self.producer_id, -1);
        (self.producer_id, self.epoch) = (producer_id, 0);
    }

    fn prepare(&mut self, end: End) {
        self.status = if end.committed { PREPARE_COMMIT } else { PREPARE_ABORT };
        self.transaction_version =
            if end.raises_epoch { super::records::RAISES_EPOCH_VERSION } else { 0 };
        if end.raises_epoch {
            (self.last_epoch, self.epoch) = (self.epoch, self.epoch.saturating_add(1));
        }
    }
}

impl Coordinator {
    fn state(&self, id: &str) -> Result<&State, ErrorCode> {
        match self.entries.get(id) {
            _ if id.is_empty() => Err(ErrorCode::INVALID_REQUEST),
            None => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
            Some(entry) if entry.state.is_ending() => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            Some(entry) => Ok(&entry.state),
        }
    }

    fn new_producer_id(&mut self) -> Result<i64, ErrorCode> {
        self.spare_producer_id.take().ok_or(NEEDS_PRODUCER_ID)
    }

    /// Gives the id to a new producer, or a new epoch to the `sender` that has it. An open
    /// transaction is aborted first.
    pub fn init(
        &mut self,
        id: &Str,
        timeout_ms: i32,
        sender: Option<Identity>,
        now: Time,
    ) -> Result<Identity, ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        if !(1..=self.settings.max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
        }
        if !self.entries.contains_key(id) {
            self.admit(id, ID_BYTES + id.len(), Claimant::Newcomer, now)?;
            let producer_id = self.new_producer_id()?;
            self.insert(id, State { producer_id, timeout_ms, ..State::default() });
            self.update(id, now, |_| ());
            return Ok(Identity { id: producer_id, epoch: 0 });
        }
        let state = self.state(id)?;
        let is_repeat = sender.is_some_and(|it| state.follows(it)) && state.status != ONGOING;
        if sender.is_some_and(|sender| !is_repeat && state.check(sender).is_err()) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        if state.status == ONGOING {
            self.fence(id, now);
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        }
        let epoch = state.epoch.saturating_add((!is_repeat).into());
        let successor = (epoch > LAST_EPOCH).then(|| self.new_producer_id()).transpose()?;
        self.update(id, now, |state| {
            (state.epoch, state.last_epoch) = (epoch, sender.map_or(-1, |sender| sender.epoch));
            (state.status, state.timeout_ms, state.started_unix_ms) = (EMPTY, timeout_ms, -1);
            successor.into_iter().for_each(|successor| state.rotate(successor));
        });
        Ok(self.entries[id].state.identity())
    }

    /// Aborts the open transaction under an epoch that its producer does not have.
    pub(super) fn fence(&mut self, id: &str, now: Time) {
        self.update(id, now, |state| state.prepare(End { committed: false, raises_epoch: true }));
    }

    /// Adds partitions that exist to the sender's transaction, which begins if it has not.
    pub fn add(
        &mut self,
        id: &Str,
        sender: Identity,
        partitions: &[(Str, i32)],
        now: Time,
    ) -> Result<(), ErrorCode> {
        let state = self.state(id)?;
        state.check(sender)?;
        let mut new: Vec<_> =
            partitions.iter().filter(|(topic, index)| !state.has(topic, *index)).collect();
        if new.is_empty() && state.status == ONGOING {
            return Ok(());
        }
        new.sort_unstable();
        new.dedup();
        let topics = new.chunk_by(|a, b| a.0 == b.0).map(|run| TOPIC_BYTES + run[0].0.len());
        self.admit(
            id,
            topics.sum::<usize>() + PARTITION_BYTES * new.len(),
            Claimant::Resident,
            now,
        )?;
        self.update(id, now, |state| {
            if state.status != ONGOING {
                (state.status, state.started_unix_ms) = (ONGOING, now.unix_ms);
            }
            state.add(&new);
        });
        Ok(())
    }

    /// Whether each partition is in the sender's open transaction.
    pub fn verify(
        &self,
        id: &str,
        sender: Identity,
        partitions: &[(Str, i32)],
    ) -> Result<Vec<bool>, ErrorCode> {
        let state = self.state(id)?;
        state.check(sender)?;
        Ok(partitions.iter().map(|(topic, index)| state.has(topic, *index)).collect())
    }

    /// Decides the sender's transaction, and gives what the sender is to go on with.
    pub fn end(
        &mut self,
        id: &Str,
        sender: Identity,
        end: End,
        now: Time,
    ) -> Result<Identity, ErrorCode> {
        let state = self.state(id)?;
        let is_complete = matches!(state.status, COMPLETE_COMMIT | COMPLETE_ABORT);
        let has_ended = match end.raises_epoch {
            true if is_complete && state.follows(sender) => true,
            raises_epoch => state.check(sender).map(|()| is_complete && !raises_epoch)?,
        };
        if has_ended {
            if end.committed != (state.status == COMPLETE_COMMIT) {
                return Err(ErrorCode::INVALID_TXN_STATE);
            }
            // A timeout has used up the last epoch.
            if state.epoch > LAST_EPOCH {
                let successor = self.new_producer_id()?;
                self.update(id, now, |state| state.rotate(successor));
            }
            return Ok(self.entries[id].state.identity());
        }
        // A producer that cannot tell whether its first write began a transaction may abort.
        let was_open = state.status == ONGOING;
        if !was_open && (end.committed || !end.raises_epoch) {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        let rotates = end.raises_epoch && state.epoch == LAST_EPOCH;
        let successor = rotates.then(|| self.new_producer_id()).transpose()?;
        self.update(id, now, |state| {
            state.prepare(end);
            state.next_producer_id = successor.unwrap_or(-1);
            if !was_open {
                state.started_unix_ms = now.unix_ms;
            }
        });
        Ok(self.entries[id].state.identity())
    }

    /// Takes note that every marker of the id's delivery is committed.
    pub fn complete(&mut self, id: &str, now: Time) {
        assert!(self.is_ending(id), "{id:?} has completed a transaction that was not decided");
        self.update(id, now, |state| {
            state.status =
                if state.status == PREPARE_COMMIT { COMPLETE_COMMIT } else { COMPLETE_ABORT };
            state.topics = Some(Vec::new());
            if state.next_producer_id >= 0 {
                state.rotate(state.next_producer_id);
            }
        });
    }
}

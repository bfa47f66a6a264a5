//! Raft's view of the log, served from memory: the recent entries, and the image for a member that
//! needs older ones.

use std::collections::VecDeque;

use raft::prelude::{ConfState, Entry, HardState, Snapshot};
use raft::{Error, GetEntriesContext, RaftState, Storage, StorageError};

use super::convert;
use crate::quorum::log::State;

/// Applied entries are kept up to both of these, so that a short absence needs no snapshot.
const KEPT_ENTRIES: usize = 256;
const KEPT_BYTES: usize = 1 << 20;

/// The Raft log as the engine reads it.
pub struct Memory {
    /// What is on disk. The entries may be ahead of it.
    pub durable: State,
    /// The index and term of the entry before the first.
    pub base: (u64, u64),
    entries: VecDeque<Entry>,
}

impl Memory {
    pub fn new(durable: State) -> Self {
        let entries = durable.uncommitted.iter().map(convert::raft_entry).collect();
        Self { base: (durable.ballot.commit, durable.commit_term), entries, durable }
    }

    pub fn restart(&mut self, base: (u64, u64)) {
        self.base = base;
        self.entries.clear();
    }

    pub fn append(&mut self, entries: &[Entry]) {
        if let Some(first) = entries.first() {
            self.entries.truncate((first.index - self.base.0 - 1) as usize);
            self.entries.extend(entries.iter().cloned());
        }
    }

    pub fn compact(&mut self, applied: u64) {
        let mut bytes: usize = self.entries.iter().map(|entry| entry.context.len()).sum();
        while (self.entries.len() > KEPT_ENTRIES || bytes > KEPT_BYTES)
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.index < applied)
        {
            bytes -= entry.context.len();
            self.base = (entry.index, entry.term);
        }
    }

    fn last(&self) -> u64 {
        self.base.0 + self.entries.len() as u64
    }
}

impl Storage for Memory {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let State { ballot, image, .. } = &self.durable;
        let (term, vote, commit) = (ballot.term, ballot.vote, ballot.commit);
        let mut group = ConfState::default();
        for member in image.members() {
            if member.is_voter { &mut group.voters } else { &mut group.learners }.push(member.id);
        }
        Ok(RaftState::new(HardState { term, vote, commit, ..Default::default() }, group))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let first = low.checked_sub(self.base.0 + 1).ok_or(StorageError::Compacted)?;
        let mut entries =
            self.entries.range(first as usize..(first + high - low) as usize).cloned().collect();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.checked_sub(self.base.0).ok_or(StorageError::Compacted)? {
            0 => Ok(self.base.1),
            after => {
                Ok(self.entries.get(after as usize - 1).ok_or(StorageError::Unavailable)?.term)
            }
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, least_index: u64, _: u64) -> raft::Result<Snapshot> {
        if self.durable.ballot.commit < least_index.max(self.base.0) {
            return Err(Error::Store(StorageError::SnapshotTemporarilyUnavailable));
        }
        Ok(convert::raft_snapshot(self.durable.snapshot()))
    }
}

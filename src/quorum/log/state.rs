//! What the metadata log holds: a Raft member's promises, the image as of the last committed entry,
//! and the entries after it. It is a fold over updates, live and in replay.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::metadata::{Image, Member, record};
use crate::protocol::peer::{Entry, Snapshot};
use crate::protocol::{Message, Version, messages};

const VERSION: Version = Version::flexible(0);

messages! {
    pub struct Ballot {
        /// This node's id in Raft.
        member_id: u64,
        term: u64,
        vote: u64,
        /// It is durable before anything acts on the entries up to it, so a start never finds the
        /// drives ahead of the metadata.
        commit: u64,
        /// The registration under which the broker last stopped cleanly.
        stopped_epoch: i64 = -1,
        /// A registration whose acknowledged writes the drives may not all have.
        doubted_epoch: i64 [0.., tag 0] = -1,
    }

    /// One write, which a crash keeps wholly or not at all.
    pub struct Update {
        ballot: Ballot,
        /// It replaces the image and every entry.
        snapshot: Option<Snapshot>,
        /// They replace any that have their indexes or later ones.
        entries: Vec<Entry>,
    }
}

/// What the log's updates add up to.
#[derive(Clone)]
pub struct State {
    pub ballot: Ballot,
    /// As of `ballot.commit`, an entry of `commit_term`.
    pub image: Image,
    pub commit_term: u64,
    pub uncommitted: VecDeque<Entry>,
}

/// The index of each committed entry that changed the members, with the members after it.
pub type MemberChanges = Vec<(u64, Vec<Member>)>;

impl Update {
    pub(super) fn encode(&self) -> Bytes {
        self.to_bytes(VERSION)
    }

    pub(super) fn decode(bytes: &Bytes) -> Result<Self, String> {
        Self::from_bytes(bytes, VERSION).map_err(|error| format!("an entry is malformed: {error}"))
    }
}

impl State {
    pub(super) fn new(image: Image) -> Self {
        Self { ballot: Ballot::default(), image, commit_term: 0, uncommitted: VecDeque::new() }
    }

    /// After an error the state is fit for nothing.
    pub(super) fn apply(&mut self, update: &Update) -> Result<MemberChanges, String> {
        let mut applied = self.ballot.commit;
        if let Some(snapshot) = &update.snapshot {
            (applied, self.commit_term) = (snapshot.index, snapshot.term);
            self.image = self.image.emptied();
            self.uncommitted.clear();
            self.take_records(&snapshot.records)?;
        }
        for entry in &update.entries {
            let kept = entry.index.checked_sub(applied.saturating_add(1));
            let kept = kept.filter(|kept| *kept <= self.uncommitted.len() as u64);
            self.uncommitted.truncate(kept.ok_or("an entry is out of order")? as usize);
            self.uncommitted.push_back(entry.clone());
        }
        let mut changes = MemberChanges::new();
        for _ in 0..update.ballot.commit.checked_sub(applied).ok_or("a commit is taken back")? {
            let entry = self.uncommitted.pop_front().ok_or("a committed entry is missing")?;
            self.take_records(&entry.records)?;
            self.commit_term = entry.term;
            changes.extend(
                entry.changes_members.then(|| (entry.index, self.image.members().to_vec())),
            );
        }
        self.ballot = update.ballot.clone();
        Ok(changes)
    }

    fn take_records(&mut self, packed: &Bytes) -> Result<(), String> {
        record::unpack(packed.clone()).try_for_each(|record| {
            let record = record.map_err(|error| error.to_string())?;
            self.image.apply(&record).map_err(|error| error.to_string())
        })
    }

    pub fn snapshot(&self) -> Snapshot {
        let ids = |voters| {
            let members = self.image.members().iter().filter(|member| member.is_voter == voters);
            members.map(|member| member.id).collect()
        };
        Snapshot {
            term: self.commit_term,
            index: self.ballot.commit,
            voters: ids(true),
            learners: ids(false),
            records: record::pack(&self.image.snapshot()),
        }
    }

    /// The update that turns any state into this one.
    pub(super) fn whole(&self) -> Update {
        let (ballot, entries) = (self.ballot.clone(), self.uncommitted.iter().cloned().collect());
        Update { ballot, snapshot: Some(self.snapshot()), entries }
    }
}

//! TiKV's Raft behind our own types. Nothing outside this module names the crate.
//!
//! It does no I/O. After any input, call [`Engine::poll`] until it gives nothing: send what it says
//! to send, make its writes durable in order, and tell [`Engine::written`] of each.

mod convert;
mod memory;

use raft::prelude::{ConfChange, ConfChangeType, Message, MessageType};
use raft::{Config, RawNode, SnapshotStatus, StateRole};

use self::memory::Memory;
use crate::metadata::Member;
use crate::protocol::peer::{Entry, RaftMessage};
use crate::quorum::log::{Ballot, MemberChanges, State, Update};

const HEARTBEAT_TICKS: usize = 2;
/// For this long after hearing a leader, a member grants no vote. A leader that has not heard a
/// majority for this long steps down.
const LEASE_TICKS: usize = 14;
/// It is fixed, so that the engine draws no random number. The host varies the length of a tick.
pub const ELECTION_TICKS: usize = 20;

/// One member's Raft state machine. It does no I/O and reads no clock.
pub struct Engine {
    node: RawNode<Memory>,
    /// The ballot of the newest write, which may not be durable yet.
    ballot: Ballot,
}

/// What must be durable before the engine's next messages may be sent.
pub struct Write {
    /// `None` if only the writes before it are waited for.
    pub update: Option<Update>,
    number: u64,
    /// They promise what is being written, so they wait for it.
    then_send: Vec<RaftMessage>,
}

/// The leader counts on entries that this member no longer has.
pub struct Amnesia;

impl Engine {
    pub fn new(durable: State) -> Self {
        let ballot = durable.ballot.clone();
        let config = Config {
            id: ballot.member_id,
            applied: ballot.commit,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: LEASE_TICKS,
            min_election_tick: ELECTION_TICKS,
            max_election_tick: ELECTION_TICKS + 1,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: 1 << 20,
            max_inflight_msgs: 16,
            max_uncommitted_size: 64 << 20,
            max_committed_size_per_ready: 64 << 20,
            ..Config::default()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let node = RawNode::new(&config, Memory::new(durable), &logger);
        Self {
            node: node.expect("the settings are constants, and the members have been committed"),
            ballot,
        }
    }

    pub fn durable(&self) -> &State {
        &self.node.store().durable
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub fn leader(&self) -> Option<u64> {
        Some(self.node.raft.leader_id).filter(|id| *id != raft::INVALID_ID)
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub fn is_sole_voter(&self) -> bool {
        let voters = self.node.raft.prs().conf().voters();
        voters.contains(self.ballot.member_id) && voters.ids().len() == 1
    }

    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    /// Whether it leads and the image has every entry, the one that opened its term among them.
    pub fn has_applied_all(&self) -> bool {
        let log = &self.node.raft.raft_log;
        self.is_leader() && log.applied == log.last_index()
    }

    /// The last entry that a member is known to have.
    pub fn matched(&self, member: u64) -> u64 {
        self.node.raft.prs().get(member).map_or(0, |progress| progress.matched)
    }

    pub fn tick(&mut self) {
        self.node.tick();
    }

    pub fn campaign(&mut self) {
        // It fails only for a member that cannot win.
        let _ = self.node.campaign();
    }

    pub fn hand_over(&mut self, member: u64) {
        self.node.transfer_leader(member);
    }

    pub fn step(&mut self, message: RaftMessage) -> Result<(), Amnesia> {
        let own = |message: &Message| message.to == self.ballot.member_id;
        let Some(message) = convert::raft_message(message).filter(own) else { return Ok(()) };
        let is_current =
            message.msg_type == MessageType::MsgHeartbeat && message.term >= self.term();
        if is_current && message.commit > self.last_index() {
            return Err(Amnesia);
        }
        // It refuses only a stranger's answer.
        let _ = self.node.step(message);
        Ok(())
    }

    /// Whether the entries were taken. Their terms and indexes are the engine's to set.
    pub fn propose(&mut self, entries: &[Entry]) -> bool {
        let entries = entries.iter().map(convert::raft_entry).collect();
        let (msg_type, from) = (MessageType::MsgPropose, self.ballot.member_id);
        self.is_leader()
            && self.node.step(Message { msg_type, from, entries, ..Default::default() }).is_ok()
    }

    /// The messages to send now, and a write.
    pub fn poll(&mut self) -> Option<(Vec<RaftMessage>, Write)> {
        let mut ready = self.node.has_ready().then(|| self.node.ready())?;
        let snapshot = convert::own_snapshot(ready.snapshot());
        if let Some(snapshot) = &snapshot {
            self.node.mut_store().restart((snapshot.index, snapshot.term));
        }
        self.node.mut_store().append(ready.entries());
        let entries: Vec<_> = ready.entries().iter().map(convert::own_entry).collect();

        // What a sole voter writes is thereby committed, which saves it a second write.
        let (raft, alone) = (&self.node.raft, self.is_leader() && self.is_sole_voter());
        let commit =
            if alone { self.last_index() } else { raft.raft_log.committed }.max(self.ballot.commit);
        let ballot = Ballot { term: raft.term, vote: raft.vote, commit, ..self.ballot.clone() };
        let changed = std::mem::replace(&mut self.ballot, ballot.clone()) != ballot;
        let needed = changed || snapshot.is_some() || !entries.is_empty();

        // The answer to a heartbeat promises nothing, and a slow disk must not look like a death.
        let durable_term = self.durable().ballot.term;
        let (mut now, later): (Vec<_>, Vec<_>) = (ready.take_persisted_messages().into_iter())
            .partition(|it| {
                it.msg_type == MessageType::MsgHeartbeatResponse && it.term == durable_term
            });
        now.extend(ready.take_messages());
        let own = |messages: &[Message]| messages.iter().filter_map(convert::own_message).collect();
        let update = needed.then_some(Update { ballot, snapshot, entries });
        let write = Write { update, number: ready.number(), then_send: own(&later) };
        self.node.advance_append_async(ready);
        // If one is lost, the next probe of that member fails and another is sent.
        for sent in now.iter().filter(|message| message.msg_type == MessageType::MsgSnapshot) {
            self.node.report_snapshot(sent.to, SnapshotStatus::Finish);
        }
        Some((own(&now), write))
    }

    /// Takes what a write has led to, if it had an update, and gives the messages that waited.
    pub fn written(
        &mut self,
        write: Write,
        outcome: Option<(State, MemberChanges)>,
    ) -> Vec<RaftMessage> {
        self.node.on_persist_ready(write.number);
        if let Some((durable, changes)) = outcome {
            self.node.mut_store().durable = durable;
            // A snapshot that has come meanwhile has set the members already.
            let base = self.node.store().base.0;
            changes.iter().filter(|it| it.0 > base).for_each(|(_, members)| self.regroup(members));
        }
        let log = &self.node.raft.raft_log;
        let applied = self.durable().ballot.commit.min(log.committed).min(log.persisted);
        if applied > log.applied {
            self.node.advance_apply_to(applied);
            self.node.mut_store().compact(applied);
        }
        write.then_send
    }

    fn regroup(&mut self, members: &[Member]) {
        let group = self.node.raft.prs().conf().to_conf_state();
        let gone = group
            .voters
            .iter()
            .chain(&group.learners)
            .filter(|id| members.iter().all(|it| it.id != **id));
        let changed = members.iter().filter_map(|member| match member.is_voter {
            true if !group.voters.contains(&member.id) => {
                Some((member.id, ConfChangeType::AddNode))
            }
            false if !group.learners.contains(&member.id) => {
                Some((member.id, ConfChangeType::AddLearnerNode))
            }
            _ => None,
        });
        for (node_id, change_type) in
            changed.chain(gone.map(|id| (*id, ConfChangeType::RemoveNode)))
        {
            let change = ConfChange { change_type, node_id, ..Default::default() };
            self.node
                .apply_conf_change(&change)
                .expect("the controller changes one member at a time");
        }
    }
}

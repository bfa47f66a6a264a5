//! Between the engine's types and our own, which are what disks and peers get.
//!
//! An entry's records travel as its context and its data stays empty, so the engine never parses
//! protobuf that came from outside.

use raft::prelude::{Entry, EntryType, Message, MessageType, Snapshot};

use crate::protocol::peer;

/// The messages that pass between members. A kind on the wire is a place in this list.
const KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgTimeoutNow,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
];

pub fn raft_entry(entry: &peer::Entry) -> Entry {
    let entry_type =
        if entry.changes_members { EntryType::EntryConfChange } else { EntryType::EntryNormal };
    let (term, index, context) = (entry.term, entry.index, entry.records.clone());
    Entry { entry_type, term, index, context, ..Default::default() }
}

pub fn own_entry(entry: &Entry) -> peer::Entry {
    let changes_members = entry.entry_type == EntryType::EntryConfChange;
    peer::Entry {
        term: entry.term,
        index: entry.index,
        changes_members,
        records: entry.context.clone(),
    }
}

pub fn raft_snapshot(own: peer::Snapshot) -> Snapshot {
    let mut snapshot = Snapshot { data: own.records, ..Default::default() };
    let metadata = snapshot.mut_metadata();
    (metadata.term, metadata.index) = (own.term, own.index);
    metadata.mut_conf_state().voters = own.voters;
    metadata.mut_conf_state().learners = own.learners;
    snapshot
}

pub fn own_snapshot(snapshot: &Snapshot) -> Option<peer::Snapshot> {
    let metadata = snapshot.get_metadata();
    (!snapshot.is_empty()).then(|| peer::Snapshot {
        term: metadata.term,
        index: metadata.index,
        voters: metadata.get_conf_state().voters.clone(),
        learners: metadata.get_conf_state().learners.clone(),
        records: snapshot.data.clone(),
    })
}

/// `None` for a message that no member would send, on which the engine might panic.
pub fn raft_message(own: peer::RaftMessage) -> Option<Message> {
    let peer::RaftMessage {
        from,
        to,
        term,
        log_term,
        index,
        commit,
        commit_term,
        reject,
        reject_hint,
        ..
    } = own;
    let msg_type = *KINDS.get(usize::try_from(own.kind).ok()?)?;
    let mut steps = own.entries.iter().zip(1..);
    let sound = term > 0
        && steps.all(|(entry, step)| {
            index.checked_add(step) == Some(entry.index) && entry.term <= term
        })
        && own.snapshot.as_ref().is_some_and(|it| !it.voters.is_empty())
            == (msg_type == MessageType::MsgSnapshot);
    sound.then(|| Message {
        msg_type,
        from,
        to,
        term,
        log_term,
        index,
        commit,
        commit_term,
        reject,
        reject_hint,
        entries: own.entries.iter().map(raft_entry).collect(),
        snapshot: own.snapshot.map(raft_snapshot).into(),
        context: own.context,
        ..Default::default()
    })
}

pub fn own_message(message: &Message) -> Option<peer::RaftMessage> {
    let Message {
        from, to, term, log_term, index, commit, commit_term, reject, reject_hint, ..
    } = *message;
    Some(peer::RaftMessage {
        kind: KINDS.iter().position(|kind| *kind == message.msg_type)? as i8,
        from,
        to,
        term,
        log_term,
        index,
        commit,
        commit_term,
        reject,
        reject_hint,
        context: message.context.clone(),
        entries: message.entries.iter().map(own_entry).collect(),
        snapshot: own_snapshot(message.get_snapshot()),
        incarnation: 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The engine parses an entry's data with a protobuf that recurses without bound on groups.
    #[test]
    fn nothing_from_a_peer_reaches_the_field_that_is_parsed() {
        let nested_groups = bytes::Bytes::from(vec![0x0b; 1 << 20]);
        let entry =
            peer::Entry { term: 1, index: 1, changes_members: true, records: nested_groups };
        let sent = peer::RaftMessage { term: 1, entries: vec![entry], ..Default::default() };
        let message = raft_message(sent.clone()).unwrap();
        assert!(message.entries[0].data.is_empty());
        assert_eq!(own_message(&message), Some(sent));
        assert!(!KINDS.contains(&MessageType::MsgPropose));
    }
}

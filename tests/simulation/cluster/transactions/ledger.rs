//! What is known of every transaction that was begun. A record names its transaction.

use std::collections::BTreeMap;

use corelog::storage::LogId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// No commit has been sent, or the only one has been refused.
    Uncommitted,
    InDoubt,
    /// The producer has been told so, or some of it has been read.
    Committed,
}

/// A transaction's number, and the record's own within it.
pub type Entry = (usize, u8);

pub struct Transaction {
    pub id: &'static str,
    pub fate: Fate,
    /// Whether its offset commit has been acknowledged.
    pub has_offset: bool,
}

#[derive(Default)]
pub struct Ledger {
    pub transactions: Vec<Transaction>,
    /// The records that have been acknowledged. A commit is sent only if all of its own have been.
    pub written: BTreeMap<(LogId, i64), Entry>,
}

pub fn key_of((transaction, record): Entry) -> u8 {
    (transaction + usize::from(record)) as u8 % 5
}

impl Ledger {
    pub fn begin(&mut self, id: &'static str) -> usize {
        self.transactions.push(Transaction { id, fate: Fate::Uncommitted, has_offset: false });
        self.transactions.len() - 1
    }

    pub fn note_written(&mut self, log: LogId, offset: i64, entry: Entry) {
        let known = self.written.insert((log, offset), entry);
        assert!(known.is_none_or(|it| it == entry), "{offset} has held {known:?} and {entry:?}");
    }

    /// Takes note that a reader has been shown something of the transaction.
    pub fn note_seen(&mut self, number: usize) {
        let fate = std::mem::replace(&mut self.transactions[number].fate, Fate::Committed);
        assert_ne!(fate, Fate::Uncommitted, "an aborted read of transaction {number}");
    }

    pub fn note_read(&mut self, log: LogId, records: &BTreeMap<i64, Entry>) {
        for (offset, entry) in records {
            self.note_seen(entry.0);
            assert_eq!(
                self.written.get(&(log, *offset)),
                Some(entry),
                "a stray record at {offset}"
            );
        }
    }

    /// The records within `from..to` that every reader must be shown.
    pub fn committed(&self, log: LogId, from: i64, to: i64) -> BTreeMap<i64, Entry> {
        let within = self.written.range((log, from)..(log, to.max(from)));
        let committed =
            within.filter(|(_, entry)| self.transactions[entry.0].fate == Fate::Committed);
        committed.map(|((_, offset), entry)| (*offset, *entry)).collect()
    }
}

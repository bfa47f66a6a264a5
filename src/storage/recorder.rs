//! Where logs meet the journal: every batch and every change becomes an entry here.

use std::cell::Cell;
use std::rc::Rc;

use bytes::BytesMut;

use super::commit::Commit;
use super::entry::{ENTRY_PREFIX_BYTES, kind, prefix};
use super::format::address::Address;
use super::format::stored::Stored;
use super::journal::Journal;
use super::local::{LocalLog, LogTable};
use super::log::{Change, Log};
use super::segment::SegmentWriter;
use crate::record::{Batch, Offset};

/// What a frame holds of one log.
pub struct LogShare {
    pub log: Rc<LocalLog>,
    /// The offset after its last batch there.
    pub end: Offset,
    pub bytes: usize,
}

/// A store's journal, which says with each durable frame which logs it has advanced.
pub type LogJournal = Journal<Vec<LogShare>>;

/// Turns what happens to logs into journal entries. Nothing is durable when a method returns.
pub struct Recorder {
    journal: Rc<LogJournal>,
    logs: Rc<LogTable>,
    /// The batches that wait for a direct write, and so have no entry yet.
    staged_bytes: Cell<usize>,
}

impl Recorder {
    /// For the logs of one store.
    pub fn new(journal: &Rc<LogJournal>, logs: &Rc<LogTable>) -> Rc<Self> {
        Rc::new(Self { journal: journal.clone(), logs: logs.clone(), staged_bytes: Cell::new(0) })
    }

    /// The journal that it writes to.
    pub fn journal(&self) -> &LogJournal {
        &self.journal
    }

    /// Applies a change and journals it. It is durable when the commit is.
    pub fn record(&self, log: &Log, change: Change) -> Commit {
        self.apply(log, &change);
        self.journal.commit_now()
    }

    /// Journals the log's first entry, unless it has one. It is durable with the next commit.
    pub fn ensure_created(&self, log: &Log, metadata_version: u64) {
        if log.state().topic.is_empty() {
            self.apply(log, &Change::Create { topic: log.topic().clone(), metadata_version });
        }
    }

    fn apply(&self, log: &Log, change: &Change) {
        log.update(|state| state.apply(change));
        let mut payload = BytesMut::new();
        change.put(&mut payload);
        self.journal.add(&[&prefix(kind::CHANGE, log.id()), &payload]);
    }

    /// Copies a batch into the journal, and gives the address of its first byte. The caller asks
    /// for the commit.
    pub fn journal_batch(&self, log: &Rc<LocalLog>, batch: &Batch, rolls: bool) -> Address {
        let (end, bytes) = (batch.header.next_offset(), batch.header.size());
        let note = |shares: &mut Vec<LogShare>| {
            let slot = log.route().frame_slot();
            match shares.get_mut(slot.get()).filter(|share| Rc::ptr_eq(&share.log, log)) {
                Some(share) => (share.end, share.bytes) = (end, share.bytes + bytes),
                None => {
                    slot.set(shares.len());
                    shares.push(LogShare { log: log.clone(), end, bytes });
                }
            }
        };
        self.logs.mark_dirty(log);
        let prefix = prefix(kind::APPEND + u8::from(rolls), log.id());
        let entry = self.journal.add_batch(&[&prefix, &batch.header.to_bytes()], &batch.body, note);
        entry + ENTRY_PREFIX_BYTES
    }

    /// Holds a batch of a direct log for its next write, and gives that write's commit.
    pub fn stage_batch(&self, log: &Rc<LocalLog>, batch: Batch, rolls: bool) -> Commit {
        self.staged_bytes.update(|staged| staged + batch.header.size());
        self.logs.mark_dirty(log);
        log.route().stage(batch, rolls)
    }

    /// The size of all staged batches.
    pub fn staged_bytes(&self) -> usize {
        self.staged_bytes.get()
    }

    fn unstage(&self, log: &LocalLog) -> (Batch, bool) {
        let ((batch, rolls), staged) = (log.route().pop_staged(), self.staged_bytes.get());
        assert!(batch.header.size() <= staged, "{log} has staged more than the {staged} counted");
        self.staged_bytes.set(staged - batch.header.size());
        (batch, rolls)
    }

    /// Journals the headers of the oldest `count` staged batches, which must be durable in their
    /// segment. Gives their size. The caller asks for the commit.
    pub fn vouch(&self, log: &LocalLog, count: usize) -> usize {
        let vouch = |_| {
            let ((batch, rolls), mut marker) = (self.unstage(log), BytesMut::new());
            if batch.header.is_control() {
                batch.marker().put(&mut marker);
            }
            let prefix = prefix(kind::WRITTEN + u8::from(rolls), log.id());
            self.journal.add(&[&prefix, &batch.header.to_bytes(), &marker]);
            batch.header.size()
        };
        (0..count).map(vouch).sum()
    }

    /// Moves any staged batches into the journal, so that it has an entry for the whole log. The
    /// writer shows that no write of them is in flight.
    pub fn journal_staged(&self, log: &Rc<LocalLog>, _writer: &SegmentWriter<'_>) {
        let (route, end) = (log.route(), log.state().extents.len());
        if route.staged_count() == 0 {
            return;
        }
        for index in end - route.staged_count()..end {
            let (batch, rolls) = self.unstage(log);
            let address = self.journal_batch(log, &batch, rolls);
            log.update(|state| state.extents[index].address = address);
        }
        route.set_journalled(self.journal.commit_now());
        self.journal.adopt(route.take_commit());
    }
}

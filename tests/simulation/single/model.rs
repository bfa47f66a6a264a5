//! What the broker must hold: for each partition, the records in the order of their appends, and
//! how many of them it has promised to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use bytes::Bytes;
use corelog::record::{self, Batch, Batches, Records};
use corelog::storage::LogId;

use crate::harness::history::History;
use crate::single::admin::{Committer, Topics};
use crate::single::marks::{Mark, count, reach};
use crate::single::plan::Policy;
use crate::single::producers::Producer;

#[derive(Default)]
pub struct Model {
    pub partitions: BTreeMap<LogId, Partition>,
    pub topics: Topics,
    pub producers: [Option<Producer>; 3],
    /// Those that have gone silent, and may come back to retry their last batches.
    pub silent_producers: Vec<Producer>,
    pub producer_ids: BTreeSet<i64>,
    pub committers: [Committer; 2],
    /// What the clients on sockets have been told of their own topics.
    pub wire_history: History,
}

/// A batch as its producer made it.
pub struct Sent {
    pub batch: Batch,
    pub records: Vec<Content>,
}

pub struct Content {
    pub key: u16,
    pub value: Option<Bytes>,
    pub timestamp: i64,
}

pub struct Entry {
    pub offset: i64,
    pub sent: Rc<Sent>,
    /// The record's place in its batch.
    index: usize,
    pub appended_ms: i64,
    /// A later record of its key has been cut, and compaction may have acted on that one first.
    excused: bool,
}

impl Entry {
    pub fn content(&self) -> &Content {
        &self.sent.records[self.index]
    }

    pub fn base_offset(&self) -> i64 {
        self.offset - self.index as i64
    }

    pub fn batch_end(&self) -> i64 {
        self.base_offset() + self.sent.records.len() as i64
    }
}

/// A change to the log's end that has been asked for, and may or may not have happened.
#[derive(Clone, Copy, Debug)]
pub enum Reshape {
    Cut(i64),
    Restart(i64),
}

#[derive(Default)]
pub struct Partition {
    pub name: String,
    pub policy: Policy,
    /// Those before the log's start too.
    pub entries: Vec<Entry>,
    newest_of_key: BTreeMap<u16, i64>,
    pub end: i64,
    /// Everything below this must survive any crash.
    pub promised_end: i64,
    /// Consumers may have been shown what is below this before it was durable.
    pub relaxed_end: i64,
    /// The log's start is at least the first, and passes the second only by retention.
    pub start_min: i64,
    pub start_max: i64,
    pub pending: Option<Reshape>,
    /// Goes up as a reshape starts and ends, so that a read can tell that it met one.
    pub reshapes: u64,
}

impl Partition {
    pub fn new(name: String, policy: Policy) -> Self {
        Self { name, policy, ..Self::default() }
    }

    pub fn append(&mut self, sent: &Rc<Sent>, base_offset: i64, relaxed: bool, now_ms: i64) {
        assert!(base_offset >= self.end, "{}: offset {base_offset} was given twice", self.name);
        for (index, content) in sent.records.iter().enumerate() {
            let (offset, sent) = (base_offset + index as i64, sent.clone());
            self.newest_of_key.insert(content.key, offset);
            self.entries.push(Entry { offset, sent, index, appended_ms: now_ms, excused: false });
        }
        self.end = base_offset + sent.records.len() as i64;
        if relaxed {
            self.relaxed_end = self.end;
        }
    }

    pub fn offset_of(&self, sent: &Rc<Sent>) -> Option<i64> {
        self.entries.iter().rfind(|entry| Rc::ptr_eq(&entry.sent, sent)).map(Entry::base_offset)
    }

    pub fn promise(&mut self, end: i64) {
        self.promised_end = self.promised_end.max(end.min(self.end));
    }

    fn index_of(&self, offset: i64) -> usize {
        self.entries.partition_point(|entry| entry.offset < offset)
    }

    pub fn between(&self, start: i64, end: i64) -> &[Entry] {
        &self.entries[self.index_of(start)..self.index_of(end.max(start))]
    }

    fn is_superseded(&self, entry: &Entry) -> bool {
        entry.excused || self.newest_of_key[&entry.content().key] > entry.offset
    }

    pub fn may_be_compacted(&self, entry: &Entry, now_ms: i64) -> bool {
        let expired = entry.content().value.is_none()
            && now_ms - entry.appended_ms >= self.policy.delete_retention_ms;
        self.policy.compact && (expired || self.is_superseded(entry))
    }

    /// Checks that nothing from `start` up to `end` has to be in the log.
    pub fn check_absent(&self, start: i64, end: i64, now_ms: i64) {
        for entry in self.between(start, end) {
            let (name, offset) = (&self.name, entry.offset);
            assert!(self.may_be_compacted(entry, now_ms), "{name}: offset {offset} is missing");
            reach(match self.is_superseded(entry) {
                true => Mark::ValuesCompacted,
                false => Mark::TombstonesCompacted,
            });
        }
    }

    /// Checks the bytes of a read from `offset`. Gives the offsets of its records, and the offset
    /// to read next.
    pub fn check_read(&mut self, offset: i64, bytes: Bytes, now_ms: i64) -> (Vec<i64>, i64) {
        let (mut found, mut next, name) = (Vec::new(), offset, self.name.clone());
        for batch in Batches::new(bytes) {
            let batch = batch.unwrap_or_else(|error| panic!("{name}: after {next}: {error}"));
            let end = batch.header.next_offset().0;
            assert!(end > next, "{name}: a batch that ends at {end} came when {next} was next");
            let plain = record::decompress(&batch, usize::MAX).unwrap();
            for record in Records::new(&batch.header, &plain).map(Result::unwrap) {
                let at = record.offset.0;
                let [entry] = self.between(at, at + 1) else {
                    panic!("{name}: offset {at} holds a record, and should not");
                };
                let Content { key, ref value, timestamp } = *entry.content();
                let same = (record.key, record.value, record.timestamp)
                    == (Some(&key.to_be_bytes()[..]), value.as_deref(), timestamp);
                assert!(same, "{name}: offset {at} holds another record than was put there");
                if at >= offset {
                    assert!(at >= next, "{name}: offset {at} came twice");
                    self.check_absent(next, at, now_ms);
                    found.push(at);
                    next = at + 1;
                }
            }
            self.check_absent(next, end, now_ms);
            next = end;
            if end > self.relaxed_end {
                self.promise(end);
            }
        }
        count(Mark::RecordsChecked, found.len() as u64);
        (found, next)
    }

    /// Checks that the log may start here.
    pub fn check_start(&mut self, start: i64, now_ms: i64) {
        let (name, least) = (&self.name, self.start_min);
        assert!(start >= least, "{name}: the start went back from {least} to {start}");
        let dropped = self.between(self.start_max, start);
        if dropped.is_empty() {
            return;
        }
        let Policy { retention_ms, retention_bytes, .. } = self.policy;
        let is_young = |entry: &&Entry| {
            let old = retention_ms.is_some_and(|limit| now_ms - entry.content().timestamp > limit);
            !old && !self.may_be_compacted(entry, now_ms)
        };
        // One pass may drop some segments for their size, and then the next for its age.
        if let Some(Entry { offset, .. }) = dropped.iter().rfind(is_young) {
            let batches = self.between(offset + 1, i64::MAX).iter().filter(|it| it.index == 0);
            let later_bytes: usize = batches.map(|entry| entry.sent.batch.header.size()).sum();
            let is_surplus = retention_bytes.is_some_and(|limit| later_bytes >= limit);
            assert!(is_surplus, "{name}: {offset} expired early");
        }
        self.start_max = start;
    }

    /// Takes note of the pending reshape, if the log's bounds show that it has happened.
    pub fn settle(&mut self, (start, end): (i64, i64), now_ms: i64) {
        match self.pending.take() {
            Some(Reshape::Restart(offset)) if (start, end) == (offset, offset) => {
                self.entries.clear();
                self.truncate(offset);
                (self.start_min, self.start_max) = (offset, offset);
            }
            Some(Reshape::Cut(offset)) if end <= offset && end < self.end => {
                let split = self.between(offset, offset + 1).first();
                let kept_end = split.map_or(offset, Entry::base_offset);
                self.start_min = self.start_min.min(end);
                self.check_start(start, now_ms);
                // A crash may have come first, and taken what was not promised.
                if start < end {
                    self.check_absent(end, kept_end.min(self.promised_end), now_ms);
                }
                self.start_max = self.start_max.min(end);
                for index in 0..self.index_of(end) {
                    let entry = &self.entries[index];
                    // A cut may fall within a batch that retention or compaction has removed.
                    let removed = entry.batch_end() > end
                        && (start == end || self.may_be_compacted(entry, now_ms));
                    self.entries[index].excused = removed || self.is_superseded(entry);
                }
                self.truncate(end);
            }
            _ => return,
        }
        self.reshapes += 1;
    }

    /// Checks the bounds with which the log came back from a crash, and forgets what it lost.
    pub fn recover(&mut self, (start, end): (i64, i64), now_ms: i64) {
        self.settle((start, end), now_ms);
        let (name, promised, appended) = (&self.name, self.promised_end, self.end);
        assert!(end >= promised, "{name}: it ends at {end}, but {promised} was promised");
        assert!(end <= appended, "{name}: it ends at {end}, but ended at {appended}");
        count(Mark::UnpromisedTailsLost, u64::from(end < appended));
        self.check_start(start, now_ms);
        self.truncate(end);
        self.start_min = start;
        self.start_max = start;
    }

    /// All that is left is durable.
    fn truncate(&mut self, end: i64) {
        self.entries.truncate(self.index_of(end));
        let whole = self.entries.last().is_none_or(|last| last.batch_end() <= end || last.excused);
        assert!(whole, "{}: it ends at {end}, within a batch", self.name);
        self.newest_of_key =
            self.entries.iter().map(|entry| (entry.content().key, entry.offset)).collect();
        (self.end, self.promised_end, self.relaxed_end) = (end, end, 0);
    }
}

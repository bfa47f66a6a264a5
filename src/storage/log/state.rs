//! The part of a log that survives a restart: a fold over its journal entries.
//!
//! The same methods serve live traffic and replay. They change only memory.

use std::collections::VecDeque;
use std::ops::Range;

use super::segment::{AbortFile, Peak, Segment};
use crate::partition::{Epochs, Open, Producers, Refiling, Transactions};
use crate::protocol::Str;
use crate::protocol::remote::RemoteLog;
use crate::record::{BatchHeader, LeaderEpoch, Marker, Offset};
use crate::storage::error::Damage;
use crate::storage::format::address::{Address, Extent};

/// A change to a log other than an append.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Comes before any other entry but an [`Change::Adopt`], and before the log has a directory.
    Create {
        topic: Str,
        metadata_version: u64,
    },
    /// Whether the segments may hold acknowledged batches that no entry names yet.
    Direct(bool),
    Start(Offset),
    /// Drops the batches from `end` on. The segment that then is last has `size` and `peak`.
    Cut {
        end: Offset,
        size: u32,
        peak: Peak,
        /// The transactions that are left without their markers.
        open: Vec<Open>,
    },
    /// Drops everything, damage included, and goes on at this offset.
    Restart(Offset),
    /// The same, knowing the producers of the records before it, which are in the object store.
    Resume(Offset, Box<Producers>),
    /// Compaction's output replaces the segments from its base up to `end`, exclusive.
    Swap {
        segment: Segment,
        end: Offset,
    },
    /// No key appears twice below this offset.
    Cleaned(Offset),
    /// The directory matches the state, durably.
    Tidied,
    /// The same, but for files that were being written and may yet be given up.
    PartlyTidied,
    /// The directory is gone, or another core's journal has the log, durably.
    Delete,
    /// The directory may have files that nothing needs: compaction's output, or part of a copy.
    Untidy,
    /// The log takes the state of one on another drive or core, whose files are durable here.
    Adopt(Box<LogState>),
    /// Producers move from memory to files, or between files. The new files are durable.
    Refile(Box<Refiling>),
}

/// Everything about a log that a checkpoint records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogState {
    /// Empty until the log's first entry.
    pub topic: Str,
    /// The metadata must be at least this new, or it has lost the topic.
    pub metadata_version: u64,
    /// How often it has gone to another core. If a crash leaves it in two journals, the higher counts.
    pub handovers: u32,
    /// The first offset that may be read.
    pub start: Offset,
    /// The offset that the next record gets.
    pub end: Offset,
    /// Compaction has left no key twice below this.
    pub clean_end: Offset,
    /// Consumers read below this. No entry records it, so after a crash it is the checkpoint's.
    pub high_watermark: Offset,
    /// In order of offset.
    pub segments: Vec<Segment>,
    /// The newest batches, without a gap. The last `unwritten` are not in their segments yet.
    pub extents: VecDeque<Extent>,
    /// How many batches are not in their segments yet.
    pub unwritten: usize,
    /// Their size.
    pub unwritten_bytes: u64,
    /// The sequences by which retries are recognised.
    pub producers: Producers,
    /// Those that are open, and the aborted ones that no file has yet.
    pub transactions: Transactions,
    /// In order of their segments.
    pub abort_files: Vec<AbortFile>,
    /// Where each leader epoch began.
    pub epochs: Epochs,
    /// Whether the segments may hold acknowledged batches that no entry names yet.
    pub direct: bool,
    /// The next batch starts a segment.
    pub must_roll: bool,
    /// The directory may hold files or bytes that the state has dropped.
    pub untidy: bool,
    /// A repair may have dropped records that other replicas have.
    pub repaired: bool,
    /// A segment whose content may still be in its `.cleaned` file.
    pub swap: Option<Offset>,
    /// Why the log is fenced.
    pub damage: Option<Box<Damage>>,
}

impl LogState {
    /// Puts a batch at the end, unwritten. `address` is where a copy of it is.
    pub fn append(
        &mut self,
        (batch, marker): (&BatchHeader, Option<Marker>),
        roll: bool,
        address: Address,
        now_ms: i64,
    ) {
        if roll || self.segments.is_empty() {
            self.must_roll = false;
            self.segments.reserve_exact(usize::from(self.segments.is_empty()));
            let first_ms = if batch.max_timestamp >= 0 { batch.max_timestamp } else { now_ms };
            self.segments.push(Segment::empty(batch.base_offset, first_ms));
        }
        let len = batch.size() as u32;
        let segment = self.segments.last_mut().expect("one was just made");
        segment.size = segment.size.saturating_add(len);
        segment.peak.observe(batch);
        segment.appended_ms = now_ms;
        let BatchHeader { base_offset, last_offset_delta, .. } = *batch;
        self.extents.push_back(Extent { base_offset, last_offset_delta, len, address });
        self.unwritten += 1;
        self.unwritten_bytes += u64::from(len);
        // Compaction on the leader may have left a gap, in which this epoch may have begun.
        self.epochs.observe(batch.leader_epoch, self.end.min(base_offset));
        self.end = batch.next_offset();
        self.producers.observe((batch, marker), &self.epochs, now_ms);
        self.transactions.observe(batch, marker);
    }

    /// Makes any other change.
    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Create { ref topic, metadata_version } => {
                (self.topic, self.metadata_version) = (topic.clone(), metadata_version);
            }
            Change::Direct(direct) => self.direct = direct,
            Change::Start(start) => self.advance_start(start),
            Change::Cut { end, size, peak, ref open } => {
                self.cut(end, size, peak);
                self.transactions.cut(end, open);
            }
            Change::Restart(offset) => {
                self.cut(Offset(i64::MIN), 0, Peak::NONE);
                (self.producers, self.transactions) = Default::default();
                (self.start, self.end, self.clean_end) = (offset, offset, offset);
                (self.high_watermark, self.damage, self.repaired) = (offset, None, false);
            }
            Change::Resume(offset, ref producers) => {
                self.apply(&Change::Restart(offset));
                self.producers = Producers::clone(producers);
            }
            Change::Swap { segment, end } => self.swap(segment, end),
            Change::Cleaned(end) => self.clean_end = end,
            Change::Tidied => (self.untidy, self.swap) = (false, None),
            Change::PartlyTidied => (self.untidy, self.swap) = (true, None),
            Change::Delete => *self = Self::default(),
            Change::Refile(ref refiling) => {
                self.producers.refile(refiling);
                self.untidy |= !refiling.replaced.is_empty();
            }
            Change::Untidy => self.untidy = true,
            Change::Adopt(ref state) if self.topic.is_empty() => *self = Self::clone(state),
            Change::Adopt(ref state) => {
                let (topic, metadata_version) = (self.topic.clone(), self.metadata_version);
                *self = Self { topic, metadata_version, untidy: true, ..Self::clone(state) };
            }
        }
    }

    fn advance_start(&mut self, start: Offset) {
        self.start = self.start.max(start);
        self.epochs.advance(self.start);
        let expired = (0..self.segments.len()).take_while(|&at| self.segment_end(at) <= start);
        if let Some(last) = expired.last() {
            self.drop_extents_before(self.segment_end(last));
            self.forget_aborted(Offset(i64::MIN)..self.segment_end(last));
            self.segments.drain(..=last);
            self.untidy = true;
        }
    }

    fn cut(&mut self, end: Offset, size: u32, peak: Peak) {
        while let Some(extent) = self.extents.pop_back_if(|extent| extent.base_offset >= end) {
            if self.unwritten > 0 {
                self.unwritten -= 1;
                self.unwritten_bytes -= u64::from(extent.len);
            }
        }
        self.segments.retain(|segment| segment.base < end);
        if let Some(last) = self.segments.last_mut() {
            (last.size, last.written, last.peak) = (size, last.written.min(size), peak);
        }
        (self.end, self.start, self.clean_end) =
            (end, self.start.min(end), self.clean_end.min(end));
        self.high_watermark = self.high_watermark.min(end);
        self.producers.cut(end);
        self.abort_files.retain(|file| file.base < end);
        if let Some(file) = self.abort_files.last_mut().filter(|file| file.last >= end) {
            (file.crc, file.last) = (None, end - 1);
        }
        self.epochs.cut(end);
        (self.untidy, self.must_roll) = (true, true);
    }

    fn swap(&mut self, segment: Segment, end: Offset) {
        let from = self.segments.partition_point(|old| old.base < segment.base);
        let to = self.segments.partition_point(|old| old.base < end).max(from);
        self.must_roll |= to == self.segments.len();
        // Replay knows of no flush, but compaction starts only behind what is written and synced.
        self.segments[..from].iter_mut().for_each(|earlier| earlier.written = earlier.size);
        self.drop_extents_before(end);
        // Compaction has removed their records, here and in every earlier segment.
        self.forget_aborted(segment.base..end);
        let kept = (segment.size > 0).then_some(segment);
        self.segments.splice(from..to, kept);
        self.swap = kept.map(|segment| segment.base);
        self.untidy = true;
    }

    /// Forgets the aborted transactions whose markers are in these whole segments.
    fn forget_aborted(&mut self, offsets: Range<Offset>) {
        self.abort_files.retain(|file| !offsets.contains(&file.base));
        self.transactions.aborted.retain(|aborted| !offsets.contains(&aborted.marker));
    }

    fn drop_extents_before(&mut self, end: Offset) {
        while let Some(extent) = self.extents.pop_front_if(|extent| extent.base_offset < end) {
            if self.unwritten > self.extents.len() {
                self.unwritten -= 1;
                self.unwritten_bytes -= u64::from(extent.len);
            }
        }
    }

    /// Notes that the oldest `count` unwritten batches are in their segments.
    pub fn mark_written(&mut self, count: usize) {
        let first = self.first_unwritten();
        for index in first..first + count {
            let Extent { base_offset, len, .. } = self.extents[index];
            let index = self.segment_of(base_offset);
            if let Some(segment) = self.segments.get_mut(index) {
                segment.written = segment.written.saturating_add(len);
            }
            self.unwritten_bytes -= u64::from(len);
        }
        self.unwritten -= count;
    }

    /// Forgets the oldest written batches for as long as `forget` says so.
    pub fn trim_extents(&mut self, mut forget: impl FnMut(&Extent) -> bool) {
        let written = self.extents.range(..self.first_unwritten());
        let count = written.take_while(|extent| forget(extent)).count();
        self.extents.drain(..count);
        if self.extents.len() <= self.extents.capacity() / 4 {
            self.extents.shrink_to(self.extents.len() * 2);
        }
    }

    /// The index in `extents` of the oldest batch that is not in its segment.
    pub fn first_unwritten(&self) -> usize {
        self.extents.len() - self.unwritten
    }

    /// The batches from that one on.
    pub fn unwritten_extents(&self) -> impl ExactSizeIterator<Item = &Extent> {
        self.extents.range(self.first_unwritten()..)
    }

    /// Every batch below this offset is in its segment.
    pub fn written_end(&self) -> Offset {
        self.unwritten_extents().next().map_or(self.end, |extent| extent.base_offset)
    }

    /// The index of the segment that would hold `offset`, or zero if it is before them all.
    pub fn segment_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }

    /// The exclusive end of the offsets that a segment may hold.
    pub fn segment_end(&self, index: usize) -> Offset {
        self.segments.get(index + 1).map_or(self.end, |next| next.base)
    }

    /// The segment that the latest write went to.
    pub fn newest_written(&self) -> Option<Segment> {
        self.segments.iter().rfind(|segment| segment.written > 0).copied()
    }

    /// The segments that hold any offset in `start..end`.
    pub fn segments_within(&self, start: Offset, end: Offset) -> Vec<Segment> {
        let from = self.segments.iter().skip(self.segment_of(start));
        from.take_while(|segment| segment.base < end).copied().collect()
    }

    /// The exclusive end of the offsets that the segment at `base` may hold.
    pub fn end_of_segment_at(&self, base: Offset) -> Offset {
        self.segment_end(self.segment_of(base))
    }

    /// Whether any transaction is aborted at `offset` or after.
    pub fn has_aborted_from(&self, offset: Offset) -> bool {
        let unfiled = self.transactions.aborted.back().map(|aborted| aborted.marker);
        unfiled.or(self.abort_files.last().map(|file| file.last)) >= Some(offset)
    }

    /// Whether the parts agree, as flushes and reads rely on. It is a test for a state from disk.
    pub fn is_coherent(&self) -> bool {
        let mut extents = self.unwritten_extents().peekable();
        let mut fits = |(index, segment): (usize, &Segment)| {
            let (end, mut floor) = (self.segment_end(index), segment.base);
            let mut bytes = u64::from(segment.written);
            while let Some(extent) = extents.next_if(|extent| extent.base_offset < end) {
                let (base, delta) = (extent.base_offset, i64::from(extent.last_offset_delta));
                if base < floor || base.0 < 0 || !(0..end - base).contains(&delta) {
                    return false;
                }
                (floor, bytes) = (extent.next_offset(), bytes + u64::from(extent.len));
            }
            (Offset(0)..end).contains(&segment.base) && bytes == u64::from(segment.size)
        };
        // No log gets this far, and arithmetic on its offsets stays clear of overflow.
        (0..1 << 62).contains(&self.end.0)
            && (0..=self.end.0).contains(&self.start.0)
            && (0..=self.end.0).contains(&self.clean_end.0)
            && self.segments.iter().enumerate().all(&mut fits)
            && extents.next().is_none()
            && self.abort_files.iter().all(|file| (Offset(0)..self.end).contains(&file.last))
    }

    /// Whether any of the log cannot be served.
    pub fn has_damage(&self) -> bool {
        self.damage.is_some() || self.segments.iter().any(|segment| segment.damaged_from.is_some())
    }

    /// Whether it lacks records, so that it is to be copied afresh if there is another replica.
    pub fn is_incomplete(&self) -> bool {
        self.repaired || self.has_damage()
    }

    /// False if the batch claims another epoch than its offsets were written under.
    pub fn has_epoch_of(&self, batch: &BatchHeader) -> bool {
        self.epochs.at(batch.last_offset()).is_none_or(|known| known == batch.leader_epoch)
    }

    /// The epoch of the last batch, unless the log is empty.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.latest().filter(|_| self.start < self.end)
    }

    /// Whether it goes on from a remote log: it is neither behind that, nor has other records. It can
    /// have others only if there has been an unclean election since.
    pub fn continues(&self, remote: &RemoteLog, unclean_epoch: LeaderEpoch) -> bool {
        let (last, epoch) = (Offset(remote.end - 1), LeaderEpoch(remote.last_epoch));
        let may_differ = unclean_epoch > epoch && self.start <= last && remote.has(last.0);
        self.end.0 >= remote.floor() && !(may_differ && self.epochs.at(last) != Some(epoch))
    }

    /// About how many bytes it has from `offset` on, if a segment's records are of one size.
    pub fn bytes_from(&self, offset: Offset) -> u64 {
        let segments = self.segments.iter().enumerate().skip(self.segment_of(offset));
        let bytes = segments.map(|(index, segment)| {
            let end = self.segment_end(index);
            let share =
                (end - offset.clamp(segment.base, end)) as f64 / (end - segment.base).max(1) as f64;
            (f64::from(segment.size) * share).ceil() as u64
        });
        bytes.sum()
    }

    /// The bytes of all its segments, written or not.
    pub fn size(&self) -> u64 {
        self.segments.iter().map(|segment| u64::from(segment.size)).sum()
    }
}

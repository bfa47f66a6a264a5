//! The transactions of one partition: which are open, how far the log is stable, and which were
//! aborted.

use std::collections::VecDeque;

use crate::record::{BatchHeader, Marker, Offset};

/// A transaction that has records in the partition and no marker yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Open {
    pub producer_id: i64,
    pub epoch: i16,
    pub first: Offset,
}

/// A transaction whose marker may not be committed yet, and so may still be cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ended {
    pub was: Open,
    pub marker: Offset,
}

/// An entry of Kafka's index of aborted transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: i64,
    pub first: Offset,
    pub marker: Offset,
    /// Every transaction that is aborted later begins here or after.
    pub stable: Offset,
}

impl Aborted {
    /// Whether a reader of `from..to` must know of it.
    pub fn overlaps(&self, from: Offset, to: Offset) -> bool {
        self.marker >= from && self.first < to
    }
}

/// A partition's open, just ended and aborted transactions, which give its last stable offset.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transactions {
    /// In order of their first offsets.
    pub open: Vec<Open>,
    /// In order of their markers, as are the aborted ones.
    pub ended: VecDeque<Ended>,
    /// Every marker from here on is among the ended.
    pub remembered_from: Offset,
    /// Those that no file has yet.
    pub aborted: VecDeque<Aborted>,
}

impl Transactions {
    pub fn find(&self, producer_id: i64) -> Option<&Open> {
        self.open.iter().find(|open| open.producer_id == producer_id)
    }

    /// Takes note of a batch that is in the log.
    #[inline]
    pub fn observe(&mut self, batch: &BatchHeader, marker: Option<Marker>) {
        // A batch that compaction has emptied may outlive its marker.
        if !batch.is_transactional() || batch.record_count == 0 {
            return;
        }
        let BatchHeader { producer_id, producer_epoch: epoch, base_offset, .. } = *batch;
        match (self.open.iter().position(|open| open.producer_id == producer_id), marker) {
            (Some(index), Some(marker)) => self.end(index, base_offset, marker),
            _ if batch.is_control() => {}
            (Some(index), None) => self.open[index].epoch = epoch,
            (None, _) => self.open.push(Open { producer_id, epoch, first: base_offset }),
        }
    }

    fn end(&mut self, index: usize, marker: Offset, outcome: Marker) {
        let was @ Open { producer_id, first, .. } = self.open.remove(index);
        self.ended.push_back(Ended { was, marker });
        if !outcome.committed {
            let stable = self.open.first().map_or(marker + 1, |open| open.first);
            self.aborted.push_back(Aborted { producer_id, first, marker, stable });
        }
    }

    fn ended_from(&self, offset: Offset) -> impl Iterator<Item = &Open> {
        let first = self.ended.partition_point(|ended| ended.marker < offset);
        self.ended.range(first..).map(|ended| &ended.was)
    }

    /// Everything before this belongs to no transaction, or to one whose marker is committed.
    pub fn stable_end(&self, high_watermark: Offset) -> Offset {
        let undecided = self.open.first().into_iter().chain(self.ended_from(high_watermark));
        undecided.map(|open| open.first).fold(high_watermark, Offset::min)
    }

    /// Forgets the markers that are committed.
    #[inline]
    pub fn forget_committed(&mut self, high_watermark: Offset) {
        while let Some(ended) = self.ended.pop_front_if(|ended| ended.marker < high_watermark) {
            self.remembered_from = ended.marker + 1;
        }
    }

    /// What would be open if the log ended at `end`, unless only the log itself can tell.
    pub fn open_at(&self, end: Offset) -> Option<Vec<Open>> {
        let begun = self.open.iter().chain(self.ended_from(end)).filter(|open| open.first < end);
        let mut open: Vec<_> = begun.copied().collect();
        open.sort_unstable_by_key(|open| open.first);
        (end >= self.remembered_from).then_some(open)
    }

    /// Forgets everything from `end` on, which leaves these open.
    pub fn cut(&mut self, end: Offset, open: &[Open]) {
        self.open = open.to_vec();
        self.ended.retain(|ended| ended.marker < end);
        self.aborted.retain(|aborted| aborted.marker < end);
        self.remembered_from = self.remembered_from.min(end);
    }

    /// The aborted ones that no file has, whose markers are at `offset` or after.
    pub fn aborted_from(&self, offset: Offset) -> impl ExactSizeIterator<Item = &Aborted> {
        self.aborted.range(self.aborted.partition_point(|aborted| aborted.marker < offset)..)
    }

    /// Gives back the memory of a log that has gone quiet.
    pub fn shrink(&mut self) {
        self.open.shrink_to_fit();
        self.ended.shrink_to_fit();
        self.aborted.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{BatchBuilder, Compression};

    /// A batch for each word: a producer's digit, and then `c` or `a` if it is a marker.
    fn after(script: &str) -> Transactions {
        let mut transactions = Transactions::default();
        for (word, offset) in script.split(' ').zip(0..) {
            let producer_id = word[..1].parse().unwrap();
            let mut data =
                BatchBuilder::new(Compression::None).producer(producer_id, 0, 0).transactional();
            data.push(0, None, None, &[]);
            let marker = Marker { committed: word.ends_with('c'), coordinator_epoch: 0 };
            let mut batch =
                if word.len() == 1 { data.finish() } else { marker.to_batch(producer_id, 0, 0) };
            batch.header.base_offset = Offset(offset);
            transactions.observe(&batch.header, batch.marker());
        }
        transactions
    }

    #[test]
    fn the_log_is_stable_only_once_a_marker_is_committed() {
        let transactions = after("1 2 1c 1 2a 1c");
        let stable = (0..=6).map(|end| transactions.stable_end(Offset(end)).0);
        assert_eq!(Vec::from_iter(stable), [0, 0, 0, 1, 1, 3, 6]);
    }

    #[test]
    fn only_an_abort_of_something_is_indexed() {
        let entries = after("1 2 3a 2a 1a 1a").aborted;
        let entries =
            entries.iter().map(|it| (it.producer_id, it.first.0, it.marker.0, it.stable.0));
        assert_eq!(Vec::from_iter(entries), [(2, 1, 3, 0), (1, 0, 4, 5)]);
    }

    #[test]
    fn a_cut_leaves_what_the_shorter_log_would_have() {
        let words = ["1", "2", "1a", "1", "2c", "3", "1c", "2", "3a"];
        for end in 1..words.len() {
            let mut transactions = after(&words.join(" "));
            let open = transactions.open_at(Offset(end as i64)).unwrap();
            transactions.cut(Offset(end as i64), &open);
            assert_eq!(transactions, after(&words[..end].join(" ")), "at {end}");
        }
    }

    #[test]
    fn a_cut_of_a_marker_that_was_committed_needs_the_log() {
        let mut transactions = after("1 1c 2");
        transactions.forget_committed(Offset(3));
        assert_eq!(transactions.open_at(Offset(2)), Some(Vec::new()));
        assert_eq!(transactions.open_at(Offset(1)), None);
    }
}

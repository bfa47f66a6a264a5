//! Finds doubled and reordered records from their stamps, and counts the distinct ones.

use std::collections::BTreeMap;

/// A stream is one producer's records in one partition.
pub struct Checker {
    /// The sequence after the highest seen, for each stream.
    expected: Vec<u32>,
    /// Runs of sequences that were passed over: from the stream and the first, to the length.
    gaps: BTreeMap<(usize, u32), u32>,
    pub findings: Findings,
}

/// Counts of the records that a consumer has read, by what their stamps show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Findings {
    pub distinct: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub expired: u64,
}

impl Findings {
    pub fn add(&mut self, other: Self) {
        self.distinct += other.distinct;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.expired += other.expired;
    }
}

impl Checker {
    pub fn new(streams: usize) -> Self {
        Self { expected: vec![0; streams], gaps: BTreeMap::new(), findings: Findings::default() }
    }

    pub fn add_streams(&mut self, count: usize) {
        self.expected.resize(self.expected.len() + count, 0);
    }

    #[inline]
    pub fn observe(&mut self, stream: usize, sequence: u32) {
        let expected = self.expected[stream];
        let ahead = sequence.wrapping_sub(expected);
        if ahead > u32::MAX / 2 {
            return self.observe_late(stream, sequence);
        }
        if ahead > 0 {
            self.gaps.insert((stream, expected), ahead);
        }
        self.expected[stream] = sequence.wrapping_add(1);
        self.findings.distinct += 1;
    }

    #[cold]
    fn observe_late(&mut self, stream: usize, sequence: u32) {
        let before = self.gaps.range((stream, 0)..=(stream, sequence)).next_back();
        // A gap that spans the wrap starts above the sequences at its end.
        let wrapped = || self.gaps.range((stream, 0)..=(stream, u32::MAX)).next_back();
        let gap = before.or_else(wrapped).map(|(&(_, first), &length)| (first, length));
        let Some((first, length)) = gap.filter(|gap| sequence.wrapping_sub(gap.0) < gap.1) else {
            self.findings.duplicated += 1;
            return;
        };
        self.gaps.remove(&(stream, first));
        let lower = sequence.wrapping_sub(first);
        let parts = [(first, lower), (sequence.wrapping_add(1), length - lower - 1)];
        for (first, length) in parts.into_iter().filter(|part| part.1 > 0) {
            self.gaps.insert((stream, first), length);
        }
        self.findings.distinct += 1;
        self.findings.reordered += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn findings(first: u32, sequences: &[u32]) -> [u64; 3] {
        let mut checker = Checker::new(2);
        checker.expected[1] = first;
        sequences.iter().for_each(|&sequence| checker.observe(1, first.wrapping_add(sequence)));
        let found = checker.findings;
        [found.distinct, found.duplicated, found.reordered]
    }

    #[test]
    fn a_late_record_is_reordered_once_and_a_duplicate_after_that() {
        for first in [0, u32::MAX - 2] {
            assert_eq!(findings(first, &[0, 1, 2, 3, 4]), [5, 0, 0]);
            assert_eq!(findings(first, &[0, 1, 4, 5]), [4, 0, 0]);
            assert_eq!(findings(first, &[0, 1, 2, 3, 1, 3]), [4, 2, 0]);
            assert_eq!(findings(first, &[0, 5, 3, 3, 1, 4, 2, 0]), [6, 2, 4]);
        }
    }
}

//! Sums over all of a store's logs, by which memory and disk space are budgeted.

use std::iter::Sum;

use super::state::LogState;

/// So many remembered batches take the memory of a producer.
const BATCHES_PER_PRODUCER: usize = 10;

/// What one log, or many, hold that is limited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub extents: usize,
    /// One with the batches of earlier leaders counts for more.
    pub producers: usize,
    pub unwritten_bytes: u64,
    /// The logs that have any unwritten batch.
    pub unflushed_logs: usize,
}

impl Totals {
    /// One log's share.
    pub fn of(state: &LogState) -> Self {
        Self {
            extents: state.extents.len(),
            producers: state.producers.entries().len()
                + state.producers.spilled_batches().div_ceil(BATCHES_PER_PRODUCER),
            unwritten_bytes: state.unwritten_bytes,
            unflushed_logs: usize::from(state.unwritten > 0),
        }
    }

    /// The totals once a share has changed `from` one value `to` another.
    pub(super) fn moved(self, from: Self, to: Self) -> Self {
        assert!(
            from.extents <= self.extents
                && from.producers <= self.producers
                && from.unwritten_bytes <= self.unwritten_bytes
                && from.unflushed_logs <= self.unflushed_logs,
            "a log's {from:?} are more than its store's {self:?}"
        );
        Self {
            extents: self.extents - from.extents + to.extents,
            producers: self.producers - from.producers + to.producers,
            unwritten_bytes: self.unwritten_bytes - from.unwritten_bytes + to.unwritten_bytes,
            unflushed_logs: self.unflushed_logs - from.unflushed_logs + to.unflushed_logs,
        }
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::default(), |sum, share| sum.moved(Self::default(), share))
    }
}

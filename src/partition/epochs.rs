//! The first offset of each leader epoch, by which clients and followers detect truncation.

use crate::record::{LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochStart {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}

/// The epochs that have batches in the log, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Epochs(pub Vec<EpochStart>);

impl Epochs {
    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|start| start.epoch)
    }

    pub fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.latest() < Some(epoch) {
            self.0.reserve_exact(1);
            self.0.push(EpochStart { epoch, offset });
        }
    }

    /// The epoch under which `offset` was written.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.0.partition_point(|start| start.offset <= offset);
        Some(self.0[after.checked_sub(1)?].epoch)
    }

    /// The largest epoch not above `wanted` and its exclusive end, as a leader in `current`
    /// with a log that ends at `end` answers.
    pub fn end_of(
        &self,
        wanted: LeaderEpoch,
        current: LeaderEpoch,
        end: Offset,
    ) -> Option<(LeaderEpoch, Offset)> {
        if wanted.0 < 0 || wanted > current {
            return None;
        }
        if wanted == current {
            return Some((current, end));
        }
        let after = self.0.partition_point(|start| start.epoch <= wanted);
        let epoch = after.checked_sub(1).map_or(wanted, |index| self.0[index].epoch);
        Some((epoch, self.0.get(after).map_or(end, |start| start.offset)))
    }

    /// Forgets everything from `end` on.
    pub fn cut(&mut self, end: Offset) {
        self.0.retain(|start| start.offset < end);
    }

    /// Forgets everything before `log_start`.
    pub fn advance(&mut self, log_start: Offset) {
        let after = self.0.partition_point(|start| start.offset <= log_start);
        if let Some(covering) = after.checked_sub(1) {
            self.0.drain(..covering);
            self.0[0].offset = log_start;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_one_with_data_starts() {
        let mut epochs = Epochs::default();
        for (epoch, offset) in [(1, 0), (1, 5), (4, 10)] {
            epochs.observe(LeaderEpoch(epoch), Offset(offset));
        }
        let end_of = |epochs: &Epochs, wanted| {
            let found = epochs.end_of(LeaderEpoch(wanted), LeaderEpoch(6), Offset(20));
            found.map(|(epoch, end)| (epoch.0, end.0))
        };
        assert_eq!(end_of(&epochs, 0), Some((0, 0)));
        assert_eq!(end_of(&epochs, 3), Some((1, 10)));
        assert_eq!(end_of(&epochs, 5), Some((4, 20)));
        assert_eq!(end_of(&epochs, 6), Some((6, 20)));
        assert_eq!(end_of(&epochs, 7), None);
        epochs.advance(Offset(12));
        assert_eq!(end_of(&epochs, 1), Some((1, 12)));
        assert_eq!(epochs.at(Offset(12)), Some(LeaderEpoch(4)));
    }
}

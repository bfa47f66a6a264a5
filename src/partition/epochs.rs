//! The first offset of each leader epoch, by which clients and followers detect truncation.

use crate::record::{LeaderEpoch, Offset};

/// The offset of a leader epoch's first batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochStart {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}

/// The epochs that have batches in the log, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Epochs(pub Vec<EpochStart>);

/// How a follower's log stands to its leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// It is a prefix.
    Follows,
    /// They agree no further than where this epoch ends on the leader.
    Diverges(LeaderEpoch, Offset),
    /// They have no record in common that could show it, so the follower must start again.
    Apart,
}

impl Epochs {
    /// Compares a follower's log, given the epoch of its last batch and its end, with the leader's,
    /// which has these epochs and holds `start..end`.
    pub fn compare(
        &self,
        (start, end): (Offset, Offset),
        (last_epoch, their_end): (Option<LeaderEpoch>, Offset),
    ) -> Agreement {
        let Some(last_epoch) = last_epoch else {
            let fits = (start..=end).contains(&their_end);
            return if fits { Agreement::Follows } else { Agreement::Apart };
        };
        let after = self.0.partition_point(|known| known.epoch <= last_epoch);
        let epoch_end = self.0.get(after).map_or(end, |next| next.offset);
        match after.checked_sub(1).map(|index| self.0[index].epoch) {
            _ if their_end < start => Agreement::Apart,
            Some(epoch) if epoch == last_epoch && their_end <= epoch_end => Agreement::Follows,
            Some(epoch) => Agreement::Diverges(epoch, epoch_end),
            None => Agreement::Apart,
        }
    }

    /// Where a follower with these epochs cuts, on hearing that `epoch` ends at `their_end`.
    pub fn cut_point(&self, end: Offset, (epoch, their_end): (LeaderEpoch, Offset)) -> Offset {
        let later = self.0.iter().find(|known| known.epoch > epoch);
        later.map_or(end, |later| later.offset).min(their_end)
    }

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

    fn table(starts: &[(i32, i64)]) -> Epochs {
        let start =
            |&(epoch, offset)| EpochStart { epoch: LeaderEpoch(epoch), offset: Offset(offset) };
        Epochs(starts.iter().map(start).collect())
    }

    /// The two logs were written in turn by leaders that never saw each other's epochs.
    #[test]
    fn a_follower_cuts_until_its_last_epoch_is_one_that_the_leader_has() {
        let (leader, mut follower) =
            (table(&[(0, 0), (1, 6), (3, 9)]), table(&[(0, 0), (2, 8), (4, 12)]));
        let (mut end, mut cuts) = (Offset(15), Vec::new());
        while let Agreement::Diverges(epoch, theirs) =
            leader.compare((Offset(0), Offset(20)), (follower.latest(), end))
        {
            end = follower.cut_point(end, (epoch, theirs));
            follower.cut(end);
            cuts.push(end.0);
        }
        assert_eq!((cuts, follower), (vec![12, 8, 6], table(&[(0, 0)])));
    }

    #[test]
    fn a_follower_that_ends_before_the_leader_starts_must_start_again() {
        let (leader, bounds) = (table(&[(2, 10)]), (Offset(10), Offset(20)));
        for theirs in [
            (Some(LeaderEpoch(2)), Offset(9)),
            (Some(LeaderEpoch(1)), Offset(12)),
            (None, Offset(0)),
        ] {
            assert_eq!(leader.compare(bounds, theirs), Agreement::Apart);
        }
        assert_eq!(leader.compare(bounds, (None, Offset(10))), Agreement::Follows);
    }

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

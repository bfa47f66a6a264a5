//! The batches of one producer that it may still send again.
//!
//! A client has at most five requests in flight on a connection. But Java's goes on writing to a new
//! leader while it waits for the last one's answers, so any number of batches may follow one that is
//! retried. The last five under each leader are therefore kept. A client whose retry is not
//! recognised takes a new epoch, and writes what it has in flight a second time.

use std::ops::Deref;

use smallvec::SmallVec;

use crate::partition::Epochs;
use crate::record::{LeaderEpoch, Offset};

const PER_LEADER: usize = 5;
const LEADERS_MAX: usize = 5;
/// A client that writes this long after a change of leader has heard from the last one, or has
/// given its requests up. It is thirty times Java's `request.timeout.ms`.
const AWAITED_MS_MAX: i64 = 15 * 60_000;

/// A producer's recent batch, by which a retry is known and answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SentBatch {
    pub base_sequence: i32,
    pub last_offset_delta: i32,
    pub base_offset: Offset,
    pub max_timestamp: i64,
}

/// In order of offset. Only the batches themselves outlast a restart.
#[derive(Clone, Debug, Default, Eq)]
pub struct SentBatches {
    batches: SmallVec<[SentBatch; PER_LEADER]>,
    /// The epoch of the latest leader, if that is known, and how many of the batches are under it.
    /// The log's epochs cannot tell that of deleted batches.
    leader: Option<LeaderEpoch>,
    under_leader: u8,
    /// No earlier than the first of those.
    leader_since_ms: i64,
}

impl SentBatches {
    /// Those of a producer that was last heard from at `active_ms`.
    pub fn new(batches: &[SentBatch], active_ms: i64) -> Self {
        let kept = &batches[batches.len().saturating_sub(PER_LEADER * LEADERS_MAX)..];
        Self { batches: SmallVec::from_slice(kept), leader_since_ms: active_ms, ..Self::default() }
    }

    /// Adds the newest, and forgets those whose answers its producer must have had.
    pub(super) fn push(&mut self, sent: SentBatch, epochs: &Epochs, now_ms: i64) {
        let (batches, leader) = (&mut self.batches, epochs.at(sent.base_offset));
        if leader.is_none() || leader != self.leader {
            let is_under =
                |it: &&SentBatch| leader.is_some() && epochs.at(it.base_offset) == leader;
            (self.leader, self.under_leader) =
                (leader, batches.iter().filter(is_under).count() as u8);
        }
        if self.under_leader == 0 {
            self.leader_since_ms = now_ms;
        }
        match batches.len().checked_sub(PER_LEADER) {
            None => {}
            Some(fifth_last) if now_ms.saturating_sub(self.leader_since_ms) > AWAITED_MS_MAX => {
                batches.drain(..=fifth_last);
                batches.shrink_to_fit();
            }
            Some(fifth_last) if usize::from(self.under_leader) >= PER_LEADER => {
                batches.remove(fifth_last);
            }
            Some(_) if batches.len() == PER_LEADER * LEADERS_MAX => _ = batches.remove(0),
            Some(_) => batches.reserve_exact(1),
        }
        batches.push(sent);
        self.under_leader = (self.under_leader + 1).min(PER_LEADER as u8);
    }

    /// Puts in front what an earlier entry of the same producer has.
    pub(super) fn inherit(&mut self, earlier: &Self, epochs: &Epochs, active_ms: i64) {
        let later = std::mem::replace(self, earlier.clone());
        later.first().inspect(|first| _ = self.cut(first.base_offset));
        later.iter().for_each(|sent| self.push(*sent, epochs, active_ms));
    }

    /// Forgets those from `end` on, and gives the first of them.
    pub(super) fn cut(&mut self, end: Offset) -> Option<SentBatch> {
        let kept = self.batches.partition_point(|batch| batch.base_offset < end);
        let first_cut = self.batches.get(kept).copied();
        self.under_leader = self.under_leader.saturating_sub((self.batches.len() - kept) as u8);
        self.batches.truncate(kept);
        self.batches.shrink_to_fit();
        first_cut
    }

    /// How many are in an allocation of their own.
    pub(super) fn spilled(&self) -> usize {
        if self.batches.len() > PER_LEADER { self.batches.len() } else { 0 }
    }
}

impl Deref for SentBatches {
    type Target = [SentBatch];

    fn deref(&self) -> &[SentBatch] {
        &self.batches
    }
}

impl PartialEq for SentBatches {
    fn eq(&self, other: &Self) -> bool {
        self.batches == other.batches
    }
}

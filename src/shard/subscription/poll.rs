//! What a fetch asks of a partition's owner, and what it gets back.

use crate::protocol::ErrorCode;
use crate::record::{LeaderEpoch, Offset};
use crate::shard::partitions::Locality;
use crate::storage::{LocalLog, LogId, Read};

/// The core that made it, and a number that that core never uses again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SubscriptionId(pub(super) usize, pub(super) u64);

/// What a fetch wants of one partition.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    /// The partition.
    pub log: LogId,
    /// Where to read from.
    pub offset: Offset,
    /// The most to read of it.
    pub max_bytes: usize,
    /// The epoch that the client believes in, or a negative number.
    pub leader_epoch: i32,
}

/// Whether a consumer reads only what belongs to no open transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// Up to the high watermark.
    #[default]
    Uncommitted,
    /// Up to the last stable offset.
    Committed,
}

impl Isolation {
    /// From a request's `isolation_level`.
    pub fn from_level(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }

    /// The offset below which the consumer reads.
    pub fn end_of(self, log: &LocalLog) -> Offset {
        if self == Self::Committed { log.last_stable() } else { log.high_watermark() }
    }
}

/// One fetch's request to one core.
pub struct Poll {
    /// How far the consumer may read.
    pub isolation: Isolation,
    /// Where it is, if a follower may serve it.
    pub locality: Option<Locality>,
    /// The subscription, which is made if it is new.
    pub id: SubscriptionId,
    /// What the caller now wants under each of its slot numbers, if anything.
    pub changes: Vec<(usize, Option<Want>)>,
    /// How many bytes must arrive, since the last poll, before this one reads.
    pub wait_bytes: usize,
    /// The most to read of all partitions together.
    pub max_bytes: usize,
    /// Whether ready partitions are reported even once the bytes have run out.
    pub complete: bool,
}

/// The answer for one partition.
pub struct Fetched {
    /// The caller's number for the partition.
    pub slot: usize,
    /// Its records.
    pub read: Result<Read, ErrorCode>,
    /// As of the read, or -1 with an error.
    pub high_watermark: Offset,
    /// Likewise.
    pub last_stable: Offset,
    /// Likewise.
    pub log_start: Offset,
    /// If the offset is past the end, and only the leader's own belief says that no other has taken
    /// over and gone further: the epoch in which it believes that it leads.
    pub doubted_epoch: Option<LeaderEpoch>,
    /// The follower that the consumer should go to, in which case there are no records.
    pub preferred_replica: Option<i32>,
    /// Whether it has only what follows the slot's last answer to the same fetch.
    pub(super) resumed: bool,
}

impl Fetched {
    /// The answer for a slot that cannot be read.
    pub fn error(slot: usize, code: ErrorCode) -> Self {
        let [high_watermark, last_stable, log_start] = [Offset(-1); 3];
        let (read, doubted_epoch, preferred_replica, resumed) = (Err(code), None, None, false);
        Self {
            slot,
            read,
            high_watermark,
            last_stable,
            log_start,
            doubted_epoch,
            preferred_replica,
            resumed,
        }
    }

    /// The size of its records.
    pub fn bytes(&self) -> usize {
        self.read.as_ref().map_or(0, |read| read.bytes)
    }

    /// Takes over the records of the slot's last answer, unless it has read them again itself.
    pub fn follow(&mut self, earlier: &mut Self) {
        let (true, Ok(read), Ok(before)) = (self.resumed, &mut self.read, &mut earlier.read) else {
            return;
        };
        let later = std::mem::replace(read, std::mem::take(before));
        let aborted = later.aborted.into_iter().filter(|it| !read.aborted.contains(it));
        let aborted = Vec::from_iter(aborted);
        read.aborted.extend(aborted);
        read.chunks.extend(later.chunks);
        (read.bytes, read.more) = (read.bytes + later.bytes, later.more);
    }
}

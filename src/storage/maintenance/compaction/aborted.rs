//! How the transactions of the segments that are being compacted have ended.

use std::rc::Rc;

use crate::partition::Aborted;
use crate::record::BatchHeader;
use crate::storage::dir::LogDir;
use crate::storage::error::Result;
use crate::storage::local::LocalLog;
use crate::storage::log::Segment;
use crate::storage::read::aborted_within;

/// The aborted transactions that have records in one segment, by producer and then by offset.
pub struct AbortedTransactions(Vec<Aborted>);

impl AbortedTransactions {
    /// The segment must be below the last stable offset. It may take the log's lock.
    pub async fn of(dir: &LogDir, log: &Rc<LocalLog>, segment: &Segment) -> Result<Self> {
        let end = log.state().end_of_segment_at(segment.base);
        aborted_within(dir, log, segment.base, end).await.map(Self::new)
    }

    /// They may come in any order.
    pub fn new(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|it| (it.producer_id, it.marker));
        Self(aborted)
    }

    /// Whether the batch has records of one of them.
    pub fn contain(&self, batch: &BatchHeader) -> bool {
        let key = (batch.producer_id, batch.base_offset);
        let next = self.0.get(self.0.partition_point(|it| (it.producer_id, it.marker) < key));
        batch.is_transactional()
            && !batch.is_control()
            && next.is_some_and(|it| it.producer_id == key.0 && it.first <= key.1)
    }
}

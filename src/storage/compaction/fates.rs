//! How the transactions of the segments that are being compacted have ended.

use crate::partition::Aborted;
use crate::record::BatchHeader;
use crate::storage::log::Segment;
use crate::storage::{Log, Result, Store};

/// The aborted transactions that have records in one segment, by producer and then by offset.
pub struct Fates(Vec<Aborted>);

impl Fates {
    pub fn is_aborted(&self, batch: &BatchHeader) -> bool {
        let key = (batch.producer_id, batch.base_offset);
        let next = self.0.get(self.0.partition_point(|it| (it.producer_id, it.marker) < key));
        batch.is_transactional()
            && !batch.is_control()
            && next.is_some_and(|it| it.producer_id == key.0 && it.first <= key.1)
    }
}

impl Store {
    /// The segment must be below the last stable offset.
    pub(super) async fn fates(&self, log: &Log, segment: &Segment) -> Result<Fates> {
        let end = log.state().segment_end(log.state().segment_of(segment.base));
        let mut aborted = self.aborted_within(log, segment.base, end).await?;
        aborted.sort_unstable_by_key(|it| (it.producer_id, it.marker));
        Ok(Fates(aborted))
    }
}

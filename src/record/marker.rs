//! The control batch that ends a transaction in one partition.

use bytes::Buf;

use super::{Batch, BatchBuilder, BatchHeader, Compression, Records};

const VERSION: i16 = 0;
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

/// What a marker says beyond its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub committed: bool,
    pub coordinator_epoch: i32,
}

impl Marker {
    /// The marker that a batch is, if it is one. Markers are never compressed.
    #[inline]
    pub fn of(header: &BatchHeader, body: &[u8]) -> Option<Self> {
        if !header.is_control() {
            return None;
        }
        let record = Records::new(header, body).next()?.ok()?;
        let committed = match record.key?.get(2..)?.try_get_i16().ok()? {
            ABORT => false,
            COMMIT => true,
            _ => return None,
        };
        Some(Self { committed, coordinator_epoch: record.value?.get(2..)?.try_get_i32().ok()? })
    }

    pub fn to_batch(self, producer_id: i64, producer_epoch: i16, now_ms: i64) -> Batch {
        let kind = if self.committed { COMMIT } else { ABORT };
        let key = [VERSION.to_be_bytes(), kind.to_be_bytes()].concat();
        let value = [&VERSION.to_be_bytes()[..], &self.coordinator_epoch.to_be_bytes()].concat();
        let builder =
            BatchBuilder::new(Compression::None).producer(producer_id, producer_epoch, -1);
        let mut builder = builder.transactional().control();
        builder.push(now_ms, Some(&key), Some(&value), &[]);
        builder.finish()
    }
}

impl Batch {
    #[inline]
    pub fn marker(&self) -> Option<Marker> {
        Marker::of(&self.header, &self.body)
    }
}

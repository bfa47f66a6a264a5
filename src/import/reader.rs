//! Reads Kafka's segments, and verifies each batch.

use std::fs::File;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;

use super::source::{Replica, Segment};
use crate::record::{
    self, Batch, BatchError, BatchHeader, HEADER_BYTES, LeaderEpoch, Offset, Record, Records,
};

/// Far above what Kafka's own limit on requests lets in.
const BATCH_BYTES_MAX: usize = 256 << 20;
const BUFFER_BYTES: usize = 1 << 20;
pub const REMEDY: &str =
    "restore the segment from a replica, or leave it out of a copy of the directory";

/// No checksum covers a batch's offset, so this batch or the one before it may be the wrong one.
#[derive(Debug, thiserror::Error)]
#[error("the batch at offset {base} follows one that ends at {end}")]
pub struct OutOfOrder {
    base: Offset,
    end: Offset,
}

/// Reads the batches of a Kafka partition in order, across its segments.
pub struct Reader<'a> {
    /// The first is the one being read.
    segments: &'a [Segment],
    may_be_torn: bool,
    file: Option<BufReader<File>>,
    position: u64,
    /// Where the last batch ended.
    pub end: Offset,
    /// What was left at the end of the last segment, as Kafka's own recovery would leave it.
    pub torn_bytes: u64,
}

impl<'a> Reader<'a> {
    pub fn new(segments: &'a [Segment], may_be_torn: bool) -> Self {
        Self { segments, may_be_torn, file: None, position: 0, end: Offset(0), torn_bytes: 0 }
    }

    /// It starts with the segment that would hold the offset.
    pub fn from(replica: &'a Replica, offset: Offset) -> Self {
        let first = replica.segments.partition_point(|it| it.base <= offset).saturating_sub(1);
        Self::new(&replica.segments[first..], replica.may_be_torn)
    }

    pub fn next(&mut self) -> Result<Option<Batch>> {
        while let [segment, later @ ..] = self.segments {
            let position = self.position;
            let read =
                if position < segment.bytes { self.read(segment).map(Some) } else { Ok(None) };
            match read {
                Ok(Some(batch)) => return Ok(Some(batch)),
                Ok(None) => {}
                Err(error) if self.may_be_torn && later.is_empty() && is_tear(&error) => {
                    self.torn_bytes = segment.bytes - position
                }
                Err(error) => {
                    let place = format!("{}, at byte {position}", segment.path.display());
                    return Err(error.context(place).context(REMEDY));
                }
            }
            (self.segments, self.file, self.position) = (later, None, 0);
        }
        Ok(None)
    }

    fn read(&mut self, segment: &Segment) -> Result<Batch> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufReader::with_capacity(
                BUFFER_BYTES.min(segment.bytes as usize),
                File::open(&segment.path)?,
            )),
        };
        let mut bytes = Vec::new();
        file.take(HEADER_BYTES as u64).read_to_end(&mut bytes)?;
        if bytes.iter().all(|byte| *byte == 0) {
            bytes.clear();
        }
        let (needed, available) =
            (BatchHeader::parse(&bytes)?.size(), (segment.bytes - self.position) as usize);
        ensure!(needed <= available, BatchError::Truncated { needed, available });
        ensure!(needed <= BATCH_BYTES_MAX, "the batch claims to have {needed} bytes");
        bytes.resize(needed, 0);
        file.read_exact(&mut bytes[HEADER_BYTES..])?;
        let batch = Batch::from_bytes(bytes.into())?;
        let (base, end) = (batch.header.base_offset, self.end);
        // Kafka starts a new segment before an offset is too far from the base for its index.
        let limit = self.segments.get(1).map_or(segment.base + (1 << 31), |next| next.base);
        ensure!(
            (segment.base..limit).contains(&base) && batch.header.next_offset() <= limit,
            "the batch claims offset {base}, which does not belong in this file"
        );
        ensure!(base >= end, OutOfOrder { base, end });
        (self.end, self.position) = (batch.header.next_offset(), self.position + needed as u64);
        Ok(batch)
    }
}

/// The leader epoch and the end of the last batch that can be read. Of two replicas, the one for which
/// this is greater has all that the other has committed. Kafka's checkpoints may be stale.
pub fn progress(replica: &Replica) -> Option<(LeaderEpoch, Offset)> {
    let newest = replica.segments.iter().rfind(|it| it.bytes > 0)?;
    let mut reader = Reader::from(replica, newest.base);
    let last = std::iter::from_fn(|| reader.next().ok()?).last()?.header;
    Some((last.leader_epoch, last.next_offset()))
}

/// A write that was cut short, or zeros where none was made. A wrong CRC may be rot, so it is not one.
fn is_tear(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(BatchError::Truncated { .. }))
}

/// Gives `visit` each record's offset, key and value.
pub fn for_each_record(
    batch: &Batch,
    mut visit: impl FnMut(Offset, Option<Bytes>, Option<Bytes>) -> Result<()>,
) -> Result<()> {
    let plain = record::decompress(batch, BATCH_BYTES_MAX)?;
    for record in Records::new(&batch.header, &plain) {
        let Record { offset, key, value, .. } = record?;
        let visited =
            visit(offset, key.map(Bytes::copy_from_slice), value.map(Bytes::copy_from_slice));
        visited.with_context(|| format!("the record at offset {offset}"))?;
    }
    Ok(())
}

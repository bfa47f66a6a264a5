//! Copies one partition, from where an earlier run got to. Its batches go in as a follower's do.

use anyhow::{Result, ensure};

use super::coordinators::Committers;
use super::reader::Reader;
use super::source::Replica;
use super::target::Partition;
use crate::record::{Batch, BatchBuilder, Compression, Marker, Offset};

const CHUNK_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Copied {
    /// Those of this run, without markers.
    pub records: u64,
    pub torn_bytes: u64,
    pub aborted: usize,
}

/// `advance` is told of the bytes that have been read. After an error the partition has everything
/// before it, so a later run can go on from there.
pub fn copy(
    replica: &Replica,
    target: &Partition<'_>,
    committers: &Committers,
    advance: &mut dyn FnMut(u64),
) -> Result<Copied> {
    let (mut copied, (end, last)) = (Copied::default(), target.tail()?);
    let first = replica.segments.first().map(|it| it.base).unwrap_or_default();
    if last.is_none() && end < first {
        target.restart_at(first)?;
    }
    let (mut reader, mut is_continuation) = (Reader::from(replica, Offset(end.0 - 1)), true);
    let (mut chunk, mut chunk_bytes) = (Vec::new(), 0);
    let outcome = loop {
        let batch = match reader.next() {
            Ok(Some(batch)) => batch,
            ended => break ended,
        };
        let header = batch.header;
        advance(header.size() as u64);
        if header.base_offset < end {
            is_continuation =
                header.next_offset() < end || last.is_none_or(|last| last.crc == header.crc);
            if header.next_offset() <= end {
                continue;
            }
        }
        ensure!(
            is_continuation,
            "it has other records here than Kafka has before offset {end}; import into an empty directory"
        );
        copied.records += if header.is_control() { 0 } else { header.record_count as u64 };
        chunk_bytes += header.size();
        chunk.push(batch);
        if chunk_bytes >= CHUNK_BYTES {
            target.append(std::mem::take(&mut chunk))?;
            chunk_bytes = 0;
        }
    };
    target.append(chunk)?;
    outcome?;
    copied.torn_bytes = reader.torn_bytes;
    reach(
        target,
        replica.segments.last().map(|it| it.base).max(Some(replica.start)).unwrap_or_default(),
    )?;
    copied.aborted = end_transactions(target, committers)?;
    target.advance_start(replica.start)?;
    Ok(copied)
}

/// Kafka's log may end past its last batch, and the next record must get the offset that it would have.
fn reach(target: &Partition<'_>, wanted: Offset) -> Result<()> {
    match target.tail()? {
        (end, _) if end >= wanted => Ok(()),
        (_, None) => target.restart_at(wanted),
        (_, Some(_)) => target
            .append(vec![at(Offset(wanted.0 - 1), BatchBuilder::new(Compression::None).finish())]),
    }
}

/// No coordinator here knows of them, so they would hold back readers for ever. It says how many it aborts.
fn end_transactions(target: &Partition<'_>, committers: &Committers) -> Result<usize> {
    let (open, (end, _), now_ms) =
        (target.open_transactions()?, target.tail()?, jiff::Timestamp::now().as_millisecond());
    let markers = open.iter().zip(end.0..).map(|(it, offset)| {
        let marker =
            Marker { committed: committers.contains(&it.producer_id), coordinator_epoch: 0 };
        at(Offset(offset), marker.to_batch(it.producer_id, it.epoch, now_ms))
    });
    target.append(markers.collect())?;
    Ok(open.iter().filter(|it| !committers.contains(&it.producer_id)).count())
}

fn at(offset: Offset, mut batch: Batch) -> Batch {
    batch.header.base_offset = offset;
    batch
}

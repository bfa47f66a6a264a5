//! Copies one partition, from where an earlier run got to. Its batches go in as a follower's do.

use anyhow::{Result, anyhow, ensure};

use super::coordinators::Committers;
use super::reader::{OutOfOrder, REMEDY, Reader};
use super::source::Replica;
use super::target::Partition;
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::record::{Batch, BatchBuilder, BatchHeader, Compression, Marker, Offset};

const CHUNK_BYTES: usize = 8 << 20;

/// What the copy of one partition found and did.
#[derive(Default)]
pub struct Copied {
    /// Those of this run, without markers.
    pub records: u64,
    pub torn_bytes: u64,
    pub aborted: usize,
    /// How many offsets are in no batch, and the first of them.
    pub missing: Option<(i64, Offset)>,
}

impl Copied {
    fn note_gap(&mut self, from: Offset, to: Offset) {
        if from < to {
            self.missing.get_or_insert((0, from)).0 += to.0 - from.0;
        }
    }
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
    copy_batches(replica, target, (end, last), &mut copied, advance)?;
    let newest = replica.segments.last().map(|it| it.base).unwrap_or_default();
    copied.note_gap(target.tail()?.0.max(replica.start), newest.max(replica.high_watermark));
    reach(target, newest.max(replica.start))?;
    copied.aborted = end_transactions(target, committers)?;
    target.advance_start(replica.start)?;
    Ok(copied)
}

/// Appends the batches from `end` on, having checked that the target's `last` is Kafka's too.
fn copy_batches(
    replica: &Replica,
    target: &Partition<'_>,
    (end, last): (Offset, Option<BatchHeader>),
    copied: &mut Copied,
    advance: &mut dyn FnMut(u64),
) -> Result<()> {
    let differs = || {
        format!(
            "it has other records here than Kafka has before offset {end}; import into an empty directory"
        )
    };
    let (mut reader, mut expected) = (Reader::from(replica, Offset(end.0 - 1)), end);
    let (mut chunk, mut chunk_bytes) = (Vec::<Batch>::new(), 0);
    let outcome = loop {
        let batch = match reader.next() {
            Ok(Some(batch)) => batch,
            ended => break ended,
        };
        let header = batch.header;
        advance(header.size() as u64);
        if header.base_offset < end {
            let is_same = header.next_offset() == end && last.is_none_or(|it| it.crc == header.crc);
            ensure!(header.next_offset() < end || is_same, differs());
            continue;
        }
        if header.base_offset > expected && !may_follow_gap(replica, header.base_offset) {
            let base = header.base_offset;
            break Err(anyhow!("a batch claims offset {base} where {expected} is due; {REMEDY}"));
        }
        // The newest batch is always held back, until the next has borne out its offset.
        if chunk_bytes >= CHUNK_BYTES {
            target.append(std::mem::take(&mut chunk))?;
            chunk_bytes = 0;
        }
        copied.note_gap(expected.max(replica.start), header.base_offset);
        copied.records += if header.is_control() { 0 } else { header.record_count as u64 };
        (chunk_bytes, expected) = (chunk_bytes + header.size(), header.next_offset());
        chunk.push(batch);
    };
    chunk.pop_if(|_| outcome.as_ref().is_err_and(|error| error.is::<OutOfOrder>()));
    target.append(chunk)?;
    outcome?;
    // Past Kafka's end, an import writes only markers and an empty batch.
    let reached = reader.end.max(replica.segments.last().map(|it| it.base).unwrap_or_default());
    ensure!(
        end <= reached || last.is_none_or(|it| it.is_control() || it.record_count == 0),
        differs()
    );
    copied.torn_bytes = reader.torn_bytes;
    Ok(())
}

/// Nothing is compacted above the high watermark, which a clean stop records exactly. This is all
/// that can check the offset of a log's last batch.
fn may_follow_gap(replica: &Replica, base: Offset) -> bool {
    let is_known = !replica.may_be_torn && replica.high_watermark > Offset(0);
    !is_known || base <= replica.high_watermark || replica.segments.iter().any(|it| it.base == base)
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
    ensure!(
        open.is_empty() || committers.is_whole,
        "it has an open transaction, whose outcome may be in a partition of {TRANSACTIONS_TOPIC} \
         that is not here; name more brokers' directories"
    );
    let markers = open.iter().zip(end.0..).map(|(it, offset)| {
        let marker =
            Marker { committed: committers.ids.contains(&it.producer_id), coordinator_epoch: 0 };
        at(Offset(offset), marker.to_batch(it.producer_id, it.epoch, now_ms))
    });
    target.append(markers.collect())?;
    Ok(open.iter().filter(|it| !committers.ids.contains(&it.producer_id)).count())
}

fn at(offset: Offset, mut batch: Batch) -> Batch {
    batch.header.base_offset = offset;
    batch
}

//! The bytes of the objects. Each but a segment is `CLRS`, a version, fields in Kafka's flexible
//! encoding, and a checksum.

use std::io;
use std::ops::Range;

use bytes::{BufMut, Bytes};

use crate::partition::Aborted;
use crate::protocol::peer::Setting;
use crate::protocol::remote::{ObjectId, RemoteSegment};
use crate::protocol::{Message, Str, Version, messages};
use crate::record::{BatchHeader, Offset, crc_append};

const HEADER: &[u8] = b"CLRS\x01";
const VERSION: Version = Version::flexible(0);

messages! {
    /// A partition's remote segments at one revision, and enough of its topic to make it again.
    pub struct Manifest {
        topic: Str,
        partition_count: i32,
        settings: Vec<Setting>,
        /// When those three were so.
        written_ms: i64,
        /// Nothing before this is served.
        start: i64,
        end: i64,
        last_epoch: i32,
        /// The segments that end here or before have gone, though a page may still list them.
        dropped_end: i64,
        /// Of the rest.
        bytes: u64,
        /// Oldest first. The segments follow those of the pages.
        pages: Vec<RemoteSegment>,
        segments: Vec<RemoteSegment>,
    }

    /// A run of a manifest's segments, which later manifests share.
    pub struct Page {
        segments: Vec<RemoteSegment>,
    }

    /// What goes with a segment.
    pub struct Indexes {
        /// Its offset and time index.
        chunks: Vec<Chunk>,
        /// Every aborted transaction that reaches into it.
        aborted: Vec<AbortedTransaction>,
        epochs: Vec<EpochStart>,
        /// As of its end, in the form that a checkpoint has.
        producers: Bytes,
    }

    /// Whole batches, which are read together. It follows the one before.
    #[derive(Copy)]
    pub struct Chunk {
        end: i64,
        bytes: u32,
        /// Unlike the batches' own, it covers their offsets.
        crc: u32,
        peak_ms: i64 = -1,
    }

    /// An entry of Kafka's index of aborted transactions.
    pub struct AbortedTransaction {
        producer_id: i64,
        first: i64,
        marker: i64,
        stable: i64,
    }

    /// Where a leader epoch's batches begin.
    pub struct EpochStart {
        epoch: i32,
        offset: i64,
    }
}

pub fn encode(message: &impl Message) -> Bytes {
    let mut bytes = [HEADER, &message.to_bytes(VERSION)].concat();
    bytes.put_u32(crc_append(0, &bytes));
    bytes.into()
}

pub fn decode<T: Message>(key: &str, bytes: &Bytes) -> io::Result<T> {
    let sound =
        bytes.split_last_chunk().filter(|(body, crc)| crc_append(0, body).to_be_bytes() == **crc);
    let (body, _) = sound.ok_or_else(|| damaged(key))?;
    let newer = || io::Error::other(format!("{key} needs a newer corelog"));
    T::from_bytes(&bytes.slice_ref(body.strip_prefix(HEADER).ok_or_else(newer)?), VERSION)
        .map_err(|_| damaged(key))
}

pub fn damaged(key: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{key} is damaged"))
}

impl From<&Aborted> for AbortedTransaction {
    fn from(it: &Aborted) -> Self {
        Self {
            producer_id: it.producer_id,
            first: it.first.0,
            marker: it.marker.0,
            stable: it.stable.0,
        }
    }
}

impl From<&AbortedTransaction> for Aborted {
    fn from(it: &AbortedTransaction) -> Self {
        let [first, marker, stable] = [it.first, it.marker, it.stable].map(Offset);
        Self { producer_id: it.producer_id, first, marker, stable }
    }
}

/// A chunk, with where it is.
#[derive(Clone, Debug)]
pub struct Extent {
    pub segment: ObjectId,
    pub offsets: Range<i64>,
    pub bytes: Range<u64>,
    pub chunk: Chunk,
}

impl Extent {
    pub fn is_whole(&self, bytes: &[u8]) -> bool {
        bytes.len() == self.chunk.bytes as usize && crc_append(0, bytes) == self.chunk.crc
    }
}

impl Indexes {
    /// The chunks of the segment with this id.
    pub fn extents(&self, segment: ObjectId) -> impl Iterator<Item = Extent> {
        self.chunks.iter().scan((segment.start, 0), move |next, &chunk| {
            let (start, position) =
                std::mem::replace(next, (chunk.end, next.1 + u64::from(chunk.bytes)));
            Some(Extent { segment, offsets: start..chunk.end, bytes: position..next.1, chunk })
        })
    }

    /// Fails unless these are all of that segment's bytes, unchanged.
    pub fn verify(&self, segment: &RemoteSegment, key: &str, bytes: &[u8]) -> io::Result<()> {
        let is_whole = |it: Extent| {
            bytes
                .get(it.bytes.start as usize..it.bytes.end as usize)
                .is_some_and(|part| it.is_whole(part))
        };
        let is_sound =
            bytes.len() as u64 == segment.bytes && self.extents(segment.id).all(is_whole);
        is_sound.then_some(()).ok_or_else(|| damaged(key))
    }
}

/// Gathers verified batches into a segment, without copying them.
pub struct SegmentBuilder {
    chunk_bytes: u32,
    parts: Vec<Bytes>,
    indexes: Indexes,
    segment: RemoteSegment,
}

impl SegmentBuilder {
    pub fn new(id: ObjectId, chunk_bytes: u32) -> Self {
        let segment = RemoteSegment { id, end: id.start, bytes: 0, peak_ms: -1, newest_ms: -1 };
        Self { chunk_bytes, parts: Vec::new(), indexes: Indexes::default(), segment }
    }

    pub fn segment(&self) -> &RemoteSegment {
        &self.segment
    }

    /// Takes the whole batches of `bytes` that end at `limit` or before, and says whether that was all.
    pub fn extend(&mut self, mut bytes: Bytes, limit: i64) -> bool {
        let (mut taken, mut summed) = (0, 0);
        while let Ok(header) = BatchHeader::parse(&bytes[taken..])
            && header.next_offset().0 <= limit
            && taken + header.size() <= bytes.len()
        {
            if self.indexes.chunks.last().is_none_or(|last| last.bytes >= self.chunk_bytes) {
                self.sum(&bytes[summed..taken]);
                summed = taken;
                self.indexes.chunks.push(Chunk::default());
            }
            self.observe(&header);
            taken += header.size();
        }
        self.sum(&bytes[summed..taken]);
        self.parts.push(bytes.split_to(taken));
        bytes.is_empty()
    }

    fn sum(&mut self, bytes: &[u8]) {
        self.indexes
            .chunks
            .last_mut()
            .into_iter()
            .for_each(|last| last.crc = crc_append(last.crc, bytes));
    }

    fn observe(&mut self, batch: &BatchHeader) {
        let (chunk, epoch) =
            (self.indexes.chunks.last_mut().expect("one is open"), batch.leader_epoch.0);
        if self.indexes.epochs.last().is_none_or(|last| last.epoch != epoch) {
            self.indexes.epochs.push(EpochStart { epoch, offset: self.segment.end });
        }
        (chunk.end, chunk.bytes) = (batch.next_offset().0, chunk.bytes + batch.size() as u32);
        chunk.peak_ms = chunk.peak_ms.max(batch.max_timestamp);
        (self.segment.end, self.segment.bytes) =
            (chunk.end, self.segment.bytes + batch.size() as u64);
        self.segment.peak_ms = self.segment.peak_ms.max(batch.max_timestamp);
    }

    /// A segment whose records have no timestamps expires by `now_ms`.
    pub fn finish(self, now_ms: i64) -> (RemoteSegment, Vec<Bytes>, Indexes) {
        let newest_ms = if self.segment.peak_ms >= 0 { self.segment.peak_ms } else { now_ms };
        (RemoteSegment { newest_ms, ..self.segment }, self.parts, self.indexes)
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;

    use super::*;
    use crate::record::{BatchBuilder, Compression};

    #[test]
    fn a_segment_stops_at_its_limit_and_any_flipped_bit_shows() {
        let mut bytes = BytesMut::new();
        for offset in 0..10 {
            let mut builder = BatchBuilder::with_capacity(Compression::None, 0);
            builder.push(100 - offset, None, Some(b"value"), &[]);
            let mut batch = builder.finish();
            batch.header.base_offset = Offset(offset);
            batch.write_to(&mut bytes);
        }
        let (mut builder, mut bytes) =
            (SegmentBuilder::new(ObjectId::default(), 200), bytes.freeze());
        assert!(builder.extend(bytes.split_to(bytes.len() / 10), 8) && !builder.extend(bytes, 8));
        let (segment, parts, indexes) = builder.finish(0);
        let chunks = Vec::from_iter(indexes.chunks.iter().map(|it| (it.end, it.peak_ms)));
        assert_eq!((segment.end, chunks), (8, vec![(3, 100), (6, 97), (8, 94)]));
        let (whole, stored) = (parts.concat(), encode(&indexes));
        indexes.verify(&segment, "", &whole).unwrap();
        assert_eq!(decode::<Indexes>("", &stored).unwrap(), indexes);
        let flipped = |bytes: &[u8], at: usize| {
            Bytes::from([&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat())
        };
        assert!(
            (0..whole.len()).all(|at| indexes.verify(&segment, "", &flipped(&whole, at)).is_err())
        );
        assert!((0..stored.len()).all(|at| decode::<Indexes>("", &flipped(&stored, at)).is_err()));
    }
}

//! Makes batches, sound and damaged, and reads fetched ones.

use bytes::{Bytes, BytesMut};
use corelog::io::Chunk;
use corelog::protocol::{self, Str};
use corelog::record::{
    Batch, BatchBuilder, Batches, Compression, HEADER_BYTES, Header, Records, decompress,
};

use crate::session::Session;

const CHECKED_FROM: usize = 21;
const HOUR_MS: i64 = 3_600_000;

/// A time in the range that records have.
pub fn any_time(session: &mut Session) -> i64 {
    session.started_ms - HOUR_MS + session.random.i64(0..40)
}

pub fn any(session: &mut Session, topic: &Str, partition: i32) -> Bytes {
    let count = session.random.i32(1..=4);
    let mut builder = BatchBuilder::new(session.pick(&Compression::ALL));
    if session.one_in(2) {
        let id = session.random.i64(0..2);
        let key = (topic.clone(), partition, id);
        let (epoch, next) = session.sequences.get(&key).copied().unwrap_or((1, 0));
        let odd = [
            (epoch, next - count),
            (epoch, next.wrapping_add(1) & i32::MAX),
            (epoch, 0),
            (epoch + 1, 0),
            (epoch + 1, next),
            (epoch - 1, next),
            (epoch, i32::MAX - 1),
        ];
        let (epoch, sequence) = if session.one_in(3) { session.pick(&odd) } else { (epoch, next) };
        session.sequences.insert(key, (epoch.max(1), sequence.wrapping_add(count) & i32::MAX));
        builder = builder.producer(id, epoch, sequence);
    }
    for _ in 0..count {
        let timestamp = if session.one_in(40) {
            session.pick(&[-1, session.started_ms + 48 * HOUR_MS])
        } else {
            any_time(session)
        };
        let mut field =
            || session.mostly(Some(&b"text"[..]), &[None, Some(b""), Some(&[b'x'; 90])]);
        let (key, value, header) = (field(), field(), Header { key: b"name", value: field() });
        builder.push(timestamp, key, value, &[header; 2][..session.random.usize(0..=2)]);
    }
    let batch = builder.finish();
    if session.one_in(6) { damaged(session, batch) } else { sealed(batch) }
}

fn damaged(session: &mut Session, mut batch: Batch) -> Bytes {
    let whole = sealed(batch.clone());
    let overwritten = |position: usize, byte: u8| {
        let mut bytes = whole.to_vec();
        bytes[position] = byte;
        bytes.into()
    };
    let header = &mut batch.header;
    match session.random.usize(0..14) {
        // Kafka never answers a produce whose records are null.
        0 | 1 => return Bytes::new(),
        2 => return whole.slice(..session.pick(&[5, 20, HEADER_BYTES, whole.len() - 1])),
        3 => return [&whole[..], &whole[..]].concat().into(),
        4 => return overwritten(17, !whole[17]),
        5 => return overwritten(16, session.pick(&[1, 3])),
        6 => header.base_offset.0 = 5,
        7 => header.record_count += session.pick(&[-1, 1]),
        8 => header.last_offset_delta += session.pick(&[-1, 1]),
        9 => header.attributes |= 0x20,
        10 => header.max_timestamp = -1,
        11 => header.leader_epoch.0 = 7,
        12 => (header.producer_id, header.producer_epoch, header.base_sequence) = (9, 0, -1),
        _ => (header.producer_id, header.producer_epoch, header.base_sequence) = (-1, 0, 0),
    }
    sealed(batch)
}

/// A batch's bytes, with its length and CRC made right.
pub fn sealed(mut batch: Batch) -> Bytes {
    batch.header.length = (HEADER_BYTES - 12 + batch.body.len()) as i32;
    let header_crc = crc32c::crc32c(&batch.header.to_bytes()[CHECKED_FROM..]);
    batch.header.crc = crc32c::crc32c_append(header_crc, &batch.body);
    let mut bytes = BytesMut::new();
    batch.write_to(&mut bytes);
    bytes.freeze()
}

/// Takes the whole batches out of a fetch's answer, having checked their CRCs.
pub fn take(records: &mut protocol::Records) -> Vec<Batch> {
    match records.0.pop() {
        Some(Chunk::Memory(bytes)) => Batches::new(bytes).map(Result::unwrap).collect(),
        _ => Vec::new(),
    }
}

/// A batch's header and records. The CRC is left out, as it may cover the broker's time.
pub fn view(mut batch: Batch) -> impl std::fmt::Debug {
    let plain = decompress(&batch, usize::MAX >> 1).unwrap();
    let records = Records::new(&batch.header, &plain).map(Result::unwrap).map(|record| {
        let headers: Vec<_> = record.headers.collect();
        (
            record.offset.0,
            record.timestamp,
            format!("{:?} {:?} {headers:?}", record.key, record.value),
        )
    });
    let records: Vec<_> = records.collect();
    batch.header.crc = 0;
    (batch.header, records)
}

//! Produce requests written straight into a send buffer, and their replies read in place. The
//! general codec would allocate for each, and a request may hold a single record.

use bytes::{Buf, BufMut};

use super::batcher::{Slot, key_bytes};
use super::job::TopicSet;
use super::stamp::{Payloads, Stamp};
use crate::bench::workload::RECORD_OVERHEAD_BYTES;
use crate::bench::{Keys, Workload};
use crate::protocol::{ApiKey, ErrorCode};
use crate::record::{BatchBuilder, BatchHeader, Compression, HEADER_BYTES, LeaderEpoch, Offset};

/// From 3 to this, requests are laid out alike. It is the first to allow zstd.
pub const PRODUCE_VERSION_MAX: i16 = 7;
pub const CLIENT_ID: &str = "corelog-bench";
/// Where a batch's CRC lies. It covers all that follows.
const CRC: std::ops::Range<usize> = 17..21;
/// The bytes of a batch that its length does not count.
const LENGTH_END: usize = 12;

/// Enough to write a request, and to write it again for a retry.
#[derive(Debug, Default)]
pub struct Request {
    pub batches: Vec<PlannedBatch>,
    /// The records of each batch in turn.
    pub slots: Vec<Slot>,
    pub sent_ns: u64,
    /// Counted with the reply, so that they fall in the same stretch of time as its records.
    pub sent_bytes: u64,
    pub is_retry: bool,
}

/// A batch of a request, with enough to write it again after a failure.
#[derive(Clone, Copy, Debug)]
pub struct PlannedBatch {
    pub partition: u32,
    pub sequence: u32,
    pub records: u32,
    /// Rises with each batch of a producer.
    pub order: u64,
    /// `None` until the reply names the partition.
    pub result: Option<ErrorCode>,
}

impl Request {
    pub fn push(&mut self, batch: PlannedBatch, slots: &[Slot]) {
        self.batches.push(batch);
        self.slots.extend_from_slice(slots);
    }

    pub fn batches(&self) -> impl Iterator<Item = (PlannedBatch, &[Slot])> {
        let mut rest = &self.slots[..];
        self.batches.iter().map(move |&batch| {
            let slots;
            (slots, rest) = rest.split_at(batch.records as usize);
            (batch, slots)
        })
    }

    /// Notes each batch's result from a reply, without its length. `None` means malformed.
    pub fn read_reply(
        &mut self,
        mut reply: &[u8],
        topics: TopicSet<'_>,
        (version, correlation): (i16, i32),
    ) -> Option<()> {
        if reply.try_get_i32().ok()? != correlation {
            return None;
        }
        let entry_bytes = if version >= 5 { 30 } else { 22 };
        let mut position = 0;
        for _ in 0..reply.try_get_i32().ok()? {
            let name_bytes = reply.try_get_u16().ok()?;
            let name = str::from_utf8(reply.split_off(..usize::from(name_bytes))?).ok()?;
            for _ in 0..reply.try_get_u32().ok()? {
                let mut entry = reply.split_off(..entry_bytes)?;
                let partition = topics.find(name, entry.get_i32())?;
                // Kafka answers in an order of its own.
                let batch = match self.batches.get_mut(position) {
                    Some(batch) if batch.partition == partition => batch,
                    _ => self.batches.iter_mut().find(|batch| batch.partition == partition)?,
                };
                batch.result = Some(ErrorCode(entry.get_i16()));
                position += 1;
            }
        }
        self.batches.iter().all(|batch| batch.result.is_some()).then_some(())
    }
}

/// Who sends a request.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub topics: TopicSet<'a>,
    pub run: u32,
    pub producer: u32,
    /// The id and epoch from the broker, or -1 for each.
    pub identity: (i64, i16),
}

/// Encodes produce requests straight into a thread's output buffer.
pub struct Writer {
    payloads: Payloads,
    value: Vec<u8>,
    keyed: bool,
    compression: Compression,
    acks: i16,
    timeout_ms: i32,
    /// The timestamp for the next records.
    pub unix_ms: i64,
}

impl Writer {
    pub fn new(workload: &Workload, payloads: Payloads) -> Self {
        Self {
            payloads,
            value: Vec::new(),
            keyed: workload.keys != Keys::None,
            compression: workload.compression.into(),
            acks: workload.acks as i16,
            timeout_ms: workload.timeout.as_millis().try_into().unwrap_or(i32::MAX),
            unix_ms: 0,
        }
    }

    pub fn write(
        &mut self,
        output: &mut Vec<u8>,
        sender: Sender<'_>,
        (version, correlation): (i16, i32),
        request: &Request,
    ) {
        with_length(output, |output| {
            output.put_i16(ApiKey::Produce as i16);
            output.put_i16(version);
            output.put_i32(correlation);
            put_string(output, CLIENT_ID);
            // No transactional id.
            output.put_i16(-1);
            output.put_i16(self.acks);
            output.put_i32(self.timeout_ms);
            let topic = |batch: &PlannedBatch| sender.topics.locate(batch.partition).0;
            let by_topic = request.batches.chunk_by(|a, b| std::ptr::eq(topic(a), topic(b)));
            output.put_u32(by_topic.clone().count() as u32);
            let mut batches = request.batches();
            for of_topic in by_topic {
                put_string(output, topic(&of_topic[0]));
                output.put_u32(of_topic.len() as u32);
                for (batch, slots) in batches.by_ref().take(of_topic.len()) {
                    output.put_i32(sender.topics.locate(batch.partition).1);
                    with_length(output, |output| match self.compression {
                        Compression::None => {
                            self.write_plain(output, sender, batch.sequence, slots)
                        }
                        _ => self.write_compressed(output, sender, batch.sequence, slots),
                    });
                }
            }
        });
    }

    fn write_plain(
        &mut self,
        output: &mut Vec<u8>,
        sender: Sender<'_>,
        first: u32,
        slots: &[Slot],
    ) {
        let start = output.len();
        output.extend_from_slice(&[0; HEADER_BYTES]);
        // The attributes, timestamp delta, key length and header count take a byte each.
        let fixed = 4 + usize::from(self.keyed) * 8;
        for (delta, slot) in slots.iter().enumerate() {
            let bytes = slot.bytes as usize;
            put_varint(output, fixed + varint_bytes(bytes) + bytes + varint_bytes(delta));
            output.extend_from_slice(&[0, 0]);
            put_varint(output, delta);
            if self.keyed {
                put_varint(output, 8);
                output.extend_from_slice(&key_bytes(slot.key));
            } else {
                // The varint -1.
                output.push(1);
            }
            put_varint(output, bytes);
            self.payloads.append(sender.stamp(first, delta, slot), bytes, output);
            output.push(0);
        }
        let batch = &mut output[start..];
        let header = BatchHeader {
            base_offset: Offset(0),
            length: (batch.len() - LENGTH_END) as i32,
            leader_epoch: LeaderEpoch(-1),
            crc: 0,
            attributes: 0,
            last_offset_delta: slots.len() as i32 - 1,
            base_timestamp: self.unix_ms,
            max_timestamp: self.unix_ms,
            producer_id: sender.identity.0,
            producer_epoch: sender.identity.1,
            base_sequence: sender.base_sequence(first),
            record_count: slots.len() as i32,
        };
        batch[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        let crc = crate::record::crc_append(0, &batch[CRC.end..]);
        batch[CRC].copy_from_slice(&crc.to_be_bytes());
    }

    fn write_compressed(
        &mut self,
        output: &mut Vec<u8>,
        sender: Sender<'_>,
        first: u32,
        slots: &[Slot],
    ) {
        let capacity = slots.iter().map(|slot| slot.bytes as usize + RECORD_OVERHEAD_BYTES).sum();
        let (id, epoch) = sender.identity;
        let mut builder = BatchBuilder::with_capacity(self.compression, capacity).producer(
            id,
            epoch,
            sender.base_sequence(first),
        );
        for (delta, slot) in slots.iter().enumerate() {
            self.value.clear();
            self.payloads.append(
                sender.stamp(first, delta, slot),
                slot.bytes as usize,
                &mut self.value,
            );
            let key = key_bytes(slot.key);
            builder.push(self.unix_ms, self.keyed.then_some(&key), Some(&self.value), &[]);
        }
        let batch = builder.finish();
        output.extend_from_slice(&batch.header.to_bytes());
        output.extend_from_slice(&batch.body);
    }
}

impl Sender<'_> {
    #[inline]
    fn stamp(self, first: u32, delta: usize, slot: &Slot) -> Stamp {
        let sequence = first.wrapping_add(delta as u32);
        Stamp { run: self.run, producer: self.producer, sequence, scheduled_ns: slot.scheduled_ns }
    }

    fn base_sequence(self, first: u32) -> i32 {
        if self.identity.0 < 0 { -1 } else { first as i32 & i32::MAX }
    }
}

#[inline]
fn with_length(output: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    output.put_u32(0);
    let start = output.len();
    write(output);
    let length = (output.len() - start) as u32;
    output[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

#[inline]
fn put_string(output: &mut Vec<u8>, text: &str) {
    output.put_u16(text.len() as u16);
    output.extend_from_slice(text.as_bytes());
}

#[inline]
fn varint_bytes(value: usize) -> usize {
    (value << 1 | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn put_varint(output: &mut Vec<u8>, value: usize) {
    let mut zigzag = value << 1;
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}

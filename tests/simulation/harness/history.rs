//! What clients have been told, which nothing that they are told later may contradict.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use corelog::record::{
    Batch, BatchBuilder, BatchError, Batches, Compression, LeaderEpoch, Records,
};
use corelog::storage::LogId;
use fastrand::Rng;

const KEYS: u64 = 7;

/// Each record that is ever made has a number of its own, from which its key follows.
pub type RecordId = u64;

pub fn key_of(record: RecordId) -> u8 {
    (record % KEYS) as u8
}

#[derive(Clone)]
pub struct Sent {
    pub batch: Batch,
    pub records: std::ops::Range<RecordId>,
}

#[derive(Default)]
pub struct History {
    pub logs: BTreeMap<LogId, Promises>,
    pub producer_ids: BTreeSet<i64>,
    /// The last offset that each group has sent, and the last that it was promised.
    pub groups: BTreeMap<String, (i64, i64)>,
    records_made: RecordId,
}

/// What has been acknowledged or read of one partition.
#[derive(Default)]
pub struct Promises {
    pub by_offset: BTreeMap<i64, RecordId>,
    offsets: BTreeMap<RecordId, i64>,
    /// The highest end that the leader of each epoch has called committed.
    ends: BTreeMap<LeaderEpoch, i64>,
    /// Clients have asked that everything before this be deleted.
    pub deleted_before: i64,
}

impl History {
    /// `producer` is an id and a sequence.
    pub fn make_batch(&mut self, producer: Option<(i64, i32)>, now_ms: i64, rng: &mut Rng) -> Sent {
        let mut builder = BatchBuilder::new(Compression::None);
        if let Some((id, sequence)) = producer {
            builder = builder.producer(id, 0, sequence);
        }
        let records = self.records_made..self.records_made + rng.u64(1..=3);
        for record in records.clone() {
            let copies = if rng.u8(..30) == 0 { 400 } else { rng.usize(1..10) };
            builder.push(
                now_ms,
                Some(&[key_of(record)]),
                Some(&record.to_be_bytes().repeat(copies)),
                &[],
            );
        }
        self.records_made = records.end;
        Sent { batch: builder.finish(), records }
    }

    pub fn of(&mut self, id: LogId) -> &mut Promises {
        self.logs.entry(id).or_default()
    }
}

impl Promises {
    /// Gives whether this is news.
    pub fn note(&mut self, offset: i64, record: RecordId) -> bool {
        let known = self.by_offset.insert(offset, record);
        assert!(
            known.is_none_or(|known| known == record),
            "offset {offset} has held records {known:?} and {record}"
        );
        let first = *self.offsets.entry(record).or_insert(offset);
        assert_eq!(first, offset, "record {record} is at two offsets");
        known.is_none()
    }

    /// The offset after the last record that anyone has been told of.
    pub fn end(&self) -> i64 {
        self.by_offset.last_key_value().map_or(0, |(offset, _)| offset + 1)
    }

    pub fn note_end(&mut self, epoch: LeaderEpoch, end: i64) {
        let known = self.ends.entry(epoch).or_default();
        *known = end.max(*known);
    }

    /// What leaders have called committed, up to this epoch's.
    pub fn end_by(&self, epoch: LeaderEpoch) -> i64 {
        self.ends.range(..=epoch).map(|(_, end)| *end).max().unwrap_or(0)
    }
}

/// The offsets and records in fetched bytes.
pub fn decode(bytes: Bytes) -> Result<Vec<(i64, RecordId)>, BatchError> {
    let mut found = Vec::new();
    for batch in Batches::new(bytes) {
        let batch = batch?;
        let plain = corelog::record::decompress(&batch, usize::MAX)?;
        for record in Records::new(&batch.header, &plain) {
            let record = record?;
            let number = record
                .value
                .and_then(|value| value.first_chunk())
                .expect("every record has a value");
            found.push((record.offset.0, u64::from_be_bytes(*number)));
        }
    }
    Ok(found)
}

//! The encoding of journal entries and checkpoints: big-endian fields in declaration order.

use std::collections::VecDeque;
use std::path::PathBuf;

use bytes::{Buf, BufMut, BytesMut};

use crate::partition::{
    Aborted, Ended, EpochStart, Open, Producer, ProducerFile, Producers, Recall, Refiling,
    SentBatch, SentBatches, Transactions,
};
use crate::protocol::{Str, Uuid};
use crate::record::{LeaderEpoch, Marker, Offset};
use crate::storage::error::Damage;

/// A value with a stable encoding. Reading never trusts a length: it stops where the bytes do.
pub trait Stored: Sized {
    fn put(&self, out: &mut BytesMut);
    fn get(input: &mut &[u8]) -> Option<Self>;
}

/// Implements [`Stored`] for a struct, given its fields in their stored order.
macro_rules! stored {
    ($name:ident: $($field:tt),+) => {
        impl $crate::storage::format::stored::Stored for $name {
            fn put(&self, out: &mut bytes::BytesMut) {
                $($crate::storage::format::stored::Stored::put(&self.$field, out);)+
            }

            fn get(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::storage::format::stored::Stored::get(input)?),+ })
            }
        }
    };
}
pub(in crate::storage) use stored;

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl Stored for $integer {
            fn put(&self, out: &mut BytesMut) {
                out.extend_from_slice(&self.to_be_bytes());
            }

            fn get(input: &mut &[u8]) -> Option<Self> {
                Stored::get(input).map(Self::from_be_bytes)
            }
        }
    )+};
}

integers!(u8, i16, i32, u32, i64, u64);
stored!(Offset: 0);
stored!(LeaderEpoch: 0);
stored!(Uuid: 0);
stored!(EpochStart: epoch, offset);
stored!(Marker: committed, coordinator_epoch);
stored!(Open: producer_id, epoch, first);
stored!(Ended: was, marker);
stored!(Aborted: producer_id, first, marker, stable);
stored!(Transactions: open, ended, remembered_from, aborted);
stored!(SentBatch: base_sequence, last_offset_delta, base_offset, max_timestamp);
stored!(ProducerFile: number, pages, entries, first_id, last_id, active_ms, start, end, cut);
stored!(Refiling: replaced, files, evicted);

/// In place of the count of a log's producers: a list of its files of producers comes first.
const WITH_FILES: u32 = u32::MAX;

impl Stored for Producers {
    fn put(&self, out: &mut BytesMut) {
        if !self.files().is_empty() {
            WITH_FILES.put(out);
            put_all(self.files().iter(), out);
        }
        (self.iter().count() as u32).put(out);
        self.iter().for_each(|producer| producer.put(out));
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let mut files = Vec::new();
        if let Some(rest) = input.strip_prefix(&WITH_FILES.to_be_bytes()) {
            *input = rest;
            files = get_all(input)?;
        }
        Some(Self::new(get_all(input)?, files))
    }
}

impl<const N: usize> Stored for [u8; N] {
    fn put(&self, out: &mut BytesMut) {
        out.extend_from_slice(self);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let (bytes, rest) = input.split_first_chunk()?;
        *input = rest;
        Some(*bytes)
    }
}

impl Stored for bool {
    fn put(&self, out: &mut BytesMut) {
        out.put_u8(u8::from(*self));
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        u8::get(input).filter(|byte| *byte <= 1).map(|byte| byte == 1)
    }
}

impl<T: Stored> Stored for Option<T> {
    fn put(&self, out: &mut BytesMut) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        if bool::get(input)? { T::get(input).map(Some) } else { Some(None) }
    }
}

impl Stored for Str {
    fn put(&self, out: &mut BytesMut) {
        (self.len() as u32).put(out);
        out.extend_from_slice(self.as_bytes());
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let len = u32::get(input)? as usize;
        let text = Str::from(std::str::from_utf8(input.get(..len)?).ok()?);
        input.advance(len);
        Some(text)
    }
}

/// Writes a count, and the items.
pub fn put_all<'a, T: Stored + 'a>(
    items: impl ExactSizeIterator<Item = &'a T>,
    out: &mut BytesMut,
) {
    (items.len() as u32).put(out);
    items.for_each(|item| item.put(out));
}

/// Reads a count, and that many items.
pub fn get_all<T: Stored>(input: &mut &[u8]) -> Option<Vec<T>> {
    let mut items: Vec<T> = (0..u32::get(input)?).map(|_| T::get(input)).collect::<Option<_>>()?;
    items.shrink_to_fit();
    Some(items)
}

impl<T: Stored> Stored for Vec<T> {
    fn put(&self, out: &mut BytesMut) {
        put_all(self.iter(), out);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        get_all(input)
    }
}

impl<T: Stored> Stored for VecDeque<T> {
    fn put(&self, out: &mut BytesMut) {
        put_all(self.iter(), out);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        get_all(input).map(Self::from)
    }
}

impl Stored for Producer {
    fn put(&self, out: &mut BytesMut) {
        self.id.put(out);
        self.epoch.put(out);
        self.next_sequence.put(out);
        self.active_ms.put(out);
        self.last_timestamp.put(out);
        self.coordinator_epoch.put(out);
        put_all(self.batches.iter(), out);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let (id, epoch, next_sequence) = (i64::get(input)?, i16::get(input)?, i32::get(input)?);
        let active_ms = Stored::get(input)?;
        Some(Self {
            id,
            epoch,
            next_sequence,
            active_ms,
            last_timestamp: Stored::get(input)?,
            coordinator_epoch: Stored::get(input)?,
            decision: -1,
            recall: Recall::Pending,
            batches: SentBatches::new(&get_all(input)?, active_ms),
        })
    }
}

impl Stored for Box<Damage> {
    fn put(&self, out: &mut BytesMut) {
        Str::from(&*self.file.to_string_lossy()).put(out);
        self.position.put(out);
        Str::from(&*self.cause).put(out);
    }

    fn get(input: &mut &[u8]) -> Option<Self> {
        let file = PathBuf::from(&*Str::get(input)?);
        Some(Box::new(Damage::new(file, Stored::get(input)?, Str::get(input)?)))
    }
}

//! Reads the records of a batch in place.

use super::varint::{read_field, read_int, read_long};
use super::{BatchError, BatchHeader, Offset};

/// One record, whose key, value and headers are slices of its batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    /// The producer's time, or the broker's if the batch is stamped with LogAppendTime.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// One of a record's headers. The key is meant to be UTF-8, but Kafka does not check that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// A record's headers in order, repeated keys included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Headers<'a> {
    remaining: usize,
    bytes: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.remaining = self.remaining.checked_sub(1)?;
        Some(Header { key: read_field(&mut self.bytes)??, value: read_field(&mut self.bytes)? })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Headers<'_> {}

/// The records of one batch. Each is checked whole before it is yielded, and an error is the last
/// item; bytes left after the last record are one.
pub struct Records<'a> {
    header: BatchHeader,
    append_time: Option<i64>,
    rest: &'a [u8],
    index: i32,
    previous_delta: i32,
}

impl<'a> Records<'a> {
    /// `plain` is the batch's body after [`super::decompress`].
    pub fn new(header: &BatchHeader, plain: &'a [u8]) -> Self {
        let append_time = header.is_log_append_time().then_some(header.max_timestamp);
        Self { header: *header, append_time, rest: plain, index: 0, previous_delta: -1 }
    }

    #[inline(always)]
    fn read(&mut self) -> Result<Record<'a>, &'static str> {
        let framed = read_field(&mut self.rest).flatten().ok_or("it is missing or cut off")?;
        let (_attributes, mut fields) = framed.split_first().ok_or("it is empty")?;
        let timestamp_delta = read_long(&mut fields).ok_or("its timestamp is unreadable")?;
        let delta = read_int(&mut fields).ok_or("its offset is unreadable")?;
        if delta <= self.previous_delta || delta > self.header.last_offset_delta {
            return Err("its offset delta is out of order or past the batch's last");
        }
        self.previous_delta = delta;
        let key = read_field(&mut fields).ok_or("its key does not fit in it")?;
        let value = read_field(&mut fields).ok_or("its value does not fit in it")?;
        let count = read_int(&mut fields).and_then(|count| usize::try_from(count).ok());
        let count = count.ok_or("its header count is unreadable or negative")?;
        let headers = Headers { remaining: count, bytes: fields };

        let mut walk = headers.clone();
        for _ in 0..count {
            walk.next().ok_or("a header has a null key or does not fit in it")?;
        }
        if !walk.bytes.is_empty() {
            return Err("it is longer than its fields");
        }
        let create_time = self.header.base_timestamp.wrapping_add(timestamp_delta);
        let timestamp = self.append_time.unwrap_or(create_time);
        let offset = self.header.base_offset + i64::from(delta);
        Ok(Record { offset, timestamp, key, value, headers })
    }

    #[cold]
    fn fail(&mut self, reason: &'static str) -> BatchError {
        let index = std::mem::replace(&mut self.index, i32::MAX);
        self.rest = &[];
        BatchError::Record { index, reason }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.index >= self.header.record_count {
            let surplus = !self.rest.is_empty();
            return surplus.then(|| Err(self.fail("it is past the batch's record count")));
        }
        Some(match self.read() {
            Ok(record) => {
                self.index += 1;
                Ok(record)
            }
            Err(reason) => Err(self.fail(reason)),
        })
    }
}

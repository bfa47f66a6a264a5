//! The checks on the records that a producer sends for one partition, in Kafka's order and with its
//! error codes.
//!
//! A batch's body is stored as it was sent, unless its topic names another codec. Where Kafka would rewrite or trim one (offset deltas
//! that do not count up from 0, bytes after the batch), it is refused instead.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::batch::{check_crc, whole};
use super::builder::recode;
use super::compression::{Codec, with_plain};
use super::header::{DELETE_HORIZON, LOG_APPEND_TIME};
use super::{Batch, BatchError, BatchHeader, Compression, NO_TIMESTAMP, Offset, Record, Records};
use crate::protocol::ErrorCode;

/// Keeps a reply small however many records are at fault.
pub(super) const MAX_RECORD_ERRORS: usize = 16;
/// The low byte of a batch's attributes.
const CODEC_POSITION: usize = 22;

/// What the topic's settings and the request's version allow. Limits are inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub max_decompressed_bytes: usize,
    /// Whether the topic is compacted.
    pub require_keys: bool,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub allow_zstd: bool,
    /// What a batch is stored in, if that is not left to its producer.
    pub codec: Option<Codec>,
}

/// Why a batch was refused, as a Produce response tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: String,
    /// The first few records at fault, by their index in the batch.
    pub record_errors: Vec<(i32, String)>,
}

#[cold]
fn reject(code: ErrorCode, message: impl Into<String>) -> Rejection {
    Rejection { code, message: message.into(), record_errors: Vec::new() }
}

impl From<BatchError> for Rejection {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Magic(0 | 1)
            | BatchError::Truncated { .. }
            | BatchError::Offsets { .. }
            | BatchError::Count { .. }
            | BatchError::Compressed { .. }
            | BatchError::Record { .. } => ErrorCode::INVALID_RECORD,
            BatchError::Magic(_) | BatchError::Length(_) | BatchError::Checksum { .. } => {
                ErrorCode::CORRUPT_MESSAGE
            }
            BatchError::UnknownCompression(_) => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            BatchError::Oversized { .. } => ErrorCode::MESSAGE_TOO_LARGE,
        };
        reject(code, error.to_string())
    }
}

/// [`validate_measured`] without the measure.
#[cfg(any(test, feature = "unstable-internals"))]
pub fn validate(records: Option<Bytes>, rules: &Rules, now_ms: i64) -> Result<Batch, Rejection> {
    validate_measured(records, rules, now_ms).0
}

/// Checks one partition's records and returns their batch, whose body is a slice of `records` if it keeps its codec,
/// and how many bytes were decompressed. A stream that fails counts as the limit.
///
/// The header's max timestamp becomes the records' true one, or `now_ms` under LogAppendTime. The
/// base offset and the leader epoch are left for the log to set.
pub fn validate_measured(
    records: Option<Bytes>,
    rules: &Rules,
    now_ms: i64,
) -> (Result<Batch, Rejection>, usize) {
    let mut expanded_bytes = 0;
    (check_batch(records, rules, now_ms, &mut expanded_bytes), expanded_bytes)
}

/// What each byte may cost, in bytes of ordinary records: as it was sent, and as it expands.
pub fn weights(records: &[u8], rules: &Rules) -> (usize, usize) {
    let sent = records.get(CODEC_POSITION).and_then(|it| Compression::from_id((it & 7).into()));
    let recoding = rules.codec.filter(|it| Some(it.compression) != sent).map_or(1, Codec::weight);
    (sent.map_or(1, Compression::weight).max(recoding), recoding)
}

fn check_batch(
    records: Option<Bytes>,
    rules: &Rules,
    now_ms: i64,
    expanded_bytes: &mut usize,
) -> Result<Batch, Rejection> {
    let Some(bytes) = records.filter(|bytes| !bytes.is_empty()) else {
        return Err(reject(ErrorCode::INVALID_RECORD, "the partition has no batch; send one"));
    };
    let header = BatchHeader::read(&bytes)?;
    check_frame(&header, &bytes, rules)?;
    check_origin(&header, rules)?;

    // Only the broker sets these two.
    let attributes = header.attributes & !(LOG_APPEND_TIME | DELETE_HORIZON);
    let mut batch = Batch::within(header, bytes);
    let is_compressed = header.compression() != Compression::None;
    *expanded_bytes = if is_compressed { rules.max_decompressed_bytes } else { 0 };
    let codec = rules.codec.filter(|it| it.compression != header.compression());
    let (max_timestamp, recoded) = with_plain(&batch, rules.max_decompressed_bytes, |plain| {
        *expanded_bytes = plain.len().min(*expanded_bytes);
        let latest = check_records(&BatchHeader { attributes, ..header }, plain, rules, now_ms)?;
        Ok::<_, Rejection>((latest, codec.map(|codec| recode(header, plain, codec))))
    })??;
    if let Some(recoded) = recoded {
        check_size(recoded.header.size(), " in the topic's compression.type", rules)?;
        batch = recoded;
    }
    let attributes = batch.header.attributes & !(LOG_APPEND_TIME | DELETE_HORIZON);
    if rules.log_append_time {
        batch.restamp(attributes | LOG_APPEND_TIME, now_ms);
    } else {
        batch.restamp(attributes, max_timestamp);
    }
    Ok(batch)
}

fn check_frame(header: &BatchHeader, bytes: &[u8], rules: &Rules) -> Result<(), Rejection> {
    let size = whole(header, bytes)?.len();
    if header.compression() == Compression::Zstd && !rules.allow_zstd {
        let message = "zstd needs Produce version 7 or later; upgrade the client";
        return Err(reject(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, message));
    }
    if size < bytes.len() {
        let message = "bytes follow the batch; send exactly one batch for each partition";
        return Err(reject(ErrorCode::INVALID_RECORD, message));
    }
    if header.base_offset != Offset(0) {
        let message = format!("the batch's base offset is {}; it must be 0", header.base_offset);
        return Err(reject(ErrorCode::INVALID_RECORD, message));
    }
    check_size(size, "", rules)?;
    check_crc(header, bytes)?;
    header.check_fields()?;
    // With a record for every offset, the rising deltas that `Records` demands are 0, 1, 2...
    let (count, offsets) = (header.record_count, header.next_offset().0);
    if i64::from(count) != offsets {
        return Err(BatchError::Count { count, offsets }.into());
    }
    Ok(())
}

fn check_size(size: usize, form: &str, rules: &Rules) -> Result<(), Rejection> {
    if size > rules.max_batch_bytes {
        let message = format!(
            "the batch is {size} bytes{form} and the limit is {}; send less or raise max.message.bytes",
            rules.max_batch_bytes
        );
        return Err(reject(ErrorCode::MESSAGE_TOO_LARGE, message));
    }
    Ok(())
}

/// Refuses what no producer may write.
fn check_origin(header: &BatchHeader, rules: &Rules) -> Result<(), Rejection> {
    let invalid = |message| Err(reject(ErrorCode::INVALID_RECORD, message));
    if header.is_control() {
        return invalid("a producer may not write a control batch");
    }
    if header.producer_id >= 0 && header.base_sequence < 0 {
        return invalid("a batch with a producer id needs a sequence of 0 or more");
    }
    if header.producer_id < 0 && header.is_transactional() {
        return invalid("a transactional batch needs a producer id");
    }
    if header.is_log_append_time() && rules.log_append_time {
        let message = "a producer may not set the timestamp type to LogAppendTime";
        return Err(reject(ErrorCode::INVALID_TIMESTAMP, message));
    }
    Ok(())
}

/// Walks the records once and returns their greatest timestamp.
fn check_records(
    header: &BatchHeader,
    plain: &[u8],
    rules: &Rules,
    now_ms: i64,
) -> Result<i64, Rejection> {
    let allowed = if rules.log_append_time {
        i64::MIN..=i64::MAX
    } else {
        now_ms.saturating_sub(rules.timestamp_before_max_ms)
            ..=now_ms.saturating_add(rules.timestamp_after_max_ms)
    };
    let mut faults = Faults::default();
    let mut max_timestamp = NO_TIMESTAMP;
    for record in Records::new(header, plain) {
        let Record { offset, timestamp, key, .. } = record?;
        if rules.require_keys && key.is_none() {
            faults.missing_key(offset);
        } else if !allowed.contains(&timestamp) && timestamp != NO_TIMESTAMP {
            faults.bad_timestamp(offset, timestamp, &allowed);
        }
        max_timestamp = max_timestamp.max(timestamp);
    }
    faults.into_rejection().map_or(Ok(max_timestamp), Err)
}

/// The well-formed records that the topic does not take.
#[derive(Default)]
struct Faults {
    count: usize,
    any_timestamp: bool,
    first: Vec<(i32, String)>,
}

impl Faults {
    #[cold]
    fn missing_key(&mut self, offset: Offset) {
        self.add(offset, || "a compacted topic needs a key on every record".into());
    }

    #[cold]
    fn bad_timestamp(&mut self, offset: Offset, timestamp: i64, allowed: &RangeInclusive<i64>) {
        self.any_timestamp = true;
        self.add(offset, || {
            let side = if timestamp < *allowed.start() { "before" } else { "after" };
            format!(
                "timestamp {timestamp} is outside [{}, {}]; check the producer's clock or raise \
                 message.timestamp.{side}.max.ms",
                allowed.start(),
                allowed.end()
            )
        });
    }

    fn add(&mut self, offset: Offset, describe: impl FnOnce() -> String) {
        self.count += 1;
        if self.first.len() < MAX_RECORD_ERRORS {
            self.first.push((offset.0 as i32, describe()));
        }
    }

    fn into_rejection(self) -> Option<Rejection> {
        let (index, reason) = self.first.first()?;
        let message =
            format!("{} of the batch's records are invalid; record {index}: {reason}", self.count);
        let code = if self.any_timestamp {
            ErrorCode::INVALID_TIMESTAMP
        } else {
            ErrorCode::INVALID_RECORD
        };
        Some(Rejection { code, message, record_errors: self.first })
    }
}

//! The records of `__consumer_offsets`, in Kafka's formats. A key starts with the record's type
//! and a value with its version.

use bytes::Bytes;

use super::consumer::records::ConsumerChange;
use super::host::Record;
use crate::protocol::{DecodeError, Decoder, Encoder, Field, Str, Uuid, Version, messages};

/// Only `import` meets this type, and offsets of versions below 4, in the logs of Kafka.
const LEGACY_OFFSET_TYPE: i16 = 0;
const OFFSET_TYPE: i16 = 1;
const GROUP_TYPE: i16 = 2;

pub const KEY_VERSION: Version = Version::classic(0);
const OFFSET_VERSION: Version = Version::flexible(4);
/// The only one that is read: format 1 has no other, and `import` carries no members.
const GROUP_VERSION: Version = Version::classic(3);

messages! {
    /// The key of a committed offset's record.
    pub struct OffsetCommitKey {
        group: Str,
        topic: Str,
        partition: i32,
    }

    /// The record of a committed offset.
    pub struct OffsetCommitValue {
        offset: i64,
        leader_epoch: i32 [3..] = -1,
        metadata: Str,
        commit_timestamp: i64,
        legacy_expire_timestamp: i64 [1] = -1,
        topic_id: Uuid [4.., tag 0],
        /// For a commit that sets its own retention Kafka writes version 1, and loses the topic id.
        /// This tag keeps both. It is far above Kafka's own, and Kafka's readers skip it.
        expire_timestamp: i64 [4.., tag 10_000] = -1,
    }

    /// The record of a classic group: one generation, with its members.
    pub struct GroupMetadataValue {
        protocol_type: Str,
        generation: i32,
        protocol: Option<Str> = None,
        leader: Option<Str> = None,
        current_state_timestamp: i64 = -1,
        members: Vec<MemberMetadata>,
    }

    /// One member in a classic group's record.
    pub struct MemberMetadata {
        member_id: Str,
        group_instance_id: Option<Str>,
        client_id: Str,
        client_host: Str,
        rebalance_timeout: i32,
        session_timeout: i32,
        subscription: Bytes,
        assignment: Bytes,
    }
}

/// A decoded record. `None` deletes.
pub enum Change {
    Offset(OffsetCommitKey, Option<OffsetCommitValue>),
    Group(Str, Option<GroupMetadataValue>),
    Consumer(Str, ConsumerChange),
}

impl Record {
    /// True of a deleted offset. The records of a group's members make sense only together: half
    /// of a conversion would forget who holds which partition.
    pub fn may_end_batch(&self) -> bool {
        self.value.is_none() && self.key.starts_with(&OFFSET_TYPE.to_be_bytes())
    }
}

/// A record of a known type that cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("a record of __consumer_offsets is malformed ({0}); restore the partition from a copy")]
    Malformed(#[from] DecodeError),
    #[error("a record of __consumer_offsets has the unknown version {0}; run a newer release")]
    UnknownVersion(i16),
}

impl Change {
    /// `None` for a type of record that is not known here.
    pub fn decode(key: &Bytes, value: Option<&Bytes>) -> Result<Option<Self>, ReplayError> {
        let mut key = Decoder::new(key);
        Ok(match i16::decode(&mut key, KEY_VERSION)? {
            LEGACY_OFFSET_TYPE | OFFSET_TYPE => Some(Self::Offset(
                Field::decode(&mut key, KEY_VERSION)?,
                value.map(decode_offset).transpose()?,
            )),
            GROUP_TYPE => Some(Self::Group(
                Field::decode(&mut key, KEY_VERSION)?,
                value.map(decode_group).transpose()?,
            )),
            kind => ConsumerChange::decode(kind, &mut key, value)?
                .map(|(group_id, change)| Self::Consumer(group_id, change)),
        })
    }

    pub fn encode(&self) -> Record {
        match self {
            Self::Offset(key, value) => encode(OFFSET_TYPE, key, OFFSET_VERSION, value.as_ref()),
            Self::Group(group_id, value) => encode_group(group_id, value.as_ref()),
            Self::Consumer(group_id, change) => change.encode(group_id),
        }
    }
}

pub fn encode_group(group_id: &Str, value: Option<&GroupMetadataValue>) -> Record {
    encode(GROUP_TYPE, group_id, GROUP_VERSION, value)
}

pub fn encode(kind: i16, key: &impl Field, version: Version, value: Option<&impl Field>) -> Record {
    let mut encoder = Encoder::new();
    kind.encode(&mut encoder, KEY_VERSION);
    key.encode(&mut encoder, KEY_VERSION);
    let key_bytes = encoder.len();
    if let Some(value) = value {
        version.number.encode(&mut encoder, version);
        value.encode(&mut encoder, version);
    }
    let mut bytes = encoder.into_bytes();
    Record { key: bytes.split_to(key_bytes), value: value.map(|_| bytes) }
}

fn decode_offset(value: &Bytes) -> Result<OffsetCommitValue, ReplayError> {
    let mut decoder = Decoder::new(value);
    let version = match i16::decode(&mut decoder, KEY_VERSION)? {
        number @ 0..=3 => Version::classic(number),
        4 => OFFSET_VERSION,
        number => return Err(ReplayError::UnknownVersion(number)),
    };
    Ok(Field::decode(&mut decoder, version)?)
}

fn decode_group(value: &Bytes) -> Result<GroupMetadataValue, ReplayError> {
    let mut decoder = Decoder::new(value);
    match i16::decode(&mut decoder, KEY_VERSION)? {
        number if number == GROUP_VERSION.number => Ok(Field::decode(&mut decoder, GROUP_VERSION)?),
        number => Err(ReplayError::UnknownVersion(number)),
    }
}

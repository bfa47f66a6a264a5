//! The records of a group under the consumer protocol, in Kafka's formats.
//!
//! Kafka also stores which topics each regular expression matched. Here that is worked out afresh.

use bytes::Bytes;

use crate::group::host::Record;
use crate::group::records::{KEY_VERSION, ReplayError, encode};
use crate::protocol::consumer_group_heartbeat::TopicPartitions;
use crate::protocol::join_group::JoinGroupRequestProtocol;
use crate::protocol::{DecodeError, Decoder, Encoder, Field, Str, Uuid, Version, messages};

const GROUP_TYPE: i16 = 3;
const MEMBER_TYPE: i16 = 5;
const ASSIGNMENT_EPOCH_TYPE: i16 = 6;
const TARGET_TYPE: i16 = 7;
const CURRENT_TYPE: i16 = 8;

const VALUE_VERSION: Version = Version::flexible(0);

messages! {
    struct MemberKey {
        group_id: Str,
        member_id: Str,
    }

    /// The record of a group's epoch.
    pub struct ConsumerGroupMetadataValue {
        epoch: i32,
        metadata_hash: i64 [0.., tag 0],
        /// Offsets age from here. The tag is far above Kafka's own, and Kafka's readers skip it.
        emptied_timestamp: i64 [0.., tag 10_000] = -1,
    }

    /// The record of the epoch that the targets were computed for.
    pub struct TargetAssignmentMetadataValue {
        assignment_epoch: i32,
        assignment_timestamp: i64 [0.., tag 0],
    }

    /// The record of what a member says of itself.
    pub struct MemberMetadataValue {
        instance_id: Option<Str>,
        rack_id: Option<Str>,
        client_id: Str,
        client_host: Str,
        subscribed_topic_names: Vec<Str>,
        subscribed_topic_regex: Option<Str>,
        rebalance_timeout_ms: i32 = -1,
        server_assignor: Option<Str>,
        classic: MaybeClassic [0.., tag 0] = MaybeClassic(Some(ClassicMemberMetadata::default())),
        /// Whose rights decide what it is assigned. Kafka's readers skip the tag.
        principal: Str [0.., tag 10_000],
    }

    /// What is stored only of a member that speaks the classic protocol.
    pub struct ClassicMemberMetadata {
        session_timeout_ms: i32,
        supported_protocols: Vec<JoinGroupRequestProtocol>,
    }

    /// The record of one member's target.
    pub struct TargetAssignmentMemberValue {
        topic_partitions: Vec<TopicPartitions>,
    }

    /// The record of a member's epoch and of what it holds.
    pub struct CurrentMemberAssignmentValue {
        member_epoch: i32,
        previous_member_epoch: i32,
        state: i8,
        assigned_partitions: Vec<HeldPartitions>,
        partitions_pending_revocation: Vec<HeldPartitions>,
    }

    /// One topic's partitions that a member holds, each with the epoch at which it was given.
    pub struct HeldPartitions {
        topic_id: Uuid,
        partitions: Vec<i32>,
        assignment_epochs: Option<Vec<i32>> [0.., tag 0] = Some(Vec::new()),
    }
}

/// A member's classic metadata, if it has any.
/// Inside a tag, Kafka marks a null struct with 0 and not with -1.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MaybeClassic(pub Option<ClassicMemberMetadata>);

impl Field for MaybeClassic {
    fn encode(&self, encoder: &mut Encoder, version: Version) {
        self.0.is_some().encode(encoder, version);
        self.0.iter().for_each(|metadata| metadata.encode(encoder, version));
    }

    fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError> {
        let is_present = bool::decode(decoder, version)?;
        is_present.then(|| Field::decode(decoder, version)).transpose().map(Self)
    }
}

/// A decoded record, without its group's id. A string is a member's id, and `None` deletes.
#[expect(clippy::large_enum_variant, reason = "a change lives only until it is applied")]
pub enum ConsumerChange {
    Group(Option<ConsumerGroupMetadataValue>),
    AssignmentEpoch(Option<TargetAssignmentMetadataValue>),
    Member(Str, Option<MemberMetadataValue>),
    Target(Str, Option<TargetAssignmentMemberValue>),
    Current(Str, Option<CurrentMemberAssignmentValue>),
}

impl ConsumerChange {
    /// Gives the group's id too, or `None` for another type of record.
    pub fn decode(
        kind: i16,
        key: &mut Decoder<'_>,
        value: Option<&Bytes>,
    ) -> Result<Option<(Str, Self)>, ReplayError> {
        let mut id = || Str::decode(key, KEY_VERSION);
        Ok(Some(match kind {
            GROUP_TYPE => (id()?, Self::Group(decode_value(value)?)),
            ASSIGNMENT_EPOCH_TYPE => (id()?, Self::AssignmentEpoch(decode_value(value)?)),
            MEMBER_TYPE => (id()?, Self::Member(id()?, decode_value(value)?)),
            TARGET_TYPE => (id()?, Self::Target(id()?, decode_value(value)?)),
            CURRENT_TYPE => (id()?, Self::Current(id()?, decode_value(value)?)),
            _ => return Ok(None),
        }))
    }

    pub fn encode(&self, group_id: &Str) -> Record {
        let key = |id: &Str| MemberKey { group_id: group_id.clone(), member_id: id.clone() };
        match self {
            Self::Group(value) => encode(GROUP_TYPE, group_id, VALUE_VERSION, value.as_ref()),
            Self::AssignmentEpoch(value) => {
                encode(ASSIGNMENT_EPOCH_TYPE, group_id, VALUE_VERSION, value.as_ref())
            }
            Self::Member(id, value) => encode(MEMBER_TYPE, &key(id), VALUE_VERSION, value.as_ref()),
            Self::Target(id, value) => encode(TARGET_TYPE, &key(id), VALUE_VERSION, value.as_ref()),
            Self::Current(id, value) => {
                encode(CURRENT_TYPE, &key(id), VALUE_VERSION, value.as_ref())
            }
        }
    }

    pub fn is_tombstone(&self) -> bool {
        use ConsumerChange::*;
        matches!(
            self,
            Group(None)
                | AssignmentEpoch(None)
                | Member(_, None)
                | Target(_, None)
                | Current(_, None)
        )
    }

    /// What deletes a member, in the order that Kafka's loader insists on.
    pub fn member_tombstones(id: &Str) -> [Self; 3] {
        let id = || id.clone();
        [Self::Current(id(), None), Self::Target(id(), None), Self::Member(id(), None)]
    }
}

fn decode_value<T: Field>(value: Option<&Bytes>) -> Result<Option<T>, ReplayError> {
    let Some(value) = value else { return Ok(None) };
    let mut decoder = Decoder::new(value);
    match i16::decode(&mut decoder, KEY_VERSION)? {
        0 => Ok(Some(T::decode(&mut decoder, VALUE_VERSION)?)),
        number => Err(ReplayError::UnknownVersion(number)),
    }
}

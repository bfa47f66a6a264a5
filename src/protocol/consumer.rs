//! What consumers put in the opaque bytes of JoinGroup and SyncGroup. Each message follows its
//! own version number, and later versions only append fields.

use bytes::Bytes;

use super::decoder::{DecodeError, Decoder};
use super::encoder::Encoder;
use super::field::{Field, Version};
use super::schema::messages;
use super::string::Str;

/// The protocol type of groups whose members exchange these messages.
pub const PROTOCOL_TYPE: &str = "consumer";

/// The newest version whose fields are all known here.
const LATEST: Version = Version::classic(3);

messages! {
    /// What a classic consumer wants to read and what it owns, as its JoinGroup carries it.
    pub struct ConsumerProtocolSubscription {
        topics: Vec<Str>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartition> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<Str> [3..],
    }

    /// The partitions that the leader gives a classic consumer, as SyncGroup carries them.
    pub struct ConsumerProtocolAssignment {
        assigned_partitions: Vec<TopicPartition>,
        user_data: Option<Bytes>,
    }

    /// Some partitions of a topic that is given by name.
    pub struct TopicPartition {
        topic: Str,
        partitions: Vec<i32>,
    }
}

macro_rules! version_prefixed {
    ($($name:ident)*) => {$(
        impl $name {
            /// Reads the version number and the message. Of a newer one, it reads the known part.
            pub fn parse(bytes: &Bytes) -> Result<Self, DecodeError> {
                let mut decoder = Decoder::new(bytes);
                match i16::decode(&mut decoder, LATEST)? {
                    number @ ..0 => Err(DecodeError::UnsupportedVersion(number)),
                    number => Self::decode(&mut decoder, Version::classic(number)),
                }
            }

            /// Writes the latest version number and the message.
            pub fn serialize(&self) -> Bytes {
                self.serialize_as(LATEST.number)
            }

            /// The same, in the known version that is nearest to `number`.
            pub fn serialize_as(&self, number: i16) -> Bytes {
                let version = Version::classic(number.clamp(0, LATEST.number));
                let mut encoder = Encoder::new();
                version.number.encode(&mut encoder, version);
                self.encode(&mut encoder, version);
                encoder.into_bytes()
            }
        }
    )*};
}

version_prefixed!(ConsumerProtocolSubscription ConsumerProtocolAssignment);

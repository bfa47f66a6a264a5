//! The records of the metadata log and their stored form.
//!
//! A record is its kind and version, two big-endian bytes each, and then its fields in Kafka's
//! flexible encoding. A field that older releases may ignore is added as a tag; any other change
//! takes a new version, which they refuse.

use bytes::Bytes;

use crate::protocol::{DecodeError, Decoder, Encoder, Field, Nodes, Str, Uuid, Version, messages};
use crate::record::LeaderEpoch;

const VERSION: Version = Version::flexible(0);

messages! {
    /// Where a partition lives and who leads it.
    pub struct Partition {
        replicas: Nodes,
        isr: Nodes,
        leader: i32,
        leader_epoch: LeaderEpoch,
        /// Rises with every change to the partition.
        partition_epoch: i32,
        /// An ordinal among all partitions. The owning core is `slot % cores`.
        slot: u32,
        /// The id of the data directory that holds it.
        directory: Uuid,
    }

    /// A topic setting's name and plain value.
    pub struct Setting {
        name: Str,
        value: Str,
    }

    pub struct TopicCreated {
        id: Uuid,
        name: Str,
        internal: bool,
        settings: Vec<Setting>,
        partitions: Vec<Partition>,
    }

    pub struct PartitionsAdded {
        topic_id: Uuid,
        /// They follow the partitions that the topic has.
        partitions: Vec<Partition>,
    }

    pub struct TopicDeleted {
        topic_id: Uuid,
    }

    pub struct TopicSettingsChanged {
        topic_id: Uuid,
        /// All of the topic's overrides from now on.
        settings: Vec<Setting>,
    }

    pub struct ProducerIdsTaken {
        node_id: i32,
        /// The first id after the block.
        next_producer_id: i64,
    }

    /// A broker as of its latest start.
    pub struct Broker {
        node_id: i32,
        /// Rises with each start.
        epoch: i64,
        cores: u32,
        /// Those it started with, and then any absent ones that still hold partitions.
        directories: Vec<Directory>,
    }

    pub struct Directory {
        id: Uuid,
        /// Where it was last seen, for messages.
        path: Str,
    }

    /// What the other records of a snapshot do not imply.
    pub struct SnapshotEnded {
        version: u64,
        next_slot: u32,
        next_producer_id: i64,
    }
}

/// Why some bytes are not a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a record of kind {kind}, version {version} needs a newer corelog")]
    Unknown { kind: i16, version: i16 },
    #[error("a record is malformed: {0}")]
    Malformed(#[from] DecodeError),
}

macro_rules! records {
    ($($(#[$meta:meta])* $kind:literal => $variant:ident($body:ty),)*) => {
        /// One change to the metadata.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record {
            $($(#[$meta])* $variant($body),)*
        }

        impl Record {
            pub fn to_bytes(&self) -> Bytes {
                match self {
                    $(Self::$variant(body) => encode($kind, body),)*
                }
            }

            pub fn from_bytes(bytes: &Bytes) -> Result<Self, RecordError> {
                let decoder = &mut Decoder::new(bytes);
                match (i16::decode(decoder, VERSION)?, i16::decode(decoder, VERSION)?) {
                    $(($kind, 0) => Ok(Self::$variant(Field::decode(decoder, VERSION)?)),)*
                    (kind, version) => Err(RecordError::Unknown { kind, version }),
                }
            }
        }
    };
}

records! {
    1 => TopicCreated(TopicCreated),
    2 => PartitionsAdded(PartitionsAdded),
    3 => TopicDeleted(TopicDeleted),
    4 => TopicSettingsChanged(TopicSettingsChanged),
    5 => ProducerIdsTaken(ProducerIdsTaken),
    /// Also raises the leader epoch of each partition that the broker leads.
    6 => BrokerStarted(Broker),
    7 => SnapshotEnded(SnapshotEnded),
}

fn encode(kind: i16, body: &impl Field) -> Bytes {
    let mut encoder = Encoder::new();
    kind.encode(&mut encoder, VERSION);
    VERSION.number.encode(&mut encoder, VERSION);
    body.encode(&mut encoder, VERSION);
    encoder.into_bytes()
}

impl Field for LeaderEpoch {
    fn encode(&self, encoder: &mut Encoder, version: Version) {
        self.0.encode(encoder, version);
    }

    fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError> {
        i32::decode(decoder, version).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;

    /// One record of each kind with its stored form, which must never change.
    fn samples() -> Vec<(Record, String)> {
        let (topic_id, id) = (Uuid([0xaa; 16]), "aa".repeat(16));
        let partitions = vec![Partition {
            replicas: smallvec![1, 2],
            isr: smallvec![2],
            leader: 2,
            leader_epoch: LeaderEpoch(3),
            partition_epoch: 4,
            slot: 5,
            directory: topic_id,
        }];
        let partition = format!(
            "02 03 00000001 00000002 02 00000002 00000002 00000003 00000004 00000005 {id} 00"
        );
        let settings = vec![Setting { name: "a".into(), value: "b".into() }];
        let directories = vec![Directory { id: topic_id, path: "/".into() }];
        let created = TopicCreated {
            id: topic_id,
            name: "t".into(),
            internal: true,
            settings: settings.clone(),
            partitions: partitions.clone(),
        };
        let records = [
            Record::TopicCreated(created),
            Record::PartitionsAdded(PartitionsAdded { topic_id, partitions }),
            Record::TopicDeleted(TopicDeleted { topic_id }),
            Record::TopicSettingsChanged(TopicSettingsChanged { topic_id, settings }),
            Record::ProducerIdsTaken(ProducerIdsTaken { node_id: 1, next_producer_id: 2 }),
            Record::BrokerStarted(Broker { node_id: 1, epoch: 2, cores: 3, directories }),
            Record::SnapshotEnded(SnapshotEnded { version: 1, next_slot: 2, next_producer_id: 3 }),
        ];
        let stored = [
            format!("0001 0000 {id} 0274 01 02 0261 0262 00 {partition} 00"),
            format!("0002 0000 {id} {partition} 00"),
            format!("0003 0000 {id} 00"),
            format!("0004 0000 {id} 02 0261 0262 00 00"),
            "0005 0000 00000001 0000000000000002 00".to_owned(),
            format!("0006 0000 00000001 0000000000000002 00000003 02 {id} 022f 00 00"),
            "0007 0000 0000000000000001 00000002 0000000000000003 00".to_owned(),
        ];
        records.into_iter().zip(stored).collect()
    }

    #[test]
    fn the_stored_form_is_stable() {
        for (record, stored) in samples() {
            let bytes = record.to_bytes();
            assert_eq!(format!("{bytes:x}"), stored.replace(' ', ""));
            assert_eq!(Record::from_bytes(&bytes), Ok(record));
        }
    }

    #[test]
    fn a_cut_or_newer_record_is_an_error() {
        for (record, _) in samples() {
            let bytes = record.to_bytes();
            assert!((0..bytes.len()).all(|len| Record::from_bytes(&bytes.slice(..len)).is_err()));
        }
        let newer = Record::from_bytes(&Bytes::from_static(&[0, 3, 0, 1]));
        assert_eq!(newer, Err(RecordError::Unknown { kind: 3, version: 1 }));
    }
}

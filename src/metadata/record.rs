//! The records of the metadata log and their stored form.
//!
//! A record is its kind and version, two big-endian bytes each, and then its fields in Kafka's
//! flexible encoding. A field that older releases may ignore is added as a tag; any other change
//! takes a new version, which they refuse.

use std::path::Path;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::protocol::peer::Advertised;
use crate::protocol::{DecodeError, Decoder, Encoder, Field, Nodes, Str, Uuid, Version, messages};
use crate::record::LeaderEpoch;
use crate::security::{Acl, Quota, User};

const VERSION: Version = Version::flexible(0);

messages! {
    /// Where a partition lives and who leads it.
    pub struct Partition {
        /// The first is the preferred leader.
        replicas: Nodes,
        /// The data directory that holds each replica.
        directories: Vec<Uuid>,
        isr: Nodes,
        /// -1 if there is none.
        leader: i32,
        leader_epoch: LeaderEpoch,
        /// Rises with every change to the partition.
        partition_epoch: i32,
        /// On each of its brokers, the owning core is `slot % cores`.
        slot: u32,
        /// The high watermark stands still while `isr` is smaller. It is here, and not only in the
        /// settings, so that the leader and the controller cannot disagree on it.
        min_isr: i32 = 1,
        /// The replicas outside `isr` that have every committed record.
        eligible: Nodes [0.., tag 0],
        /// Those that had, and have since restarted without a clean stop.
        last_known: Nodes [0.., tag 1],
        /// What replicas have reported of their logs while none could lead.
        log_ends: Vec<LogEnd> [0.., tag 2],
        /// The replicas that a reassignment is adding, and those that it will then remove.
        adding: Nodes [0.., tag 3],
        removing: Nodes [0.., tag 4],
        /// The last epoch whose leader may have lacked committed records.
        unclean_epoch: LeaderEpoch [0.., tag 5],
        /// The replicas that are being copied to others of their brokers' directories.
        transfers: Vec<Transfer> [0.., tag 6],
    }

    pub struct Transfer {
        node_id: i32,
        directory: Uuid,
    }

    pub struct LogEnd {
        node_id: i32,
        last_epoch: i32,
        end: i64,
    }

    pub struct PartitionsChanged {
        topic_id: Uuid,
        changes: Vec<PartitionChange>,
    }

    pub struct PartitionChange {
        index: i32,
        partition: Partition,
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

    /// A node that keeps the metadata log.
    pub struct Member {
        /// Its id in Raft. A node that loses its log comes back under another.
        id: u64,
        node_id: i32,
        /// Where its peers reach it. A lone node has no such address.
        address: Str,
        is_voter: bool,
        wants_vote: bool,
    }

    pub struct MembersChanged {
        members: Vec<Member>,
    }

    /// A broker as of its latest registration.
    pub struct Broker {
        node_id: i32,
        /// Rises with each registration.
        epoch: i64,
        /// Tells one run of the process from another.
        incarnation: u64,
        state: BrokerState,
        /// Whether it is to get no new replicas.
        cordoned: bool,
        host: Str,
        port: i32,
        rack: Option<Str>,
        cores: u32,
        /// Those it started with, and then any absent ones that still hold partitions.
        directories: Vec<Directory>,
        /// Where its named listeners are. The host and port above are the main one's.
        listeners: Vec<Advertised> [0.., tag 0],
    }

    pub struct Directory {
        id: Uuid,
        /// Where it was last seen, for messages.
        path: Str,
        online: bool,
        /// Whether it is to get no new replicas.
        cordoned: bool [0.., tag 0],
    }

    pub struct AclsChanged {
        added: Vec<Acl>,
        removed: Vec<Acl>,
    }

    pub struct BrokerRemoved {
        node_id: i32,
    }

    /// What the other records of a snapshot do not imply.
    pub struct SnapshotEnded {
        version: u64,
        partitions_made: u32,
        next_producer_id: i64,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BrokerState {
    #[default]
    Active = 0,
    /// It has gone silent, and is active again once it is heard.
    Fenced = 1,
    /// Only a new registration brings it back.
    Stopped = 2,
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
    /// Also raises the leader epoch of each partition that the broker leads. Those are only the
    /// ones with no other replica.
    6 => BrokerStarted(Broker),
    7 => SnapshotEnded(SnapshotEnded),
    8 => PartitionsChanged(PartitionsChanged),
    9 => BrokerChanged(Broker),
    10 => BrokerRemoved(BrokerRemoved),
    11 => MembersChanged(MembersChanged),
    12 => AclsChanged(AclsChanged),
    13 => UserChanged(User),
    14 => QuotaChanged(Quota),
}

/// Records one after another, each with four bytes of length first.
pub fn pack(records: &[Record]) -> Bytes {
    let mut packed = BytesMut::new();
    records.iter().for_each(|record| pack_into(&mut packed, record));
    packed.freeze()
}

pub fn pack_into(packed: &mut BytesMut, record: &Record) {
    let bytes = record.to_bytes();
    packed.put_u32(bytes.len() as u32);
    packed.put(bytes);
}

pub fn unpack(mut packed: Bytes) -> impl Iterator<Item = Result<Record, RecordError>> {
    std::iter::from_fn(move || {
        packed.first()?;
        Some(match packed.try_get_u32() {
            Ok(len) if len as usize <= packed.len() => {
                Record::from_bytes(&packed.split_to(len as usize))
            }
            _ => {
                packed.clear();
                Err(DecodeError::Truncated.into())
            }
        })
    })
}

impl Partition {
    /// The directory in which a broker keeps the partition, if it is a replica.
    pub fn directory_on(&self, node_id: i32) -> Option<Uuid> {
        self.directories.get(self.replicas.iter().position(|node| *node == node_id)?).copied()
    }

    /// The directory to which a broker is copying its replica, if it is.
    pub fn destination_on(&self, node_id: i32) -> Option<Uuid> {
        self.transfers.iter().find(|it| it.node_id == node_id).map(|it| it.directory)
    }

    /// The directories of a broker that may hold any of the partition.
    pub fn copies_on(&self, node_id: i32) -> impl Iterator<Item = Uuid> + use<> {
        self.directory_on(node_id).into_iter().chain(self.destination_on(node_id))
    }

    pub fn is_replicated(&self) -> bool {
        self.replicas.len() > 1
    }

    pub fn is_under_min_isr(&self) -> bool {
        (self.isr.len() as i32) < self.min_isr
    }

    /// Replicas that a reassignment has only begun to fill do not count.
    pub fn is_under_replicated(&self) -> bool {
        self.isr.len() < self.replicas.len().saturating_sub(self.adding.len())
    }

    pub fn is_moving(&self) -> bool {
        !(self.adding.is_empty() && self.removing.is_empty())
    }

    /// Whether no replica is known to have every committed record, so their logs must be compared.
    pub fn is_recovering(&self) -> bool {
        self.isr.is_empty() && self.eligible.is_empty()
    }
}

impl Broker {
    pub fn is_active(&self) -> bool {
        self.state == BrokerState::Active
    }

    /// The host and port of the listener with this name, if it has one. The main one has no name.
    pub fn address(&self, listener: &str) -> Option<(&Str, i32)> {
        let named =
            self.listeners.iter().find(|it| it.name == listener).map(|it| (&it.host, it.port));
        if listener.is_empty() { Some((&self.host, self.port)) } else { named }
    }

    /// A directory that works comes before an absent one that had the same path.
    pub fn directory_at(&self, path: &str) -> Option<&Directory> {
        self.directories.iter().find(|it| Path::new(&*it.path) == Path::new(path))
    }

    /// Whether it may be given new replicas.
    pub fn is_open(&self) -> bool {
        !self.cordoned && self.directories.iter().any(|it| it.online && !it.cordoned)
    }

    pub fn has_online(&self, directory: Uuid) -> bool {
        self.directories.iter().any(|known| known.id == directory && known.online)
    }
}

impl Field for BrokerState {
    fn encode(&self, encoder: &mut Encoder, version: Version) {
        (*self as i8).encode(encoder, version);
    }

    fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError> {
        let number = i8::decode(decoder, version)?;
        let mut states = [Self::Active, Self::Fenced, Self::Stopped].into_iter();
        states
            .find(|state| *state as i8 == number)
            .ok_or(DecodeError::UnsupportedVersion(number.into()))
    }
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
    use crate::security::scram::Credential;

    /// One record of each kind with its stored form, which must never change.
    fn samples() -> Vec<(Record, String)> {
        let (topic_id, id) = (Uuid([0xaa; 16]), "aa".repeat(16));
        let plain = Partition {
            replicas: smallvec![1],
            directories: vec![topic_id],
            isr: smallvec![1],
            leader: 1,
            leader_epoch: LeaderEpoch(3),
            partition_epoch: 4,
            slot: 5,
            ..Partition::default()
        };
        let fields =
            format!("02 00000001 02 {id} 02 00000001 00000001 00000003 00000004 00000005 00000001");
        let (partitions, partition) = (vec![plain.clone()], format!("02 {fields} 00"));
        let troubled = Partition {
            eligible: smallvec![6],
            last_known: smallvec![7],
            log_ends: vec![LogEnd { node_id: 7, last_epoch: 8, end: 9 }],
            adding: smallvec![10],
            removing: smallvec![11],
            unclean_epoch: LeaderEpoch(12),
            transfers: vec![Transfer { node_id: 13, directory: topic_id }],
            ..plain
        };
        let tags = format!(
            "07 0005 0200000006 0105 0200000007 0212 02 00000007 00000008 0000000000000009 00 \
                    0305 020000000a 0405 020000000b 0504 0000000c 0616 02 0000000d {id} 00"
        );
        let changes = vec![PartitionChange { index: 1, partition: troubled }];
        let settings = vec![Setting { name: "a".into(), value: "b".into() }];
        let directories =
            vec![Directory { id: topic_id, path: "/".into(), online: true, cordoned: true }];
        let broker = Broker {
            node_id: 1,
            epoch: 2,
            incarnation: 3,
            state: BrokerState::Fenced,
            cordoned: false,
            host: "h".into(),
            port: 4,
            rack: None,
            cores: 5,
            directories,
            listeners: vec![Advertised { name: "n".into(), host: "h".into(), port: 6 }],
        };
        let registration = format!(
            "00000001 0000000000000002 0000000000000003 01 00 0268 00000004 00 00000005 \
             02 {id} 022f 01 01 0001 01 01 000a 02 026e 0268 00000006 00"
        );
        let members = vec![Member {
            id: 1,
            node_id: 2,
            address: "a".into(),
            is_voter: false,
            wants_vote: true,
        }];
        let created = TopicCreated {
            id: topic_id,
            name: "t".into(),
            internal: true,
            settings: settings.clone(),
            partitions: partitions.clone(),
        };
        let (name, principal, host) = ("n".into(), "p".into(), "h".into());
        let acl =
            Acl { resource: 2, name, pattern: 3, principal, host, operation: 4, permission: 3 };
        let [salt, stored_key, server_key] = ["s", "t", "u"].map(Bytes::from);
        let credentials = vec![Credential { hash: 1, iterations: 2, salt, stored_key, server_key }];
        let quota =
            Quota { user: Some("u".into()), client_id: None, produce_rate: 1, fetch_rate: 2 };
        let records = [
            Record::TopicCreated(created),
            Record::PartitionsAdded(PartitionsAdded { topic_id, partitions }),
            Record::TopicDeleted(TopicDeleted { topic_id }),
            Record::TopicSettingsChanged(TopicSettingsChanged { topic_id, settings }),
            Record::ProducerIdsTaken(ProducerIdsTaken { node_id: 1, next_producer_id: 2 }),
            Record::BrokerStarted(broker.clone()),
            Record::SnapshotEnded(SnapshotEnded {
                version: 1,
                partitions_made: 2,
                next_producer_id: 3,
            }),
            Record::PartitionsChanged(PartitionsChanged { topic_id, changes }),
            Record::BrokerChanged(broker),
            Record::BrokerRemoved(BrokerRemoved { node_id: 1 }),
            Record::MembersChanged(MembersChanged { members }),
            Record::AclsChanged(AclsChanged { added: vec![acl], removed: Vec::new() }),
            Record::UserChanged(User { name: "n".into(), credentials }),
            Record::QuotaChanged(quota),
        ];
        let stored = [
            format!("0001 0000 {id} 0274 01 02 0261 0262 00 {partition} 00"),
            format!("0002 0000 {id} {partition} 00"),
            format!("0003 0000 {id} 00"),
            format!("0004 0000 {id} 02 0261 0262 00 00"),
            "0005 0000 00000001 0000000000000002 00".to_owned(),
            format!("0006 0000 {registration}"),
            "0007 0000 0000000000000001 00000002 0000000000000003 00".to_owned(),
            format!("0008 0000 {id} 02 00000001 {fields} {tags} 00 00"),
            format!("0009 0000 {registration}"),
            "000a 0000 00000001 00".to_owned(),
            "000b 0000 02 0000000000000001 00000002 0261 00 01 00 00".to_owned(),
            "000c 0000 02 02 026e 03 0270 0268 04 03 00 01 00".to_owned(),
            "000d 0000 026e 02 01 00000002 0273 0274 0275 00 00".to_owned(),
            "000e 0000 0275 00 0000000000000001 0000000000000002 00".to_owned(),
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

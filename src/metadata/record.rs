//! The records of the metadata log and their stored form.
//!
//! A record is its kind and version, two big-endian bytes each, and then its fields in Kafka's
//! flexible encoding. A field that older releases may ignore is added as a tag; any other change
//! takes a new version, which they refuse.

use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub use crate::protocol::peer::Setting;
use crate::protocol::peer::{Advertised, OwnSettings};
use crate::protocol::remote::RemoteLog;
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
        /// On each of its brokers, it starts on the core `slot % cores`.
        slot: u32,
        /// The high watermark stands still while `isr` is smaller. It is here, and not only in the
        /// settings, so that the leader and the controller cannot disagree on it.
        min_isr: i32 = 1,
        /// The replicas outside `isr` that have every committed record.
        eligible: Nodes [0.., tag 0],
        /// Those that had, and may have lost some in a restart since.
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
        /// The replicas that are counted on for records that they may not have synced,
        /// because the topic is or was relaxed.
        unsynced: Nodes [0.., tag 7],
        /// Whether an operator has chosen its place, so that only the loss of a node moves it.
        is_pinned: bool [0.., tag 8],
        /// Whether the reassignment under way is the balancer's.
        is_balancing: bool [0.., tag 9],
        /// What it has in the object store, if it has ever been tiered.
        remote: Option<Arc<RemoteLog>> [0.., tag 10],
    }

    /// A replica's copy to another directory of its broker, while it is under way.
    pub struct Transfer {
        node_id: i32,
        directory: Uuid,
        /// Whether it is the balancer's.
        is_balancing: bool [0.., tag 0],
    }

    /// Where a replica's log ends, by which an election finds the longest.
    pub struct LogEnd {
        node_id: i32,
        last_epoch: i32,
        end: i64,
    }

    /// New states for some of a topic's partitions.
    pub struct PartitionsChanged {
        topic_id: Uuid,
        changes: Vec<PartitionChange>,
    }

    /// The whole new state of one partition.
    pub struct PartitionChange {
        index: i32,
        partition: Partition,
    }

    /// A new topic, with its settings and its first partitions.
    pub struct TopicCreated {
        id: Uuid,
        name: Str,
        internal: bool,
        settings: Vec<Setting>,
        partitions: Vec<Partition>,
    }

    /// Further partitions, which follow a topic's last.
    pub struct PartitionsAdded {
        topic_id: Uuid,
        /// They follow the partitions that the topic has.
        partitions: Vec<Partition>,
    }

    /// The end of a topic and all its partitions.
    pub struct TopicDeleted {
        topic_id: Uuid,
    }

    /// Which deleted topics may still have objects in the store.
    pub struct PurgesChanged {
        added: Vec<Uuid>,
        removed: Vec<Uuid>,
    }

    /// A change to a topic's own settings.
    pub struct TopicSettingsChanged {
        topic_id: Uuid,
        /// All of the topic's overrides from now on.
        settings: Vec<Setting>,
    }

    /// A change to a consumer group's own settings. The group need not exist.
    pub struct GroupSettingsChanged {
        group_id: Str,
        /// All of them from now on.
        settings: Vec<Setting>,
    }

    /// A block of producer ids has gone to a node, so that none is given out twice.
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

    /// The new list of the nodes that keep the metadata log.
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
        /// `None` if it runs a release that shares no settings, or the controller did.
        settings: Option<OwnSettings> [0.., tag 1],
    }

    /// One of a broker's data directories.
    pub struct Directory {
        id: Uuid,
        /// Where it was last seen, for messages.
        path: Str,
        online: bool,
        /// Whether it is to get no new replicas.
        cordoned: bool [0.., tag 0],
    }

    /// The ACLs that one change creates and deletes.
    pub struct AclsChanged {
        added: Vec<Acl>,
        removed: Vec<Acl>,
    }

    /// A broker has been unregistered.
    pub struct BrokerRemoved {
        node_id: i32,
    }

    /// All that the cluster has stored of its settings.
    pub struct ClusterSettings {
        /// Made once. The join token and other secrets are derived from it.
        key: Bytes,
        /// Whether it is new, and serves nobody until each of its voters has its vote.
        is_forming: bool,
        /// Whether some node of an upgraded cluster may lack the key, so that none can be made to
        /// log in.
        is_spreading_key: bool,
        /// What the nodes' files have agreed on.
        agreed: Vec<Setting>,
        /// What has been set live, for all nodes and for single ones.
        cluster: Vec<Setting>,
        nodes: Vec<NodeSettings>,
    }

    /// What has been set live for a single node.
    pub struct NodeSettings {
        node_id: i32,
        settings: Vec<Setting>,
    }

    /// What the other records of a snapshot do not imply.
    pub struct SnapshotEnded {
        version: u64,
        partitions_made: u32,
        next_producer_id: i64,
    }
}

/// Whether a registered broker may lead partitions and be in sync.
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
    /// Format 1 has none, so the first is written only when every node runs a later release.
    15 => ClusterSettingsChanged(ClusterSettings),
    /// Likewise.
    16 => GroupSettingsChanged(GroupSettingsChanged),
    /// Likewise.
    17 => PurgesChanged(PurgesChanged),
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

    /// Whether an election may have to compare the logs, and this replica has yet to report its own.
    pub fn awaits_log_end(&self, node_id: i32) -> bool {
        self.isr.is_empty() && self.log_ends.iter().all(|end| end.node_id != node_id)
    }
}

impl Broker {
    pub fn is_active(&self) -> bool {
        self.state == BrokerState::Active
    }

    /// Whether it has neither clients nor partitions.
    pub fn is_controller_only(&self) -> bool {
        self.settings.as_ref().is_some_and(|it| it.is_controller_only)
    }

    /// The host and port of the listener with this name, if it has one. The main one has no name.
    pub fn address(&self, listener: &str) -> Option<(&Str, i32)> {
        let named =
            self.listeners.iter().find(|it| it.name == listener).map(|it| (&it.host, it.port));
        let main = (!self.is_controller_only()).then_some((&self.host, self.port));
        if listener.is_empty() { main } else { named }
    }

    /// A directory that works comes before an absent one that had the same path.
    pub fn directory_at(&self, path: &str) -> Option<&Directory> {
        self.directories.iter().find(|it| Path::new(&*it.path) == Path::new(path))
    }

    /// Whether it may be given new replicas.
    pub fn is_open(&self) -> bool {
        !self.cordoned
            && !self.is_controller_only()
            && self.directories.iter().any(|it| it.online && !it.cordoned)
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
mod tests;

//! What passes between a coordinator and the host that drives it.

use bytes::Bytes;

use super::consumer::Assignor;
use crate::config::{self, GroupOverrides};
use crate::protocol::join_group::JoinGroupResponse;
use crate::protocol::sync_group::SyncGroupResponse;
use crate::protocol::{Str, Uuid};
use crate::security::{Asker, Operation};

/// Enough for 10,000 ordinary consumers in one group.
const MAX_WRITE_BYTES: usize = 16 << 20;

/// A coordinator's limits and timeouts.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub min_session_timeout_ms: i32,
    pub max_session_timeout_ms: i32,
    /// How long an empty group waits for more members before it forms a generation.
    pub initial_rebalance_delay_ms: u64,
    pub max_group_members: usize,
    /// The most that one group's members may hold, and the most that one commit may write. It keeps
    /// either within a batch.
    pub max_write_bytes: usize,
    /// In UTF-16 units, as Kafka counts it.
    pub max_offset_metadata_length: usize,
    pub offsets_retention_ms: i64,
    pub retention_check_interval_ms: u64,
    pub consumer: ConsumerSettings,
    /// `None` unless ACLs are enabled.
    pub access: Option<AccessSettings>,
}

/// What the assignment of partitions needs to know of access control, beside the ACLs.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessSettings {
    pub super_users: Vec<String>,
    pub allows_if_no_acl: bool,
}

/// For groups that use the consumer protocol.
#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerSettings {
    pub max_members: usize,
    pub session_timeout_ms: u64,
    pub heartbeat_interval_ms: i32,
    pub assignment_interval_ms: u64,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    /// Whether a classic group that has members may be converted.
    pub may_upgrade: bool,
    /// Whether a group goes back when only classic members are left.
    pub may_downgrade: bool,
    /// The groups that have times of their own.
    pub overrides: imbl::OrdMap<Str, GroupOverrides>,
}

impl ConsumerSettings {
    fn own(&self, group_id: &str) -> GroupOverrides {
        self.overrides.get(group_id).copied().unwrap_or_default()
    }

    pub fn session_timeout_ms_of(&self, group_id: &str) -> u64 {
        self.own(group_id).session_timeout_ms().map_or(self.session_timeout_ms, |ms| ms as u64)
    }

    /// The broker's times may have changed since the group got its own, and a session must outlast it.
    pub fn heartbeat_interval_ms_of(&self, group_id: &str) -> i32 {
        let wanted_ms =
            self.own(group_id).heartbeat_interval_ms().unwrap_or(self.heartbeat_interval_ms);
        let session_ms = self.session_timeout_ms_of(group_id) as i32;
        if wanted_ms < session_ms { wanted_ms } else { session_ms / 3 }
    }

    pub fn assignment_interval_ms_of(&self, group_id: &str) -> u64 {
        self.own(group_id)
            .assignment_interval_ms()
            .map_or(self.assignment_interval_ms, |ms| ms as u64)
    }
}

impl From<&config::Settings> for Settings {
    fn from(broker: &config::Settings) -> Self {
        let allows = |way| [way, "bidirectional"].contains(&broker.consumer_migration_policy);
        let assignors = broker.consumer_assignors.iter().filter_map(|name| Assignor::named(name));
        // The settings table keeps each duration within the type that it is cast to.
        Self {
            min_session_timeout_ms: broker.group_min_session_timeout.as_millis() as i32,
            max_session_timeout_ms: broker.group_max_session_timeout.as_millis() as i32,
            initial_rebalance_delay_ms: broker.group_initial_rebalance_delay.as_millis() as u64,
            max_group_members: broker.group_max_size,
            max_write_bytes: MAX_WRITE_BYTES,
            max_offset_metadata_length: broker.offset_metadata_max_bytes,
            offsets_retention_ms: broker.offsets_retention.as_millis() as i64,
            retention_check_interval_ms: broker.offsets_retention_check_interval.as_millis() as u64,
            consumer: ConsumerSettings {
                max_members: broker.consumer_max_size,
                session_timeout_ms: broker.consumer_session_timeout.as_millis() as u64,
                heartbeat_interval_ms: broker.consumer_heartbeat_interval.as_millis() as i32,
                assignment_interval_ms: broker.consumer_assignment_interval.as_millis() as u64,
                assignors: assignors.collect(),
                may_upgrade: allows("upgrade"),
                may_downgrade: allows("downgrade"),
                overrides: Default::default(),
            },
            access: broker.acl_enable.then(|| AccessSettings {
                super_users: broker.super_users.clone(),
                allows_if_no_acl: broker.allow_if_no_acl,
            }),
        }
    }
}

/// One moment on two clocks, so that setting the date ends no member's session.
#[derive(Clone, Copy, Debug, Default)]
pub struct Time {
    /// For deadlines. Any origin will do.
    pub monotonic_ms: u64,
    /// For what is stored.
    pub unix_ms: i64,
}

/// A topic that exists.
#[derive(Clone, Copy, Debug)]
pub struct TopicInfo {
    pub id: Uuid,
    pub partitions: i32,
}

impl TopicInfo {
    pub(super) fn has_partition(self, partition: i32) -> bool {
        (0..self.partitions).contains(&partition)
    }
}

/// A view of which topics exist.
pub trait Topics {
    fn find(&self, name: &str) -> Option<TopicInfo>;

    fn name_of(&self, id: Uuid) -> Option<Str>;

    fn names(&self) -> Box<dyn Iterator<Item = &Str> + '_>;

    /// Differs whenever a topic has been created, deleted or grown or anyone's rights have changed,
    /// and may at other times.
    fn version(&self) -> u64;

    /// What the ACLs say, or `None` if none covers the topic.
    fn allows(&self, _asker: Asker<'_>, _operation: Operation, _topic: &str) -> Option<bool> {
        None
    }
}

/// What a handler needs beside the request's body.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub version: i16,
    pub client_id: &'a str,
    /// Shown as it is by DescribeGroups. Kafka's form is `/127.0.0.1`.
    pub client_host: &'a str,
    pub topics: &'a dyn Topics,
}

/// The host's name for a request that may be parked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Token(pub u64);

/// The answer to a parked request.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

/// A record of `__consumer_offsets`. One with no value is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

/// What a coordinator has produced since it was last drained.
#[derive(Debug, Default)]
pub struct Output {
    /// To append as one batch. A run of deleted offsets is bounded only by the memory that it
    /// frees, so the batch may be cut wherever [`Record::may_end_batch`] says.
    pub records: Vec<Record>,
    /// The id and epoch of the producer whose transaction the records are in, if they are in one.
    pub producer: Option<(i64, i16)>,
    /// To send once these records, and all earlier ones, are durable.
    pub replies: Vec<(Token, Reply)>,
}

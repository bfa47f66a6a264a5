//! The APIs that the broker serves, a file for each family, and the table that routes to them.
//!
//! To add an API, give it its messages and an [`ApiKey`] in `protocol/`, a handler in its family's
//! file, a line in the `apis!` table below, and a rule in `guard/`. It does not compile without any
//! of them. If the controller decides it, it also needs a line in `shard/controller/requests.rs`.

mod admin;
mod client;
mod cluster;
mod coordinator;
mod describe;
mod drives;
mod groups;
mod guard;
mod logs;
mod metadata;
pub(super) mod new_leaders;
mod offsets;
mod old_errors;
mod produce;
mod security;
mod sequence_doubt;
mod transactions;
mod validation;
mod versions;

use std::rc::Rc;

use bytes::Bytes;
use futures_util::FutureExt;

pub use self::client::Client;
use self::guard::{Guarded, Verdict};
pub use self::security::login_refusal;
use super::connection::Close;
use super::fetch;
use super::throttle::Allowance;
use crate::io::LocalFuture;
use crate::io::sync::Permit;
use crate::protocol::{self, ApiKey, Request, RequestHeader, Str};
use crate::security::quota::Direction;
use crate::security::{Operation, Resource};
use crate::shard::Shard;

/// One request's view of its connection.
pub struct Call {
    pub client: Rc<Client>,
    pub header: RequestHeader,
}

impl Call {
    pub fn shard(&self) -> &Rc<Shard> {
        &self.client.shard
    }

    pub fn version(&self) -> i16 {
        self.header.version
    }

    /// The quota that binds the request's client id, if any does.
    pub(super) fn allowance(&self, direction: Direction) -> Option<Allowance> {
        self.client.allowance(self.header.client_id.as_ref().unwrap_or(&Str::default()), direction)
    }

    fn may_describe(&self, topic: &str) -> bool {
        self.client.may(Operation::Describe, Resource::Topic, topic)
    }
}

/// How a request shares its connection and its core's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// It starts before earlier ones of this class have been answered.
    Pipelined,
    /// Its reply is small, so it never waits for reply memory.
    Light,
    /// Its reply may be large, so it starts only when there is reply memory.
    Bulky,
    /// It may wait for long, and is abandoned if its connection closes.
    Parks,
}

/// What a handler gives: the response, or `Err(None)` for none, or a reason to close.
pub type Answer<R> = Result<<R as Request>::Response, Option<Close>>;

macro_rules! apis {
    ($($key:ident $class:ident $handler:path;)+) => {
        impl Class {
            pub fn of(key: i16) -> Self {
                match ApiKey::from_i16(key) {
                    $(Some(ApiKey::$key) => Class::$class,)+
                    None => Class::Light,
                }
            }
        }

        fn route(key: ApiKey, call: Call, body: Bytes, memory: &mut Permit) -> Result<LocalFuture<Result<(), Close>>, Close> {
            match key {
                $(ApiKey::$key => respond(call, body, memory, $handler),)+
            }
        }
    };
}

apis! {
    Produce Pipelined produce::produce;
    Fetch Parks fetch::fetch;
    ListOffsets Bulky offsets::list_offsets;
    Metadata Bulky metadata::metadata;
    FindCoordinator Light coordinator::find_coordinator;
    ApiVersions Light versions::api_versions;
    CreateTopics Bulky admin::create_topics;
    DeleteTopics Light admin::delete_topics;
    InitProducerId Light transactions::init_producer_id;
    AddPartitionsToTxn Light transactions::add_partitions;
    AddOffsetsToTxn Light transactions::add_offsets;
    TxnOffsetCommit Light transactions::offset_commit;
    EndTxn Light transactions::end;
    WriteTxnMarkers Light transactions::write_markers;
    DescribeTransactions Bulky transactions::describe;
    ListTransactions Bulky transactions::list;
    OffsetForLeaderEpoch Bulky offsets::offset_for_leader_epoch;
    OffsetCommit Pipelined groups::offset_commit;
    OffsetFetch Bulky groups::offset_fetch;
    JoinGroup Parks groups::join_group;
    Heartbeat Light groups::heartbeat;
    LeaveGroup Light groups::leave_group;
    SyncGroup Parks groups::sync_group;
    DescribeGroups Bulky groups::describe_groups;
    ListGroups Bulky groups::list_groups;
    DeleteGroups Light groups::delete_groups;
    OffsetDelete Light groups::offset_delete;
    ConsumerGroupHeartbeat Light groups::consumer_group_heartbeat;
    ConsumerGroupDescribe Bulky groups::consumer_group_describe;
    DeleteRecords Light logs::delete_records;
    DescribeProducers Bulky logs::describe_producers;
    CreatePartitions Light admin::create_partitions;
    DescribeConfigs Bulky admin::describe_configs;
    AlterConfigs Light admin::alter_configs;
    IncrementalAlterConfigs Light admin::incremental_alter_configs;
    ListConfigResources Bulky admin::list_config_resources;
    ElectLeaders Bulky cluster::elect_leaders;
    AlterPartitionReassignments Light cluster::reassign;
    ListPartitionReassignments Bulky cluster::list_reassignments;
    DescribeQuorum Light cluster::describe_quorum;
    UnregisterBroker Light cluster::unregister_broker;
    DescribeCluster Light describe::describe_cluster;
    DescribeLogDirs Bulky drives::describe_log_dirs;
    DescribeTopicPartitions Bulky describe::describe_topic_partitions;
    AlterReplicaLogDirs Light cluster::move_replicas;
    SaslHandshake Light security::handshake;
    SaslAuthenticate Light security::authenticate;
    DescribeAcls Bulky security::describe_acls;
    CreateAcls Light security::create_acls;
    DeleteAcls Bulky security::delete_acls;
    DescribeClientQuotas Bulky security::describe_quotas;
    AlterClientQuotas Light security::alter_quotas;
    DescribeUserScramCredentials Bulky security::describe_users;
    AlterUserScramCredentials Light security::alter_users;
}

/// Starts a request, and adds what it decodes into to its `memory`. The future
/// puts its reply in the client's encoder.
pub fn start(
    client: &Rc<Client>,
    frame: Bytes,
    memory: &mut Permit,
) -> Result<LocalFuture<Result<(), Close>>, Close> {
    let (header, body) = protocol::split_request(frame)
        .map_err(|error| Close::BadRequest(format!("a request's header is malformed: {error}")))?;
    let (key, version) = (ApiKey::from_i16(header.api_key), header.version);
    if client.has_quotas() {
        client.note_client_id(&header.client_id);
    }
    match key {
        Some(key) if versions::served(key).contains(&version) => {
            route(key, Call { client: client.clone(), header }, body, memory)
        }
        Some(ApiKey::ApiVersions) => Ok(versions::refuse(client.clone(), header.correlation_id)),
        Some(key) => Err(Close::BadRequest(format!(
            "version {version} of {} is not served; upgrade the client",
            key.name()
        ))),
        None => Err(Close::BadRequest(format!("API {} is not served", header.api_key))),
    }
}

fn respond<R: Guarded + 'static, F: Future<Output = Answer<R>> + 'static>(
    call: Call,
    body: Bytes,
    memory: &mut Permit,
    handler: impl FnOnce(Call, R) -> F,
) -> Result<LocalFuture<Result<(), Close>>, Close> {
    let (client, RequestHeader { correlation_id, version, .. }) =
        (call.client.clone(), call.header.clone());
    let budget_bytes = client.shard.memory.decode_bytes;
    let (mut request, decoded_bytes) =
        protocol::decode_request_within::<R>(&body, version, budget_bytes).map_err(|error| {
            Close::BadRequest(format!("a {} request is malformed: {error}", R::KEY.name()))
        })?;
    memory.resize(memory.amount() + decoded_bytes);
    let verdict = if client.is_restricted() { request.screen(&call) } else { Verdict::Pass };
    let encode = move |mut response: R::Response| {
        old_errors::translate(&mut response, version);
        protocol::encode_response::<R>(
            &mut client.encoder.borrow_mut(),
            correlation_id,
            version,
            &response,
        )
    };
    let amend = match verdict {
        Verdict::Pass => None,
        Verdict::Amend(amend) => Some(amend),
        Verdict::Refuse(response) => {
            return Ok(Box::pin(async move {
                encode(response);
                Ok(())
            }));
        }
    };
    // An async block would hold the handler's future twice, and copy it from one place to the other.
    Ok(Box::pin(handler(call, request).map(move |answer| {
        match answer {
            Ok(mut response) => {
                amend.into_iter().for_each(|amend| amend(&mut response));
                encode(response);
            }
            Err(None) => {}
            Err(Some(close)) => return Err(close),
        }
        Ok(())
    })))
}

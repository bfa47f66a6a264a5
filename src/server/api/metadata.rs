//! Metadata, which any core answers from its own image.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::{Answer, Call};
use crate::io::Pacer;
use crate::metadata::{
    Broker, Image, OFFSETS_TOPIC, Partition, TRANSACTIONS_TOPIC, Topic, check_topic_name,
};
use crate::protocol::metadata::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseBroker,
    MetadataResponsePartition, MetadataResponseTopic,
};
use crate::protocol::peer::AutoCreateRequest;
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::security::Resource;

pub async fn metadata(call: Call, request: MetadataRequest) -> Answer<MetadataRequest> {
    let (shard, image) = (call.shard(), call.shard().image());
    let mut topics = Vec::new();
    match request.topics.filter(|topics| !topics.is_empty() || call.version() > 0) {
        None => {
            let mut pacer = Pacer::new(&*shard.runtime);
            for topic in image.topics() {
                if call.may_describe(&topic.name) {
                    topics.push(describe(&call, &image, topic));
                }
                pacer.breathe().await;
            }
        }
        Some(wanted) => {
            topics = describe_wanted(&call, &image, wanted, request.allow_auto_topic_creation).await
        }
    }
    let wanted = request.include_topic_authorized_operations;
    for topic in
        topics.iter_mut().filter(|it| it.error_code != ErrorCode::TOPIC_AUTHORIZATION_FAILED)
    {
        if let Some(name) = &topic.name {
            topic.topic_authorized_operations =
                call.client.operations(wanted, Resource::Topic, name);
        }
    }
    let brokers = brokers(&call, &image, false).map(|(it, host, port)| MetadataResponseBroker {
        node_id: it.node_id,
        host,
        port,
        rack: it.rack.clone(),
    });
    Ok(MetadataResponse {
        brokers: brokers.collect(),
        cluster_id: Some(shard.node.storage().cluster_id.to_string().into()),
        controller_id: controller_id(&call, &image),
        topics,
        cluster_authorized_operations: call
            .client
            .cluster_operations(request.include_cluster_authorized_operations),
        ..Default::default()
    })
}

/// The brokers that the client may use, each with its host and port on the client's listener. This
/// one stands in if there is no other.
pub fn brokers<'a>(
    call: &'a Call,
    image: &'a Image,
    with_fenced: bool,
) -> impl Iterator<Item = (&'a Broker, Str, i32)> {
    let stand_in = Some(call.shard().node_id())
        .filter(|_| !image.brokers().any(|it| it.is_active() && !it.is_controller_only()));
    let usable = image
        .brokers()
        .filter(move |it| with_fenced || it.is_active() || Some(it.node_id) == stand_in);
    usable.filter_map(|it| {
        it.address(&call.client.gate.name).map(|(host, port)| (it, host.clone(), port))
    })
}

/// Where clients send their admin requests. Any broker will do when the controller is not known.
pub fn controller_id(call: &Call, image: &Image) -> i32 {
    let (shard, listener) = (call.shard(), &call.client.gate.name);
    let likely = [shard.node.controller_id.load(Relaxed), shard.node_id()];
    let mut candidates = likely.iter().filter_map(|id| image.broker(*id)).chain(image.brokers());
    let found = candidates.find(|it| it.is_active() && it.address(listener).is_some());
    found.map_or(shard.node_id(), |it| it.node_id)
}

async fn describe_wanted(
    call: &Call,
    image: &Image,
    mut wanted: Vec<MetadataRequestTopic>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let shard = call.shard();
    // A name that is repeated must not multiply a large topic's share of the reply.
    let mut seen = std::collections::HashSet::new();
    wanted.retain_mut(|topic| {
        topic.name = topic.name.take().filter(|_| topic.topic_id == Uuid::ZERO);
        seen.insert((topic.topic_id, topic.name.clone()))
    });
    let names = wanted.iter().filter_map(|topic| topic.name.as_ref());
    let creates = may_create && shard.settings().auto_create_topics;
    let missing = names
        .filter(|name| creates && image.topic(name).is_none() && check_topic_name(name).is_ok());
    let (missing, denied): (Vec<_>, Vec<_>) =
        missing.cloned().partition(|name| call.may_describe(name) && call.client.may_create(name));
    let mut refused =
        if missing.is_empty() { FxHashMap::default() } else { create(call, missing).await };
    refused.extend(denied.into_iter().map(|name| (name, ErrorCode::TOPIC_AUTHORIZATION_FAILED)));
    // As in Kafka, a topic that this request has made is reported from the next one on.
    let describe_one = |MetadataRequestTopic { topic_id, name }| {
        let (found, error_code) = match &name {
            None => match image.topic_by_id(topic_id) {
                Some(topic) if !call.may_describe(&topic.name) => {
                    (None, ErrorCode::TOPIC_AUTHORIZATION_FAILED)
                }
                found => (found, ErrorCode::UNKNOWN_TOPIC_ID),
            },
            Some(name) if !call.may_describe(name) => (None, ErrorCode::TOPIC_AUTHORIZATION_FAILED),
            Some(name) if check_topic_name(name).is_err() => {
                (None, ErrorCode::INVALID_TOPIC_EXCEPTION)
            }
            Some(name) => (
                image.topic(name),
                refused.get(name).copied().unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            ),
        };
        let is_internal = matches!(name.as_deref(), Some(OFFSETS_TOPIC | TRANSACTIONS_TOPIC));
        found.map_or(
            MetadataResponseTopic { error_code, name, topic_id, is_internal, ..Default::default() },
            |topic| describe(call, image, topic),
        )
    };
    wanted.into_iter().map(describe_one).collect()
}

/// Gives the reason for each topic that could not be made.
async fn create(call: &Call, names: Vec<Str>) -> FxHashMap<Str, ErrorCode> {
    let (refused, _) =
        call.shard().controller().forward(AutoCreateRequest { names, internal: false }, 0).await;
    refused.topics.into_iter().map(|refusal| (refusal.name, refusal.error_code)).collect()
}

fn describe(call: &Call, image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic
        .partitions
        .iter()
        .zip(0..)
        .map(|(partition, index)| describe_partition(call, image, partition, index));
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.internal,
        partitions: partitions.collect(),
        ..Default::default()
    }
}

pub fn describe_partition(
    call: &Call,
    image: &Image,
    partition: &Partition,
    partition_index: i32,
) -> MetadataResponsePartition {
    let (shard, listener) = (call.shard(), &call.client.gate.name);
    // This broker knows of its own drives' failures before the image does.
    let has_failed = |node: i32| {
        node == shard.node_id()
            && partition.directory_on(node).and_then(|id| shard.node.online_drive(id)).is_none()
    };
    let is_offline = |node: &i32| {
        has_failed(*node)
            || image.serving(partition, *node).and_then(|it| it.address(listener)).is_none()
    };
    let led = !is_offline(&partition.leader);
    MetadataResponsePartition {
        error_code: if led { ErrorCode::NONE } else { ErrorCode::LEADER_NOT_AVAILABLE },
        partition_index,
        leader_id: if led { partition.leader } else { -1 },
        leader_epoch: partition.leader_epoch.0,
        replica_nodes: partition.replicas.clone(),
        isr_nodes: partition.isr.clone(),
        offline_replicas: partition.replicas.iter().copied().filter(is_offline).collect(),
    }
}

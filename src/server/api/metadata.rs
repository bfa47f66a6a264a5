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
use crate::shard::Shard;

/// Every operation that applies, as a bit for each of Kafka's codes: nothing is forbidden here.
pub const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub fn operations(wanted: bool, operations: i32) -> i32 {
    if wanted { operations } else { i32::MIN }
}

pub async fn metadata(call: Call, request: MetadataRequest) -> Answer<MetadataRequest> {
    let (shard, image) = (call.shard(), call.shard().image());
    let mut topics = Vec::new();
    match request.topics.filter(|topics| !topics.is_empty() || call.version() > 0) {
        None => {
            let mut pacer = Pacer::new(&*shard.runtime);
            for topic in image.topics() {
                topics.push(describe(shard, &image, topic));
                pacer.breathe().await;
            }
        }
        Some(wanted) => {
            topics = describe_wanted(&call, &image, wanted, request.allow_auto_topic_creation).await
        }
    }
    let allowed = operations(request.include_topic_authorized_operations, TOPIC_OPERATIONS);
    let named = topics.iter_mut().filter(|topic| topic.name.is_some());
    named.for_each(|topic| topic.topic_authorized_operations = allowed);
    let brokers = brokers(shard, &image, false).map(|it| MetadataResponseBroker {
        node_id: it.node_id,
        host: it.host.clone(),
        port: it.port,
        rack: it.rack.clone(),
    });
    Ok(MetadataResponse {
        brokers: brokers.collect(),
        cluster_id: Some(shard.node.storage().cluster_id.to_string().into()),
        controller_id: controller_id(shard, &image),
        topics,
        cluster_authorized_operations: operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ),
        ..Default::default()
    })
}

/// The brokers that clients may use. This one stands in if there is no other.
pub fn brokers<'a>(
    shard: &Shard,
    image: &'a Image,
    with_fenced: bool,
) -> impl Iterator<Item = &'a Broker> + use<'a> {
    let stand_in = Some(shard.node_id()).filter(|_| !image.brokers().any(Broker::is_active));
    image.brokers().filter(move |it| with_fenced || it.is_active() || Some(it.node_id) == stand_in)
}

/// Where clients send their admin requests. Any broker will do when the controller is not known.
pub fn controller_id(shard: &Shard, image: &Image) -> i32 {
    let likely = [shard.node.controller_id.load(Relaxed), shard.node_id()];
    let mut candidates = likely.iter().filter_map(|id| image.broker(*id)).chain(image.brokers());
    candidates.find(|it| it.is_active()).map_or(shard.node_id(), |it| it.node_id)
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
    let missing: Vec<_> = names
        .filter(|name| image.topic(name).is_none() && check_topic_name(name).is_ok())
        .cloned()
        .collect();
    let refused = match may_create && shard.settings().auto_create_topics && !missing.is_empty() {
        true => create(call, missing).await,
        false => FxHashMap::default(),
    };
    // As in Kafka, a topic that this request has made is reported from the next one on.
    let describe_one = |MetadataRequestTopic { topic_id, name }| {
        let (found, error_code) = match &name {
            None => (image.topic_by_id(topic_id), ErrorCode::UNKNOWN_TOPIC_ID),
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
            |topic| describe(shard, image, topic),
        )
    };
    wanted.into_iter().map(describe_one).collect()
}

/// Gives the reason for each topic that could not be made.
async fn create(call: &Call, names: Vec<Str>) -> FxHashMap<Str, ErrorCode> {
    let (refused, _) = call.shard().ask(AutoCreateRequest { names, internal: false }, 0).await;
    refused.topics.into_iter().map(|refusal| (refusal.name, refusal.error_code)).collect()
}

fn describe(shard: &Shard, image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic
        .partitions
        .iter()
        .zip(0..)
        .map(|(partition, index)| describe_partition(shard, image, partition, index));
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.internal,
        partitions: partitions.collect(),
        ..Default::default()
    }
}

pub fn describe_partition(
    shard: &Shard,
    image: &Image,
    partition: &Partition,
    partition_index: i32,
) -> MetadataResponsePartition {
    // This broker knows of its own drives' failures before the image does.
    let has_failed = |node: i32| {
        node == shard.node_id()
            && partition.directory_on(node).and_then(|id| shard.node.online_drive(id)).is_none()
    };
    let is_offline = |node: &i32| has_failed(*node) || image.serving(partition, *node).is_none();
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

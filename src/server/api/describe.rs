//! Requests that describe the cluster, and its topics page by page.

use std::collections::BTreeSet;

use super::metadata::{brokers, controller_id, describe_partition};
use super::{Answer, Call};
use crate::metadata::{Image, Topic, check_topic_name};
use crate::protocol::describe_cluster::{
    DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse,
};
use crate::protocol::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
    DescribeTopicPartitionsResponsePartition as PagePartition,
    DescribeTopicPartitionsResponseTopic as PageTopic,
};
use crate::protocol::{ErrorCode, Str};
use crate::security::Resource;

const BROKER_ENDPOINT: i8 = 1;
const CONTROLLER_ENDPOINT: i8 = 2;
/// Kafka's default for `max.request.partition.size.limit`.
const PAGE_PARTITIONS_MAX: i32 = 2000;

pub async fn describe_cluster(
    call: Call,
    request: DescribeClusterRequest,
) -> Answer<DescribeClusterRequest> {
    let (shard, image) = (call.shard(), call.shard().image());
    if request.endpoint_type != BROKER_ENDPOINT {
        let error_code = match request.endpoint_type {
            CONTROLLER_ENDPOINT => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
            _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
        };
        let error_message =
            Some("This is a broker; ask for its endpoints, as --bootstrap-server does.".into());
        return Ok(DescribeClusterResponse { error_code, error_message, ..Default::default() });
    }
    let brokers = brokers(&call, &image, request.include_fenced_brokers).map(|(it, host, port)| {
        DescribeClusterBroker {
            broker_id: it.node_id,
            host,
            port,
            rack: it.rack.clone(),
            is_fenced: !it.is_active(),
        }
    });
    Ok(DescribeClusterResponse {
        cluster_id: shard.node.storage().cluster_id.to_string().into(),
        controller_id: controller_id(&call, &image),
        brokers: brokers.collect(),
        cluster_authorized_operations: call
            .client
            .cluster_operations(request.include_cluster_authorized_operations),
        ..Default::default()
    })
}

pub async fn describe_topic_partitions(
    call: Call,
    request: DescribeTopicPartitionsRequest,
) -> Answer<DescribeTopicPartitionsRequest> {
    let image = call.shard().image();
    let named: BTreeSet<Str> = request.topics.iter().map(|topic| topic.name.clone()).collect();
    let refusal = |name: &Str, error_code| PageTopic {
        error_code,
        name: Some(name.clone()),
        ..Default::default()
    };
    let strays = |cursor: &Cursor| {
        cursor.partition_index < 0 || !(named.is_empty() || named.contains(&cursor.topic_name))
    };
    if request.cursor.as_ref().is_some_and(strays) {
        let topics = request.topics.iter().map(|it| refusal(&it.name, ErrorCode::INVALID_REQUEST));
        let topics = topics.collect();
        return Ok(DescribeTopicPartitionsResponse { topics, ..Default::default() });
    }
    let (cursor, mut response) =
        (request.cursor.unwrap_or_default(), DescribeTopicPartitionsResponse::default());
    let all = image
        .topics()
        .filter(|it| named.is_empty() && call.may_describe(&it.name))
        .map(|topic| &topic.name);
    let mut room = request.response_partition_limit.clamp(1, PAGE_PARTITIONS_MAX) as usize;
    for name in named.iter().chain(all).skip_while(|name| **name < cursor.topic_name) {
        if room == 0 {
            response.next_cursor = Some(Cursor { topic_name: name.clone(), partition_index: 0 });
            break;
        }
        if !call.may_describe(name) {
            response.topics.push(refusal(name, ErrorCode::TOPIC_AUTHORIZATION_FAILED));
            continue;
        }
        let Some(topic) = image.topic(name) else {
            let legal = check_topic_name(name).is_ok();
            let code = if legal {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            } else {
                ErrorCode::INVALID_TOPIC_EXCEPTION
            };
            response.topics.push(PageTopic {
                topic_authorized_operations: call.client.operations(true, Resource::Topic, name),
                ..refusal(name, code)
            });
            continue;
        };
        let first = if *name == cursor.topic_name { cursor.partition_index as usize } else { 0 };
        let page = describe_page(&call, &image, topic, first, room);
        let next = first + page.partitions.len();
        room -= page.partitions.len();
        response.topics.push(page);
        if next < topic.partitions.len() {
            response.next_cursor =
                Some(Cursor { topic_name: name.clone(), partition_index: next as i32 });
            break;
        }
    }
    Ok(response)
}

fn describe_page(
    call: &Call,
    image: &Image,
    topic: &Topic,
    first: usize,
    most: usize,
) -> PageTopic {
    let partitions = (first..topic.partitions.len()).take(most).map(|index| {
        let partition = &topic.partitions[index];
        let described = describe_partition(call, image, partition, index as i32);
        PagePartition {
            error_code: ErrorCode::NONE,
            partition_index: described.partition_index,
            leader_id: described.leader_id,
            leader_epoch: described.leader_epoch,
            replica_nodes: described.replica_nodes,
            isr_nodes: described.isr_nodes,
            eligible_leader_replicas: Some(partition.eligible.clone()),
            last_known_elr: Some(partition.last_known.clone()),
            offline_replicas: described.offline_replicas,
        }
    });
    PageTopic {
        error_code: ErrorCode::NONE,
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: topic.internal,
        partitions: partitions.collect(),
        topic_authorized_operations: call.client.operations(true, Resource::Topic, &topic.name),
    }
}

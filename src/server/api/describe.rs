//! Requests that describe the cluster, its topics page by page, and this broker's drives.

use std::collections::{BTreeMap, BTreeSet};

use super::metadata::{
    CLUSTER_OPERATIONS, TOPIC_OPERATIONS, brokers, controller_id, describe_partition, operations,
};
use super::{Answer, Call};
use crate::metadata::{Image, Topic, check_topic_name};
use crate::protocol::describe_cluster::{
    DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse,
};
use crate::protocol::describe_log_dirs::{
    DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse,
    DescribeLogDirsResult, DescribeLogDirsTopic,
};
use crate::protocol::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
    DescribeTopicPartitionsResponsePartition as PagePartition,
    DescribeTopicPartitionsResponseTopic as PageTopic,
};
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::shard::Shard;
use crate::storage::LogId;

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
    let brokers =
        brokers(shard, &image, request.include_fenced_brokers).map(|it| DescribeClusterBroker {
            broker_id: it.node_id,
            host: it.host.clone(),
            port: it.port,
            rack: it.rack.clone(),
            is_fenced: !it.is_active(),
        });
    Ok(DescribeClusterResponse {
        cluster_id: shard.node.storage().cluster_id.to_string().into(),
        controller_id: controller_id(shard, &image),
        brokers: brokers.collect(),
        cluster_authorized_operations: operations(
            request.include_cluster_authorized_operations,
            CLUSTER_OPERATIONS,
        ),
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
    let all = image.topics().filter(|_| named.is_empty()).map(|topic| &topic.name);
    let mut room = request.response_partition_limit.clamp(1, PAGE_PARTITIONS_MAX) as usize;
    for name in named.iter().chain(all).skip_while(|name| **name < cursor.topic_name) {
        if room == 0 {
            response.next_cursor = Some(Cursor { topic_name: name.clone(), partition_index: 0 });
            break;
        }
        let Some(topic) = image.topic(name) else {
            let legal = check_topic_name(name).is_ok();
            let code = if legal {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            } else {
                ErrorCode::INVALID_TOPIC_EXCEPTION
            };
            response.topics.push(PageTopic {
                topic_authorized_operations: TOPIC_OPERATIONS,
                ..refusal(name, code)
            });
            continue;
        };
        let first = if *name == cursor.topic_name { cursor.partition_index as usize } else { 0 };
        let page = describe_page(call.shard(), &image, topic, first, room);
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
    shard: &Shard,
    image: &Image,
    topic: &Topic,
    first: usize,
    most: usize,
) -> PageTopic {
    let partitions = (first..topic.partitions.len()).take(most).map(|index| {
        let partition = &topic.partitions[index];
        let described = describe_partition(shard, image, partition, index as i32);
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
        topic_authorized_operations: TOPIC_OPERATIONS,
    }
}

pub async fn describe_log_dirs(
    call: Call,
    request: DescribeLogDirsRequest,
) -> Answer<DescribeLogDirsRequest> {
    let (shard, image) = (call.shard(), call.shard().image());
    let sizes = shard.call_all(|shard| {
        let logs = shard.stores().into_iter().flat_map(|store| store.logs());
        std::future::ready(logs.map(|log| (log.id, log.state().size())).collect::<Vec<_>>())
    });
    let sizes: BTreeMap<LogId, u64> = sizes.await.into_iter().flatten().collect();
    let wanted = request.topics.map(|topics| {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        topics
            .into_iter()
            .for_each(|topic| wanted.entry(topic.topic).or_default().extend(topic.partitions));
        wanted
    });
    let is_wanted = |topic: &Str, partition| {
        wanted
            .as_ref()
            .is_none_or(|wanted| wanted.get(topic).is_some_and(|set| set.contains(&partition)))
    };
    let mut results = Vec::new();
    for directory in
        image.broker(shard.settings().node_id).into_iter().flat_map(|broker| &broker.directories)
    {
        let mut result =
            DescribeLogDirsResult { log_dir: directory.path.clone(), ..Default::default() };
        let space = match shard.node.online_drive(directory.id) {
            Some(drive) => shard.disks[drive].space().await.ok(),
            None => None,
        };
        match space {
            Some(space) => {
                (result.total_bytes, result.usable_bytes) =
                    (space.total as i64, space.available as i64);
                result.topics = topics_on(&image, directory.id, &sizes, is_wanted);
            }
            None => result.error_code = ErrorCode::KAFKA_STORAGE_ERROR,
        }
        results.push(result);
    }
    Ok(DescribeLogDirsResponse { results, ..Default::default() })
}

fn topics_on(
    image: &Image,
    directory: Uuid,
    sizes: &BTreeMap<LogId, u64>,
    is_wanted: impl Fn(&Str, i32) -> bool,
) -> Vec<DescribeLogDirsTopic> {
    let topics = image.topics().map(|topic| {
        let here = topic.partitions.iter().zip(0..).filter(|(partition, index)| {
            partition.directories.contains(&directory) && is_wanted(&topic.name, *index)
        });
        let partitions = here.map(|(_, partition)| {
            let partition_size =
                sizes.get(&LogId { topic: topic.id, partition }).map_or(0, |size| *size as i64);
            DescribeLogDirsPartition {
                partition_index: partition,
                partition_size,
                ..Default::default()
            }
        });
        DescribeLogDirsTopic { name: topic.name.clone(), partitions: partitions.collect() }
    });
    topics.filter(|topic| !topic.partitions.is_empty()).collect()
}

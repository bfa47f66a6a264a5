//! DescribeLogDirs: this broker's drives, and the replicas that are on each or on their way to it.

use std::collections::{BTreeMap, BTreeSet};

use super::{Answer, Call};
use crate::metadata::Image;
use crate::protocol::describe_log_dirs::{
    DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse,
    DescribeLogDirsResult, DescribeLogDirsTopic,
};
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::storage::LogId;

/// The size of each copy of a log, and the offset that it has reached, by directory.
type Extents = BTreeMap<(Uuid, LogId), (u64, i64)>;

pub async fn describe_log_dirs(
    call: Call,
    request: DescribeLogDirsRequest,
) -> Answer<DescribeLogDirsRequest> {
    let (shard, image) = (call.shard(), call.shard().image());
    let extents = shard.call_all(|shard| {
        let stores = shard.stores().all().into_iter();
        let logs = stores.flat_map(|it| {
            it.logs().into_iter().map(move |log| ((it.drive_id(), log.id()), log.size_and_end()))
        });
        std::future::ready(logs.collect::<Vec<_>>())
    });
    let extents: Extents = extents.await.into_iter().flatten().collect();
    let wanted: Option<BTreeSet<_>> = request.topics.map(|topics| {
        topics
            .iter()
            .flat_map(|it| it.partitions.iter().map(|index| (it.topic.clone(), *index)))
            .collect()
    });
    let is_wanted =
        |topic: &Str, index| wanted.as_ref().is_none_or(|it| it.contains(&(topic.clone(), index)));
    let (broker, mut results) = (image.broker(shard.node_id()), Vec::new());
    for directory in broker.into_iter().flat_map(|broker| &broker.directories) {
        let is_cordoned = directory.cordoned || broker.is_some_and(|it| it.cordoned);
        let mut result = DescribeLogDirsResult {
            log_dir: directory.path.clone(),
            is_cordoned,
            ..Default::default()
        };
        let space = match shard.node.online_drive(directory.id) {
            Some(drive) => shard.disks[drive].space().await.ok(),
            None => None,
        };
        match space {
            Some(space) => {
                (result.total_bytes, result.usable_bytes) =
                    (space.total as i64, space.available as i64);
                result.topics =
                    topics_on(&image, (shard.node_id(), directory.id), &extents, is_wanted);
            }
            None => result.error_code = ErrorCode::KAFKA_STORAGE_ERROR,
        }
        results.push(result);
    }
    Ok(DescribeLogDirsResponse { results, ..Default::default() })
}

fn topics_on(
    image: &Image,
    (node_id, directory): (i32, Uuid),
    extents: &Extents,
    is_wanted: impl Fn(&Str, i32) -> bool,
) -> Vec<DescribeLogDirsTopic> {
    let topics = image.topics().map(|topic| {
        let here = topic.partitions.iter().zip(0..).filter(|(partition, index)| {
            partition.copies_on(node_id).any(|it| it == directory) && is_wanted(&topic.name, *index)
        });
        let partitions = here.map(|(placed, partition)| {
            let id = LogId { topic: topic.id, partition };
            let extent = |directory| extents.get(&(directory, id)).copied().unwrap_or_default();
            let (home, (size, end)) =
                (placed.directory_on(node_id).unwrap_or(directory), extent(directory));
            DescribeLogDirsPartition {
                partition_index: partition,
                partition_size: size as i64,
                offset_lag: (extent(home).1 - end).max(0),
                is_future_key: home != directory,
            }
        });
        DescribeLogDirsTopic { name: topic.name.clone(), partitions: partitions.collect() }
    });
    topics.filter(|topic| !topic.partitions.is_empty()).collect()
}

//! OffsetFetch, in its single-group and batched forms.

use super::entry::Group;
use super::host::{Context, Topics};
use super::membership::Membership;
use super::offsets::{Committed, Offsets};
use super::pending::PendingOffsets;
use crate::protocol::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
    OffsetFetchResponse, OffsetFetchResponseGroup, OffsetFetchResponsePartition,
    OffsetFetchResponsePartitions, OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use crate::protocol::{ErrorCode, Str};

/// How much more metadata a reply may carry than its group holds. Only a request that repeats
/// partitions can ask for more, at four bytes for each further copy.
const REPEATED_METADATA_BYTES: usize = 1 << 20;

/// Answers versions up to 7.
pub fn fetch_single(
    stored: Option<&Group>,
    request: &OffsetFetchRequest,
    context: Context<'_>,
) -> OffsetFetchResponse {
    let batched = |topic: &OffsetFetchRequestTopic| OffsetFetchRequestTopics {
        name: topic.name.clone(),
        partition_indexes: topic.partition_indexes.clone(),
        ..Default::default()
    };
    let group = OffsetFetchRequestGroup {
        group_id: request.group_id.clone(),
        topics: request.topics.as_ref().map(|topics| topics.iter().map(batched).collect()),
        ..Default::default()
    };
    let mut response = fetch_group(stored, &group, context);
    if request.require_stable
        && let Some(stored) = stored
    {
        withhold_unstable(stored.pending(), &mut response, context.topics);
    }
    if !response.error_code.is_ok() {
        return refuse_offset_fetch(request, context.version, response.error_code);
    }
    let topics = response.topics.into_iter().map(|topic| OffsetFetchResponseTopic {
        name: topic.name,
        partitions: topic.partitions.into_iter().map(unbatched).collect(),
    });
    OffsetFetchResponse { topics: topics.collect(), ..Default::default() }
}

/// Answers for one group of a request of version 8 or later.
pub fn fetch_group(
    group: Option<&Group>,
    request: &OffsetFetchRequestGroup,
    context: Context<'_>,
) -> OffsetFetchResponseGroup {
    let group_id = request.group_id.clone();
    if let Some(Membership::Consumer(members)) = group.map(Group::membership)
        && let Err(error_code) = members.check_fetch(request)
    {
        return OffsetFetchResponseGroup { group_id, topics: Vec::new(), error_code };
    }
    let offsets = group.map(Group::offsets);
    let topics: Vec<_> = match &request.topics {
        Some(topics) => topics.iter().map(|topic| fetch(offsets, topic, context)).collect(),
        None => offsets.map(|offsets| fetch_all(offsets, context)).unwrap_or_default(),
    };
    let partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let bytes: usize = partitions.flat_map(|found| &found.metadata).map(|text| text.len()).sum();
    if bytes > offsets.map_or(0, Offsets::bytes) + REPEATED_METADATA_BYTES {
        let error_code = ErrorCode::INVALID_REQUEST;
        return OffsetFetchResponseGroup { group_id, topics: Vec::new(), error_code };
    }
    OffsetFetchResponseGroup { group_id, topics, error_code: ErrorCode::NONE }
}

/// Takes out of an answer the offsets that an open transaction may yet change.
pub fn withhold_unstable(
    pending: &PendingOffsets,
    response: &mut OffsetFetchResponseGroup,
    topics: &dyn Topics,
) {
    if pending.is_empty() {
        return;
    }
    for topic in &mut response.topics {
        let name = topics.name_of(topic.topic_id).unwrap_or_else(|| topic.name.clone());
        for partition in &mut topic.partitions {
            let index = partition.partition_index;
            if pending.has(&name, index) {
                *partition = no_offset(index, ErrorCode::UNSTABLE_OFFSET_COMMIT);
            }
        }
    }
}

/// Refuses a request of version 7 or below. Before version 2 only partitions can carry an error.
pub fn refuse_offset_fetch(
    request: &OffsetFetchRequest,
    version: i16,
    error_code: ErrorCode,
) -> OffsetFetchResponse {
    let refused = |&index| unbatched(no_offset(index, error_code));
    let topics = request.topics.iter().flatten().filter(|_| version < 2);
    let topics = topics.map(|topic| OffsetFetchResponseTopic {
        name: topic.name.clone(),
        partitions: topic.partition_indexes.iter().map(refused).collect(),
    });
    OffsetFetchResponse { topics: topics.collect(), error_code, ..Default::default() }
}

fn fetch(
    offsets: Option<&Offsets>,
    topic: &OffsetFetchRequestTopics,
    context: Context<'_>,
) -> OffsetFetchResponseTopics {
    let name = match context.version {
        ..10 => Some(topic.name.clone()),
        _ => context.topics.name_of(topic.topic_id),
    };
    let error_code = if name.is_some() { ErrorCode::NONE } else { ErrorCode::UNKNOWN_TOPIC_ID };
    let info = name.as_ref().and_then(|name| context.topics.find(name));
    let stored = offsets.zip(name).and_then(|(offsets, name)| offsets.topic(&name));
    let partitions = topic.partition_indexes.iter().map(|&index| {
        stored
            .and_then(|stored| stored.get(&index))
            .filter(|committed| info.is_none_or(|info| committed.is_for(info.id)))
            .map_or_else(|| no_offset(index, error_code), |committed| found(index, committed))
    });
    OffsetFetchResponseTopics {
        name: topic.name.clone(),
        topic_id: topic.topic_id,
        partitions: partitions.collect(),
    }
}

fn fetch_all(offsets: &Offsets, context: Context<'_>) -> Vec<OffsetFetchResponseTopics> {
    let topics = offsets.topics().filter_map(|(name, stored)| {
        let topic_id = context.topics.find(name)?.id;
        let current = stored.iter().filter(|(_, committed)| committed.is_for(topic_id));
        let mut partitions: Vec<_> = current.map(|(&index, offset)| found(index, offset)).collect();
        partitions.sort_unstable_by_key(|partition| partition.partition_index);
        Some(OffsetFetchResponseTopics { name: name.clone(), topic_id, partitions })
    });
    topics.filter(|topic| !topic.partitions.is_empty()).collect()
}

fn found(partition_index: i32, committed: &Committed) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: committed.offset,
        committed_leader_epoch: committed.leader_epoch,
        metadata: Some(committed.metadata.clone()),
        error_code: ErrorCode::NONE,
    }
}

fn no_offset(partition_index: i32, error_code: ErrorCode) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: -1,
        committed_leader_epoch: -1,
        metadata: Some(Str::default()),
        error_code,
    }
}

fn unbatched(partition: OffsetFetchResponsePartitions) -> OffsetFetchResponsePartition {
    OffsetFetchResponsePartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: partition.metadata,
        error_code: partition.error_code,
    }
}

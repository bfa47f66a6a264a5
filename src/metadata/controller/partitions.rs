//! Places new partitions on nodes, cores and drives, for a new topic or for CreatePartitions.

use super::{Context, Draft, code_and_message, distinct, invalid_request, unknown_topic};
use crate::metadata::load::Load;
use crate::metadata::record::PartitionsAdded;
use crate::metadata::{Image, Partition, Record};
use crate::protocol::create_partitions::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic,
    CreatePartitionsTopicResult,
};
use crate::protocol::{ApiError, ErrorCode, Nodes};
use crate::record::LeaderEpoch;

/// Keeps a topic's record within what the decoder takes, whatever `max.partitions` is.
const PARTITIONS_PER_TOPIC_MAX: usize = 1_000_000;
const FILE_NAME_LEN_MAX: usize = 255;

pub fn create_partitions(
    image: &Image,
    context: &Context<'_>,
    request: &CreatePartitionsRequest,
) -> (Vec<Record>, CreatePartitionsResponse) {
    let mut draft = Draft::new(image);
    let results = distinct(&request.topics, |topic| &topic.name).map(|(topic, unique)| {
        let outcome = unique.and_then(|()| grow(&mut draft, context, topic));
        let (error_code, error_message) = code_and_message(&outcome);
        CreatePartitionsTopicResult { name: topic.name.clone(), error_code, error_message }
    });
    let response = CreatePartitionsResponse { throttle_time_ms: 0, results: results.collect() };
    (draft.finish(request.validate_only), response)
}

fn grow(
    draft: &mut Draft,
    context: &Context<'_>,
    request: &CreatePartitionsTopic,
) -> Result<(), ApiError> {
    let name = &request.name;
    let topic = draft.image.topic(name).ok_or_else(|| unknown_topic(name))?;
    if topic.internal {
        return Err(invalid_request(format!("{name} is internal: its keys must not move")));
    }
    let had = topic.partitions.len();
    let Some(count) = usize::try_from(request.count).ok().filter(|&count| count > had) else {
        let message = format!("{name} already has {had} partitions: ask for a higher total");
        return Err(ApiError::new(ErrorCode::INVALID_PARTITIONS, message));
    };
    let added = count - had;
    if let Some(assignments) = &request.assignments {
        if assignments.len() != added {
            let given = assignments.len();
            return Err(invalid_assignment(format!("{added} partitions are new, not {given}")));
        }
        assignments.iter().try_for_each(|each| check_assignment(context, &each.broker_ids))?;
    }
    check_room(&draft.image, context, added)?;
    let partitions = place(&draft.image, context, name, &topic.partitions, added)?;
    draft.push(Record::PartitionsAdded(PartitionsAdded { topic_id: topic.id, partitions }))
}

pub(super) fn invalid_assignment(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message)
}

/// Checks the replicas that a client chose for one partition.
pub(super) fn check_assignment(context: &Context<'_>, replicas: &[i32]) -> Result<(), ApiError> {
    let node_id = context.node_id;
    if replicas != [node_id] {
        return Err(invalid_assignment(format!(
            "each partition must be assigned once to broker {node_id}, the only one"
        )));
    }
    Ok(())
}

pub(super) fn check_room(
    image: &Image,
    context: &Context<'_>,
    added: usize,
) -> Result<(), ApiError> {
    let (had, max) = (image.partition_count(), context.settings.max_partitions);
    if had + added > max {
        let message = format!(
            "the broker has {had} partitions, and {added} more would pass its limit of {max}: \
             delete topics or raise max.partitions"
        );
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

/// Makes `added` partitions to follow a topic's `existing` ones.
pub(super) fn place(
    image: &Image,
    context: &Context<'_>,
    name: &str,
    existing: &[Partition],
    added: usize,
) -> Result<Vec<Partition>, ApiError> {
    let count = existing.len() + added;
    if count > PARTITIONS_PER_TOPIC_MAX {
        let message = format!("one topic can have at most {PARTITIONS_PER_TOPIC_MAX} partitions");
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    if format!("{name}-{}", count - 1).len() > FILE_NAME_LEN_MAX {
        let message =
            "the directory names would be too long: use fewer partitions or a shorter name";
        return Err(ApiError::new(ErrorCode::INVALID_PARTITIONS, message));
    }
    let mut all = image.load(context.cores as u32);
    let mut own = Load::new(all.cores());
    own.add(existing);
    let mut partitions = Vec::with_capacity(added);
    for step in 0..added {
        let slot = image.next_slot().wrapping_add(step as u32);
        let directory = all.choose(&own, count, slot, context.directories).ok_or_else(|| {
            ApiError::new(ErrorCode::KAFKA_STORAGE_ERROR, "every data directory is offline")
        })?;
        let replicas = Nodes::from_slice(&[context.node_id]);
        partitions.push(Partition {
            isr: replicas.clone(),
            replicas,
            leader: context.node_id,
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
            slot,
            directory,
        });
        all.add(&partitions[step..]);
        own.add(&partitions[step..]);
    }
    Ok(partitions)
}

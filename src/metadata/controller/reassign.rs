//! Moves partitions between brokers. A move adds its new replicas at once, and drops the old ones
//! when the new are in sync.

use super::partition_change::{PartitionChangeBuilder, without};
use super::partitions::{check_assignment, invalid_assignment};
use super::place::Ring;
use super::{Context, Draft, code_and_message, unknown_topic};
use crate::metadata::{Image, Record, Topic};
use crate::protocol::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use crate::protocol::balance::action;
use crate::protocol::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use crate::protocol::{ApiError, ErrorCode};

pub fn reassign(
    image: &Image,
    context: &Context<'_>,
    request: &AlterPartitionReassignmentsRequest,
) -> (Vec<Record>, AlterPartitionReassignmentsResponse) {
    if ![action::NONE, action::MOVE].contains(&request.balance_action) {
        let outcome = super::balance::act(image, context, request);
        let (error_code, error_message) = code_and_message(&outcome);
        let response =
            AlterPartitionReassignmentsResponse { error_code, error_message, ..Default::default() };
        return (outcome.unwrap_or_default(), response);
    }
    let (mut draft, allow_replication_factor_change) =
        (Draft::new(image), request.allow_replication_factor_change);
    let responses = draft.edit(context, |image, edits| {
        let responses = request.topics.iter().map(|asked| {
            let partitions = asked.partitions.iter().map(|partition| {
                let partition_index = partition.partition_index;
                let moved = image.topic(&asked.name).and_then(|topic| {
                    edits.change(topic, partition_index, |edit| {
                        let Some(target) = &partition.replicas else { return cancel(edit) };
                        start(edit, target, allow_replication_factor_change)?;
                        edit.partition.is_pinned |= request.balance_action == action::NONE;
                        edit.partition.transfers.retain(|it| !it.is_balancing);
                        Ok(())
                    })
                });
                let (error_code, error_message) =
                    code_and_message(&moved.unwrap_or_else(|| Err(unknown_topic(&asked.name))));
                ReassignablePartitionResponse { partition_index, error_code, error_message }
            });
            ReassignableTopicResponse { name: asked.name.clone(), partitions: partitions.collect() }
        });
        responses.collect()
    });
    (
        draft.records,
        AlterPartitionReassignmentsResponse {
            allow_replication_factor_change,
            responses,
            ..Default::default()
        },
    )
}

pub(super) fn start(
    edit: &mut PartitionChangeBuilder<'_, '_>,
    target: &[i32],
    may_resize: bool,
) -> Result<(), ApiError> {
    let old = &edit.partition;
    check_assignment(edit.image, target, &old.replicas)?;
    let factor = old.replicas.len() - old.removing.len();
    if !may_resize && target.len() != factor {
        let message =
            format!("the partition has {factor} replicas, and the request forbids a change");
        return Err(ApiError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
    }
    // One that the last target was still filling would otherwise pass for an original replica.
    let unfilled = [target, &old.isr, &old.eligible, &old.last_known]
        .into_iter()
        .fold(old.adding.clone(), |nodes, kept| without(&nodes, kept));
    let adding = without(target, &without(&old.replicas, &old.adding));
    let removing = without(&without(&old.replicas, target), &unfilled);
    let replicas: Vec<_> = target.iter().chain(&removing).copied().collect();
    let directories = replicas.iter().map(|node| {
        let directory = old.directory_on(*node).or_else(|| edit.drives.choose(*node, old.slot));
        directory.ok_or_else(|| {
            invalid_assignment(format!("every data directory of broker {node} is offline"))
        })
    });
    let directories = directories.collect::<Result<_, _>>()?;
    // Whatever began while the leader was alone must not go on as though it still were.
    edit.new_leader_epoch = !old.is_replicated() && replicas.len() > 1;
    let partition = &mut edit.partition;
    (partition.replicas, partition.directories) = (replicas.into(), directories);
    (partition.adding, partition.removing, partition.is_balancing) = (adding, removing, false);
    unfilled.iter().for_each(|node| edit.distrust(*node));
    Ok(())
}

pub(super) fn cancel(edit: &mut PartitionChangeBuilder<'_, '_>) -> Result<(), ApiError> {
    let partition = &edit.partition;
    if !partition.is_moving() {
        return Err(ApiError::new(
            ErrorCode::NO_REASSIGNMENT_IN_PROGRESS,
            "the partition is not being moved",
        ));
    }
    let original = without(&partition.replicas, &partition.adding);
    let mut whole = partition.isr.iter().chain(&partition.eligible).chain(&partition.last_known);
    if !whole.any(|node| original.contains(node)) {
        return Err(invalid_assignment(
            "only new replicas have all of the partition: let the move finish",
        ));
    }
    edit.keep_only(&original);
    Ok(())
}

/// Gives the internal topics more replicas, if the cluster has grown since they were made.
pub fn widen_internal_topics(image: &Image, context: &Context<'_>) -> Vec<Record> {
    let (ring, mut draft) = (Ring::new(image, context), Draft::new(image));
    for plan in super::create::internal_topics(context) {
        let factor = ring.active().min(plan.factor as usize);
        let Some(topic) = image.topic(plan.name) else { continue };
        draft.edit(context, |_, edits| {
            for (partition, index) in topic.partitions.iter().zip(0..) {
                if partition.replicas.len() < factor && !partition.is_moving() {
                    let mut target = ring.extend(&partition.replicas, index as u32, factor);
                    // Or the broker that was first would stay the coordinator of every group.
                    let turn = index as usize % target.len();
                    target.rotate_left(turn);
                    edits.change(topic, index, |edit| drop(start(edit, &target, true)));
                }
            }
        });
    }
    draft.records
}

pub fn list_reassignments(
    image: &Image,
    context: &Context<'_>,
    request: &ListPartitionReassignmentsRequest,
) -> (Vec<Record>, ListPartitionReassignmentsResponse) {
    let list = |topic: &Topic, indexes: &mut dyn Iterator<Item = i32>| {
        let moving = indexes.filter_map(|partition_index| {
            let partition = topic.partition(partition_index).filter(|it| it.is_moving())?;
            Some(OngoingPartitionReassignment {
                partition_index,
                replicas: partition.replicas.clone(),
                adding_replicas: partition.adding.clone(),
                removing_replicas: partition.removing.clone(),
            })
        });
        OngoingTopicReassignment { name: topic.name.clone(), partitions: moving.collect() }
    };
    let mut topics: Vec<_> = match &request.topics {
        None => image
            .topics()
            .map(|topic| list(topic, &mut (0..topic.partitions.len() as i32)))
            .collect(),
        Some(asked) => (asked.iter())
            .filter_map(|it| {
                Some(list(image.topic(&it.name)?, &mut it.partition_indexes.iter().copied()))
            })
            .collect(),
    };
    topics.retain(|topic| !topic.partitions.is_empty());
    let plan = request.wants_plan.then(|| super::balance::describe(image, context));
    (Vec::new(), ListPartitionReassignmentsResponse { topics, plan, ..Default::default() })
}

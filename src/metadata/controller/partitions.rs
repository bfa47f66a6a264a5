//! Makes new partitions, for a new topic or for CreatePartitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::place::{Drives, Ring};
use super::{
    Context, Draft, code_and_message, count_each, distinct, invalid_request, unknown_topic,
};
use crate::metadata::load::Load;
use crate::metadata::record::PartitionsAdded;
use crate::metadata::{BrokerState, Image, Partition, Record};
use crate::protocol::create_partitions::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic,
    CreatePartitionsTopicResult,
};
use crate::protocol::{ApiError, ErrorCode, Nodes};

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
    let first = &topic.partitions[0];
    let factor = first.replicas.len() - first.adding.len();
    let layout = match &request.assignments {
        None => Layout::Spread { added, factor },
        Some(assignments) if assignments.len() != added => {
            let given = assignments.len();
            return Err(invalid_assignment(format!("{added} partitions are new, not {given}")));
        }
        Some(assignments) => {
            let lists = assignments.iter().map(|each| each.broker_ids[..].into());
            Layout::given(&draft.image, lists.collect(), factor)?
        }
    };
    check_room(&draft.image, context, added)?;
    let min_isr = topic.config.min_insync_replicas;
    let partitions = place(&draft.image, context, (name, &topic.partitions), min_isr, layout)?;
    draft.push(Record::PartitionsAdded(PartitionsAdded { topic_id: topic.id, partitions }))
}

pub(super) fn invalid_assignment(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message)
}

/// Checks the replicas that a client chose for one partition, which has `present` already.
pub(super) fn check_assignment(
    image: &Image,
    replicas: &[i32],
    present: &[i32],
) -> Result<(), ApiError> {
    if replicas.is_empty() || count_each(replicas.iter()).len() < replicas.len() {
        return Err(invalid_assignment("give a partition at least one broker, and each only once"));
    }
    replicas.iter().filter(|node| !present.contains(node)).try_for_each(|node| {
        match image.broker(*node) {
            None => Err(invalid_assignment(format!("there is no broker {node}"))),
            Some(broker) if broker.is_controller_only() => {
                Err(invalid_assignment(format!("node {node} is only a controller")))
            }
            Some(broker) if broker.cordoned => Err(invalid_assignment(format!(
                "broker {node} is cordoned: run `corelog cluster undrain {node}` first"
            ))),
            Some(_) => Ok(()),
        }
    })
}

/// Which brokers new partitions go to.
pub(super) enum Layout {
    Spread { added: usize, factor: usize },
    Given(Vec<Nodes>),
}

impl Layout {
    pub fn given(image: &Image, lists: Vec<Nodes>, factor: usize) -> Result<Self, ApiError> {
        for replicas in &lists {
            check_assignment(image, replicas, &[])?;
            if replicas.len() != factor {
                return Err(invalid_assignment(format!(
                    "every partition must have {factor} replicas"
                )));
            }
        }
        Ok(Self::Given(lists))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Spread { added, .. } => *added,
            Self::Given(lists) => lists.len(),
        }
    }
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

/// Makes partitions to follow a topic's `existing` ones.
pub(super) fn place(
    image: &Image,
    context: &Context<'_>,
    (name, existing): (&str, &[Arc<Partition>]),
    min_isr: i32,
    layout: Layout,
) -> Result<Vec<Partition>, ApiError> {
    let count = existing.len() + layout.len();
    if count > PARTITIONS_PER_TOPIC_MAX {
        let message = format!("one topic can have at most {PARTITIONS_PER_TOPIC_MAX} partitions");
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    if format!("{name}-{}", count - 1).len() > FILE_NAME_LEN_MAX {
        let message =
            "the directory names would be too long: use fewer partitions or a shorter name";
        return Err(ApiError::new(ErrorCode::INVALID_PARTITIONS, message));
    }
    let ring = Ring::new(image, context);
    let ordinals = (0..).map(|step| image.partitions_made().wrapping_add(step));
    let is_pinned = matches!(layout, Layout::Given(_));
    let lists = match layout {
        Layout::Given(lists) => lists,
        Layout::Spread { added, factor } => {
            ring.check_factor(factor)?;
            ordinals.clone().take(added).map(|ordinal| ring.replicas(ordinal, factor)).collect()
        }
    };
    let is_active =
        |node: &i32| image.broker(*node).is_some_and(|it| it.state == BrokerState::Active);
    let new = lists.into_iter().zip(ordinals).map(|(replicas, ordinal)| {
        let isr: Nodes = replicas.iter().copied().filter(is_active).collect();
        let leader = *isr
            .first()
            .ok_or_else(|| invalid_assignment("every broker of a partition is away"))?;
        let (slot, min_isr) = (ring.slot(ordinal), min_isr.min(replicas.len() as i32));
        Ok(Partition { replicas, isr, leader, slot, min_isr, is_pinned, ..Partition::default() })
    });
    let mut partitions = new.collect::<Result<Vec<_>, ApiError>>()?;
    house(image, context, existing, &mut partitions)?;
    Ok(partitions)
}

/// Gives each new replica a directory.
fn house(
    image: &Image,
    context: &Context<'_>,
    existing: &[Arc<Partition>],
    new: &mut [Partition],
) -> Result<(), ApiError> {
    let (mut drives, mut own) = (Drives::new(image, context), Load::on(image.brokers()));
    existing.iter().for_each(|partition| own.add(partition));
    let all = existing.iter().map(|partition| &**partition).chain(&*new);
    let counts = count_each(all.flat_map(|partition| partition.replicas.iter().copied()));
    let online: BTreeMap<_, _> = counts.keys().map(|node| (*node, drives.online(*node))).collect();
    for Partition { replicas, directories, slot, .. } in new {
        directories.reserve_exact(replicas.len());
        for node in &*replicas {
            let directory =
                drives.choose_for(&own, counts[node], *slot, &online[node]).ok_or_else(|| {
                    let message = format!("every data directory of broker {node} is offline");
                    ApiError::new(ErrorCode::KAFKA_STORAGE_ERROR, message)
                })?;
            own.add_one(directory, *slot);
            directories.push(directory);
        }
    }
    Ok(())
}

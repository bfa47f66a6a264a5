//! Elections that are asked for rather than forced: ElectLeaders, and the return of partitions to
//! their preferred replicas.

use super::partition_change::{NO_LEADER, PartitionChangeBuilder};
use super::{Context, Draft, code_and_message, invalid_request, unknown_topic};
use crate::metadata::{Image, Partition, Record, Topic};
use crate::protocol::elect_leaders::{
    ElectLeadersRequest, ElectLeadersResponse, PartitionResult, ReplicaElectionResult,
    TopicPartitions,
};
use crate::protocol::{ApiError, ErrorCode};

const PREFERRED: i8 = 0;
pub const UNCLEAN: i8 = 1;

pub fn prefer_leaders(image: &Image, context: &Context<'_>) -> Vec<Record> {
    let mut draft = Draft::new(image);
    let misled =
        |_: &Topic, partition: &Partition| partition.replicas.first() != Some(&partition.leader);
    draft.edit_each(context, misled, |edit| drop(elect(edit, PREFERRED)));
    draft.records
}

pub fn elect_leaders(
    image: &Image,
    context: &Context<'_>,
    request: &ElectLeadersRequest,
) -> (Vec<Record>, ElectLeadersResponse) {
    let whole = |topic: &std::sync::Arc<Topic>| TopicPartitions {
        topic: topic.name.clone(),
        partitions: (0..topic.partitions.len() as i32).collect(),
    };
    let asked =
        request.topic_partitions.clone().unwrap_or_else(|| image.topics().map(whole).collect());
    let mut draft = Draft::new(image);
    let replica_election_results = draft.edit(context, |image, edits| {
        let results = asked.into_iter().map(|TopicPartitions { topic: name, partitions }| {
            let results = partitions.into_iter().map(|partition_id| {
                let elected = image.topic(&name).and_then(|topic| {
                    edits.change(topic, partition_id, |edit| elect(edit, request.election_type))
                });
                let (error_code, error_message) =
                    code_and_message(&elected.unwrap_or_else(|| Err(unknown_topic(&name))));
                PartitionResult { partition_id, error_code, error_message }
            });
            // As in Kafka, a request for every partition hears only of those that needed it.
            let named = request.topic_partitions.is_some();
            let results =
                results.filter(|it| named || it.error_code != ErrorCode::ELECTION_NOT_NEEDED);
            ReplicaElectionResult { partition_result: results.collect(), topic: name }
        });
        results.collect()
    });
    (draft.records, ElectLeadersResponse { replica_election_results, ..Default::default() })
}

/// Whether an unclean election would have a choice of replicas, and cannot yet compare them all.
pub fn awaits_log_ends(image: &Image, partition: &Partition) -> bool {
    let mut serving =
        partition.replicas.iter().filter(|it| image.serving(partition, **it).is_some());
    serving.clone().count() > 1 && serving.any(|node| partition.awaits_log_end(*node))
}

fn elect(edit: &mut PartitionChangeBuilder<'_, '_>, kind: i8) -> Result<(), ApiError> {
    let (leader, preferred) = (edit.partition.leader, edit.partition.replicas[0]);
    let not_needed = || {
        ApiError::new(ErrorCode::ELECTION_NOT_NEEDED, format!("broker {leader} leads it already"))
    };
    match kind {
        PREFERRED if leader == preferred => Err(not_needed()),
        PREFERRED if edit.partition.isr.contains(&preferred) && edit.serves(preferred) => {
            edit.partition.leader = preferred;
            Ok(())
        }
        PREFERRED => {
            let message = format!("broker {preferred} is not in sync");
            Err(ApiError::new(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE, message))
        }
        UNCLEAN if leader != NO_LEADER => Err(not_needed()),
        UNCLEAN if awaits_log_ends(edit.image, &edit.partition) => Err(ApiError::new(
            ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
            "its replicas have yet to report how long their logs are: try again",
        )),
        // With no copy left at all, the partition starts again empty on a drive that works.
        UNCLEAN
            if edit.elect_uncleanly() || {
                edit.replace_offline_directories();
                edit.elect_uncleanly()
            } =>
        {
            Ok(())
        }
        UNCLEAN => Err(ApiError::new(
            ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
            "none of its brokers is running",
        )),
        _ => Err(invalid_request(format!("there is no election of type {kind}"))),
    }
}

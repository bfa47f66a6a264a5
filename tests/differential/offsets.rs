//! Steps that commit, fetch and delete a group's offsets.

use corelog::protocol::Str;
use corelog::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use corelog::protocol::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use corelog::protocol::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};

use crate::groups::{Claim, any_claim, any_group_or_none, state_of};
use crate::session::Session;
use crate::topics::{id_of, some_partitions};

pub fn commit(session: &mut Session) {
    let claim = any_claim(session);
    // Kafka would create the group even if it then refused every offset.
    let creates_group = claim.generation < 0 && state_of(session, &claim.group_id) == "Dead";
    let request = commit_request(session, claim, if creates_group { 4096 } else { 4097 });
    session.exchange(&request);
}

pub fn commit_request(
    session: &mut Session,
    claim: Claim,
    metadata_bytes_max: usize,
) -> OffsetCommitRequest {
    let Claim { group_id, generation, member } = claim;
    let longest = "x".repeat(metadata_bytes_max);
    let topics = some_partitions(session).into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().map(|partition_index| OffsetCommitRequestPartition {
            partition_index,
            committed_offset: session.random.i64(-2..100),
            committed_leader_epoch: session.pick(&[-1, 0, 3, -5]),
            committed_metadata: session.mostly(
                Some("note".into()),
                &[None, Some("".into()), Some(longest.as_str().into())],
            ),
            ..Default::default()
        });
        let partitions = partitions.collect();
        OffsetCommitRequestTopic { topic_id: id_of(session, &name), name, partitions }
    });
    OffsetCommitRequest {
        topics: topics.collect(),
        group_id,
        generation_id_or_member_epoch: generation,
        member_id: member.id,
        group_instance_id: member.instance,
        retention_time_ms: session.pick(&[-1, 86_400_000]),
    }
}

pub fn fetch(session: &mut Session) {
    let (wanted, everything) = (some_partitions(session), session.one_in(3));
    let by_name = wanted
        .iter()
        .cloned()
        .map(|(name, partition_indexes)| OffsetFetchRequestTopic { name, partition_indexes });
    let groups = session.distinct(1..=2, any_group_or_none).into_iter().map(|group_id| {
        let topics = wanted.iter().cloned().map(|(name, partition_indexes)| {
            OffsetFetchRequestTopics { topic_id: id_of(session, &name), name, partition_indexes }
        });
        OffsetFetchRequestGroup {
            group_id,
            topics: (!everything).then(|| topics.collect()),
            ..Default::default()
        }
    });
    let request = OffsetFetchRequest {
        groups: groups.collect(),
        group_id: any_group_or_none(session),
        topics: (!everything).then(|| by_name.collect()),
        require_stable: session.one_in(2),
    };
    session.exchange(&request);
}

pub fn delete(session: &mut Session) {
    let group_id = any_group_or_none(session);
    delete_from(session, group_id);
}

pub fn delete_from(session: &mut Session, group_id: Str) {
    let topics = some_partitions(session).into_iter().map(|(name, indexes)| {
        let partitions = indexes
            .into_iter()
            .map(|partition_index| OffsetDeleteRequestPartition { partition_index });
        OffsetDeleteRequestTopic { name, partitions: partitions.collect() }
    });
    let request = OffsetDeleteRequest { topics: topics.collect(), group_id };
    session.exchange(&request);
}

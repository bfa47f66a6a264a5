//! OffsetCommit and TxnOffsetCommit.

use super::budget::Claimant;
use super::consumer::Partition;
use super::effects::Effects;
use super::entry::{Group, group_bytes};
use super::host::{Context, Settings, TopicInfo};
use super::membership::Membership;
use super::offsets::{Offsets, offset_bytes, topic_bytes};
use super::pending::pending_bytes;
use super::records::{Change, OffsetCommitKey, OffsetCommitValue};
use super::table::GroupTable;
use crate::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
    OffsetCommitResponse, OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use crate::protocol::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitResponse, TxnOffsetCommitResponsePartition,
    TxnOffsetCommitResponseTopic,
};
use crate::protocol::{ErrorCode, Str, Uuid};

/// One partition of a request, in a topic that has it.
struct PartitionCommit<'a> {
    topic: Str,
    topic_id: Uuid,
    partition: &'a OffsetCommitRequestPartition,
}

impl PartitionCommit<'_> {
    fn metadata(&self) -> &str {
        self.partition.committed_metadata.as_deref().unwrap_or_default()
    }

    fn check_metadata(self, settings: &Settings) -> Result<Self, ErrorCode> {
        let limit = settings.max_offset_metadata_length;
        let metadata = self.metadata();
        if metadata.len() > limit && metadata.encode_utf16().count() > limit {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        Ok(self)
    }
}

/// A topic that a request gives by name, or from version 10 by id.
fn resolve(name: &Str, id: Uuid, context: Context<'_>) -> Result<(Str, TopicInfo), ErrorCode> {
    let name = match context.version {
        ..10 => name.clone(),
        _ => context.topics.name_of(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?,
    };
    let info = context.topics.find(&name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    Ok((name, info))
}

fn existing_partitions(
    request: &OffsetCommitRequest,
    context: Context<'_>,
) -> impl Iterator<Item = Partition> {
    let topics = request.topics.iter().filter_map(move |topic| {
        Some((resolve(&topic.name, topic.topic_id, context).ok()?.1, &topic.partitions))
    });
    topics.flat_map(|(info, partitions)| {
        let indexes = partitions.iter().map(|partition| partition.partition_index);
        indexes.filter(move |&index| info.has_partition(index)).map(move |index| (info.id, index))
    })
}

/// One request to commit offsets, from the check of its sender to its records.
pub struct OffsetCommit<'a> {
    request: &'a OffsetCommitRequest,
    context: Context<'a>,
    /// The id and epoch of the producer, if the commit is part of a transaction.
    producer: Option<(i64, i16)>,
}

impl<'a> OffsetCommit<'a> {
    pub fn new(
        request: &'a OffsetCommitRequest,
        context: Context<'a>,
        producer: Option<(i64, i16)>,
    ) -> Self {
        Self { request, context, producer }
    }

    pub fn check_committer(
        &self,
        membership: Option<&mut Membership>,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let Self { request, context, .. } = *self;
        let version = context.version;
        match membership {
            Some(Membership::Classic(group)) => group.accept_commit(request, effects),
            Some(Membership::Consumer(group)) => {
                group.check_commit(request, version, existing_partitions(request, context))
            }
            None if request.generation_id_or_member_epoch < 0 => Ok(()),
            None if version >= 9 => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            None => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    /// A producer need not know its consumer's membership, and its commit is no heartbeat.
    pub fn check_transactional_committer(
        &self,
        membership: Option<&Membership>,
    ) -> Result<(), ErrorCode> {
        let Self { request, context, .. } = *self;
        let OffsetCommitRequest { member_id, group_instance_id, .. } = request;
        let generation = request.generation_id_or_member_epoch;
        let is_anonymous = member_id.is_empty() && group_instance_id.is_none();
        match membership {
            members if generation < 0 && members.is_none_or(Membership::is_empty) => Ok(()),
            None => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            Some(_) if generation < 0 && is_anonymous => Ok(()),
            Some(Membership::Classic(group)) => {
                group.check_member(member_id, group_instance_id, generation)
            }
            Some(Membership::Consumer(group)) => {
                group.check_commit(request, context.version, existing_partitions(request, context))
            }
        }
    }

    /// Stores all of the valid offsets, or none. `verdict` is the outcome of the sender's check.
    pub fn store(
        &self,
        verdict: Result<(), ErrorCode>,
        groups: &mut GroupTable,
        effects: &mut Effects,
    ) -> OffsetCommitResponse {
        let Self { request, context, .. } = *self;
        let mut commits = Vec::new();
        let mut topics = Vec::with_capacity(request.topics.len());
        for topic in &request.topics {
            let resolved = resolve(&topic.name, topic.topic_id, context);
            let partitions = topic.partitions.iter().map(|partition| {
                let checked = resolved.clone().and_then(|(topic, info)| {
                    if !info.has_partition(partition.partition_index) {
                        return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
                    }
                    verdict?;
                    PartitionCommit { topic, topic_id: info.id, partition }
                        .check_metadata(&effects.settings)
                });
                OffsetCommitResponsePartition {
                    partition_index: partition.partition_index,
                    error_code: checked
                        .map(|commit| commits.push(commit))
                        .err()
                        .unwrap_or_default(),
                }
            });
            topics.push(OffsetCommitResponseTopic {
                name: topic.name.clone(),
                topic_id: topic.topic_id,
                partitions: partitions.collect(),
            });
        }
        let offsets = groups.get(&request.group_id).map(Group::offsets);
        if commits.is_empty() || self.has_room_for(&commits, offsets, effects) {
            commits.into_iter().for_each(|commit| self.store_one(commit, groups, effects));
        } else {
            let results = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            for result in results.filter(|result| result.error_code.is_ok()) {
                result.error_code = ErrorCode::INVALID_COMMIT_OFFSET_SIZE;
            }
        }
        OffsetCommitResponse { topics, ..Default::default() }
    }

    /// A commit that replaces offsets with ones no larger needs no room, so it never fails for
    /// want of memory.
    fn has_room_for(
        &self,
        commits: &[PartitionCommit<'_>],
        offsets: Option<&Offsets>,
        effects: &mut Effects,
    ) -> bool {
        let (group_id, is_pending) = (self.request.group_id.as_str(), self.producer.is_some());
        let (mut growth_bytes, mut written_bytes) = (0, 0);
        for run in commits.chunk_by(|left, right| left.topic_id == right.topic_id) {
            let topic = &run[0].topic;
            let stored = offsets.and_then(|offsets| offsets.topic(topic));
            growth_bytes += if stored.is_none() { topic_bytes(topic) } else { 0 };
            for commit in run {
                let bytes = offset_bytes(group_id, topic, commit.metadata());
                written_bytes += bytes;
                let old = stored.and_then(|stored| stored.get(&commit.partition.partition_index));
                let old_bytes = old.map_or(0, |old| offset_bytes(group_id, topic, &old.metadata));
                growth_bytes += match is_pending {
                    true => pending_bytes(group_id, topic, commit.metadata()),
                    false => bytes.saturating_sub(old_bytes),
                };
            }
        }
        if written_bytes > effects.settings.max_write_bytes {
            effects.warn(group_id, "the commit is too large; commit fewer partitions at once");
            return false;
        }
        match offsets {
            Some(_) => effects.admit(group_id, growth_bytes, Claimant::Resident),
            None => effects.admit_group(group_id, group_bytes(group_id) + growth_bytes),
        }
    }

    fn store_one(
        &self,
        commit: PartitionCommit<'_>,
        groups: &mut GroupTable,
        effects: &mut Effects,
    ) {
        let Self { request, producer, .. } = *self;
        let PartitionCommit { topic, topic_id, partition } = commit;
        let now_ms = effects.now.unix_ms;
        let group = request.group_id.clone();
        let key = OffsetCommitKey { group, topic, partition: partition.partition_index };
        let value = OffsetCommitValue {
            offset: partition.committed_offset,
            leader_epoch: partition.committed_leader_epoch,
            metadata: partition.committed_metadata.clone().unwrap_or_default(),
            commit_timestamp: now_ms,
            topic_id,
            expire_timestamp: match request.retention_time_ms {
                -1 => -1,
                retention_ms => now_ms.saturating_add(retention_ms).max(0),
            },
            ..Default::default()
        };
        let Some((producer_id, _)) = producer else {
            return groups.write(&Change::Offset(key, Some(value)), effects);
        };
        groups.add_pending(producer_id, &key, &value, effects);
        effects.output.producer = producer;
        effects.output.records.push(Change::Offset(key, Some(value)).encode());
    }
}

/// A TxnOffsetCommit in the form of an OffsetCommit.
pub fn plain_request(request: &TxnOffsetCommitRequest) -> OffsetCommitRequest {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| OffsetCommitRequestPartition {
            partition_index: it.partition_index,
            committed_offset: it.committed_offset,
            committed_leader_epoch: it.committed_leader_epoch,
            committed_metadata: it.committed_metadata.clone(),
            ..Default::default()
        });
        let (name, partitions) = (topic.name.clone(), partitions.collect());
        OffsetCommitRequestTopic { name, topic_id: topic.topic_id, partitions }
    });
    OffsetCommitRequest {
        group_id: request.group_id.clone(),
        generation_id_or_member_epoch: request.generation_id,
        member_id: request.member_id.clone(),
        group_instance_id: request.group_instance_id.clone(),
        topics: topics.collect(),
        ..Default::default()
    }
}

pub fn refuse_txn_offset_commit(
    request: &TxnOffsetCommitRequest,
    code: ErrorCode,
) -> TxnOffsetCommitResponse {
    answer_each(request, || code)
}

pub fn answer_each(
    request: &TxnOffsetCommitRequest,
    mut next_code: impl FnMut() -> ErrorCode,
) -> TxnOffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| TxnOffsetCommitResponsePartition {
            partition_index: it.partition_index,
            error_code: next_code(),
        });
        let (name, partitions) = (topic.name.clone(), partitions.collect());
        TxnOffsetCommitResponseTopic { name, topic_id: topic.topic_id, partitions }
    });
    TxnOffsetCommitResponse { throttle_time_ms: 0, topics: topics.collect() }
}

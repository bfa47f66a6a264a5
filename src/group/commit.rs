//! OffsetCommit.

use super::budget::Claimant;
use super::consumer::Partition;
use super::coordinator::{Coordinator, group_bytes};
use super::host::{Context, Time, TopicInfo};
use super::membership::Membership;
use super::offsets::{offset_bytes, topic_bytes};
use super::records::{Change, OffsetCommitKey, OffsetCommitValue};
use crate::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitResponse,
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use crate::protocol::{ErrorCode, Str, Uuid};

/// One partition of a request, in a topic that has it.
struct Commit<'a> {
    topic: Str,
    topic_id: Uuid,
    partition: &'a OffsetCommitRequestPartition,
}

impl Commit<'_> {
    fn metadata(&self) -> &str {
        self.partition.committed_metadata.as_deref().unwrap_or_default()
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

impl Coordinator {
    /// Stores all of the request's valid offsets, or none.
    pub fn handle_offset_commit(
        &mut self,
        request: &OffsetCommitRequest,
        context: Context<'_>,
        now: Time,
    ) -> OffsetCommitResponse {
        self.effects.now = now;
        let verdict = self.check_committer(request, context);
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
                    self.check_metadata(Commit { topic, topic_id: info.id, partition })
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
        if commits.is_empty() || self.has_room_for(&request.group_id, &commits) {
            commits.into_iter().for_each(|commit| self.store(request, commit));
        } else {
            let results = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            for result in results.filter(|result| result.error_code.is_ok()) {
                result.error_code = ErrorCode::INVALID_COMMIT_OFFSET_SIZE;
            }
        }
        OffsetCommitResponse { topics, ..Default::default() }
    }

    fn check_committer(
        &mut self,
        request: &OffsetCommitRequest,
        context: Context<'_>,
    ) -> Result<(), ErrorCode> {
        let version = context.version;
        match self.groups.get_mut(&request.group_id).map(|group| &mut group.membership) {
            Some(Membership::Classic(group)) => group.accept_commit(request, &mut self.effects),
            Some(Membership::Consumer(group)) => {
                group.check_commit(request, version, existing_partitions(request, context))
            }
            None if request.generation_id_or_member_epoch < 0 => Ok(()),
            None if version >= 9 => Err(ErrorCode::GROUP_ID_NOT_FOUND),
            None => Err(ErrorCode::ILLEGAL_GENERATION),
        }
    }

    fn check_metadata<'a>(&self, commit: Commit<'a>) -> Result<Commit<'a>, ErrorCode> {
        let limit = self.effects.settings.max_offset_metadata_length;
        let metadata = commit.metadata();
        if metadata.len() > limit && metadata.encode_utf16().count() > limit {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        Ok(commit)
    }

    /// A commit that replaces offsets with ones no larger needs no room, so it never fails for
    /// want of memory.
    fn has_room_for(&mut self, group_id: &str, commits: &[Commit<'_>]) -> bool {
        let offsets = self.groups.get(group_id).map(|group| &group.offsets);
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
                growth_bytes += bytes.saturating_sub(old_bytes);
            }
        }
        if written_bytes > self.effects.settings.max_write_bytes {
            self.effects.warn(group_id, "the commit is too large; commit fewer partitions at once");
            return false;
        }
        match offsets {
            Some(_) => self.effects.admit(group_id, growth_bytes, Claimant::Resident),
            None => self.effects.admit_group(group_id, group_bytes(group_id) + growth_bytes),
        }
    }

    fn store(&mut self, request: &OffsetCommitRequest, commit: Commit<'_>) {
        let Commit { topic, topic_id, partition } = commit;
        let now_ms = self.effects.now.unix_ms;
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
        self.write(&Change::Offset(key, Some(value)));
    }
}

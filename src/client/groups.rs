//! Admin calls for groups, and their committed offsets.

use std::collections::BTreeMap;

use super::{ClientError, Cluster, Offsets, Result, check};
use crate::protocol::delete_groups::DeleteGroupsRequest;
use crate::protocol::describe_groups::{DescribeGroupsRequest, DescribedGroupMember};
use crate::protocol::list_groups::ListGroupsRequest;
use crate::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::offset_fetch::OffsetFetchRequest;
use crate::protocol::{ApiKey, ErrorCode, Str};

/// Offsets by topic.
pub type GroupOffsets = BTreeMap<Str, Offsets>;

#[derive(Clone, Debug)]
pub struct GroupSummary {
    pub name: Str,
    pub state: Str,
    pub protocol_type: Str,
    /// `None` for a group that does not use the classic protocol.
    pub members: Option<Vec<DescribedGroupMember>>,
}

impl Cluster {
    /// Every group, in the order of their names.
    pub fn groups(&mut self) -> Result<Vec<GroupSummary>> {
        let mut groups = self.retry(|cluster| {
            let mut groups = Vec::new();
            for broker in cluster.metadata(Some(&[]), false)?.brokers {
                groups.extend(cluster.groups_on(broker.node_id, None)?);
            }
            Ok(groups)
        })?;
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        groups.dedup_by(|a, b| a.name == b.name);
        Ok(groups)
    }

    pub fn group(&mut self, name: &str) -> Result<GroupSummary> {
        let mut found = self.retry(|cluster| {
            let node = cluster.coordinator(name)?;
            cluster.groups_on(node, Some(name))
        })?;
        found.pop().ok_or_else(|| ClientError::NoGroup(name.to_owned()))
    }

    /// DescribeGroups denies that a group of a newer protocol exists, so the listing decides that.
    fn groups_on(&mut self, node: i32, only: Option<&str>) -> Result<Vec<GroupSummary>> {
        let mut listing = self.call(node, &ListGroupsRequest::default())?;
        check(listing.error_code, None)?;
        listing.groups.retain(|group| only.is_none_or(|name| group.group_id == name));
        let groups = listing.groups.iter().map(|group| group.group_id.clone()).collect();
        let request = DescribeGroupsRequest { groups, include_authorized_operations: false };
        let mut classic = BTreeMap::new();
        for group in self.call(node, &request)?.groups {
            if group.error_code != ErrorCode::GROUP_ID_NOT_FOUND && group.group_state != "Dead" {
                check(group.error_code, group.error_message.as_deref())?;
                classic.insert(group.group_id, (group.group_state, Some(group.members)));
            }
        }
        let summaries = listing.groups.into_iter().map(|group| {
            let (state, members) =
                classic.remove(&group.group_id).unwrap_or((group.group_state, None));
            GroupSummary {
                name: group.group_id,
                state,
                protocol_type: group.protocol_type,
                members,
            }
        });
        Ok(summaries.collect())
    }

    pub fn delete_group(&mut self, name: &str) -> Result<()> {
        let request = DeleteGroupsRequest { groups_names: vec![name.into()] };
        self.retry(|cluster| {
            let result = cluster.call_coordinator(name, &request)?.results.pop();
            let result = result.ok_or(ClientError::Incomplete(ApiKey::DeleteGroups))?;
            if result.error_code == ErrorCode::GROUP_ID_NOT_FOUND {
                return Err(ClientError::NoGroup(name.to_owned()));
            }
            check(result.error_code, result.error_message.as_deref())
        })
    }

    /// Every offset that a group has committed.
    pub fn committed(&mut self, group: &str) -> Result<GroupOffsets> {
        let request =
            OffsetFetchRequest { group_id: group.into(), topics: None, ..Default::default() };
        self.retry(|cluster| {
            let reply = cluster.call_coordinator(group, &request)?;
            check(reply.error_code, None)?;
            let mut committed = GroupOffsets::new();
            for topic in reply.topics {
                for partition in topic.partitions {
                    check(partition.error_code, None)?;
                    if partition.committed_offset >= 0 {
                        let offsets = committed.entry(topic.name.clone()).or_default();
                        offsets.insert(partition.partition_index, partition.committed_offset);
                    }
                }
            }
            Ok(committed)
        })
    }

    /// Commits as a member, given by its id and generation, or else for a group that has none.
    pub fn commit(
        &mut self,
        group: &str,
        member: Option<(Str, i32)>,
        offsets: &GroupOffsets,
    ) -> Result<()> {
        let partition = |(&partition_index, &committed_offset)| OffsetCommitRequestPartition {
            partition_index,
            committed_offset,
            ..Default::default()
        };
        let topics = offsets.iter().map(|(name, offsets)| OffsetCommitRequestTopic {
            name: name.clone(),
            partitions: offsets.iter().map(partition).collect(),
            ..Default::default()
        });
        let (member_id, generation) = member.unwrap_or((Str::default(), -1));
        let request = OffsetCommitRequest {
            group_id: group.into(),
            generation_id_or_member_epoch: generation,
            member_id,
            topics: topics.collect(),
            ..Default::default()
        };
        self.retry(|cluster| {
            for topic in cluster.call_coordinator(group, &request)?.topics {
                for result in topic.partitions {
                    if result.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                        // Fails for good if the topic has been deleted.
                        cluster.topic(&topic.name)?;
                    }
                    check(result.error_code, None)?;
                }
            }
            Ok(())
        })
    }
}

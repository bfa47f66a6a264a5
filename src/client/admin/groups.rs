//! Admin calls for groups, and their committed offsets.

use std::collections::BTreeMap;

use crate::client::{ClientError, Cluster, Offsets, Result, check};
use crate::protocol::consumer::{ConsumerProtocolAssignment, PROTOCOL_TYPE, TopicPartition};
use crate::protocol::consumer_group_describe::{self, ConsumerGroupDescribeRequest};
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

/// A group as its coordinator describes it.
#[derive(Clone, Debug)]
pub struct GroupSummary {
    pub name: Str,
    pub state: Str,
    /// `classic`, `consumer`, or another of Kafka's types of group.
    pub kind: Str,
    /// `None` for a type of group that is not known here.
    pub members: Option<Vec<GroupMember>>,
}

/// A member of a group, and the partitions that it is assigned.
#[derive(Clone, Debug)]
pub struct GroupMember {
    pub id: Str,
    pub client_id: Str,
    pub host: Str,
    pub assignment: Vec<TopicPartition>,
}

impl GroupMember {
    /// Groups of other kinds, such as Kafka Connect's, assign things that are not partitions.
    fn of_classic(member: DescribedGroupMember, is_consumer: bool) -> Self {
        let share = ConsumerProtocolAssignment::parse(&member.member_assignment).ok();
        let assignment = share.filter(|_| is_consumer).unwrap_or_default().assigned_partitions;
        let DescribedGroupMember { member_id: id, client_id, client_host: host, .. } = member;
        Self { id, client_id, host, assignment }
    }

    fn of_consumer(member: consumer_group_describe::Member) -> Self {
        let topics = member.assignment.topic_partitions.into_iter();
        let topics =
            topics.map(|it| TopicPartition { topic: it.topic_name, partitions: it.partitions });
        let (id, client_id, host) = (member.member_id, member.client_id, member.client_host);
        Self { id, client_id, host, assignment: topics.collect() }
    }
}

/// The state and the members of each group.
type Descriptions = BTreeMap<Str, (Str, Vec<GroupMember>)>;

/// Describes and deletes groups, and reads and commits their offsets.
pub struct GroupAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> GroupAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    /// Every group, in the order of their names.
    pub fn list(&mut self) -> Result<Vec<GroupSummary>> {
        let mut groups = self.cluster.retry(|cluster| {
            let mut groups = Vec::new();
            for broker in cluster.metadata(Some(&[]), false)?.brokers {
                groups.extend(GroupAdmin::new(cluster).groups_on(broker.node_id, None)?);
            }
            Ok(groups)
        })?;
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        groups.dedup_by(|a, b| a.name == b.name);
        Ok(groups)
    }

    pub fn describe(&mut self, name: &str) -> Result<GroupSummary> {
        let mut found = self.cluster.retry(|cluster| {
            let node = cluster.coordinator(name)?;
            GroupAdmin::new(cluster).groups_on(node, Some(name))
        })?;
        found.pop().ok_or_else(|| ClientError::NoGroup(name.to_owned()))
    }

    /// Each type of group has its own API to describe it, so the listing comes first.
    fn groups_on(&mut self, node: i32, only: Option<&str>) -> Result<Vec<GroupSummary>> {
        let mut listing = self.cluster.call(node, &ListGroupsRequest::default())?;
        check(listing.error_code, None)?;
        listing.groups.retain(|group| only.is_none_or(|name| group.group_id == name));
        // A broker that gives no types has only the one.
        for group in listing.groups.iter_mut().filter(|group| group.group_type.is_empty()) {
            group.group_type = Str::from_static("classic");
        }
        let of_type = |kind: &str| {
            let groups = listing.groups.iter().filter(|group| group.group_type == kind);
            groups.map(|group| group.group_id.clone()).collect()
        };
        let mut described = self.describe_classic(node, of_type("classic"))?;
        described.extend(self.describe_consumer(node, of_type("consumer"))?);
        let summaries = listing.groups.into_iter().map(|group| {
            let (state, members) = described.remove(&group.group_id).unzip();
            let state = state.unwrap_or(group.group_state);
            GroupSummary { name: group.group_id, state, kind: group.group_type, members }
        });
        Ok(summaries.collect())
    }

    /// Leaves out a group that has gone, or changed its type, since it was listed.
    fn describe_classic(&mut self, node: i32, groups: Vec<Str>) -> Result<Descriptions> {
        let request = DescribeGroupsRequest { groups, include_authorized_operations: false };
        let mut described = Descriptions::new();
        for group in self.cluster.call(node, &request)?.groups {
            if group.error_code != ErrorCode::GROUP_ID_NOT_FOUND && group.group_state != "Dead" {
                check(group.error_code, group.error_message.as_deref())?;
                let is_consumer = group.protocol_type == PROTOCOL_TYPE;
                let members = group.members.into_iter();
                let members = members.map(|member| GroupMember::of_classic(member, is_consumer));
                described.insert(group.group_id, (group.group_state, members.collect()));
            }
        }
        Ok(described)
    }

    fn describe_consumer(&mut self, node: i32, group_ids: Vec<Str>) -> Result<Descriptions> {
        let mut described = Descriptions::new();
        // An older broker has neither such groups nor the API.
        if group_ids.is_empty() {
            return Ok(described);
        }
        let request = ConsumerGroupDescribeRequest { group_ids, ..Default::default() };
        for group in self.cluster.call(node, &request)?.groups {
            if group.error_code != ErrorCode::GROUP_ID_NOT_FOUND {
                check(group.error_code, group.error_message.as_deref())?;
                let members = group.members.into_iter().map(GroupMember::of_consumer);
                described.insert(group.group_id, (group.group_state, members.collect()));
            }
        }
        Ok(described)
    }

    pub fn delete(&mut self, name: &str) -> Result<()> {
        let request = DeleteGroupsRequest { groups_names: vec![name.into()] };
        self.cluster.retry(|cluster| {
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
        self.cluster.retry(|cluster| {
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
        self.cluster.retry(|cluster| {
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

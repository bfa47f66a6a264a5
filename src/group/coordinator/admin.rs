//! ListGroups, DescribeGroups, ConsumerGroupDescribe, DeleteGroups and OffsetDelete.

use std::collections::HashSet;

use super::Coordinator;
use crate::group::host::{Context, Topics};
use crate::group::membership::{Membership, SubscriptionTest};
use crate::group::records::{Change, OffsetCommitKey};
use crate::protocol::delete_groups::DeletableGroupResult;
use crate::protocol::describe_groups::DescribedGroup;
use crate::protocol::list_groups::{ListGroupsRequest, ListedGroup};
use crate::protocol::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
};
use crate::protocol::{ErrorCode, Str, consumer_group_describe};

/// A test of whether a name is in the filter, in any case. An empty filter passes all.
fn filter(wanted: &[Str]) -> impl Fn(&str) -> bool + use<> {
    let wanted: HashSet<_> = wanted.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| wanted.is_empty() || wanted.contains(&name.to_ascii_lowercase())
}

impl Coordinator {
    pub fn group_ids(&self) -> Vec<Str> {
        self.groups.memberships().map(|group| group.id().clone()).collect()
    }

    /// Each topic that a group has committed for, with its partitions and their offsets.
    pub fn committed_offsets(
        &self,
        group_id: &str,
    ) -> impl Iterator<Item = (&Str, impl Iterator<Item = (i32, i64)>)> {
        let topics =
            self.groups.get(group_id).into_iter().flat_map(|group| group.offsets().topics());
        topics.map(|(topic, partitions)| {
            (topic, partitions.iter().map(|(partition, committed)| (*partition, committed.offset)))
        })
    }

    /// This coordinator's part of the reply.
    pub fn handle_list_groups(&self, request: &ListGroupsRequest) -> Vec<ListedGroup> {
        let (has_type, has_state) = (filter(&request.types_filter), filter(&request.states_filter));
        let groups = self.groups.memberships().map(Membership::listing);
        groups.filter(|it| has_type(&it.group_type) && has_state(&it.group_state)).collect()
    }

    /// Describes one classic group of a request. Authorized operations are left to the host.
    pub fn handle_describe_group(&self, group_id: &Str, context: Context<'_>) -> DescribedGroup {
        let reason = match self.groups.membership(group_id) {
            Some(Membership::Classic(group)) => return group.describe(),
            Some(Membership::Consumer(_)) => "is not a classic group",
            None => "not found",
        };
        let mut dead = DescribedGroup {
            group_id: group_id.clone(),
            group_state: Str::from_static("Dead"),
            ..Default::default()
        };
        if context.version >= 6 {
            dead.error_code = ErrorCode::GROUP_ID_NOT_FOUND;
            dead.error_message = Some(format!("Group {:.255} {reason}.", group_id.as_str()).into());
        }
        dead
    }

    /// The same for a group that uses the consumer protocol.
    pub fn handle_describe_consumer_group(
        &self,
        group_id: &Str,
        topics: &dyn Topics,
    ) -> consumer_group_describe::DescribedGroup {
        let (error_code, reason) = match self.groups.membership(group_id) {
            _ if group_id.is_empty() => (ErrorCode::INVALID_GROUP_ID, "has an empty id"),
            Some(Membership::Consumer(group)) => {
                return group.describe(topics, &self.effects.settings);
            }
            Some(Membership::Classic(_)) => {
                (ErrorCode::GROUP_ID_NOT_FOUND, "is not a consumer group")
            }
            None => (ErrorCode::GROUP_ID_NOT_FOUND, "not found"),
        };
        consumer_group_describe::DescribedGroup {
            error_code,
            error_message: Some(format!("Group {:.255} {reason}.", group_id.as_str()).into()),
            group_id: group_id.clone(),
            ..Default::default()
        }
    }

    /// Deletes one group of a request, with its offsets.
    pub fn handle_delete_group(&mut self, group_id: &Str) -> DeletableGroupResult {
        let error_code = match self.groups.get(group_id) {
            None => ErrorCode::GROUP_ID_NOT_FOUND,
            Some(group) if !group.membership().is_empty() => ErrorCode::NON_EMPTY_GROUP,
            Some(group) => {
                self.groups.delete_offsets(group.all_offsets(), &mut self.effects);
                self.groups.delete_membership(group_id, &mut self.effects);
                ErrorCode::NONE
            }
        };
        DeletableGroupResult { group_id: group_id.clone(), error_code, error_message: None }
    }

    pub fn handle_offset_delete(
        &mut self,
        request: &OffsetDeleteRequest,
        context: Context<'_>,
    ) -> OffsetDeleteResponse {
        let is_subscribed = match self.topics_in_use(&request.group_id) {
            Ok(test) => test,
            Err(error_code) => return OffsetDeleteResponse { error_code, ..Default::default() },
        };
        let mut response = OffsetDeleteResponse::default();
        for topic in &request.topics {
            let info = context.topics.find(&topic.name);
            let is_in_use = is_subscribed(&topic.name);
            let partitions = topic.partitions.iter().map(|partition| {
                let partition_index = partition.partition_index;
                let error_code = if !info.is_some_and(|info| info.has_partition(partition_index)) {
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                } else if is_in_use {
                    ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC
                } else {
                    self.delete_if_stored(&request.group_id, &topic.name, partition_index);
                    ErrorCode::NONE
                };
                OffsetDeleteResponsePartition { partition_index, error_code }
            });
            let (name, partitions) = (topic.name.clone(), partitions.collect());
            response.topics.push(OffsetDeleteResponseTopic { name, partitions });
        }
        response
    }

    /// The topics whose offsets may not be deleted.
    fn topics_in_use(&self, group_id: &str) -> Result<SubscriptionTest, ErrorCode> {
        if group_id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        let group = self.groups.membership(group_id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        if !group.is_empty() && !group.is_of_consumers() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        Ok(group.subscription_test())
    }

    fn delete_if_stored(&mut self, group_id: &Str, topic: &Str, partition: i32) {
        if self.groups.get(group_id).is_some_and(|group| group.has_offset(topic, partition)) {
            let key = OffsetCommitKey { group: group_id.clone(), topic: topic.clone(), partition };
            self.groups.write(&Change::Offset(key, None), &mut self.effects);
        }
    }
}

//! ListGroups, DescribeGroups, DeleteGroups and OffsetDelete.

use std::collections::BTreeSet;

use super::classic::State;
use super::coordinator::Coordinator;
use super::host::Context;
use super::records::{Change, OffsetCommitKey};
use crate::protocol::delete_groups::DeletableGroupResult;
use crate::protocol::describe_groups::DescribedGroup;
use crate::protocol::list_groups::{ListGroupsRequest, ListedGroup};
use crate::protocol::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition,
    OffsetDeleteResponseTopic,
};
use crate::protocol::{ErrorCode, Str};

const GROUP_TYPE: &str = "classic";

fn passes(filter: &[Str], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(name))
}

impl Coordinator {
    pub fn group_ids(&self) -> Vec<Str> {
        self.groups.keys().cloned().collect()
    }

    /// Each topic that a group has committed for, with its partitions and their offsets.
    pub fn committed_offsets(
        &self,
        group_id: &str,
    ) -> impl Iterator<Item = (&Str, impl Iterator<Item = (i32, i64)>)> {
        let topics = self.groups.get(group_id).into_iter().flat_map(|group| group.offsets.topics());
        topics.map(|(topic, partitions)| {
            (topic, partitions.iter().map(|(partition, committed)| (*partition, committed.offset)))
        })
    }

    /// This coordinator's part of the reply.
    pub fn handle_list_groups(&self, request: &ListGroupsRequest) -> Vec<ListedGroup> {
        if !passes(&request.types_filter, GROUP_TYPE) {
            return Vec::new();
        }
        let mut states = State::ALL.to_vec();
        states.retain(|state| passes(&request.states_filter, state.name()));
        let groups = self.groups.values().map(|group| &group.membership);
        let listed =
            groups.filter(|group| states.contains(&group.state())).map(|group| ListedGroup {
                group_id: group.id().clone(),
                protocol_type: group.protocol_type().clone(),
                group_state: Str::from_static(group.state().name()),
                group_type: Str::from_static(GROUP_TYPE),
            });
        listed.collect()
    }

    /// Describes one group of a request. Authorized operations are left to the host.
    pub fn handle_describe_group(&self, group_id: &Str, context: Context<'_>) -> DescribedGroup {
        if let Some(group) = self.groups.get(group_id) {
            return group.membership.describe();
        }
        let mut dead = DescribedGroup {
            group_id: group_id.clone(),
            group_state: Str::from_static("Dead"),
            ..Default::default()
        };
        if context.version >= 6 {
            dead.error_code = ErrorCode::GROUP_ID_NOT_FOUND;
            dead.error_message =
                Some(format!("Group {:.255} not found.", group_id.as_str()).into());
        }
        dead
    }

    /// Deletes one group of a request, with its offsets.
    pub fn handle_delete_group(&mut self, group_id: &Str) -> DeletableGroupResult {
        let error_code = match self.groups.get(group_id) {
            None => ErrorCode::GROUP_ID_NOT_FOUND,
            Some(group) if group.membership.state() != State::Empty => ErrorCode::NON_EMPTY_GROUP,
            Some(group) => {
                self.delete_offsets(group.offsets.keys_where(group_id, |_, _| true));
                self.write(&Change::Group(group_id.clone(), None));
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
        let subscribed = match self.topics_in_use(&request.group_id) {
            Ok(subscribed) => subscribed,
            Err(error_code) => return OffsetDeleteResponse { error_code, ..Default::default() },
        };
        let mut response = OffsetDeleteResponse::default();
        for topic in &request.topics {
            let info = context.topics.find(&topic.name);
            let is_in_use = subscribed.as_ref().is_none_or(|names| names.contains(&topic.name));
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

    /// The topics whose offsets may not be deleted. `None` stands for all.
    fn topics_in_use(&self, group_id: &str) -> Result<Option<BTreeSet<Str>>, ErrorCode> {
        if group_id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        let group = &self.groups.get(group_id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?.membership;
        if group.state() != State::Empty && !group.is_of_consumers() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        Ok(group.subscribed_topics())
    }

    fn delete_if_stored(&mut self, group_id: &Str, topic: &Str, partition: i32) {
        let stored = self.groups.get(group_id).and_then(|group| group.offsets.topic(topic));
        if stored.is_some_and(|stored| stored.contains_key(&partition)) {
            let key = OffsetCommitKey { group: group_id.clone(), topic: topic.clone(), partition };
            self.write(&Change::Offset(key, None));
        }
    }
}

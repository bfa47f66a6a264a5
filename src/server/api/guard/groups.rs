//! The rules for requests about groups and their offsets.

use super::{GROUP_DENIED, TOPIC_DENIED, Verdict, adding, amending, rules, whole, withhold};
use crate::group::refuse_offset_fetch;
use crate::protocol::Str;
use crate::protocol::consumer_group_describe::{self as consumer, ConsumerGroupDescribeRequest};
use crate::protocol::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::delete_groups::*;
use crate::protocol::describe_groups::*;
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::join_group::JoinGroupRequest;
use crate::protocol::leave_group::LeaveGroupRequest;
use crate::protocol::list_groups::ListGroupsRequest;
use crate::protocol::offset_commit::*;
use crate::protocol::offset_delete::*;
use crate::protocol::offset_fetch::*;
use crate::protocol::sync_group::SyncGroupRequest;
use crate::security::Operation::*;
use crate::security::Resource::{Group, Topic};
use crate::server::api::Call;

rules! {
    JoinGroupRequest => |request, call| whole!(call.client.need(Read, Group, &request.group_id));
    SyncGroupRequest => |request, call| whole!(call.client.need(Read, Group, &request.group_id));
    HeartbeatRequest => |request, call| whole!(call.client.need(Read, Group, &request.group_id));
    LeaveGroupRequest => |request, call| whole!(call.client.need(Read, Group, &request.group_id));
    ConsumerGroupHeartbeatRequest => |request, call| {
        let mut names = request.subscribed_topic_names.iter().flatten();
        let check = (call.client.need(Read, Group, &request.group_id))
            .and_then(|()| names.try_for_each(|name| call.client.need(Describe, Topic, name)));
        whole!(check)
    };
    ListGroupsRequest => |_, call| amending(call, |call, response: &mut Self::Response| {
        if !call.client.may_on_cluster(Describe) {
            response.groups.retain(|it| call.client.may(Describe, Group, &it.group_id));
        }
    });
    DescribeGroupsRequest => |request, call| {
        let denied = withhold(&mut request.groups, |id| call.client.may(Describe, Group, id), |group_id| {
            DescribedGroup { group_id, error_code: GROUP_DENIED, ..Default::default() }
        });
        adding(denied, |it: &mut Self::Response| &mut it.groups)
    };
    ConsumerGroupDescribeRequest => |request, call| {
        let refusal = |group_id, error_code| consumer::DescribedGroup { group_id, error_code, ..Default::default() };
        let may = |id: &Str| call.client.may(Describe, Group, id);
        let denied = withhold(&mut request.group_ids, may, |id| refusal(id, GROUP_DENIED));
        amending(call, move |call, response: &mut Self::Response| {
            for group in &mut response.groups {
                let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
                let mut topics = assignments.flat_map(|it| &it.topic_partitions);
                let is_open = topics.all(|it| call.may_on_topic(Describe, &it.topic_name));
                drop(topics);
                if !is_open {
                    *group = refusal(group.group_id.clone(), TOPIC_DENIED);
                }
            }
            response.groups.extend(denied);
        })
    };
    DeleteGroupsRequest => |request, call| {
        let denied = withhold(&mut request.groups_names, |id| call.client.may(Delete, Group, id), |group_id| {
            DeletableGroupResult { group_id, error_code: GROUP_DENIED, error_message: None }
        });
        adding(denied, |it: &mut Self::Response| &mut it.results)
    };
    OffsetCommitRequest => |request, call| {
        let group = call.client.need(Read, Group, &request.group_id);
        let may = |it: &OffsetCommitRequestTopic| group.is_ok() && call.may_on_either(Read, &it.name, it.topic_id);
        let topics = withhold(&mut request.topics, may, |topic| {
            let partitions = topic.partitions.iter().map(|it| OffsetCommitResponsePartition {
                partition_index: it.partition_index,
                error_code: group.err().unwrap_or(call.denial(topic.topic_id)),
            });
            OffsetCommitResponseTopic { name: topic.name, topic_id: topic.topic_id, partitions: partitions.collect() }
        });
        match request.topics.is_empty() {
            true => Verdict::Refuse(OffsetCommitResponse { throttle_time_ms: 0, topics }),
            false => adding(topics, |it: &mut Self::Response| &mut it.topics),
        }
    };
    OffsetDeleteRequest => |request, call| {
        if let refusal @ Verdict::Refuse(_) = whole!(call.client.need(Delete, Group, &request.group_id)) {
            return refusal;
        }
        let denied = withhold(&mut request.topics, |it| call.may_on_topic(Read, &it.name), |topic| {
            let partitions = topic.partitions.iter().map(|it| OffsetDeleteResponsePartition {
                partition_index: it.partition_index,
                error_code: TOPIC_DENIED,
            });
            OffsetDeleteResponseTopic { name: topic.name, partitions: partitions.collect() }
        });
        adding(denied, |it: &mut Self::Response| &mut it.topics)
    };
    OffsetFetchRequest => |request, call| match call.version() {
        ..8 => fetch_one_group(request, call),
        _ => fetch_groups(request, call),
    };
}

/// A topic that was named is refused, and one that was not is left out.
fn fetch_one_group(request: &mut OffsetFetchRequest, call: &Call) -> Verdict<OffsetFetchResponse> {
    if !call.client.may(Describe, Group, &request.group_id) {
        return Verdict::Refuse(refuse_offset_fetch(request, call.version(), GROUP_DENIED));
    }
    let may = |it: &OffsetFetchRequestTopic| call.may_on_topic(Describe, &it.name);
    let denied = request.topics.as_mut().map(|topics| {
        withhold(topics, may, |topic| {
            let partitions = topic.partition_indexes.iter().map(|&partition_index| {
                let (committed_offset, error_code) = (-1, TOPIC_DENIED);
                OffsetFetchResponsePartition {
                    partition_index,
                    committed_offset,
                    error_code,
                    ..Default::default()
                }
            });
            OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
        })
    });
    amending(call, |call, response: &mut OffsetFetchResponse| match denied {
        Some(denied) => response.topics.extend(denied),
        None => response.topics.retain(|it| call.may_on_topic(Describe, &it.name)),
    })
}

fn fetch_groups(request: &mut OffsetFetchRequest, call: &Call) -> Verdict<OffsetFetchResponse> {
    let may = |it: &OffsetFetchRequestGroup| call.client.may(Describe, Group, &it.group_id);
    let groups = withhold(&mut request.groups, may, |it| OffsetFetchResponseGroup {
        group_id: it.group_id,
        error_code: GROUP_DENIED,
        topics: Vec::new(),
    });
    let may = |it: &OffsetFetchRequestTopics| call.may_on_either(Describe, &it.name, it.topic_id);
    let refusal = |topic: OffsetFetchRequestTopics| {
        let partitions = topic.partition_indexes.iter().map(|&partition_index| {
            let (committed_offset, error_code) = (-1, call.denial(topic.topic_id));
            OffsetFetchResponsePartitions {
                partition_index,
                committed_offset,
                error_code,
                ..Default::default()
            }
        });
        OffsetFetchResponseTopics {
            name: topic.name,
            topic_id: topic.topic_id,
            partitions: partitions.collect(),
        }
    };
    let named =
        request.groups.iter_mut().map(|it| Some(withhold(it.topics.as_mut()?, may, refusal)));
    let denied: Vec<_> = named.collect();
    amending(call, |call, response: &mut OffsetFetchResponse| {
        for (group, denied) in response.groups.iter_mut().zip(denied) {
            match denied {
                Some(denied) => group.topics.extend(denied),
                None => {
                    group.topics.retain(|it| call.may_on_either(Describe, &it.name, it.topic_id))
                }
            }
        }
        response.groups.extend(groups);
    })
}

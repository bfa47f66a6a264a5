//! The consumer group APIs. Each goes to the core that hosts the group's coordinator.

use std::collections::HashSet;

use futures_util::future::{Either, join_all};

use super::{Answer, Call};
use crate::group::{self, Context, Coordinator, Reply};
use crate::metadata::Image;
use crate::protocol::consumer_group_describe::{
    self, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
};
use crate::protocol::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use crate::protocol::delete_groups::{
    DeletableGroupResult, DeleteGroupsRequest, DeleteGroupsResponse,
};
use crate::protocol::describe_groups::{
    DescribeGroupsRequest, DescribeGroupsResponse, DescribedGroup,
};
use crate::protocol::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use crate::protocol::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::leave_group::{LeaveGroupRequest, LeaveGroupResponse};
use crate::protocol::list_groups::{ListGroupsRequest, ListGroupsResponse};
use crate::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
};
use crate::protocol::offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse};
use crate::protocol::offset_fetch::{
    OffsetFetchRequest, OffsetFetchResponse, OffsetFetchResponseGroup,
};
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::{ErrorCode, Str};
use crate::security::Resource;
use crate::shard::CoordinatorAccess;

fn context<'a>(version: i16, access: &CoordinatorAccess<'a>) -> Context<'a> {
    Context { version, client_id: "", client_host: "", topics: access.topics }
}

/// The client's id and host, as a group's description shows them.
fn sender(call: &Call) -> (Str, String) {
    let client_id = call.header.client_id.clone().unwrap_or_default();
    (client_id, format!("/{}", call.client.peer.ip().to_canonical()))
}

/// Runs `handle` on the group's coordinator, before this returns if that is on this core.
fn coordinate<T: Send + 'static, H: FnOnce(&mut CoordinatorAccess<'_>) -> T + Send + 'static>(
    call: &Call,
    group_id: &str,
    handle: H,
) -> impl Future<Output = Result<T, ErrorCode>> + use<T, H> {
    match call.shard().groups().locate(group_id) {
        Ok((partition, core)) => Either::Left(
            call.shard().call(core, move |shard| shard.groups().coordinate(partition, handle)),
        ),
        Err(code) => Either::Right(std::future::ready(Err(code))),
    }
}

/// Likewise, for a handler that changes nothing.
async fn read<T: Send + 'static>(
    call: &Call,
    group_id: &str,
    look: impl Fn(&Coordinator, Context<'_>) -> T + Send + 'static,
) -> Result<T, ErrorCode> {
    let (version, (partition, core)) = (call.version(), call.shard().groups().locate(group_id)?);
    let look = move |coordinator: &Coordinator, topics: &Image| {
        look(coordinator, Context { version, client_id: "", client_host: "", topics })
    };
    call.shard().call(core, move |shard| shard.groups().read(partition, look)).await
}

/// Likewise, for a handler that may park its request.
async fn park<F: Future<Output = Result<Reply, ErrorCode>> + 'static>(
    call: Call,
    group_id: Str,
    handle: impl FnOnce(&mut CoordinatorAccess<'_>) -> F + Send + 'static,
) -> Result<Reply, ErrorCode> {
    let (partition, core) = call.shard().groups().locate(&group_id)?;
    let reply = call.shard().call(core, move |shard| {
        let parked = shard.groups().coordinate(partition, handle);
        async move { parked.await?.await }
    });
    // They are slices of the request's frame, which must not be kept while it waits.
    drop((call, group_id));
    reply.await
}

pub async fn join_group(call: Call, request: JoinGroupRequest) -> Answer<JoinGroupRequest> {
    let (version, member_id) = (call.version(), request.member_id.detached());
    let (client_id, client_host) = sender(&call);
    let joined = park(call, request.group_id.clone(), move |access| {
        let (context, now) = (
            Context {
                client_id: &client_id,
                client_host: &client_host,
                ..context(version, access)
            },
            access.now,
        );
        access.park(|coordinator, token| {
            coordinator.handle_join_group(&request, context, token, now).map(Reply::Join)
        })
    });
    Ok(match joined.await {
        Ok(Reply::Join(response)) => response,
        failed => {
            let error_code = failed.err().unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR);
            JoinGroupResponse { error_code, member_id, protocol_name: None, ..Default::default() }
        }
    })
}

pub async fn sync_group(call: Call, request: SyncGroupRequest) -> Answer<SyncGroupRequest> {
    if call.version() >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        let error_code = ErrorCode::INCONSISTENT_GROUP_PROTOCOL;
        return Ok(SyncGroupResponse { error_code, ..Default::default() });
    }
    let synced = park(call, request.group_id.clone(), move |access| {
        let (topics, now) = (access.topics, access.now);
        access.park(|coordinator, token| {
            coordinator.handle_sync_group(&request, topics, token, now).map(Reply::Sync)
        })
    });
    Ok(match synced.await {
        Ok(Reply::Sync(response)) => response,
        failed => SyncGroupResponse {
            error_code: failed.err().unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR),
            ..Default::default()
        },
    })
}

pub async fn heartbeat(call: Call, request: HeartbeatRequest) -> Answer<HeartbeatRequest> {
    let answer = coordinate(&call, &request.group_id.clone(), move |access| {
        access.coordinator.handle_heartbeat(&request, access.topics, access.now)
    });
    Ok(answer
        .await
        .unwrap_or_else(|error_code| HeartbeatResponse { error_code, ..Default::default() }))
}

pub async fn consumer_group_heartbeat(
    call: Call,
    request: ConsumerGroupHeartbeatRequest,
) -> Answer<ConsumerGroupHeartbeatRequest> {
    let (version, (client_id, client_host)) = (call.version(), sender(&call));
    let principal = call.client.principal().to_owned();
    let answer = coordinate(&call, &request.group_id.clone(), move |access| {
        let context = Context {
            client_id: &client_id,
            client_host: &client_host,
            ..context(version, access)
        };
        access
            .coordinator
            .handle_consumer_group_heartbeat(&request, context, &principal, access.now)
    });
    let refusal = |error_code| ConsumerGroupHeartbeatResponse { error_code, ..Default::default() };
    Ok(answer.await.unwrap_or_else(refusal))
}

pub async fn leave_group(call: Call, request: LeaveGroupRequest) -> Answer<LeaveGroupRequest> {
    let version = call.version();
    let answer = coordinate(&call, &request.group_id.clone(), move |access| {
        access.coordinator.handle_leave_group(&request, context(version, access), access.now)
    });
    Ok(answer
        .await
        .unwrap_or_else(|error_code| LeaveGroupResponse { error_code, ..Default::default() }))
}

/// Starts before it returns, so that a connection's commits keep their order.
pub fn offset_commit(
    call: Call,
    request: OffsetCommitRequest,
) -> impl Future<Output = Answer<OffsetCommitRequest>> {
    let (version, request) = (call.version(), std::sync::Arc::new(request));
    let sent = request.clone();
    let answer = coordinate(&call, &request.group_id, move |access| {
        access.check_in_sync()?;
        Ok(access.coordinator.handle_offset_commit(&sent, context(version, access), access.now))
    });
    async move {
        Ok(answer.await.flatten().unwrap_or_else(|error_code| {
            let topics = request.topics.iter().map(|topic| {
                let indexes = topic.partitions.iter().map(|partition| partition.partition_index);
                let partitions = indexes.map(|partition_index| OffsetCommitResponsePartition {
                    partition_index,
                    error_code,
                });
                OffsetCommitResponseTopic {
                    name: topic.name.clone(),
                    topic_id: topic.topic_id,
                    partitions: partitions.collect(),
                }
            });
            OffsetCommitResponse { throttle_time_ms: 0, topics: topics.collect() }
        }))
    }
}

pub async fn offset_fetch(call: Call, request: OffsetFetchRequest) -> Answer<OffsetFetchRequest> {
    let version = call.version();
    if version < 8 {
        let sent = request.clone();
        let answer = read(&call, &request.group_id, move |coordinator, context| {
            coordinator.handle_offset_fetch(&sent, context)
        });
        return Ok(answer
            .await
            .unwrap_or_else(|code| group::refuse_offset_fetch(&request, version, code)));
    }
    let mut named = HashSet::new();
    let groups = request.groups.into_iter().map(|group| {
        // Each mention of a group may cost megabytes, so only the first is answered.
        let (group_id, call) = (group.group_id.clone(), &call);
        let repeated = !named.insert(group_id.clone());
        async move {
            let fetch = move |coordinator: &Coordinator, context: Context<'_>| {
                let mut response = coordinator.handle_offset_fetch_group(&group, context);
                if request.require_stable {
                    coordinator.withhold_unstable(&mut response, context.topics);
                }
                response
            };
            let answer = if repeated {
                Err(ErrorCode::INVALID_REQUEST)
            } else {
                read(call, &group_id, fetch).await
            };
            answer.unwrap_or_else(|error_code| OffsetFetchResponseGroup {
                group_id,
                error_code,
                ..Default::default()
            })
        }
    });
    Ok(OffsetFetchResponse { groups: run_buffered(groups).await, ..Default::default() })
}

/// Runs a request's parts some at a time, and gives their results in order.
pub(super) async fn run_buffered<F: Future>(parts: impl Iterator<Item = F>) -> Vec<F::Output> {
    use futures_util::stream::{self, StreamExt};
    stream::iter(parts).buffered(64).collect().await
}

pub(super) fn distinct(mut group_ids: Vec<Str>) -> impl Iterator<Item = Str> {
    let mut seen = HashSet::new();
    group_ids.retain(|group_id| seen.insert(group_id.clone()));
    group_ids.into_iter()
}

pub async fn describe_groups(
    call: Call,
    request: DescribeGroupsRequest,
) -> Answer<DescribeGroupsRequest> {
    let call = &call;
    let wanted = request.include_authorized_operations;
    let groups = distinct(request.groups).map(|group_id| async move {
        let sent = group_id.clone();
        let describe = move |coordinator: &Coordinator, context: Context<'_>| {
            coordinator.handle_describe_group(&sent, context)
        };
        match read(call, &group_id, describe).await {
            Ok(group) if group.error_code.is_ok() => {
                let authorized_operations =
                    call.client.operations(wanted, Resource::Group, &group_id);
                DescribedGroup { authorized_operations, ..group }
            }
            Ok(group) => group,
            Err(error_code) => DescribedGroup { error_code, group_id, ..Default::default() },
        }
    });
    Ok(DescribeGroupsResponse { throttle_time_ms: 0, groups: run_buffered(groups).await })
}

pub async fn consumer_group_describe(
    call: Call,
    request: ConsumerGroupDescribeRequest,
) -> Answer<ConsumerGroupDescribeRequest> {
    use consumer_group_describe::DescribedGroup;
    let call = &call;
    let wanted = request.include_authorized_operations;
    let groups = distinct(request.group_ids).map(|group_id| async move {
        let sent = group_id.clone();
        let describe = move |coordinator: &Coordinator, context: Context<'_>| {
            coordinator.handle_describe_consumer_group(&sent, context.topics)
        };
        match read(call, &group_id, describe).await {
            Ok(group) if group.error_code.is_ok() => {
                let authorized_operations =
                    call.client.operations(wanted, Resource::Group, &group_id);
                DescribedGroup { authorized_operations, ..group }
            }
            Ok(group) => group,
            Err(error_code) => DescribedGroup { error_code, group_id, ..Default::default() },
        }
    });
    Ok(ConsumerGroupDescribeResponse { throttle_time_ms: 0, groups: run_buffered(groups).await })
}

pub async fn delete_groups(
    call: Call,
    request: DeleteGroupsRequest,
) -> Answer<DeleteGroupsRequest> {
    let results = distinct(request.groups_names).map(|group_id| {
        let sent = group_id.clone();
        let answer = coordinate(&call, &group_id, move |access| {
            access.check_in_sync().map(|()| access.coordinator.handle_delete_group(&sent))
        });
        async {
            answer.await.flatten().unwrap_or_else(|error_code| DeletableGroupResult {
                group_id,
                error_code,
                ..Default::default()
            })
        }
    });
    Ok(DeleteGroupsResponse { throttle_time_ms: 0, results: run_buffered(results).await })
}

pub async fn offset_delete(
    call: Call,
    request: OffsetDeleteRequest,
) -> Answer<OffsetDeleteRequest> {
    let version = call.version();
    let answer = coordinate(&call, &request.group_id.clone(), move |access| {
        access.check_in_sync()?;
        Ok(access.coordinator.handle_offset_delete(&request, context(version, access)))
    });
    Ok(answer
        .await
        .flatten()
        .unwrap_or_else(|error_code| OffsetDeleteResponse { error_code, ..Default::default() }))
}

pub async fn list_groups(call: Call, request: ListGroupsRequest) -> Answer<ListGroupsRequest> {
    let request = std::sync::Arc::new(request);
    let lists = call.shard().call_all(move |shard| {
        join_all(shard.groups().partitions().into_iter().map(|partition| {
            let request = request.clone();
            shard
                .groups()
                .read(partition, move |coordinator, _| coordinator.handle_list_groups(&request))
        }))
    });
    Ok(match lists.await.into_iter().flatten().collect::<Result<Vec<_>, _>>() {
        Ok(lists) => ListGroupsResponse {
            groups: lists.into_iter().flatten().collect(),
            ..Default::default()
        },
        Err(error_code) => ListGroupsResponse { error_code, ..Default::default() },
    })
}

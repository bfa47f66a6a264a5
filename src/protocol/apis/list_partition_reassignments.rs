//! ListPartitionReassignments gives the moves that are under way.

use crate::protocol::balance::Plan;
use crate::protocol::{ApiKey, ErrorCode, Nodes, Request, Str, messages};

impl Request for ListPartitionReassignmentsRequest {
    const KEY: ApiKey = ApiKey::ListPartitionReassignments;
    type Response = ListPartitionReassignmentsResponse;
}

messages! {
    /// What a client sends to call ListPartitionReassignments.
    pub struct ListPartitionReassignmentsRequest {
        timeout_ms: i32 = 60_000,
        topics: Option<Vec<ListPartitionReassignmentsTopics>>,
        wants_plan: bool [0.., tag 10_000],
    }

    /// One of the `topics` of [`ListPartitionReassignmentsRequest`].
    pub struct ListPartitionReassignmentsTopics {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// A broker's answer to ListPartitionReassignments.
    pub struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        topics: Vec<OngoingTopicReassignment>,
        plan: Option<Plan> [0.., tag 10_000],
    }

    /// One of the `topics` of [`ListPartitionReassignmentsResponse`].
    pub struct OngoingTopicReassignment {
        name: Str,
        partitions: Vec<OngoingPartitionReassignment>,
    }

    /// One of the `partitions` of [`OngoingTopicReassignment`].
    pub struct OngoingPartitionReassignment {
        partition_index: i32,
        replicas: Nodes,
        adding_replicas: Nodes,
        removing_replicas: Nodes,
    }
}

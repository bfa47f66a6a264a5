//! AlterPartitionReassignments moves partitions to other brokers, or calls a move off.

use crate::protocol::{ApiKey, ErrorCode, Nodes, Request, Str, messages};

impl Request for AlterPartitionReassignmentsRequest {
    const KEY: ApiKey = ApiKey::AlterPartitionReassignments;
    type Response = AlterPartitionReassignmentsResponse;
}

messages! {
    /// What a client sends to call AlterPartitionReassignments.
    pub struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32 = 60_000,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<ReassignableTopic>,
        /// One of [`crate::protocol::balance::action`].
        balance_action: i8 [0.., tag 10_000],
    }

    /// One of the `topics` of [`AlterPartitionReassignmentsRequest`].
    pub struct ReassignableTopic {
        name: Str,
        partitions: Vec<ReassignablePartition>,
    }

    /// One of the `partitions` of [`ReassignableTopic`].
    pub struct ReassignablePartition {
        partition_index: i32,
        replicas: Option<Nodes>,
    }

    /// A broker's answer to AlterPartitionReassignments.
    pub struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        responses: Vec<ReassignableTopicResponse>,
    }

    /// One of the `responses` of [`AlterPartitionReassignmentsResponse`].
    pub struct ReassignableTopicResponse {
        name: Str,
        partitions: Vec<ReassignablePartitionResponse>,
    }

    /// One of the `partitions` of [`ReassignableTopicResponse`].
    pub struct ReassignablePartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
    }
}

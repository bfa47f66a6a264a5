//! ListOffsets finds the offset for a timestamp, or for one end of a log.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for ListOffsetsRequest {
    const KEY: ApiKey = ApiKey::ListOffsets;
    type Response = ListOffsetsResponse;
}

messages! {
    /// What a client sends to call ListOffsets.
    pub struct ListOffsetsRequest {
        replica_id: i32,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }

    /// One of the `topics` of [`ListOffsetsRequest`].
    pub struct ListOffsetsTopic {
        name: Str,
        partitions: Vec<ListOffsetsPartition>,
    }

    /// One of the `partitions` of [`ListOffsetsTopic`].
    pub struct ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: i64,
        /// corelog's own.
        wants_tiers: bool [6.., tag 10_000],
    }

    /// A broker's answer to ListOffsets.
    pub struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListOffsetsTopicResponse>,
    }

    /// One of the `topics` of [`ListOffsetsResponse`].
    pub struct ListOffsetsTopicResponse {
        name: Str,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }

    /// One of the `partitions` of [`ListOffsetsTopicResponse`].
    pub struct ListOffsetsPartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
        /// corelog's own, if it was asked for and the topic is tiered.
        tiers: Option<crate::protocol::remote::Tiers> [6.., tag 10_000],
    }
}

//! OffsetForLeaderEpoch finds where a leader epoch ends, so that a reader can detect truncation.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for OffsetForLeaderEpochRequest {
    const KEY: ApiKey = ApiKey::OffsetForLeaderEpoch;
    type Response = OffsetForLeaderEpochResponse;
}

messages! {
    /// What a client sends to call OffsetForLeaderEpoch.
    pub struct OffsetForLeaderEpochRequest {
        replica_id: i32 [3..] = -2,
        topics: Vec<OffsetForLeaderTopic>,
    }

    /// One of the `topics` of [`OffsetForLeaderEpochRequest`].
    pub struct OffsetForLeaderTopic {
        topic: Str,
        partitions: Vec<OffsetForLeaderPartition>,
    }

    /// One of the `partitions` of [`OffsetForLeaderTopic`].
    pub struct OffsetForLeaderPartition {
        partition: i32,
        current_leader_epoch: i32 [2..] = -1,
        leader_epoch: i32,
    }

    /// A broker's answer to OffsetForLeaderEpoch.
    pub struct OffsetForLeaderEpochResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<OffsetForLeaderTopicResult>,
    }

    /// One of the `topics` of [`OffsetForLeaderEpochResponse`].
    pub struct OffsetForLeaderTopicResult {
        topic: Str,
        partitions: Vec<EpochEndOffset>,
    }

    /// One of the `partitions` of [`OffsetForLeaderTopicResult`].
    pub struct EpochEndOffset {
        error_code: ErrorCode,
        partition: i32,
        leader_epoch: i32 [1..] = -1,
        end_offset: i64 = -1,
    }
}

//! OffsetCommit stores a group's positions.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for OffsetCommitRequest {
    const KEY: ApiKey = ApiKey::OffsetCommit;
    type Response = OffsetCommitResponse;
}

messages! {
    /// What a client sends to call OffsetCommit.
    pub struct OffsetCommitRequest {
        group_id: Str,
        generation_id_or_member_epoch: i32 = -1,
        member_id: Str,
        group_instance_id: Option<Str> [7..],
        retention_time_ms: i64 [2..=4] = -1,
        topics: Vec<OffsetCommitRequestTopic>,
    }

    /// One of the `topics` of [`OffsetCommitRequest`].
    pub struct OffsetCommitRequestTopic {
        name: Str [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<OffsetCommitRequestPartition>,
    }

    /// One of the `partitions` of [`OffsetCommitRequestTopic`].
    pub struct OffsetCommitRequestPartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [6..] = -1,
        commit_timestamp: i64 [1] = -1,
        committed_metadata: Option<Str> = Some(Str::default()),
    }

    /// A broker's answer to OffsetCommit.
    pub struct OffsetCommitResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<OffsetCommitResponseTopic>,
    }

    /// One of the `topics` of [`OffsetCommitResponse`].
    pub struct OffsetCommitResponseTopic {
        name: Str [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<OffsetCommitResponsePartition>,
    }

    /// One of the `partitions` of [`OffsetCommitResponseTopic`].
    pub struct OffsetCommitResponsePartition {
        partition_index: i32,
        error_code: ErrorCode,
    }
}

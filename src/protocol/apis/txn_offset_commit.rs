//! TxnOffsetCommit stores a group's positions, to count once their transaction commits.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for TxnOffsetCommitRequest {
    const KEY: ApiKey = ApiKey::TxnOffsetCommit;
    type Response = TxnOffsetCommitResponse;
}

messages! {
    /// What a client sends to call TxnOffsetCommit.
    pub struct TxnOffsetCommitRequest {
        transactional_id: Str,
        group_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        generation_id: i32 [3..] = -1,
        member_id: Str [3..],
        group_instance_id: Option<Str> [3..],
        topics: Vec<TxnOffsetCommitRequestTopic>,
    }

    /// One of the `topics` of [`TxnOffsetCommitRequest`].
    pub struct TxnOffsetCommitRequestTopic {
        name: Str [0..=5],
        topic_id: Uuid [6..],
        partitions: Vec<TxnOffsetCommitRequestPartition>,
    }

    /// One of the `partitions` of [`TxnOffsetCommitRequestTopic`].
    pub struct TxnOffsetCommitRequestPartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [2..] = -1,
        committed_metadata: Option<Str> = Some(Str::default()),
    }

    /// A broker's answer to TxnOffsetCommit.
    pub struct TxnOffsetCommitResponse {
        throttle_time_ms: i32,
        topics: Vec<TxnOffsetCommitResponseTopic>,
    }

    /// One of the `topics` of [`TxnOffsetCommitResponse`].
    pub struct TxnOffsetCommitResponseTopic {
        name: Str [0..=5],
        topic_id: Uuid [6..],
        partitions: Vec<TxnOffsetCommitResponsePartition>,
    }

    /// One of the `partitions` of [`TxnOffsetCommitResponseTopic`].
    pub struct TxnOffsetCommitResponsePartition {
        partition_index: i32,
        error_code: ErrorCode,
    }
}

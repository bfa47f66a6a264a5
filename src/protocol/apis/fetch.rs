//! Fetch reads record batches, for consumers and followers. From version 13, topics go by id alone.

use crate::protocol::{ApiKey, ErrorCode, Records, Request, Str, Uuid, messages};

impl Request for FetchRequest {
    const KEY: ApiKey = ApiKey::Fetch;
    type Response = FetchResponse;
}

messages! {
    /// What a client sends to call Fetch.
    pub struct FetchRequest {
        cluster_id: Option<Str> [12.., tag 0],
        replica_id: i32 [0..=14] = -1,
        replica_state: ReplicaState [15.., tag 1],
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: Str [11..],
    }

    /// The `replica_state` of [`FetchRequest`].
    pub struct ReplicaState {
        replica_id: i32 = -1,
        replica_epoch: i64 = -1,
    }

    /// One of the `topics` of [`FetchRequest`].
    pub struct FetchTopic {
        topic: Str [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<FetchPartition>,
    }

    /// One of the `partitions` of [`FetchTopic`].
    pub struct FetchPartition {
        partition: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        partition_max_bytes: i32,
        replica_directory_id: Uuid [17.., tag 0],
        high_watermark: i64 [18.., tag 1] = i64::MAX,
    }

    /// One of the `forgotten_topics_data` of [`FetchRequest`].
    pub struct ForgottenTopic {
        topic: Str [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<i32>,
    }

    /// A broker's answer to Fetch.
    pub struct FetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [7..],
        session_id: i32 [7..],
        responses: Vec<FetchableTopicResponse>,
        node_endpoints: Vec<NodeEndpoint> [16.., tag 0],
    }

    /// One of the `responses` of [`FetchResponse`].
    pub struct FetchableTopicResponse {
        topic: Str [0..=12],
        topic_id: Uuid [13..],
        partitions: Vec<PartitionData>,
    }

    /// One of the `partitions` of [`FetchableTopicResponse`].
    pub struct PartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        high_watermark: i64,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        diverging_epoch: EpochEndOffset [12.., tag 0],
        current_leader: LeaderIdAndEpoch [12.., tag 1],
        snapshot_id: SnapshotId [12.., tag 2],
        aborted_transactions: Option<Vec<AbortedTransaction>> = Some(Vec::new()),
        preferred_read_replica: i32 [11..] = -1,
        records: Records,
    }

    /// The `diverging_epoch` of [`PartitionData`].
    pub struct EpochEndOffset {
        epoch: i32 = -1,
        end_offset: i64 = -1,
    }

    /// The `current_leader` of [`PartitionData`].
    pub struct LeaderIdAndEpoch {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    /// The `snapshot_id` of [`PartitionData`].
    pub struct SnapshotId {
        end_offset: i64 = -1,
        epoch: i32 = -1,
    }

    /// One of the `aborted_transactions` of [`PartitionData`].
    pub struct AbortedTransaction {
        producer_id: i64,
        first_offset: i64,
    }

    /// One of the `node_endpoints` of [`FetchResponse`].
    pub struct NodeEndpoint {
        node_id: i32,
        host: Str,
        port: i32,
        rack: Option<Str>,
    }
}

//! DescribeQuorum gives the nodes that keep the metadata log, and how far each has got.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for DescribeQuorumRequest {
    const KEY: ApiKey = ApiKey::DescribeQuorum;
    type Response = DescribeQuorumResponse;
}

messages! {
    /// What a client sends to call DescribeQuorum.
    pub struct DescribeQuorumRequest {
        topics: Vec<QuorumTopic>,
    }

    /// One of the `topics` of [`DescribeQuorumRequest`].
    pub struct QuorumTopic {
        topic_name: Str,
        partitions: Vec<QuorumPartition>,
    }

    /// One of the `partitions` of [`QuorumTopic`].
    pub struct QuorumPartition {
        partition_index: i32,
    }

    /// A broker's answer to DescribeQuorum.
    pub struct DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<Str> [2..] = Some(Str::default()),
        topics: Vec<TopicData>,
        nodes: Vec<Node> [2..],
    }

    /// One of the `topics` of [`DescribeQuorumResponse`].
    pub struct TopicData {
        topic_name: Str,
        partitions: Vec<PartitionData>,
    }

    /// One of the `partitions` of [`TopicData`].
    pub struct PartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str> [2..] = Some(Str::default()),
        leader_id: i32,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<ReplicaState>,
        observers: Vec<ReplicaState>,
    }

    /// One of the `current_voters` or `observers` of [`PartitionData`].
    pub struct ReplicaState {
        replica_id: i32,
        replica_directory_id: Uuid [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    /// One of the `nodes` of [`DescribeQuorumResponse`].
    pub struct Node {
        node_id: i32,
        listeners: Vec<Listener>,
    }

    /// One of the `listeners` of [`Node`].
    pub struct Listener {
        name: Str,
        host: Str,
        port: u16,
    }
}

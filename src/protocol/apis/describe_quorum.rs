//! DescribeQuorum gives the nodes that keep the metadata log, and how far each has got.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for DescribeQuorumRequest {
    const KEY: ApiKey = ApiKey::DescribeQuorum;
    type Response = DescribeQuorumResponse;
}

messages! {
    pub struct DescribeQuorumRequest {
        topics: Vec<QuorumTopic>,
    }

    pub struct QuorumTopic {
        topic_name: Str,
        partitions: Vec<QuorumPartition>,
    }

    pub struct QuorumPartition {
        partition_index: i32,
    }

    pub struct DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<Str> [2..] = Some(Str::default()),
        topics: Vec<TopicData>,
        nodes: Vec<Node> [2..],
    }

    pub struct TopicData {
        topic_name: Str,
        partitions: Vec<PartitionData>,
    }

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

    pub struct ReplicaState {
        replica_id: i32,
        replica_directory_id: Uuid [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    pub struct Node {
        node_id: i32,
        listeners: Vec<Listener>,
    }

    pub struct Listener {
        name: Str,
        host: Str,
        port: u16,
    }
}

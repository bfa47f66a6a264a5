//! DescribeTopicPartitions describes topics' partitions a page at a time.

use crate::protocol::{ApiKey, ErrorCode, Nodes, Request, Str, Uuid, messages};

impl Request for DescribeTopicPartitionsRequest {
    const KEY: ApiKey = ApiKey::DescribeTopicPartitions;
    type Response = DescribeTopicPartitionsResponse;
}

messages! {
    /// What a client sends to call DescribeTopicPartitions.
    pub struct DescribeTopicPartitionsRequest {
        topics: Vec<TopicRequest>,
        response_partition_limit: i32 = 2000,
        cursor: Option<Cursor>,
    }

    /// One of the `topics` of [`DescribeTopicPartitionsRequest`].
    pub struct TopicRequest {
        name: Str,
    }

    /// The `cursor` of [`DescribeTopicPartitionsRequest`].
    pub struct Cursor {
        topic_name: Str,
        partition_index: i32,
    }

    /// A broker's answer to DescribeTopicPartitions.
    pub struct DescribeTopicPartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<DescribeTopicPartitionsResponseTopic>,
        next_cursor: Option<Cursor>,
    }

    /// One of the `topics` of [`DescribeTopicPartitionsResponse`].
    pub struct DescribeTopicPartitionsResponseTopic {
        error_code: ErrorCode,
        name: Option<Str> = Some(Str::default()),
        topic_id: Uuid,
        is_internal: bool,
        partitions: Vec<DescribeTopicPartitionsResponsePartition>,
        topic_authorized_operations: i32 = i32::MIN,
    }

    /// One of the `partitions` of [`DescribeTopicPartitionsResponseTopic`].
    pub struct DescribeTopicPartitionsResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: i32,
        leader_epoch: i32 = -1,
        replica_nodes: Nodes,
        isr_nodes: Nodes,
        eligible_leader_replicas: Option<Nodes>,
        last_known_elr: Option<Nodes>,
        offline_replicas: Nodes,
    }
}

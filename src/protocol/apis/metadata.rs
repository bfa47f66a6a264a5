//! Metadata lists the brokers, and the topics with each partition's leader and replicas.

use crate::protocol::{ApiKey, ErrorCode, Nodes, Request, Str, Uuid, messages};

impl Request for MetadataRequest {
    const KEY: ApiKey = ApiKey::Metadata;
    type Response = MetadataResponse;
}

messages! {
    /// What a client sends to call Metadata.
    pub struct MetadataRequest {
        /// `None` asks for every topic. Version 0 has no null, and there an empty list does.
        topics: Option<Vec<MetadataRequestTopic>> [0.., null 1..] = Some(Vec::new()),
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    /// One of the `topics` of [`MetadataRequest`].
    pub struct MetadataRequestTopic {
        topic_id: Uuid [10..],
        name: Option<Str> [0.., null 10..] = Some(Str::default()),
    }

    /// A broker's answer to Metadata.
    pub struct MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<MetadataResponseBroker>,
        cluster_id: Option<Str> [2..],
        controller_id: i32 [1..] = -1,
        topics: Vec<MetadataResponseTopic>,
        cluster_authorized_operations: i32 [8..=10] = i32::MIN,
        error_code: ErrorCode [13..],
    }

    /// One of the `brokers` of [`MetadataResponse`].
    pub struct MetadataResponseBroker {
        node_id: i32,
        host: Str,
        port: i32,
        rack: Option<Str> [1..],
    }

    /// One of the `topics` of [`MetadataResponse`].
    pub struct MetadataResponseTopic {
        error_code: ErrorCode,
        name: Option<Str> [0.., null 12..] = Some(Str::default()),
        topic_id: Uuid [10..],
        is_internal: bool [1..],
        partitions: Vec<MetadataResponsePartition>,
        topic_authorized_operations: i32 [8..] = i32::MIN,
    }

    /// One of the `partitions` of [`MetadataResponseTopic`].
    pub struct MetadataResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: i32,
        leader_epoch: i32 [7..] = -1,
        replica_nodes: Nodes,
        isr_nodes: Nodes,
        offline_replicas: Nodes [5..],
    }
}

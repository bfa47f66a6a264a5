//! ElectLeaders gives partitions to their preferred replicas, or to any that is left.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for ElectLeadersRequest {
    const KEY: ApiKey = ApiKey::ElectLeaders;
    type Response = ElectLeadersResponse;
}

messages! {
    /// What a client sends to call ElectLeaders.
    pub struct ElectLeadersRequest {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<TopicPartitions>> = Some(Vec::new()),
        timeout_ms: i32 = 60_000,
    }

    /// One of the `topic_partitions` of [`ElectLeadersRequest`].
    pub struct TopicPartitions {
        topic: Str,
        partitions: Vec<i32>,
    }

    /// A broker's answer to ElectLeaders.
    pub struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult>,
    }

    /// One of the `replica_election_results` of [`ElectLeadersResponse`].
    pub struct ReplicaElectionResult {
        topic: Str,
        partition_result: Vec<PartitionResult>,
    }

    /// One of the `partition_result` of [`ReplicaElectionResult`].
    pub struct PartitionResult {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
    }
}

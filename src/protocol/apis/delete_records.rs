//! DeleteRecords advances the start of partitions' logs.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DeleteRecordsRequest {
    const KEY: ApiKey = ApiKey::DeleteRecords;
    type Response = DeleteRecordsResponse;
}

messages! {
    /// What a client sends to call DeleteRecords.
    pub struct DeleteRecordsRequest {
        topics: Vec<DeleteRecordsTopic>,
        timeout_ms: i32,
    }

    /// One of the `topics` of [`DeleteRecordsRequest`].
    pub struct DeleteRecordsTopic {
        name: Str,
        partitions: Vec<DeleteRecordsPartition>,
    }

    /// One of the `partitions` of [`DeleteRecordsTopic`].
    pub struct DeleteRecordsPartition {
        partition_index: i32,
        offset: i64,
    }

    /// A broker's answer to DeleteRecords.
    pub struct DeleteRecordsResponse {
        throttle_time_ms: i32,
        topics: Vec<DeleteRecordsTopicResult>,
    }

    /// One of the `topics` of [`DeleteRecordsResponse`].
    pub struct DeleteRecordsTopicResult {
        name: Str,
        partitions: Vec<DeleteRecordsPartitionResult>,
    }

    /// One of the `partitions` of [`DeleteRecordsTopicResult`].
    pub struct DeleteRecordsPartitionResult {
        partition_index: i32,
        low_watermark: i64,
        error_code: ErrorCode,
    }
}

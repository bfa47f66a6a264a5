//! OffsetDelete forgets a group's positions in some partitions.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for OffsetDeleteRequest {
    const KEY: ApiKey = ApiKey::OffsetDelete;
    type Response = OffsetDeleteResponse;
}

messages! {
    /// What a client sends to call OffsetDelete.
    pub struct OffsetDeleteRequest {
        group_id: Str,
        topics: Vec<OffsetDeleteRequestTopic>,
    }

    /// One of the `topics` of [`OffsetDeleteRequest`].
    pub struct OffsetDeleteRequestTopic {
        name: Str,
        partitions: Vec<OffsetDeleteRequestPartition>,
    }

    /// One of the `partitions` of [`OffsetDeleteRequestTopic`].
    pub struct OffsetDeleteRequestPartition {
        partition_index: i32,
    }

    /// A broker's answer to OffsetDelete.
    pub struct OffsetDeleteResponse {
        error_code: ErrorCode,
        throttle_time_ms: i32,
        topics: Vec<OffsetDeleteResponseTopic>,
    }

    /// One of the `topics` of [`OffsetDeleteResponse`].
    pub struct OffsetDeleteResponseTopic {
        name: Str,
        partitions: Vec<OffsetDeleteResponsePartition>,
    }

    /// One of the `partitions` of [`OffsetDeleteResponseTopic`].
    pub struct OffsetDeleteResponsePartition {
        partition_index: i32,
        error_code: ErrorCode,
    }
}

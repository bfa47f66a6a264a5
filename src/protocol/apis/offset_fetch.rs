//! OffsetFetch reads stored positions: one group's up to version 7, several groups' from version 8.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for OffsetFetchRequest {
    const KEY: ApiKey = ApiKey::OffsetFetch;
    type Response = OffsetFetchResponse;
}

messages! {
    /// What a client sends to call OffsetFetch.
    pub struct OffsetFetchRequest {
        group_id: Str [0..=7],
        /// `None` asks for every topic.
        topics: Option<Vec<OffsetFetchRequestTopic>> [0..=7, null 2..] = Some(Vec::new()),
        groups: Vec<OffsetFetchRequestGroup> [8..],
        require_stable: bool [7..],
    }

    /// One of the `topics` of [`OffsetFetchRequest`].
    pub struct OffsetFetchRequestTopic {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// One of the `groups` of [`OffsetFetchRequest`].
    pub struct OffsetFetchRequestGroup {
        group_id: Str,
        member_id: Option<Str> [9..],
        member_epoch: i32 [9..] = -1,
        /// `None` asks for every topic.
        topics: Option<Vec<OffsetFetchRequestTopics>> = Some(Vec::new()),
    }

    /// One of the `topics` of [`OffsetFetchRequestGroup`].
    pub struct OffsetFetchRequestTopics {
        name: Str [0..=9],
        topic_id: Uuid [10..],
        partition_indexes: Vec<i32>,
    }

    /// A broker's answer to OffsetFetch.
    pub struct OffsetFetchResponse {
        throttle_time_ms: i32 [3..],
        topics: Vec<OffsetFetchResponseTopic> [0..=7],
        error_code: ErrorCode [2..=7],
        groups: Vec<OffsetFetchResponseGroup> [8..],
    }

    /// One of the `topics` of [`OffsetFetchResponse`].
    pub struct OffsetFetchResponseTopic {
        name: Str,
        partitions: Vec<OffsetFetchResponsePartition>,
    }

    /// One of the `partitions` of [`OffsetFetchResponseTopic`].
    pub struct OffsetFetchResponsePartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 [5..] = -1,
        metadata: Option<Str> = Some(Str::default()),
        error_code: ErrorCode,
    }

    /// One of the `groups` of [`OffsetFetchResponse`].
    pub struct OffsetFetchResponseGroup {
        group_id: Str,
        topics: Vec<OffsetFetchResponseTopics>,
        error_code: ErrorCode,
    }

    /// One of the `topics` of [`OffsetFetchResponseGroup`].
    pub struct OffsetFetchResponseTopics {
        name: Str [0..=9],
        topic_id: Uuid [10..],
        partitions: Vec<OffsetFetchResponsePartitions>,
    }

    /// One of the `partitions` of [`OffsetFetchResponseTopics`].
    pub struct OffsetFetchResponsePartitions {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 = -1,
        metadata: Option<Str> = Some(Str::default()),
        error_code: ErrorCode,
    }
}

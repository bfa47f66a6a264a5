//! DescribeLogDirs reports the data directories and the size of each partition in them.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeLogDirsRequest {
    const KEY: ApiKey = ApiKey::DescribeLogDirs;
    type Response = DescribeLogDirsResponse;
}

messages! {
    /// What a client sends to call DescribeLogDirs.
    pub struct DescribeLogDirsRequest {
        /// `None` asks for every topic.
        topics: Option<Vec<DescribableLogDirTopic>> = Some(Vec::new()),
    }

    /// One of the `topics` of [`DescribeLogDirsRequest`].
    pub struct DescribableLogDirTopic {
        topic: Str,
        partitions: Vec<i32>,
    }

    /// A broker's answer to DescribeLogDirs.
    pub struct DescribeLogDirsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [3..],
        results: Vec<DescribeLogDirsResult>,
    }

    /// One of the `results` of [`DescribeLogDirsResponse`].
    pub struct DescribeLogDirsResult {
        error_code: ErrorCode,
        log_dir: Str,
        topics: Vec<DescribeLogDirsTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
        is_cordoned: bool [5..],
    }

    /// One of the `topics` of [`DescribeLogDirsResult`].
    pub struct DescribeLogDirsTopic {
        name: Str,
        partitions: Vec<DescribeLogDirsPartition>,
    }

    /// One of the `partitions` of [`DescribeLogDirsTopic`].
    pub struct DescribeLogDirsPartition {
        partition_index: i32,
        partition_size: i64,
        offset_lag: i64,
        is_future_key: bool,
    }
}

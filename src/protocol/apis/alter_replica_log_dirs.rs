//! AlterReplicaLogDirs moves a broker's replicas to others of its data directories.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for AlterReplicaLogDirsRequest {
    const KEY: ApiKey = ApiKey::AlterReplicaLogDirs;
    type Response = AlterReplicaLogDirsResponse;
}

messages! {
    /// What a client sends to call AlterReplicaLogDirs.
    pub struct AlterReplicaLogDirsRequest {
        dirs: Vec<AlterReplicaLogDir>,
        /// Whether the balancer may move them again.
        is_unpinned: bool [0.., tag 10_000],
    }

    /// One of the `dirs` of [`AlterReplicaLogDirsRequest`].
    pub struct AlterReplicaLogDir {
        path: Str,
        topics: Vec<AlterReplicaLogDirTopic>,
    }

    /// One of the `topics` of [`AlterReplicaLogDir`].
    pub struct AlterReplicaLogDirTopic {
        name: Str,
        partitions: Vec<i32>,
    }

    /// A broker's answer to AlterReplicaLogDirs.
    pub struct AlterReplicaLogDirsResponse {
        throttle_time_ms: i32,
        results: Vec<AlterReplicaLogDirTopicResult>,
    }

    /// One of the `results` of [`AlterReplicaLogDirsResponse`].
    pub struct AlterReplicaLogDirTopicResult {
        topic_name: Str,
        partitions: Vec<AlterReplicaLogDirPartitionResult>,
    }

    /// One of the `partitions` of [`AlterReplicaLogDirTopicResult`].
    pub struct AlterReplicaLogDirPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}

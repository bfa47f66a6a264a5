//! ConsumerGroupHeartbeat joins a group, stays in it or leaves it, and learns what to consume.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for ConsumerGroupHeartbeatRequest {
    const KEY: ApiKey = ApiKey::ConsumerGroupHeartbeat;
    type Response = ConsumerGroupHeartbeatResponse;
}

messages! {
    /// `None`, or a timeout of -1, means that nothing has changed since the last heartbeat.
    pub struct ConsumerGroupHeartbeatRequest {
        group_id: Str,
        member_id: Str,
        /// 0 joins, -1 leaves, and -2 leaves a static member's place for its successor.
        member_epoch: i32,
        instance_id: Option<Str>,
        rack_id: Option<Str>,
        rebalance_timeout_ms: i32 = -1,
        subscribed_topic_names: Option<Vec<Str>>,
        subscribed_topic_regex: Option<Str> [1..],
        server_assignor: Option<Str>,
        /// What the member owns.
        topic_partitions: Option<Vec<TopicPartitions>>,
    }

    /// One of the `topic_partitions` of [`ConsumerGroupHeartbeatRequest`].
    pub struct TopicPartitions {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    /// A broker's answer to ConsumerGroupHeartbeat.
    pub struct ConsumerGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        member_id: Option<Str>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        /// `None` if it has not changed.
        assignment: Option<Assignment>,
    }

    /// The `assignment` of [`ConsumerGroupHeartbeatResponse`].
    pub struct Assignment {
        topic_partitions: Vec<TopicPartitions>,
    }
}

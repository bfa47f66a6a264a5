//! ConsumerGroupDescribe reports the epochs, members and assignments of groups that the broker
//! assigns for.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for ConsumerGroupDescribeRequest {
    const KEY: ApiKey = ApiKey::ConsumerGroupDescribe;
    type Response = ConsumerGroupDescribeResponse;
}

messages! {
    /// What a client sends to call ConsumerGroupDescribe.
    pub struct ConsumerGroupDescribeRequest {
        group_ids: Vec<Str>,
        include_authorized_operations: bool,
    }

    /// A broker's answer to ConsumerGroupDescribe.
    pub struct ConsumerGroupDescribeResponse {
        throttle_time_ms: i32,
        groups: Vec<DescribedGroup>,
    }

    /// One of the `groups` of [`ConsumerGroupDescribeResponse`].
    pub struct DescribedGroup {
        error_code: ErrorCode,
        error_message: Option<Str>,
        group_id: Str,
        group_state: Str,
        group_epoch: i32,
        assignment_epoch: i32,
        assignor_name: Str,
        members: Vec<Member>,
        authorized_operations: i32 = i32::MIN,
    }

    /// One of the `members` of [`DescribedGroup`].
    pub struct Member {
        member_id: Str,
        instance_id: Option<Str>,
        rack_id: Option<Str>,
        member_epoch: i32,
        client_id: Str,
        client_host: Str,
        subscribed_topic_names: Vec<Str>,
        subscribed_topic_regex: Option<Str>,
        assignment: Assignment,
        target_assignment: Assignment,
        /// 0 for the classic protocol, 1 for the consumer protocol.
        member_type: i8 [1..] = -1,
    }

    /// The `assignment` or `target_assignment` of [`Member`].
    pub struct Assignment {
        topic_partitions: Vec<TopicPartitions>,
    }

    /// One of the `topic_partitions` of [`Assignment`].
    pub struct TopicPartitions {
        topic_id: Uuid,
        topic_name: Str,
        partitions: Vec<i32>,
    }
}

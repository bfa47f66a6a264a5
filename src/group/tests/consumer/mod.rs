//! Groups that use the consumer protocol, and the requests that their scenarios share.

mod limits;
mod membership;
mod migration;
mod offsets;
mod ownership;
mod records;

use super::host::*;
use crate::group::{Budget, Settings};
use crate::protocol::consumer_group_describe::DescribedGroup;
use crate::protocol::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
    TopicPartitions,
};
use crate::protocol::{ErrorCode, Str, Uuid};

const ORDERS: Uuid = Uuid([1; 16]);
const CONSUMER_SESSION_MS: u64 = 45_000;

/// Settings under which every change is assigned at once.
fn prompt() -> Settings {
    let mut settings = settings();
    settings.consumer.assignment_interval_ms = 0;
    settings
}

/// A heartbeat that says nothing new.
fn beat(member_id: &str, member_epoch: i32) -> Request {
    Request { group_id: GROUP, member_id: member_id.into(), member_epoch, ..Default::default() }
}

/// One that lists the partitions of `orders` that its member owns.
fn owning(member_id: &str, member_epoch: i32, partitions: &[i32]) -> Request {
    let topic = TopicPartitions { topic_id: ORDERS, partitions: partitions.to_vec() };
    let topics = Vec::from_iter((!partitions.is_empty()).then_some(topic));
    Request { topic_partitions: Some(topics), ..beat(member_id, member_epoch) }
}

/// One with every field, as after an error.
fn complete(member_id: &str, member_epoch: i32, partitions: &[i32]) -> Request {
    Request {
        rebalance_timeout_ms: REBALANCE_MS as i32,
        subscribed_topic_names: Some(vec!["orders".into()]),
        ..owning(member_id, member_epoch, partitions)
    }
}

fn joining(member_id: &str) -> Request {
    complete(member_id, 0, &[])
}

fn by_regex(member_id: &str, regex: &str) -> Request {
    let subscribed_topic_regex = Some(regex.into());
    Request { subscribed_topic_names: None, subscribed_topic_regex, ..joining(member_id) }
}

fn as_static(request: Request) -> Request {
    Request { instance_id: Some("instance".into()), ..request }
}

impl Host {
    fn prompt() -> Self {
        Self::with(prompt(), Budget::new(1 << 30, usize::MAX))
    }

    /// At epoch 3, `a` holds partitions 0 and 1 of `orders`, and `b` holds 2.
    fn pair() -> Self {
        let mut host = Self::prompt();
        for request in [joining("a"), joining("b"), beat("a", 2), owning("a", 2, &[0, 1])] {
            host.told(&request);
        }
        assert_eq!(host.told(&beat("b", 3)), (3, Some(vec![2])));
        host
    }

    fn answer(&mut self, request: &Request) -> Response {
        let context = self.topics.context(1);
        let reply =
            self.coordinator.handle_consumer_group_heartbeat(request, context, "User:a", self.now);
        self.drain();
        reply
    }

    fn code(&mut self, request: &Request) -> ErrorCode {
        self.answer(request).error_code
    }

    /// The epoch, and the partitions of all topics if there is an assignment.
    #[track_caller]
    fn told(&mut self, request: &Request) -> (i32, Option<Vec<i32>>) {
        let reply = self.answer(request);
        assert_eq!(reply.error_code, ErrorCode::NONE, "{:?}", reply.error_message);
        let topics = reply.assignment.map(|assignment| assignment.topic_partitions.into_iter());
        (reply.member_epoch, topics.map(|topics| topics.flat_map(|it| it.partitions).collect()))
    }

    /// With its members in order of their ids.
    fn consumer_group(&self) -> DescribedGroup {
        let mut group = self.coordinator.handle_describe_consumer_group(&GROUP, &self.topics);
        group.members.sort_by_key(|member| member.member_id.clone());
        group
    }

    fn consumer_ids(&self) -> Vec<Str> {
        self.consumer_group().members.into_iter().map(|member| member.member_id).collect()
    }

    /// The group's type and state.
    fn listed(&self) -> String {
        let groups = self.coordinator.handle_list_groups(&Default::default());
        groups.iter().map(|it| format!("{} {}", it.group_type, it.group_state)).collect()
    }

    fn resize(&mut self, topic: &str, partitions: i32) {
        self.topics.0.get_mut(topic).unwrap().partitions = partitions;
    }
}

//! A member as ConsumerGroupDescribe shows it.

use std::collections::BTreeSet;

use super::member;
use super::partitions::{Partition, by_topic};
use crate::group::host::Topics;
use crate::protocol::consumer_group_describe::{Assignment, Member, TopicPartitions};

/// Topics that are gone are left out.
fn named<'a>(partitions: impl Iterator<Item = &'a Partition>, topics: &dyn Topics) -> Assignment {
    let known = by_topic(partitions).into_iter().filter_map(|topic| {
        let topic_name = topics.name_of(topic.topic_id)?;
        Some(TopicPartitions { topic_id: topic.topic_id, topic_name, partitions: topic.partitions })
    });
    Assignment { topic_partitions: known.collect() }
}

pub fn describe_member(member: &member::Member, topics: &dyn Topics) -> Member {
    let profile = &member.profile;
    Member {
        member_id: member.id.clone(),
        instance_id: profile.instance_id.clone(),
        rack_id: profile.rack_id.clone(),
        member_epoch: member.current.epoch,
        client_id: profile.client_id.clone(),
        client_host: profile.client_host.clone(),
        subscribed_topic_names: profile.subscription.names.clone(),
        subscribed_topic_regex: Some(profile.subscription.regex.clone()),
        assignment: named(BTreeSet::from_iter(member.current.held()).into_iter(), topics),
        target_assignment: named(member.target.iter(), topics),
        member_type: profile.classic.is_none().into(),
    }
}

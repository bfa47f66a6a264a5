//! ConsumerGroupDescribe.

use std::collections::BTreeSet;

use super::ConsumerGroup;
use super::partitions::{Partition, by_topic};
use crate::group::host::{Settings, Topics};
use crate::protocol::Str;
use crate::protocol::consumer_group_describe::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};

/// Topics that are gone are left out.
fn named<'a>(partitions: impl Iterator<Item = &'a Partition>, topics: &dyn Topics) -> Assignment {
    let known = by_topic(partitions).into_iter().filter_map(|topic| {
        let topic_name = topics.name_of(topic.topic_id)?;
        Some(TopicPartitions { topic_id: topic.topic_id, topic_name, partitions: topic.partitions })
    });
    Assignment { topic_partitions: known.collect() }
}

impl ConsumerGroup {
    pub fn describe(&self, topics: &dyn Topics, settings: &Settings) -> DescribedGroup {
        let members = self.members.iter().map(|member| {
            let profile = &member.profile;
            Member {
                member_id: member.id.clone(),
                instance_id: profile.instance_id.clone(),
                rack_id: profile.rack_id.clone(),
                member_epoch: member.progress.epoch,
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                subscribed_topic_names: profile.subscription.names.clone(),
                subscribed_topic_regex: Some(profile.subscription.regex.clone()),
                assignment: named(BTreeSet::from_iter(member.progress.held()).into_iter(), topics),
                target_assignment: named(member.target.iter(), topics),
                member_type: profile.classic.is_none().into(),
            }
        });
        DescribedGroup {
            group_id: self.id.clone(),
            group_state: Str::from_static(self.state_name()),
            group_epoch: self.epoch,
            assignment_epoch: self.assignment_epoch,
            assignor_name: Str::from_static(self.assignor(settings).name()),
            members: members.collect(),
            ..Default::default()
        }
    }
}

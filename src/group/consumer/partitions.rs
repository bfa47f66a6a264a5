//! Sets of partitions, and the lists by topic in which messages and records carry them.

use std::collections::{BTreeMap, BTreeSet};

use crate::group::host::Topics;
use crate::protocol::Uuid;
use crate::protocol::consumer::TopicPartition;
use crate::protocol::consumer_group_heartbeat::TopicPartitions;

/// A topic's id and an index.
pub type Partition = (Uuid, i32);

/// A set of partitions, in order.
pub type Partitions = BTreeSet<Partition>;

/// Partitions, each with the epoch at which its member was given it.
pub type Held = BTreeMap<Partition, i32>;

/// The partitions must be in order.
pub fn by_topic<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> Vec<TopicPartitions> {
    let mut topics: Vec<TopicPartitions> = Vec::new();
    for &(topic_id, index) in partitions {
        match topics.last_mut().filter(|topic| topic.topic_id == topic_id) {
            Some(topic) => topic.partitions.push(index),
            None => topics.push(TopicPartitions { topic_id, partitions: vec![index] }),
        }
    }
    topics
}

pub fn flatten(topics: &[TopicPartitions]) -> Partitions {
    topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index))).collect()
}

/// The classic protocol's form, without topics that are gone.
pub fn to_named(held: &Held, topics: &dyn Topics) -> Vec<TopicPartition> {
    let named = |it: TopicPartitions| {
        Some(TopicPartition { topic: topics.name_of(it.topic_id)?, partitions: it.partitions })
    };
    by_topic(held.keys()).into_iter().filter_map(named).collect()
}

/// Leaves out what does not exist.
pub fn from_named(named: &[TopicPartition], topics: &dyn Topics) -> Partitions {
    let known = named.iter().filter_map(|it| Some((topics.find(&it.topic)?, &it.partitions)));
    let partitions = known.flat_map(|(info, indexes)| {
        let existing = indexes.iter().filter(move |&&index| info.has_partition(index));
        existing.map(move |&index| (info.id, index))
    });
    partitions.collect()
}

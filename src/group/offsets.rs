//! One group's committed offsets.

use super::budget::{Budget, Charge};
use super::map::{ENTRY_BYTES, Map, take};
use super::records::{OffsetCommitKey, OffsetCommitValue};
use crate::protocol::{Str, Uuid};

/// A group's committed offset in one partition.
#[derive(Clone, Debug, PartialEq)]
pub struct Committed {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: Str,
    pub commit_unix_ms: i64,
    /// Negative unless the commit set its own retention.
    pub expire_unix_ms: i64,
    /// Zero in the versions of Kafka's record that are read for `import`.
    topic_id: Uuid,
}

impl Committed {
    /// False if the offset belongs to another topic of the same name.
    pub fn is_for(&self, topic_id: Uuid) -> bool {
        self.topic_id == topic_id || self.topic_id == Uuid::ZERO
    }
}

/// One topic's committed offsets.
pub type Partitions = Map<i32, Committed>;

/// One group's committed offsets, by topic and partition.
pub struct Offsets {
    topics: Map<Str, Partitions>,
    charge: Charge,
}

/// The size of a topic's entry, with its map's sentinel node.
pub fn topic_bytes(topic: &str) -> usize {
    size_of::<(Str, Partitions, Committed)>() + 3 * ENTRY_BYTES + topic.len()
}

/// The size of an offset. It counts the key, so it also bounds the offset's record or tombstone.
pub fn offset_bytes(group_id: &str, topic: &str, metadata: &str) -> usize {
    size_of::<Committed>() + ENTRY_BYTES + group_id.len() + topic.len() + metadata.len()
}

impl Offsets {
    pub fn new(budget: &Budget) -> Self {
        Self { topics: Map::new(), charge: budget.charge() }
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.charge.bytes()
    }

    pub fn topic(&self, name: &str) -> Option<&Partitions> {
        self.topics.get(name)
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Str, &Partitions)> {
        self.topics.iter()
    }

    /// The keys of the offsets that `wanted` picks, given each one's topic.
    pub fn keys_where(
        &self,
        group_id: &Str,
        mut wanted: impl FnMut(&str, &Committed) -> bool,
    ) -> Vec<OffsetCommitKey> {
        let mut keys = Vec::new();
        for (topic, partitions) in &self.topics {
            for (&partition, _) in partitions.iter().filter(|(_, offset)| wanted(topic, offset)) {
                let (group, topic) = (group_id.clone(), topic.clone());
                keys.push(OffsetCommitKey { group, topic, partition });
            }
        }
        keys
    }

    pub fn set(&mut self, key: &OffsetCommitKey, value: &OffsetCommitValue) {
        let committed = Committed {
            offset: value.offset,
            leader_epoch: value.leader_epoch,
            metadata: value.metadata.detached(),
            commit_unix_ms: value.commit_timestamp,
            expire_unix_ms: value.expire_timestamp.max(value.legacy_expire_timestamp),
            topic_id: value.topic_id,
        };
        self.charge.add(offset_bytes(&key.group, &key.topic, &value.metadata));
        let Some(partitions) = self.topics.get_mut(&key.topic) else {
            self.charge.add(topic_bytes(&key.topic));
            self.topics.insert(key.topic.detached(), Map::from_iter([(key.partition, committed)]));
            return;
        };
        if let Some(old) = partitions.replace(key.partition, committed) {
            self.charge.subtract(offset_bytes(&key.group, &key.topic, &old.metadata));
        }
    }

    pub fn remove(&mut self, key: &OffsetCommitKey) {
        let Some(partitions) = self.topics.get_mut(&key.topic) else { return };
        let Some(old) = take(partitions, &key.partition) else { return };
        self.charge.subtract(offset_bytes(&key.group, &key.topic, &old.metadata));
        if partitions.is_empty() {
            take(&mut self.topics, &key.topic);
            self.charge.subtract(topic_bytes(&key.topic));
        }
        assert_eq!(self.is_empty(), self.bytes() == 0, "{} bytes are charged", self.bytes());
    }
}

//! Offsets that have been committed in transactions which have not ended.
//!
//! Whichever record of a partition is later in the log wins, whenever its transaction commits,
//! because that is the one that compaction keeps.

use std::collections::BTreeMap;

use super::budget::{Budget, Charge};
use super::map::ENTRY_BYTES;
use super::offsets::offset_bytes;
use super::records::{OffsetCommitKey, OffsetCommitValue};
use crate::protocol::{Str, Uuid};

struct Write {
    producer_id: i64,
    value: OffsetCommitValue,
    is_superseded: bool,
    _charge: Charge,
}

/// One group's offsets in open transactions, by topic and partition, oldest first.
#[derive(Default)]
pub struct PendingOffsets(BTreeMap<(Str, i32), Vec<Write>>);

/// The size of a pending offset, with its place among its producer's.
pub fn pending_bytes(group_id: &str, topic: &str, metadata: &str) -> usize {
    offset_bytes(group_id, topic, metadata) + size_of::<(Write, Str)>() + 2 * ENTRY_BYTES
}

impl PendingOffsets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, topic: &Str, partition: i32) -> bool {
        !self.is_empty() && self.0.contains_key(&(topic.clone(), partition))
    }

    /// The keys of the offsets that `wanted` picks, given each one's topic and its id.
    pub fn keys_where(
        &self,
        group_id: &Str,
        wanted: impl Fn(&str, Uuid) -> bool,
    ) -> Vec<OffsetCommitKey> {
        let picked = self
            .0
            .iter()
            .filter(|(key, writes)| writes.iter().any(|it| wanted(&key.0, it.value.topic_id)));
        let keys = picked.map(|((topic, partition), _)| OffsetCommitKey {
            group: group_id.clone(),
            topic: topic.clone(),
            partition: *partition,
        });
        keys.collect()
    }

    pub fn add(
        &mut self,
        producer_id: i64,
        key: &OffsetCommitKey,
        value: &OffsetCommitValue,
        budget: &Budget,
    ) {
        let mut charge = budget.charge();
        charge.set(pending_bytes(&key.group, &key.topic, &value.metadata));
        let value = OffsetCommitValue { metadata: value.metadata.detached(), ..*value };
        let writes = self.0.entry((key.topic.detached(), key.partition)).or_default();
        writes.retain(|write| write.producer_id != producer_id);
        writes.reserve_exact(1);
        writes.push(Write { producer_id, value, is_superseded: false, _charge: charge });
    }

    /// Takes note of an offset that has been committed outside any transaction.
    pub fn supersede(&mut self, key: &OffsetCommitKey) {
        let writes = self.0.get_mut(&(key.topic.clone(), key.partition));
        writes.into_iter().flatten().for_each(|write| write.is_superseded = true);
    }

    pub fn remove(&mut self, key: &OffsetCommitKey) {
        self.0.remove(&(key.topic.clone(), key.partition));
    }

    /// Drops a producer's offsets, and gives those that count from now on.
    pub fn end(&mut self, producer_id: i64, committed: bool) -> Vec<(Str, i32, OffsetCommitValue)> {
        let mut counted = Vec::new();
        self.0.retain(|(topic, partition), writes| {
            if let Some(index) = writes.iter().position(|write| write.producer_id == producer_id) {
                let Write { value, is_superseded, .. } = writes.remove(index);
                if committed && !is_superseded {
                    writes[..index].iter_mut().for_each(|earlier| earlier.is_superseded = true);
                    counted.push((topic.clone(), *partition, value));
                }
            }
            !writes.is_empty()
        });
        // An empty tree keeps its root, which is charged to nobody.
        if self.is_empty() {
            self.0.clear();
        }
        counted
    }
}

//! What a client knows of a topic from metadata.

use std::collections::BTreeMap;

use super::{ClientError, Result, check};
use crate::protocol::metadata::{MetadataResponsePartition, MetadataResponseTopic};
use crate::protocol::{ErrorCode, Str, Uuid};

/// A topic's partitions, with their leaders and replicas.
#[derive(Clone, Debug)]
pub struct Topic {
    pub name: Str,
    /// Zero from a broker that predates topic ids.
    pub id: Uuid,
    pub is_internal: bool,
    /// In the order of their indexes, and never empty.
    pub partitions: Vec<MetadataResponsePartition>,
}

impl Topic {
    pub(super) fn from_metadata(mut topic: MetadataResponseTopic) -> Result<Self> {
        let name = topic.name.unwrap_or_default();
        if topic.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
            return Err(ClientError::NoTopic(name.to_string()));
        }
        check(topic.error_code, None)?;
        if topic.partitions.is_empty() {
            check(ErrorCode::LEADER_NOT_AVAILABLE, None)?;
        }
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        let (id, is_internal, partitions) = (topic.topic_id, topic.is_internal, topic.partitions);
        Ok(Self { name, id, is_internal, partitions })
    }

    pub fn partition_count(&self) -> i32 {
        self.partitions.len() as i32
    }

    /// The one partition given, if the topic has it; or else all of them.
    pub fn select(&self, only: Option<i32>) -> Result<Vec<i32>> {
        match only {
            Some(index) => self.partition(index).map(|_| vec![index]),
            None => Ok((0..self.partition_count()).collect()),
        }
    }

    pub fn leader(&self, partition: i32) -> Result<i32> {
        let leader = self.partition(partition)?.leader_id;
        if leader < 0 {
            let message = format!("partition {partition} of {:?} has no leader", self.name);
            check(ErrorCode::LEADER_NOT_AVAILABLE, Some(&message))?;
        }
        Ok(leader)
    }

    /// The partitions that have a leader.
    pub fn led_partitions(&self) -> Vec<i32> {
        (0..self.partition_count()).filter(|&partition| self.leader(partition).is_ok()).collect()
    }

    /// Sorts partitions by the broker that leads them, keeping their order.
    pub fn by_leader(
        &self,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<BTreeMap<i32, Vec<i32>>> {
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            led.entry(self.leader(partition)?).or_default().push(partition);
        }
        Ok(led)
    }

    fn partition(&self, partition: i32) -> Result<&MetadataResponsePartition> {
        self.partitions.get(partition as usize).ok_or_else(|| ClientError::NoPartition {
            topic: self.name.to_string(),
            partition,
            last: self.partition_count() - 1,
        })
    }
}

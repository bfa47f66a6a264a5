//! The records of a request so far and the image that they lead to, so that each part of the
//! request is judged with the earlier parts in place.

use std::collections::BTreeMap;

use super::Context;
use super::partition_change::PartitionChangeBuilder;
use super::place::Drives;
use crate::config::Durability;
use crate::metadata::record::{PartitionChange, PartitionsChanged};
use crate::metadata::{Image, Partition, Record, Topic};
use crate::protocol::{ApiError, ErrorCode, Uuid};

/// Keeps a large fail-over from being one huge record.
const CHANGES_PER_RECORD_MAX: usize = 5000;

/// The records that a request has made so far, and the image with them applied.
pub(super) struct Draft {
    pub image: Image,
    pub records: Vec<Record>,
}

/// Changes to partitions that are no records yet.
pub(super) struct PartitionChanges<'a> {
    image: &'a Image,
    drives: Drives<'a>,
    changed: BTreeMap<Uuid, BTreeMap<i32, Partition>>,
}

impl Draft {
    pub fn new(image: &Image) -> Self {
        Self { image: image.clone(), records: Vec::new() }
    }

    pub fn push(&mut self, record: Record) -> Result<(), ApiError> {
        (self.image.apply(&record))
            .map_err(|error| ApiError::new(ErrorCode::UNKNOWN_SERVER_ERROR, error.to_string()))?;
        self.records.push(record);
        Ok(())
    }

    /// For a record that no request can make unfit.
    pub fn add(&mut self, record: Record) {
        self.push(record).expect("the controller's own record fits the image");
    }

    pub fn finish(self, validate_only: bool) -> Vec<Record> {
        if validate_only { Vec::new() } else { self.records }
    }

    /// Adds the records for the partitions that `edit` changes.
    pub fn edit<T>(
        &mut self,
        context: &Context<'_>,
        edit: impl FnOnce(&Image, &mut PartitionChanges<'_>) -> T,
    ) -> T {
        let image = &self.image;
        let mut edits = PartitionChanges {
            image,
            drives: Drives::new(image, context),
            changed: BTreeMap::new(),
        };
        let answer = edit(image, &mut edits);
        for (topic_id, changed) in edits.changed {
            let change = |(index, partition)| PartitionChange { index, partition };
            let mut changes = changed.into_iter().map(change).peekable();
            while changes.peek().is_some() {
                let changes = changes.by_ref().take(CHANGES_PER_RECORD_MAX).collect();
                self.add(Record::PartitionsChanged(PartitionsChanged { topic_id, changes }));
            }
        }
        answer
    }

    /// Gives `change` each partition that `chosen` picks.
    pub fn edit_each(
        &mut self,
        context: &Context<'_>,
        chosen: impl Fn(&Topic, &Partition) -> bool,
        mut change: impl FnMut(&mut PartitionChangeBuilder<'_, '_>),
    ) {
        self.edit(context, |image, edits| {
            for topic in image.topics() {
                let all = topic.partitions.iter().zip(0..);
                for (_, index) in all.filter(|(partition, _)| chosen(topic, partition)) {
                    edits.change(topic, index, &mut change);
                }
            }
        });
    }

    /// Adds records that may change topics' settings, and brings the partitions in line.
    pub fn reconfigure(&mut self, context: &Context<'_>, records: Vec<Record>) {
        if !records.is_empty() {
            // A topic that stops being relaxed must first have its unsynced replicas noted.
            let is_relaxed = |topic: &Topic, it: &Partition| {
                topic.config.durability == Durability::Relaxed && it.is_replicated()
            };
            self.edit_each(context, is_relaxed, |_| ());
            records.into_iter().for_each(|record| self.add(record));
            self.update_partitions(context);
        }
    }

    /// Brings every partition in line with its brokers' states and its topic's settings.
    pub fn update_partitions(&mut self, context: &Context<'_>) {
        let image = self.image.clone();
        let may_change = |_: &Topic, partition: &Partition| {
            partition.is_replicated()
                || partition.isr.is_empty()
                || !partition.transfers.is_empty()
                || image.serving(partition, partition.leader).is_none()
        };
        self.edit_each(context, may_change, |_| ());
    }
}

impl<'a> PartitionChanges<'a> {
    /// Runs `change` on a partition, if the topic has it, and then updates its leader and ISR.
    pub fn change<T>(
        &mut self,
        topic: &Topic,
        index: i32,
        change: impl FnOnce(&mut PartitionChangeBuilder<'_, 'a>) -> T,
    ) -> Option<T> {
        let earlier = self.changed.get(&topic.id).and_then(|changed| changed.get(&index));
        let old = earlier.or(topic.partition(index))?;
        let mut edit = PartitionChangeBuilder::new(self.image, topic, &mut self.drives, old);
        let answer = change(&mut edit);
        if let Some(new) = edit.finish(old) {
            self.changed.entry(topic.id).or_default().insert(index, new);
        }
        Some(answer)
    }
}

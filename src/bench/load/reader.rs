//! A consumer's partitions and its position in each. It checks each batch's CRC and each record's
//! stamp.

use anyhow::{Context as _, bail};
use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::checker::{Checker, Findings};
use super::context::Context;
use super::stamp::Stamp;
use super::tally::record;
use crate::io::Chunk;
use crate::protocol::ErrorCode;
use crate::protocol::fetch::PartitionData;
use crate::record::{BatchError, BatchHeader, Batches, Records, decompress};

const DECOMPRESSED_BYTES_MAX: usize = 256 << 20;

/// A partition gets a **place** when it is first assigned, and keeps it.
pub struct Reader {
    set: usize,
    places: FxHashMap<u32, usize>,
    /// The partition at each place, and the next offset to read there.
    positions: Vec<(u32, i64)>,
    assigned: Vec<usize>,
    /// The places that have moved since they were last taken for a commit. `None` outside a group.
    uncommitted: Option<FxHashSet<usize>>,
    /// How many of the assigned are short of [`Context::goal`].
    behind: usize,
    checker: Checker,
}

impl Reader {
    pub fn new(set: usize, commits: bool) -> Self {
        let (places, positions, assigned) = Default::default();
        let (uncommitted, checker) = (commits.then(FxHashSet::default), Checker::new(0));
        Self { set, places, positions, assigned, uncommitted, behind: 0, checker }
    }

    pub fn set(&self) -> usize {
        self.set
    }

    /// Replaces its partitions. Each comes with an offset before which nothing is to be read.
    pub fn assign(&mut self, partitions: impl Iterator<Item = (u32, i64)>, context: &Context<'_>) {
        self.assigned.clear();
        self.uncommitted.iter_mut().for_each(FxHashSet::clear);
        for (partition, offset) in partitions {
            let place = *self.places.entry(partition).or_insert_with(|| {
                self.positions.push((partition, context.plan.from[self.set][partition as usize]));
                self.checker.add_streams(context.plan.stamped_producers() as usize);
                self.positions.len() - 1
            });
            self.positions[place].1 = self.positions[place].1.max(offset);
            self.assigned.push(place);
        }
        self.aim(context);
    }

    pub fn assigned(&self) -> &[usize] {
        &self.assigned
    }

    /// The partition at a place, and the next offset to read there.
    pub fn position(&self, place: usize) -> (u32, i64) {
        self.positions[place]
    }

    pub fn place(&self, name: &str, index: i32, context: &Context<'_>) -> anyhow::Result<usize> {
        let partition = context.plan.set(self.set).find(name, index);
        (partition.and_then(|partition| self.places.get(&partition).copied()))
            .with_context(|| format!("the broker sent partition {index}, which was not asked for"))
    }

    pub fn has_uncommitted(&self) -> bool {
        self.uncommitted.as_ref().is_some_and(|places| !places.is_empty())
    }

    /// In the order of the partitions.
    pub fn take_uncommitted(&mut self) -> Vec<(u32, i64)> {
        let places = self.uncommitted.iter_mut().flat_map(|places| places.drain());
        let mut positions = Vec::from_iter(places.map(|place| self.positions[place]));
        positions.sort_unstable();
        positions
    }

    /// A commit has failed.
    pub fn doubt_commits(&mut self) {
        self.uncommitted.iter_mut().for_each(|places| places.extend(&self.assigned));
    }

    pub fn findings(&self) -> Findings {
        self.checker.findings
    }

    /// Takes note of a new [`Context::goal`].
    pub fn aim(&mut self, context: &Context<'_>) {
        self.behind = self.assigned.iter().filter(|&&it| self.is_short(it, context)).count();
    }

    pub fn is_behind(&self) -> bool {
        self.behind > 0
    }

    fn is_short(&self, place: usize, context: &Context<'_>) -> bool {
        let (partition, position) = self.positions[place];
        context.goal.is_some_and(|goal| position < goal[self.set][partition as usize])
    }

    pub fn unreadable(&self, place: usize, from: i64) -> String {
        format!("partition {} is damaged at or after offset {from}", self.positions[place].0)
    }

    /// Moves a position past the whole batches fetched. Gives false if the partition has an error.
    pub fn pass(
        &mut self,
        place: usize,
        data: &PartitionData,
        context: &Context<'_>,
    ) -> anyhow::Result<bool> {
        let (partition, from) = self.positions[place];
        let mut position = from;
        let is_out_of_range = data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE;
        if is_out_of_range {
            let start = context.log_start(self.set, partition, data.log_start_offset)?;
            if start <= position {
                bail!("partition {partition} no longer reaches offset {position}");
            }
            self.checker.findings.expired += (start - position) as u64;
            position = start;
        }
        if let Some(Chunk::Memory(bytes)) = data.records.0.first() {
            let mut rest = &bytes[..];
            loop {
                let header = match BatchHeader::parse(rest) {
                    Err(BatchError::Truncated { .. }) => break,
                    header => header.with_context(|| self.unreadable(place, position))?,
                };
                let Some(_) = rest.split_off(..header.size()) else { break };
                position = position.max(header.next_offset().0);
            }
        }
        let was_short = self.is_short(place, context);
        self.positions[place].1 = position;
        self.behind -= usize::from(was_short && !self.is_short(place, context));
        if let Some(uncommitted) = self.uncommitted.as_mut().filter(|_| position != from) {
            uncommitted.insert(place);
        }
        Ok(data.error_code.is_ok() || is_out_of_range)
    }

    /// Checks and counts the records from `from` on.
    pub fn check(
        &mut self,
        place: usize,
        from: i64,
        bytes: Bytes,
        context: &mut Context<'_>,
    ) -> Result<(), BatchError> {
        let plan = context.plan;
        let producers = plan.stamped_producers();
        let (mut count, mut value_bytes) = (0, 0);
        for batch in Batches::new(bytes) {
            let batch = batch?;
            if batch.header.is_control() {
                continue;
            }
            let plain = decompress(&batch, DECOMPRESSED_BYTES_MAX)?;
            for read in Records::new(&batch.header, &plain) {
                let read = read?;
                if read.offset.0 < from {
                    continue;
                }
                let value = read.value.unwrap_or_default();
                count += 1;
                value_bytes += value.len() as u64;
                let is_ours = |stamp: &Stamp| stamp.run == plan.run && stamp.producer < producers;
                let Some(stamp) = Stamp::read(value).filter(is_ours) else { continue };
                self.checker
                    .observe(place * producers as usize + stamp.producer as usize, stamp.sequence);
                // The backlog's times are on another clock.
                if stamp.producer >= plan.first_producer {
                    let latencies = &mut context.tally.latencies;
                    record(&mut latencies.end_to_end, stamp.scheduled_ns, context.now_ns, 1);
                }
            }
        }
        context.tally.records_consumed += count;
        context.tally.bytes_consumed += value_bytes;
        Ok(())
    }
}

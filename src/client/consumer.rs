//! A consumer of one topic, alone or in a group. It commits only what its caller has marked done.

use std::time::{Duration, Instant};

use super::fetcher::Fetcher;
use super::membership::Membership;
use super::{Cluster, Fetched, Interrupt, Isolation, Offsets, Position, Result, Topic};

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const METADATA_INTERVAL: Duration = Duration::from_secs(2);

/// What a consumer's poll has brought.
pub enum Event {
    Batch(Fetched),
    /// The partition does not hold offset `from`, so reading goes on at `to`.
    Reset {
        partition: i32,
        from: i64,
        to: i64,
    },
    Idle,
}

/// Reads one topic, alone or as a member of a group.
pub struct Consumer {
    cluster: Cluster,
    fetcher: Fetcher,
    start: Position,
    /// Partitions past this count came later, so all their records are new.
    initial_partition_count: i32,
    follows_new_partitions: bool,
    membership: Option<Membership>,
    uncommitted: Offsets,
    committed_at: Instant,
    refreshed_at: Instant,
}

impl Consumer {
    /// Reads one partition, or all, from `start`.
    pub fn assigned(
        mut cluster: Cluster,
        topic: &Topic,
        partition: Option<i32>,
        start: Position,
        isolation: Isolation,
    ) -> Result<Self> {
        let positions =
            cluster.offsets().find(&topic.name, &topic.select(partition)?, start, isolation)?;
        let mut consumer = Self::new(cluster, topic, start, isolation);
        consumer.fetcher.positions = positions;
        consumer.follows_new_partitions = partition.is_none();
        Ok(consumer)
    }

    /// Reads its share of a group's partitions, from `start` where the group has no commit.
    pub fn in_group(
        cluster: Cluster,
        topic: &Topic,
        group: &str,
        start: Position,
        isolation: Isolation,
    ) -> Self {
        let membership = Some(Membership::new(group, topic.name.clone()));
        Self { membership, ..Self::new(cluster, topic, start, isolation) }
    }

    fn new(cluster: Cluster, topic: &Topic, start: Position, isolation: Isolation) -> Self {
        Self {
            cluster,
            fetcher: Fetcher::new(topic.name.clone(), isolation, Offsets::new()),
            start,
            initial_partition_count: topic.partition_count(),
            follows_new_partitions: false,
            membership: None,
            uncommitted: Offsets::new(),
            committed_at: Instant::now(),
            refreshed_at: Instant::now(),
        }
    }

    pub fn set_interrupt(&mut self, interrupt: Interrupt) {
        self.cluster.set_interrupt(interrupt);
    }

    /// Returns within a fraction of a second, unless the group is rebalancing or a broker is away.
    pub fn poll(&mut self) -> Result<Event> {
        self.cluster.check_interrupt()?;
        if self.refreshed_at.elapsed() >= METADATA_INTERVAL {
            self.find_new_partitions()?;
        }
        if self.committed_at.elapsed() >= COMMIT_INTERVAL {
            self.commit()?;
        }
        if self.membership.as_ref().is_some_and(Membership::must_join) {
            self.rebalance()?;
        }
        if let Some(batch) = self.fetcher.pop()? {
            return Ok(Event::Batch(batch));
        }
        if let Some(partition) = self.fetcher.out_of_range.pop() {
            return self.reset(partition);
        }
        self.fetcher.fetch(&mut self.cluster)?;
        Ok(self.fetcher.pop()?.map_or(Event::Idle, Event::Batch))
    }

    /// Says that the partition's records before `next_offset` need never be read again.
    pub fn mark_done(&mut self, partition: i32, next_offset: i64) {
        self.uncommitted.insert(partition, next_offset);
    }

    /// Commits and leaves the group, even after an interrupt. Returns false if the group had moved
    /// on and refused the commit, so that some records will be read again.
    pub fn close(mut self) -> Result<bool> {
        self.cluster.set_interrupt(Interrupt::default());
        let committed = self.commit();
        if let Some(membership) = self.membership {
            membership.leave(&mut self.cluster);
        }
        committed
    }

    fn commit(&mut self) -> Result<bool> {
        self.committed_at = Instant::now();
        let accepted = match &mut self.membership {
            Some(membership) if !self.uncommitted.is_empty() => {
                membership.commit(&mut self.cluster, &self.uncommitted)?
            }
            _ => true,
        };
        self.uncommitted.clear();
        Ok(accepted)
    }

    fn rebalance(&mut self) -> Result<()> {
        self.commit()?;
        let Some(membership) = &mut self.membership else { return Ok(()) };
        let (topic, isolation) = (self.fetcher.topic.clone(), self.fetcher.isolation);
        let mut partitions = membership.join(&mut self.cluster)?;
        let mut positions =
            self.cluster.groups().committed(&membership.group)?.remove(&topic).unwrap_or_default();
        positions.retain(|partition, _| partitions.contains(partition));
        partitions.retain(|partition| !positions.contains_key(partition));
        // The leader may know of partitions that the cached view lacks.
        self.cluster.topic(&topic)?;
        // Starting points are committed too, or a later start from the end would skip records.
        self.uncommitted = self.starting_offsets(&partitions)?;
        positions.extend(&self.uncommitted);
        self.fetcher = Fetcher::new(topic, isolation, positions);
        self.commit().map(drop)
    }

    fn starting_offsets(&mut self, partitions: &[i32]) -> Result<Offsets> {
        let (old, new): (Vec<i32>, Vec<i32>) =
            partitions.iter().partition(|&&index| index < self.initial_partition_count);
        let mut offsets = self.locate(&old, self.start)?;
        offsets.extend(self.locate(&new, Position::Start)?);
        Ok(offsets)
    }

    fn locate(&mut self, partitions: &[i32], position: Position) -> Result<Offsets> {
        self.cluster.offsets().find(
            &self.fetcher.topic,
            partitions,
            position,
            self.fetcher.isolation,
        )
    }

    fn find_new_partitions(&mut self) -> Result<()> {
        self.refreshed_at = Instant::now();
        let count = self.cluster.topic(&self.fetcher.topic)?.partition_count();
        if let Some(membership) = &mut self.membership {
            membership.watch_partitions(&mut self.cluster)?;
        } else if self.follows_new_partitions {
            let new: Vec<i32> = (self.fetcher.positions.len() as i32..count).collect();
            let offsets = self.locate(&new, Position::Start)?;
            self.fetcher.positions.extend(offsets);
        }
        Ok(())
    }

    /// Behind the start, the oldest record left loses least. Past the end, the log has been cut
    /// or replaced, and the consumer starts over.
    fn reset(&mut self, partition: i32) -> Result<Event> {
        let from = self.fetcher.positions[&partition];
        let mut to = self.locate(&[partition], Position::Start)?[&partition];
        if from > to && !matches!(self.start, Position::Offset(_)) {
            to = self.locate(&[partition], self.start)?[&partition];
        }
        self.fetcher.positions.insert(partition, to);
        self.mark_done(partition, to);
        Ok(Event::Reset { partition, from, to })
    }
}

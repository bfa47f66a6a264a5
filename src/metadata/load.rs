//! How many replicas each drive and each core has, and the choice of a drive for the next one.

use rustc_hash::FxHashMap;

use super::{Broker, Partition};
use crate::protocol::Uuid;

/// Replica counts by data directory and core.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Load {
    /// The core count of each directory's broker.
    cores: FxHashMap<Uuid, u32>,
    by_directory: FxHashMap<Uuid, usize>,
    by_pair: FxHashMap<(Uuid, u32), usize>,
}

impl Load {
    /// A load of nothing.
    pub fn on<'a>(brokers: impl Iterator<Item = &'a Broker>) -> Self {
        let cores = brokers.flat_map(|broker| {
            broker.directories.iter().map(|directory| (directory.id, broker.cores.max(1)))
        });
        Self { cores: cores.collect(), ..Self::default() }
    }

    /// Whether the counts still hold with this registration.
    pub fn suits(&self, broker: &Broker) -> bool {
        broker.directories.iter().all(|known| self.cores.get(&known.id) == Some(&broker.cores))
    }

    pub fn add(&mut self, partition: &Partition) {
        partition.directories.iter().for_each(|directory| self.add_one(*directory, partition.slot));
    }

    pub fn add_one(&mut self, directory: Uuid, slot: u32) {
        *self.by_directory.entry(directory).or_default() += 1;
        *self.by_pair.entry(self.pair(directory, slot)).or_default() += 1;
    }

    pub fn remove(&mut self, partition: &Partition) {
        for &directory in &partition.directories {
            *self.by_directory.entry(directory).or_default() -= 1;
            *self.by_pair.entry(self.pair(directory, partition.slot)).or_default() -= 1;
        }
    }

    pub fn on_directory(&self, directory: Uuid) -> usize {
        self.by_directory.get(&directory).copied().unwrap_or(0)
    }

    /// The directory for the replica in `slot`, of a topic that will have `count` replicas on the
    /// broker and whose own load so far is `topic`.
    ///
    /// One topic is often all of the traffic, so its spread comes first: a drive takes only its
    /// share of the topic. Among those with room, the emptiest for this core wins.
    pub fn choose(&self, topic: &Self, count: usize, slot: u32, online: &[Uuid]) -> Option<Uuid> {
        let (share, left_over) = (count.checked_div(online.len())?, count % online.len());
        let above_share = online.iter().filter(|&&id| topic.on_directory(id) > share).count();
        let limit = share + usize::from(above_share < left_over);
        online.iter().copied().min_by_key(|&id| {
            let full = topic.on_directory(id) >= limit;
            (full, topic.on_pair(id, slot), self.on_pair(id, slot), self.on_directory(id))
        })
    }

    fn on_pair(&self, directory: Uuid, slot: u32) -> usize {
        self.by_pair.get(&self.pair(directory, slot)).copied().unwrap_or(0)
    }

    fn pair(&self, directory: Uuid, slot: u32) -> (Uuid, u32) {
        (directory, slot % self.cores.get(&directory).unwrap_or(&1))
    }
}

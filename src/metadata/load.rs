//! How many partitions each drive and each core has, and the choice of a drive for the next one.

use rustc_hash::FxHashMap;

use super::Partition;
use crate::protocol::Uuid;

/// Partition counts by data directory and core, for one core count.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Load {
    cores: u32,
    by_directory: FxHashMap<Uuid, usize>,
    by_pair: FxHashMap<(Uuid, u32), usize>,
}

impl Load {
    pub fn new(cores: u32) -> Self {
        Self {
            cores: cores.max(1),
            by_directory: FxHashMap::default(),
            by_pair: FxHashMap::default(),
        }
    }

    pub fn cores(&self) -> u32 {
        self.cores
    }

    pub fn add(&mut self, partitions: &[Partition]) {
        for partition in partitions {
            *self.by_directory.entry(partition.directory).or_default() += 1;
            *self.by_pair.entry(self.pair(partition.directory, partition.slot)).or_default() += 1;
        }
    }

    pub fn remove(&mut self, partitions: &[Partition]) {
        for partition in partitions {
            *self.by_directory.entry(partition.directory).or_default() -= 1;
            *self.by_pair.entry(self.pair(partition.directory, partition.slot)).or_default() -= 1;
        }
    }

    pub fn on_directory(&self, directory: Uuid) -> usize {
        self.by_directory.get(&directory).copied().unwrap_or(0)
    }

    /// The directory for the partition in `slot`, of a topic that will have `count` partitions and
    /// whose own load so far is `topic`.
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
        (directory, slot % self.cores)
    }
}

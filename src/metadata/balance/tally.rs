//! A cluster in the planner's terms, and the running sums of what each node has.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Indexes into [`Cluster::nodes`]. The first is the preferred leader.
pub type Replicas = SmallVec<[u16; 4]>;

/// The rack of every node that has none.
pub const NO_RACK: u16 = u16::MAX;

/// All that a plan for the nodes depends on.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub partitions: Vec<Placement>,
    /// Traffic that differs by less than this many bytes a second counts as even.
    pub rate_floor: u64,
}

/// One broker.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub rack: u16,
    pub state: NodeState,
    /// What its replicas take, and what is free.
    pub capacity_bytes: u64,
}

/// What a plan may do with a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    Open,
    /// It keeps what it has, and gets nothing.
    Closed,
    /// Its replicas are to be rebuilt elsewhere.
    Lost,
}

/// One partition, where it will be when any move under way has ended.
#[derive(Clone, Debug)]
pub struct Placement {
    pub topic: u32,
    pub replicas: Replicas,
    pub mobility: Mobility,
    /// A replica that is out of sync, and may be replaced even if the partition is fixed.
    pub stalled: Option<u16>,
    pub bytes: u64,
    pub write_rate: u64,
    pub read_rate: u64,
}

/// What a plan may do with a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mobility {
    Free,
    /// It is pinned or moving, so only its lost replicas are replaced.
    Fixed,
    /// It has no leader to copy from.
    Offline,
}

impl Placement {
    /// What a leader does beyond a follower: it sends the records on, and serves consumers.
    pub(super) fn leader_rate(&self) -> u64 {
        self.write_rate + self.read_rate
    }

    /// The traffic of the replica at this position.
    pub(super) fn rate_at(&self, position: usize) -> u64 {
        self.write_rate + if position == 0 { self.leader_rate() } else { 0 }
    }
}

/// What there is to count on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Replica,
    Leader,
}

/// One node's sums.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub bytes: u64,
    pub rate: u64,
    counts: [usize; 2],
}

/// The placements as they would be after the moves so far.
pub(super) struct Tally {
    partitions: Vec<Placement>,
    sums: Vec<Sums>,
    by_topic: FxHashMap<(u32, u16), [i32; 2]>,
}

impl Tally {
    pub fn new(cluster: &Cluster) -> Self {
        let (partitions, sums) =
            (cluster.partitions.clone(), vec![Sums::default(); cluster.nodes.len()]);
        let mut tally = Self { partitions, sums, by_topic: FxHashMap::default() };
        (0..cluster.partitions.len()).for_each(|index| tally.count(index, 1));
        tally
    }

    pub fn partitions(&self) -> &[Placement] {
        &self.partitions
    }

    pub fn of(&self, node: u16) -> Sums {
        self.sums[usize::from(node)]
    }

    pub fn count_of(&self, node: u16, role: Role) -> usize {
        self.of(node).counts[role as usize]
    }

    /// The same for one topic.
    pub fn topic_count(&self, topic: u32, node: u16, role: Role) -> i32 {
        self.by_topic.get(&(topic, node)).map_or(0, |counts| counts[role as usize])
    }

    /// Gives `from`'s place among a partition's replicas to `to`. If that is a replica too, they swap.
    pub fn exchange(&mut self, index: usize, from: u16, to: u16) {
        self.count(index, -1);
        for node in &mut self.partitions[index].replicas {
            *node =
                [(from, to), (to, from)].iter().find(|it| it.0 == *node).map_or(*node, |it| it.1);
        }
        self.count(index, 1);
    }

    fn count(&mut self, index: usize, sign: i32) {
        let partition = &self.partitions[index];
        let add = |sum: u64, amount: u64| if sign > 0 { sum + amount } else { sum - amount };
        for (position, node) in partition.replicas.iter().enumerate() {
            let sums = &mut self.sums[usize::from(*node)];
            sums.bytes = add(sums.bytes, partition.bytes);
            sums.rate = add(sums.rate, partition.rate_at(position));
            let in_topic = self.by_topic.entry((partition.topic, *node)).or_default();
            let roles = if position == 0 { 2 } else { 1 };
            for (count, in_topic) in sums.counts.iter_mut().zip(in_topic).take(roles) {
                (*count, *in_topic) = (count.wrapping_add_signed(sign as isize), *in_topic + sign);
            }
        }
    }
}

//! Makes the plan for a cluster, from its metadata and what its nodes have measured.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Reason;
use super::local::{Resident, spread};
use super::nodes::plan_nodes;
use super::tally::{Cluster, Mobility, NO_RACK, Node, NodeState, Placement};
use crate::metadata::{Broker, Directory, Image, Partition, Topic};
use crate::protocol::balance::{NodeLoad, Plan, PlannedDrive, PlannedMove};
use crate::protocol::{Nodes, Str, Uuid};

/// What the controller knows beside the metadata.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observations {
    /// Of the nodes that have answered.
    pub loads: BTreeMap<i32, NodeLoad>,
    /// The nodes that have been away for `balance.node.timeout.ms`.
    pub lost: BTreeSet<i32>,
    /// Whether the same nodes have been running, with no trouble, for long enough.
    pub is_settled: bool,
}

/// Why only lost and stalled replicas should be moved, if the metadata shows a reason. A partition
/// whose nodes are all away is none, since it may never come back.
pub fn trouble(image: &Image) -> Option<String> {
    if image.shared_settings().is_none_or(|it| it.is_forming()) {
        return Some("the cluster is forming, or being upgraded".into());
    }
    let is_running = |node: &i32| image.broker(*node).is_some_and(|it| it.is_active());
    let all = || image.topics().flat_map(|topic| &topic.partitions);
    let partitions = || all().filter(|it| it.leader >= 0 || it.replicas.iter().any(is_running));
    let mut away = image.brokers().filter(|it| !it.is_active()).map(|it| it.node_id);
    if let Some(node) = away.find(|node| partitions().any(|it| it.replicas.contains(node))) {
        return Some(format!("node {node} is down"));
    }
    let lacking = partitions().filter(|it| it.leader < 0 || it.is_under_replicated()).count();
    (lacking > 0).then(|| format!("partitions that lack replicas: {lacking}"))
}

/// The moves that would balance the cluster. While it has trouble, they cost no copy that is in sync.
pub fn plan(image: &Image, observed: &Observations) -> Plan {
    let survey = Survey::new(image, observed);
    let silent = survey
        .brokers
        .iter()
        .find(|it| it.is_active() && !observed.loads.contains_key(&it.node_id));
    let is_awaited = |node: &i32| {
        !observed.lost.contains(node)
            && survey.partitions.iter().any(|it| it.placed.replicas.contains(node))
    };
    let away =
        survey.brokers.iter().filter(|it| !it.is_active()).map(|it| it.node_id).find(is_awaited);
    let trouble = trouble(image).or(away.map(|node| format!("node {node} is down")));
    let is_healthy = trouble.is_none();
    let obstacle = trouble
        .or(silent.map(|it| format!("node {} has not reported its load", it.node_id)))
        .or((!observed.is_settled).then(|| "the cluster has only just settled".to_owned()));
    let mut moves = survey.between_nodes(!is_healthy);
    if is_healthy {
        let taken = moves.iter().map(|it| (it.topic_id, it.partition)).collect();
        moves
            .extend(survey.brokers.iter().flat_map(|broker| survey.between_drives(broker, &taken)));
    }
    let (moving, moving_bytes) = survey.under_way();
    Plan {
        metadata_version: image.version(),
        obstacle: obstacle.unwrap_or_default().into(),
        moves,
        moving,
        moving_bytes,
        pinned: survey.partitions.iter().filter(|it| it.placed.is_pinned).count() as u64,
        ..Plan::default()
    }
}

/// One partition and its load.
struct Surveyed<'a> {
    topic: &'a Topic,
    topic_number: u32,
    index: i32,
    placed: &'a Partition,
    bytes: u64,
    write_rate: u64,
    read_rate: u64,
    /// What its copies that are still being filled have so far.
    arrived_bytes: u64,
}

impl Surveyed<'_> {
    fn target(&self) -> Nodes {
        self.placed
            .replicas
            .iter()
            .copied()
            .filter(|it| !self.placed.removing.contains(it))
            .collect()
    }

    fn is_free(&self) -> bool {
        !self.placed.is_pinned && !self.placed.is_moving() && self.placed.transfers.is_empty()
    }

    fn stalled(&self) -> Option<i32> {
        let Partition { replicas, isr, leader, .. } = self.placed;
        replicas.iter().copied().find(|it| !isr.contains(it) && *leader >= 0 && self.is_free())
    }

    fn to_move(&self, to: Nodes, drive: Option<PlannedDrive>, reason: Reason) -> PlannedMove {
        let from = self.target();
        let copies = to.iter().filter(|it| !from.contains(it)).count() + drive.iter().count();
        let (topic, topic_id, partition) = (self.topic.name.clone(), self.topic.id, self.index);
        let (bytes, reason) = (self.bytes * copies as u64, Str::from_static(reason.name()));
        PlannedMove { topic, topic_id, partition, from, to, drive, bytes, reason }
    }
}

struct Survey<'a> {
    observed: &'a Observations,
    brokers: Vec<&'a Broker>,
    partitions: Vec<Surveyed<'a>>,
    rate_floor: u64,
}

impl<'a> Survey<'a> {
    fn new(image: &'a Image, observed: &'a Observations) -> Self {
        let (mut partitions, mut firsts) =
            (Vec::with_capacity(image.partition_count()), FxHashMap::default());
        for (topic, topic_number) in image.topics().zip(0..) {
            firsts.insert(topic.id, (partitions.len(), topic.partitions.len()));
            partitions.extend(topic.partitions.iter().zip(0..).map(|(placed, index)| {
                let (bytes, write_rate, read_rate, arrived_bytes) = Default::default();
                Surveyed {
                    topic,
                    topic_number,
                    index,
                    placed,
                    bytes,
                    write_rate,
                    read_rate,
                    arrived_bytes,
                }
            }));
        }
        for (node, drive) in
            observed.loads.iter().flat_map(|(node, it)| it.drives.iter().map(move |it| (*node, it)))
        {
            for load in &drive.replicas {
                let Some(&(first, count)) = firsts.get(&load.topic_id) else { continue };
                let Some(it) = partitions[first..first + count].get_mut(load.partition as usize)
                else {
                    continue;
                };
                if it.placed.adding.contains(&node)
                    || it.placed.destination_on(node) == Some(drive.id)
                {
                    it.arrived_bytes += load.bytes;
                }
                (it.bytes, it.write_rate) =
                    (it.bytes.max(load.bytes), it.write_rate.max(load.write_rate));
                it.read_rate += load.read_rate;
            }
        }
        let brokers = image.brokers().filter(|it| !it.is_controller_only()).collect();
        let rate_floor = image.effective_settings().settings().balance_rate_floor;
        Self { observed, brokers, partitions, rate_floor }
    }

    /// What a working drive's replicas take, and what may be added.
    fn capacity(&self, broker: &Broker, id: Uuid) -> Option<u64> {
        let drive =
            self.observed.loads.get(&broker.node_id)?.drives.iter().find(|it| it.id == id)?;
        let is_open = broker.directories.iter().any(|it| it.id == id && !it.cordoned);
        let used: u64 = drive.replicas.iter().map(|it| it.bytes).sum();
        Some(used + if is_open { drive.free_bytes } else { 0 })
    }

    fn node(&self, broker: &Broker) -> Node {
        let first = self.brokers.iter().position(|it| it.rack.is_some() && it.rack == broker.rack);
        let rack = first.map_or(NO_RACK, |it| it as u16);
        let is_heard = broker.is_active() && self.observed.loads.contains_key(&broker.node_id);
        let state = match () {
            () if is_heard && broker.is_open() => NodeState::Open,
            () if !broker.is_active() && self.observed.lost.contains(&broker.node_id) => {
                NodeState::Lost
            }
            () => NodeState::Closed,
        };
        let capacities = broker.directories.iter().filter_map(|it| self.capacity(broker, it.id));
        Node { rack, state, capacity_bytes: capacities.sum() }
    }

    fn between_nodes(&self, only_lost: bool) -> Vec<PlannedMove> {
        let number = |node: &i32| self.brokers.binary_search_by_key(node, |it| it.node_id).ok();
        let place = |it: &Surveyed<'_>| Placement {
            topic: it.topic_number,
            replicas: it.target().iter().filter_map(number).map(|number| number as u16).collect(),
            mobility: match () {
                () if it.placed.leader < 0 => Mobility::Offline,
                () if only_lost || !it.is_free() => Mobility::Fixed,
                () => Mobility::Free,
            },
            stalled: it.stalled().as_ref().and_then(number).map(|number| number as u16),
            bytes: it.bytes,
            write_rate: it.write_rate,
            read_rate: it.read_rate,
        };
        let cluster = Cluster {
            nodes: self.brokers.iter().map(|broker| self.node(broker)).collect(),
            partitions: self.partitions.iter().map(place).collect(),
            rate_floor: self.rate_floor,
        };
        let moves = plan_nodes(&cluster).into_iter().map(|it| {
            let to = it.replicas.iter().map(|node| self.brokers[usize::from(*node)].node_id);
            self.partitions[it.index].to_move(to.collect(), None, it.reason)
        });
        moves.collect()
    }

    /// The partitions that are `taken` have a move already.
    fn between_drives(&self, broker: &Broker, taken: &BTreeSet<(Uuid, i32)>) -> Vec<PlannedMove> {
        let (node_id, drives) = (broker.node_id, &broker.directories);
        let capacity =
            |it: &Directory| self.capacity(broker, it.id).filter(|_| it.online && !it.cordoned);
        let capacities: Vec<_> = drives.iter().map(capacity).collect();
        if capacities.iter().flatten().count() < 2 || broker.cordoned {
            return Vec::new();
        }
        let here = self.partitions.iter().filter_map(|it| {
            let home = it.placed.destination_on(node_id).or(it.placed.directory_on(node_id))?;
            let place = drives.iter().position(|drive| drive.id == home)?;
            let is_movable = it.is_free() && !taken.contains(&(it.topic.id, it.index));
            // Most reads come from memory.
            Some((it, Resident { place, bytes: it.bytes, rate: it.write_rate, is_movable }))
        });
        let (partitions, residents): (Vec<_>, Vec<_>) = here.unzip();
        let moves = spread(&capacities, &residents, self.rate_floor).into_iter().map(
            |(index, to, reason)| {
                let drive =
                    PlannedDrive { node_id, id: drives[to].id, path: drives[to].path.clone() };
                partitions[index].to_move(partitions[index].target(), Some(drive), reason)
            },
        );
        moves.collect()
    }

    /// How many partitions are moving, and how much they have yet to copy.
    fn under_way(&self) -> (u64, u64) {
        let moving = self
            .partitions
            .iter()
            .filter(|it| it.placed.is_moving() || !it.placed.transfers.is_empty());
        moving.fold((0, 0), |(count, bytes), it| {
            let copies = (it.placed.adding.len() + it.placed.transfers.len()) as u64;
            (count + 1, bytes + (it.bytes * copies).saturating_sub(it.arrived_bytes))
        })
    }
}

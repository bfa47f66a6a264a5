//! `corelog cluster drain`. It plans afresh from what the cluster says each time, so it can be
//! interrupted and run again.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::client::{Cluster, Cordon, Move, NodeInfo};

/// A replica takes room on two nodes while it moves, so only so many move at once.
const MOVES_AT_ONCE: usize = 256;
const POLL: Duration = Duration::from_millis(250);

pub fn drain(cluster: &mut Cluster, node: i32, reduce: bool) -> Result<()> {
    // A drain that cannot finish is refused before it has changed anything.
    plan(cluster, node, reduce)?;
    cluster.broker_configs().set_cordon(node, &Cordon::Node)?;
    let mut shown = 0;
    loop {
        let (waiting, moving) = plan(cluster, node, reduce)?;
        let left = waiting.len() + moving;
        if left == 0 {
            return Ok(());
        }
        if std::mem::replace(&mut shown, left) != left {
            let _ = writeln!(std::io::stderr(), "replicas left on node {node}: {left}");
        }
        match waiting.len().min(MOVES_AT_ONCE.saturating_sub(moving)) {
            0 => std::thread::sleep(POLL),
            count => cluster.reassignments().start(&waiting[..count])?,
        }
    }
}

/// The moves that have yet to be started, and how many are under way.
fn plan(cluster: &mut Cluster, node: i32, reduce: bool) -> Result<(Vec<Move>, usize)> {
    let (_, nodes) = cluster.nodes().list()?;
    ensure!(
        nodes.iter().any(|it| it.id == node),
        "there is no node {node}; see `corelog cluster status`"
    );
    // Another broker might still show a finished move as under way.
    let (moves, topics) = (cluster.reassignments().list()?, cluster.topics().list_at_controller()?);
    let mut load = BTreeMap::new();
    for other in nodes.iter().filter(|it| it.is_active && it.id != node) {
        if cluster.drives().list(other.id)?.iter().any(|it| it.is_online && !it.is_cordoned) {
            load.insert(other.id, 0);
        }
    }
    let (mut waiting, mut moving) = (Vec::new(), 0);
    let is_running = |id: &i32| nodes.iter().any(|it| it.id == *id && it.is_active);
    for (topic, partition) in
        topics.iter().flat_map(|it| it.partitions.iter().map(|each| (&it.name, each)))
    {
        let replicas = moves
            .get(&(topic.clone(), partition.partition_index))
            .unwrap_or(&partition.replica_nodes);
        replicas.iter().for_each(|id| _ = load.entry(*id).and_modify(|count| *count += 1));
        ensure!(
            partition.replica_nodes.iter().any(is_running)
                || !partition.replica_nodes.contains(&node),
            "no running node has {topic}-{} to copy it from; start one that has, or delete the topic",
            partition.partition_index
        );
        if replicas.contains(&node) {
            waiting.push(Move {
                topic: topic.clone(),
                partition: partition.partition_index,
                replicas: replicas.clone(),
            });
        } else if partition.replica_nodes.contains(&node) {
            moving += 1;
        }
    }
    for Move { topic, partition, replicas } in &mut waiting {
        match choose(&nodes, &mut load, replicas, node) {
            Some(heir) => replicas.iter_mut().filter(|id| **id == node).for_each(|id| *id = heir),
            None if reduce && replicas.len() > 1 => replicas.retain(|id| *id != node),
            None if replicas.len() > 1 => {
                bail!(
                    "no other running node can take its replica of {topic}-{partition}; add a node, or give --reduce"
                )
            }
            None => bail!("no other running node can take {topic}-{partition}; add a node"),
        }
    }
    Ok((waiting, moving))
}

/// The emptiest node among those in the racks that have fewest of the other replicas.
fn choose(
    nodes: &[NodeInfo],
    load: &mut BTreeMap<i32, usize>,
    replicas: &[i32],
    leaving: i32,
) -> Option<i32> {
    let rack = |id: i32| nodes.iter().find(|it| it.id == id).and_then(|it| it.rack.as_ref());
    let neighbours = |id: i32| {
        replicas.iter().filter(|other| **other != leaving && rack(**other) == rack(id)).count()
    };
    let free = load.iter_mut().filter(|(id, _)| !replicas.contains(id));
    let (id, count) = free.min_by_key(|(id, count)| (neighbours(**id), **count))?;
    *count += 1;
    Some(*id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_goes_to_a_rack_of_its_own_and_then_to_the_emptiest_node() {
        let node = |(id, rack): (i32, &str)| NodeInfo {
            id,
            address: String::new(),
            rack: Some(rack.into()),
            is_active: true,
        };
        let nodes = [(1, "a"), (2, "b"), (3, "b"), (4, "a"), (5, "a")].map(node);
        let mut load = BTreeMap::from([(2, 0), (3, 0), (4, 6), (5, 5)]);
        let heirs = [(); 3].map(|()| choose(&nodes, &mut load, &[1, 2], 1));
        assert_eq!(heirs, [Some(5), Some(4), Some(5)]);
        assert_eq!(choose(&nodes, &mut load, &[1, 2, 3, 4, 5], 1), None);
    }
}

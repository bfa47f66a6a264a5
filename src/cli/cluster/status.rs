//! `corelog cluster status`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::{Output, cell, escape, joined, warn};
use crate::client::{Cluster, Cordon, Health, NodeInfo, PartitionState};

/// The table shows only so many. JSON has them all.
const PARTITIONS_SHOWN: usize = 20;

#[derive(Serialize)]
struct Status {
    cluster_id: String,
    /// `None` while no majority of the voters is running.
    controller: Option<i32>,
    nodes: Vec<Node>,
    /// `None` if the controller does not say.
    balancing_paused: Option<bool>,
    #[serde(flatten)]
    health: Health,
}

#[derive(Serialize)]
struct Node {
    node: i32,
    address: String,
    rack: Option<String>,
    active: bool,
    drained: Option<bool>,
    voter: Option<bool>,
    leaders: usize,
    replicas: usize,
}

pub fn show(cluster: &mut Cluster, output: &mut Output, json: bool) -> Result<()> {
    let quorum = cluster
        .nodes()
        .quorum()
        .map_err(|error| warn(&format!("what follows may be out of date: {error}")))
        .ok();
    // This may wait long for a node that has just frozen, so the rest is asked afterwards.
    let mut drained = BTreeMap::new();
    for NodeInfo { id, .. } in
        cluster.nodes().list()?.1.into_iter().filter(|it| it.is_active && quorum.is_some())
    {
        drained.extend(cluster.broker_configs().cordon(id).ok().map(|it| (id, it == Cordon::Node)));
    }
    let plan = quorum.as_ref().and_then(|_| cluster.reassignments().plan().ok()?);
    let ((cluster_id, nodes), topics) = (cluster.nodes().list()?, cluster.topics().list()?);
    let health = Health::of(cluster, &topics, quorum.is_some());
    let partitions = || topics.iter().flat_map(|topic| &topic.partitions);
    let nodes = nodes.into_iter().map(|it| Node {
        node: it.id,
        active: it.is_active,
        drained: drained.get(&it.id).copied(),
        voter: quorum
            .as_ref()
            .map(|quorum| quorum.current_voters.iter().any(|voter| voter.replica_id == it.id)),
        leaders: partitions().filter(|partition| partition.leader_id == it.id).count(),
        replicas: partitions().filter(|partition| partition.replica_nodes.contains(&it.id)).count(),
        address: it.address,
        rack: it.rack,
    });
    let status = Status {
        cluster_id,
        nodes: nodes.collect(),
        balancing_paused: plan.map(|plan| plan.is_paused),
        controller: quorum.map(|quorum| quorum.leader_id),
        health,
    };
    if json { output.json(&status) } else { print(output, &status) }
}

fn print(output: &mut Output, status: &Status) -> Result<()> {
    let Status { cluster_id, controller, nodes, balancing_paused, health } = status;
    let led_by = controller.map_or("has no controller".to_owned(), |node| {
        format!("has node {node} as its controller")
    });
    output.line(format!("Cluster {} {led_by}.\n", escape(cluster_id)))?;
    let rows = nodes.iter().map(|it| {
        let state = match (it.active, it.drained) {
            (false, _) => "down",
            (true, Some(true)) if it.replicas > 0 => "draining",
            (true, Some(true)) => "drained",
            (true, _) => "up",
        };
        let vote = cell(it.voter.map(|voter| if voter { "yes" } else { "no" }));
        [
            it.node.to_string(),
            it.address.clone(),
            cell(it.rack.as_ref()),
            state.to_owned(),
            vote,
            it.leaders.to_string(),
            it.replicas.to_string(),
        ]
    });
    output.table(["NODE", "ADDRESS", "RACK", "STATE", "VOTER", "LEADERS", "REPLICAS"], rows)?;
    for (title, partitions) in [
        ("Offline", Some(&health.offline)),
        ("Under-min-ISR", health.under_min_isr.as_ref()),
        ("Under-replicated", Some(&health.under_replicated)),
        ("Moving", health.moving.as_ref()),
    ] {
        let count = partitions.map_or("unknown".to_owned(), |it| {
            format!("{} of {}", it.len(), health.partition_count)
        });
        output.line(format!("\n{title} partitions: {count}"))?;
        partitions.iter().filter(|it| !it.is_empty()).try_for_each(|it| list(output, it))?;
    }
    if *balancing_paused == Some(true) {
        output.line(
            "\nBalancing is paused, so lost replicas are not rebuilt. \
             `corelog cluster rebalance --resume` ends that.",
        )?;
    }
    Ok(())
}

fn list(output: &mut Output, partitions: &[PartitionState]) -> Result<()> {
    let rows = partitions.iter().take(PARTITIONS_SHOWN).map(|it| {
        [
            it.topic.to_owned(),
            it.partition.to_string(),
            cell(it.leader),
            joined(&it.replicas),
            joined(&it.in_sync_replicas),
        ]
    });
    output.table(["TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN-SYNC"], rows)?;
    match partitions.len().saturating_sub(PARTITIONS_SHOWN) {
        0 => Ok(()),
        more => output.line(format!("and {more} more; --json lists them all")),
    }
}

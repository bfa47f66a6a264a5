//! `corelog cluster status`.

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::{Output, cell, escape, joined, warn};
use crate::client::{Cluster, Cordon, Topic};

/// The table shows only so many. JSON has them all.
const PARTITIONS_SHOWN: usize = 20;

#[derive(Serialize)]
struct Status<'a> {
    cluster_id: String,
    /// `None` while no majority of the voters is running.
    controller: Option<i32>,
    nodes: Vec<Node>,
    partition_count: usize,
    under_replicated: Vec<Partition<'a>>,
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

#[derive(Serialize)]
struct Partition<'a> {
    topic: &'a str,
    partition: i32,
    leader: Option<i32>,
    replicas: &'a [i32],
    in_sync_replicas: &'a [i32],
}

fn partitions(topics: &[Topic]) -> impl Iterator<Item = Partition<'_>> {
    topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| Partition {
            topic: &topic.name,
            partition: it.partition_index,
            leader: (it.leader_id >= 0).then_some(it.leader_id),
            replicas: &it.replica_nodes,
            in_sync_replicas: &it.isr_nodes,
        })
    })
}

pub fn show(cluster: &mut Cluster, output: &mut Output, json: bool) -> Result<()> {
    let ((cluster_id, nodes), topics) = (cluster.nodes().list()?, cluster.topics().list()?);
    let quorum = cluster
        .nodes()
        .quorum()
        .map_err(|error| warn(&format!("what follows may be out of date: {error}")))
        .ok();
    let nodes = nodes.into_iter().map(|it| Node {
        node: it.id,
        active: it.is_active,
        drained: (it.is_active && quorum.is_some())
            .then(|| {
                cluster.broker_configs().cordon(it.id).ok().map(|cordon| cordon == Cordon::Node)
            })
            .flatten(),
        voter: quorum
            .as_ref()
            .map(|quorum| quorum.current_voters.iter().any(|voter| voter.replica_id == it.id)),
        leaders: partitions(&topics).filter(|partition| partition.leader == Some(it.id)).count(),
        replicas: partitions(&topics)
            .filter(|partition| partition.replicas.contains(&it.id))
            .count(),
        address: it.address,
        rack: it.rack,
    });
    let lacks =
        |it: &Partition<'_>| it.leader.is_none() || it.in_sync_replicas.len() < it.replicas.len();
    let status = Status {
        cluster_id,
        nodes: nodes.collect(),
        controller: quorum.map(|quorum| quorum.leader_id),
        partition_count: partitions(&topics).count(),
        under_replicated: partitions(&topics).filter(lacks).collect(),
    };
    if json { output.json(&status) } else { print(output, &status) }
}

fn print(output: &mut Output, status: &Status<'_>) -> Result<()> {
    let Status { cluster_id, controller, nodes, partition_count, under_replicated } = status;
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
    output.line(format!(
        "\nUnder-replicated partitions: {} of {partition_count}",
        under_replicated.len()
    ))?;
    if under_replicated.is_empty() {
        return Ok(());
    }
    let rows = under_replicated.iter().take(PARTITIONS_SHOWN).map(|it| {
        [
            it.topic.to_owned(),
            it.partition.to_string(),
            cell(it.leader),
            joined(it.replicas),
            joined(it.in_sync_replicas),
        ]
    });
    output.table(["TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN-SYNC"], rows)?;
    match under_replicated.len().saturating_sub(PARTITIONS_SHOWN) {
        0 => Ok(()),
        more => output.line(format!("and {more} more; --json lists them all")),
    }
}

//! Which of a cluster's partitions are in trouble, or on the move.

use serde::Serialize;

use crate::client::{ClientError, Cluster, Result, Topic};
use crate::protocol::metadata::MetadataResponsePartition;

/// Where a partition is.
#[derive(Clone, Serialize)]
pub struct PartitionState {
    pub topic: String,
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync_replicas: Vec<i32>,
}

/// A list is `None` if the cluster would not say.
#[derive(Serialize)]
pub struct Health {
    pub partition_count: usize,
    /// They have no leader.
    pub offline: Vec<PartitionState>,
    /// Those too, and any other with a replica that is not in sync.
    pub under_replicated: Vec<PartitionState>,
    /// They have a leader, and refuse `acks=all`.
    pub under_min_isr: Option<Vec<PartitionState>>,
    pub moving: Option<Vec<PartitionState>>,
}

fn states(
    topics: &[Topic],
    wanted: impl Fn(&Topic, &MetadataResponsePartition) -> bool,
) -> Vec<PartitionState> {
    let all = topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let states = all.filter(|(topic, it)| wanted(topic, it)).map(|(topic, it)| PartitionState {
        topic: topic.name.to_string(),
        partition: it.partition_index,
        leader: (it.leader_id >= 0).then_some(it.leader_id),
        replicas: it.replica_nodes.to_vec(),
        in_sync_replicas: it.isr_nodes.to_vec(),
    });
    states.collect()
}

impl Health {
    /// Only a controller knows of moves, and the question would wait for one.
    pub fn of(cluster: &mut Cluster, topics: &[Topic], has_controller: bool) -> Self {
        let under_replicated =
            states(topics, |_, it| it.leader_id < 0 || it.isr_nodes.len() < it.replica_nodes.len());
        let moves = has_controller.then(|| cluster.reassignments().list().ok()).flatten();
        Self {
            partition_count: topics.iter().map(|it| it.partitions.len()).sum(),
            offline: states(topics, |_, it| it.leader_id < 0),
            under_min_isr: under_min_isr(cluster, &under_replicated).ok(),
            moving: moves.map(|moves| {
                states(topics, |topic, it| {
                    moves.contains_key(&(topic.name.clone(), it.partition_index))
                })
            }),
            under_replicated,
        }
    }
}

fn under_min_isr(
    cluster: &mut Cluster,
    under_replicated: &[PartitionState],
) -> Result<Vec<PartitionState>> {
    let mut found = Vec::new();
    for partitions in under_replicated.chunk_by(|one, next| one.topic == next.topic) {
        let settings = match cluster.topics().settings(&partitions[0].topic) {
            Err(ClientError::NoTopic(_)) => continue,
            settings => settings?,
        };
        let min_isr = settings.iter().find(|it| it.name == "min.insync.replicas");
        let min_isr = min_isr.and_then(|it| it.value.as_ref()?.parse().ok()).unwrap_or(1);
        let refuses =
            |it: &&PartitionState| it.leader.is_some() && it.in_sync_replicas.len() < min_isr;
        found.extend(partitions.iter().filter(refuses).cloned());
    }
    Ok(found)
}

//! Which of a cluster's partitions are in trouble, or on the move.

use serde::Serialize;

use crate::client::{ClientError, Cluster, Result, Topic};

/// Where a partition is.
#[derive(Clone, Serialize)]
pub struct PartitionState {
    pub topic: String,
    pub partition: i32,
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub in_sync_replicas: Vec<i32>,
    /// How many of the replicas a move is adding, if it is on the move.
    #[serde(skip)]
    new_replicas: Option<usize>,
}

impl PartitionState {
    fn settled_replicas(&self) -> usize {
        self.replicas.len().saturating_sub(self.new_replicas.unwrap_or(0))
    }

    /// Whether it is under-replicated for some other reason than a move.
    pub fn has_lost_a_replica(&self) -> bool {
        self.leader.is_none() || self.in_sync_replicas.len() < self.settled_replicas()
    }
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

impl Health {
    /// Only a controller knows of moves, and the question would wait for one.
    pub fn of(cluster: &mut Cluster, topics: &[Topic], has_controller: bool) -> Self {
        let moves =
            has_controller.then(|| cluster.reassignments().count_new_replicas().ok()).flatten();
        let all = topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.name, it)));
        let all = Vec::from_iter(all.map(|(topic, it)| {
            PartitionState {
                topic: topic.to_string(),
                partition: it.partition_index,
                leader: (it.leader_id >= 0).then_some(it.leader_id),
                replicas: it.replica_nodes.to_vec(),
                in_sync_replicas: it.isr_nodes.to_vec(),
                new_replicas: moves
                    .as_ref()
                    .and_then(|moves| moves.get(&(topic.clone(), it.partition_index)).copied()),
            }
        }));
        let those = |wanted: fn(&&PartitionState) -> bool| {
            Vec::from_iter(all.iter().filter(wanted).cloned())
        };
        Self {
            partition_count: all.len(),
            offline: those(|it| it.leader.is_none()),
            under_replicated: those(|it| {
                it.leader.is_none() || it.in_sync_replicas.len() < it.replicas.len()
            }),
            under_min_isr: under_min_isr(
                cluster,
                &those(|it| it.leader.is_some() && it.has_lost_a_replica()),
            )
            .ok(),
            moving: moves.map(|_| those(|it| it.new_replicas.is_some())),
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
        let refuses = |it: &&PartitionState| it.in_sync_replicas.len() < min_isr;
        found.extend(partitions.iter().filter(refuses).cloned());
    }
    Ok(found)
}

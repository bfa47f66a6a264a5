//! Admin calls that move replicas between nodes.

use std::collections::BTreeMap;

use crate::client::{Cluster, Result, check};
use crate::protocol::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::balance::{Plan, action};
use crate::protocol::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, OngoingPartitionReassignment,
};
use crate::protocol::{Nodes, Str};

/// A partition and the replicas that it is to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub topic: Str,
    pub partition: i32,
    pub replicas: Nodes,
}

/// Starts and lists moves of replicas between nodes.
pub struct ReassignmentAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> ReassignmentAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    /// Starts the moves, and does not wait for them. They pin nothing.
    pub fn start(&mut self, moves: &[Move]) -> Result<()> {
        let topics = moves.chunk_by(|a, b| a.topic == b.topic).map(|moves| {
            let one = |it: &Move| ReassignablePartition {
                partition_index: it.partition,
                replicas: Some(it.replicas.clone()),
            };
            ReassignableTopic {
                name: moves[0].topic.clone(),
                partitions: moves.iter().map(one).collect(),
            }
        });
        self.alter(action::MOVE, topics.collect())
    }

    /// Has the balancer do one of its [`action`]s, to these topics if it takes any.
    pub fn tell_balancer(&mut self, action: i8, topics: &[Str]) -> Result<()> {
        let topic = |name: &Str| ReassignableTopic { name: name.clone(), partitions: Vec::new() };
        self.alter(action, topics.iter().map(topic).collect())
    }

    /// The balancer's plan, if the controller has a balancer.
    pub fn plan(&mut self) -> Result<Option<Plan>> {
        let (topics, wants_plan) = (Some(Vec::new()), true);
        let request =
            ListPartitionReassignmentsRequest { topics, wants_plan, ..Default::default() };
        self.cluster.retry(|cluster| {
            let reply = cluster.call_controller(&request)?;
            check(reply.error_code, reply.error_message.as_deref()).map(|()| reply.plan)
        })
    }

    fn alter(&mut self, balance_action: i8, topics: Vec<ReassignableTopic>) -> Result<()> {
        let request =
            AlterPartitionReassignmentsRequest { topics, balance_action, ..Default::default() };
        self.cluster.retry(|cluster| {
            let reply = cluster.call_controller(&request)?;
            check(reply.error_code, reply.error_message.as_deref())?;
            let mut results = reply.responses.iter().flat_map(|topic| &topic.partitions);
            results.try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
    }

    /// The replicas that each partition on the move will end with.
    pub fn list(&mut self) -> Result<BTreeMap<(Str, i32), Nodes>> {
        self.each(|it| {
            it.replicas
                .iter()
                .copied()
                .filter(|node| !it.removing_replicas.contains(node))
                .collect()
        })
    }

    /// How many replicas each partition on the move is gaining.
    pub fn count_new_replicas(&mut self) -> Result<BTreeMap<(Str, i32), usize>> {
        self.each(|it| it.adding_replicas.len())
    }

    fn each<T>(
        &mut self,
        describe: fn(&OngoingPartitionReassignment) -> T,
    ) -> Result<BTreeMap<(Str, i32), T>> {
        let request = ListPartitionReassignmentsRequest { topics: None, ..Default::default() };
        self.cluster.retry(|cluster| {
            let reply = cluster.call_controller(&request)?;
            check(reply.error_code, reply.error_message.as_deref())?;
            let moves = reply.topics.iter().flat_map(|topic| {
                topic
                    .partitions
                    .iter()
                    .map(|it| ((topic.name.clone(), it.partition_index), describe(it)))
            });
            Ok(moves.collect())
        })
    }
}

//! From the image to a plan, and from the plan to moves.

use std::collections::BTreeSet;

use super::replicas::{cluster, registration};
use crate::metadata::BrokerState;
use crate::metadata::balance::{Observations, plan};
use crate::metadata::controller::*;
use crate::metadata::testing::{Cluster, topic};
use crate::protocol::alter_partition_reassignments::*;
use crate::protocol::balance::{DriveLoad, NodeLoad, ReplicaLoad, action};
use crate::protocol::create_topics::CreatableTopic;

impl Cluster {
    /// Every partition has this size.
    fn make_plan(&mut self, bytes: u64, lost: &[i32]) {
        let load = |broker: &crate::metadata::Broker| {
            let replicas = self.image.topics().flat_map(|topic| {
                let here = topic
                    .partitions
                    .iter()
                    .zip(0..)
                    .filter(|it| it.0.isr.contains(&broker.node_id));
                here.map(|(_, partition)| ReplicaLoad {
                    topic_id: topic.id,
                    partition,
                    bytes,
                    ..Default::default()
                })
            });
            let (id, replicas) = (broker.directories[0].id, replicas.collect());
            (
                broker.node_id,
                NodeLoad { drives: vec![DriveLoad { id, free_bytes: 1 << 50, replicas }] },
            )
        };
        let (loads, lost) =
            (self.image.brokers().map(load).collect(), BTreeSet::from_iter(lost.to_vec()));
        self.plan = plan(&self.image, &Observations { loads, lost, is_settled: true });
    }

    fn act(&mut self, balance_action: i8, topics: Vec<ReassignableTopic>) {
        let request =
            AlterPartitionReassignmentsRequest { balance_action, topics, ..Default::default() };
        assert!(self.run(|image, context| reassign(image, context, &request)).error_code.is_ok());
    }

    fn moving(&self) -> usize {
        self.image.topics().flat_map(|it| &it.partitions).filter(|it| it.is_moving()).count()
    }
}

/// Four nodes with 40 partitions, and a fifth with none.
fn grown() -> Cluster {
    let mut cluster = cluster();
    assert!(
        cluster.create(CreatableTopic { replication_factor: 3, ..topic("wide", 39, &[]) }).is_ok()
    );
    cluster.register(registration(&cluster, 5));
    cluster
}

#[test]
fn large_replicas_move_a_few_at_a_time_and_those_under_way_are_counted() {
    let mut cluster = grown();
    cluster.make_plan(1 << 30, &[]);
    let copies = |it: &Cluster| it.plan.moves.iter().filter(|it| it.bytes > 0).count();
    assert_eq!(copies(&cluster), 24);
    for _ in 0..2 {
        cluster.act(action::START, Vec::new());
        cluster.make_plan(1 << 30, &[]);
        assert_eq!(
            (cluster.moving(), copies(&cluster), cluster.plan.moving_bytes),
            (4, 20, 4 << 30)
        );
    }
    cluster.act(action::CANCEL, Vec::new());
    cluster.make_plan(1, &[]);
    assert_eq!(cluster.moving(), 0);
    cluster.act(action::START, Vec::new());
    assert_eq!(cluster.moving(), 24);
}

#[test]
fn while_a_node_is_down_only_its_loss_moves_anything() {
    let mut cluster = grown();
    cluster.make_plan(1, &[]);
    cluster.set_state(&[3], BrokerState::Fenced);
    cluster.act(action::START, Vec::new());
    cluster.make_plan(1, &[]);
    assert_eq!((cluster.moving(), cluster.plan.moves.len()), (0, 0));
    assert_eq!(cluster.plan.obstacle, "node 3 is down");
    cluster.make_plan(1, &[3]);
    assert!(cluster.plan.moves.iter().all(|it| it.reason == "lost" && !it.to.contains(&3)));
    cluster.act(action::START, Vec::new());
    assert_eq!(cluster.moving(), 30);
}

#[test]
fn what_was_placed_by_hand_stays_until_it_is_unpinned() {
    let mut cluster = grown();
    let in_place = |topic: &std::sync::Arc<crate::metadata::Topic>| {
        let partitions = topic.partitions.iter().zip(0..).map(|(it, partition_index)| {
            ReassignablePartition { partition_index, replicas: Some(it.replicas.clone()) }
        });
        ReassignableTopic { name: topic.name.clone(), partitions: partitions.collect() }
    };
    let topics: Vec<_> = cluster.image.topics().map(in_place).collect();
    for (action, topics, pinned) in [
        (action::MOVE, &topics[..], 0),
        (action::NONE, &topics, 40),
        (action::UNPIN, &topics[1..], 1),
    ] {
        cluster.act(action, topics.to_vec());
        cluster.make_plan(1, &[]);
        assert_eq!((cluster.plan.pinned, cluster.plan.moves.is_empty()), (pinned, pinned == 40));
    }
}

#[test]
fn a_move_of_the_balancer_drops_no_replica_while_that_would_cost_a_copy_in_sync() {
    let mut cluster = cluster();
    cluster.make_plan(1, &[]);
    let (from, to) = ([1, 2, 3][..].into(), [1, 2, 4][..].into());
    let planned = crate::protocol::balance::PlannedMove {
        topic_id: cluster.id("t"),
        from,
        to,
        ..Default::default()
    };
    cluster.plan.moves = vec![planned];
    cluster.act(action::START, Vec::new());
    for (isr, replicas) in [(&[1, 3][..], 4), (&[1, 3, 4], 4), (&[1, 3, 4, 2], 3)] {
        cluster.propose(1, cluster.proposal(isr));
        assert_eq!(cluster.partition().replicas.len(), replicas, "with {isr:?}");
    }
}

//! Placement, in-sync sets, elections and moves, on several brokers.

use crate::metadata::controller::*;
use crate::metadata::testing::{Cluster, topic};
use crate::metadata::{BrokerState, OFFSETS_TOPIC, Partition, TRANSACTIONS_TOPIC};
use crate::protocol::alter_partition_reassignments::*;
use crate::protocol::create_topics::CreatableTopic;
use crate::protocol::incremental_alter_configs as alter;
use crate::protocol::peer::{LogEndReport, PartitionKey, Proposal, RegisterRequest, Report};
use crate::protocol::{ErrorCode as Code, Uuid};

pub(super) fn registration(cluster: &Cluster, node: i32) -> RegisterRequest {
    cluster.registration(node, &[Uuid([node as u8; 16])])
}

/// Four brokers, and a partition on 1, 2 and 3 that needs two in sync.
pub(super) fn cluster() -> Cluster {
    let mut cluster = Cluster::new(&[("min.insync.replicas", "2")]);
    (2..=4).for_each(|node| cluster.register(registration(&cluster, node)));
    assert!(cluster.create(CreatableTopic { replication_factor: 3, ..topic("t", 1, &[]) }).is_ok());
    assert_eq!(cluster.partition().replicas[..], [1, 2, 3]);
    cluster
}

impl Cluster {
    pub(super) fn partition(&self) -> Partition {
        self.image.partition(self.id("t"), 0).unwrap().clone()
    }

    /// The leader, and the in-sync, eligible and last known replicas.
    fn sets(&self) -> String {
        let Partition { leader, isr, eligible, last_known, .. } = self.partition();
        format!("{leader} {isr:?} {eligible:?} {last_known:?}")
    }

    fn epoch_of(&self, node: i32) -> i64 {
        self.image.broker(node).unwrap().epoch
    }

    fn key(&self) -> PartitionKey {
        PartitionKey {
            topic_id: self.id("t"),
            partition: 0,
            leader_epoch: self.partition().leader_epoch.0,
        }
    }

    pub(super) fn set_state(&mut self, nodes: &[i32], state: BrokerState) {
        for node in nodes {
            let change = [(self.image.broker(*node).unwrap().clone(), state)];
            self.run(|image, context| (set_states(image, context, &change), ()));
        }
    }

    fn restart(&mut self, node: i32, cleanly: bool) {
        let stopped_epoch = if cleanly { self.epoch_of(node) } else { -1 };
        self.register(RegisterRequest { stopped_epoch, ..registration(self, node) });
    }

    pub(super) fn tell(&mut self, node_id: i32, told: Report) -> Outcome {
        let told = Report { node_id, broker_epoch: self.epoch_of(node_id), ..told };
        self.run(|image, context| report(image, context, &told))
    }

    pub(super) fn proposal(&self, isr: &[i32]) -> Proposal {
        let joiner_epoch = self.epoch_of(isr[isr.len() - 1]);
        Proposal {
            key: self.key(),
            partition_epoch: self.partition().partition_epoch,
            isr: isr.into(),
            joiner_epoch,
        }
    }

    pub(super) fn propose(&mut self, node: i32, proposal: Proposal) {
        self.tell(node, Report { proposals: vec![proposal], ..Report::default() });
    }

    fn move_to(&mut self, replicas: Option<&[i32]>) -> Code {
        let partitions =
            vec![ReassignablePartition { partition_index: 0, replicas: replicas.map(Into::into) }];
        let topics = vec![ReassignableTopic { name: "t".into(), partitions }];
        let request = AlterPartitionReassignmentsRequest { topics, ..Default::default() };
        self.run(|image, context| reassign(image, context, &request)).responses[0].partitions[0]
            .error_code
    }
}

#[test]
fn every_change_raises_the_partition_epoch_and_a_new_leader_the_leader_epoch() {
    let mut cluster = cluster();
    let epochs = |cluster: &Cluster| {
        (cluster.partition().leader_epoch.0, cluster.partition().partition_epoch)
    };
    cluster.set_state(&[3], BrokerState::Fenced);
    assert_eq!(epochs(&cluster), (0, 1));
    cluster.set_state(&[1], BrokerState::Fenced);
    assert_eq!((cluster.partition().leader, epochs(&cluster)), (2, (1, 2)));
}

#[test]
fn a_new_registration_first_takes_the_old_one_out_of_its_partitions() {
    let mut cluster = cluster();
    let broker_epoch = cluster.epoch_of(1);
    cluster.restart(1, false);
    assert_eq!(cluster.sets(), "2 [2, 3] [] []");
    let late = Report { node_id: 1, broker_epoch, stopped: true, ..Report::default() };
    assert_eq!(
        cluster.run(|image, context| report(image, context, &late)).error_code,
        Code::STALE_BROKER_EPOCH
    );
}

#[test]
fn a_proposal_passes_only_from_the_leader_with_both_epochs_right() {
    let mut cluster = cluster();
    let good = cluster.proposal(&[1, 2]);
    cluster.propose(2, good.clone());
    cluster.propose(1, Proposal { partition_epoch: 1, ..good.clone() });
    cluster.propose(
        1,
        Proposal { key: PartitionKey { leader_epoch: 1, ..cluster.key() }, ..good.clone() },
    );
    cluster.propose(1, cluster.proposal(&[2, 3]));
    // The refusal of the last has raised the epoch, so no copy of any of them can pass.
    cluster.propose(1, good);
    assert_eq!(cluster.sets(), "1 [1, 2, 3] [] []");
    cluster.propose(1, cluster.proposal(&[1, 2]));
    assert_eq!(cluster.sets(), "1 [1, 2] [] []");
}

#[test]
fn a_broker_that_is_fenced_stopping_or_restarted_is_not_let_in() {
    let mut cluster = cluster();
    for state in [BrokerState::Fenced, BrokerState::Stopped] {
        cluster.set_state(&[3], state);
        cluster.propose(1, cluster.proposal(&[1, 2, 3]));
        assert_eq!(cluster.sets(), "1 [1, 2] [] []");
    }
    let joiner_epoch = cluster.epoch_of(3);
    cluster.restart(3, true);
    cluster.propose(1, Proposal { joiner_epoch, ..cluster.proposal(&[1, 2, 3]) });
    assert_eq!(cluster.sets(), "1 [1, 2] [] []");
    cluster.propose(1, cluster.proposal(&[1, 2, 3]));
    assert_eq!(cluster.sets(), "1 [1, 2, 3] [] []");
}

#[test]
fn only_replicas_dropped_under_the_minimum_are_eligible() {
    let mut cluster = cluster();
    cluster.set_state(&[3, 2, 1], BrokerState::Fenced);
    assert_eq!(cluster.sets(), "-1 [] [2, 1] []");
    cluster.set_state(&[3], BrokerState::Active);
    assert_eq!(cluster.sets(), "-1 [] [2, 1] []");
    cluster.restart(2, true);
    assert_eq!(cluster.sets(), "2 [2] [1] []");
    cluster.propose(2, cluster.proposal(&[2, 3]));
    assert_eq!(cluster.sets(), "2 [2, 3] [] []");
}

#[test]
fn lowering_the_minimum_ends_eligibility() {
    let mut cluster = cluster();
    cluster.set_state(&[3, 2], BrokerState::Fenced);
    assert_eq!(cluster.sets(), "1 [1] [2] []");
    let configs = vec![alter::AlterableConfig {
        name: "min.insync.replicas".into(),
        config_operation: 0,
        value: Some("1".into()),
    }];
    let resources = vec![alter::AlterConfigsResource {
        resource_type: TOPIC,
        resource_name: "t".into(),
        configs,
    }];
    let request = alter::IncrementalAlterConfigsRequest { resources, validate_only: false };
    cluster.run(|image, context| incremental_alter_configs(image, context, &request));
    assert_eq!(cluster.sets(), "1 [1] [] []");
}

#[test]
fn when_all_have_crashed_the_best_log_is_elected_once_all_are_known() {
    let mut cluster = cluster();
    cluster.set_state(&[3, 2, 1], BrokerState::Fenced);
    cluster.restart(1, false);
    assert_eq!(cluster.sets(), "-1 [] [2] [1]");
    cluster.restart(2, false);
    for (node, last_epoch, end, leader) in [(1, 0, 90, -1), (2, 1, 80, 2)] {
        let log_ends = vec![LogEndReport { key: cluster.key(), last_epoch, end }];
        cluster.tell(node, Report { log_ends, ..Report::default() });
        assert_eq!(cluster.partition().leader, leader);
    }
}

#[test]
fn a_damaged_replica_is_released_unless_it_is_the_last() {
    let mut cluster = cluster();
    for (node, released) in [(1, 1), (2, 1), (3, 0)] {
        let damaged = Report { damaged: vec![cluster.key()], ..Report::default() };
        assert_eq!(cluster.tell(node, damaged).released.len(), released);
    }
    assert_eq!(cluster.sets(), "3 [3] [] []");
}

#[test]
fn a_move_keeps_the_old_replicas_until_the_new_are_in_sync() {
    let mut cluster = cluster();
    assert_eq!(cluster.move_to(None), Code::NO_REASSIGNMENT_IN_PROGRESS);
    for bad in [&[][..], &[1, 1], &[9]] {
        assert_eq!(cluster.move_to(Some(bad)), Code::INVALID_REPLICA_ASSIGNMENT);
    }
    cluster.move_to(Some(&[4, 2, 3]));
    assert_eq!(cluster.partition().replicas[..], [4, 2, 3, 1]);
    cluster.move_to(None);
    assert_eq!((cluster.partition().replicas.len(), cluster.partition().is_moving()), (3, false));
    cluster.move_to(Some(&[4, 2, 3]));
    cluster.propose(1, cluster.proposal(&[1, 2, 3, 4]));
    assert_eq!(
        (cluster.sets(), cluster.partition().replicas.len()),
        ("4 [4, 2, 3] [] []".into(), 3)
    );
}

#[test]
fn a_destination_that_is_replaced_before_it_is_filled_is_forgotten() {
    let mut cluster = cluster();
    cluster.move_to(Some(&[4, 2, 3]));
    cluster.move_to(Some(&[1, 3, 2]));
    assert_eq!(
        (&cluster.partition().replicas[..], cluster.partition().is_moving()),
        (&[1, 3, 2][..], false)
    );
    cluster.move_to(Some(&[4, 2, 3]));
    cluster.propose(1, cluster.proposal(&[1, 2]));
    // It cannot finish while its third replica is behind.
    cluster.move_to(Some(&[2, 3]));
    assert!(!cluster.partition().replicas.contains(&4));
}

#[test]
fn leaders_go_back_to_their_first_replicas_once_those_are_in_sync() {
    let mut cluster = cluster();
    cluster.restart(1, true);
    for (isr, leader) in [(&[2, 3][..], 2), (&[2, 3, 1], 1)] {
        cluster.propose(2, cluster.proposal(isr));
        cluster.run(|image, context| (prefer_leaders(image, context), ()));
        assert_eq!(cluster.partition().leader, leader);
    }
}

#[test]
fn replicas_are_spread_over_racks_and_evenly_over_brokers() {
    let mut cluster = Cluster::new(&[]);
    let rack = |node: i32| (node - 1) / 2;
    for node in 1..=6 {
        cluster.register(RegisterRequest {
            rack: Some(rack(node).to_string().into()),
            ..registration(&cluster, node)
        });
    }
    cluster.create(CreatableTopic { replication_factor: 3, ..topic("t", 60, &[]) });
    let partitions = &cluster.image.topic("t").unwrap().partitions;
    assert!(
        partitions
            .iter()
            .all(|it| count_each(it.replicas.iter().map(|node| rack(*node))).len() == 3)
    );
    assert!(count_each(partitions.iter().map(|it| it.leader)).into_values().eq([10; 6]));
    assert!(count_each(partitions.iter().flat_map(|it| &it.replicas)).into_values().eq([30; 6]));
}

#[test]
fn the_internal_topics_gain_replicas_as_the_cluster_grows() {
    let mut cluster = Cluster::new(&[]);
    cluster.create_internal_topics();
    (2..=4).for_each(|node| cluster.register(registration(&cluster, node)));
    cluster.run(|image, context| (widen_internal_topics(image, context), ()));
    for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
        let partitions = &cluster.image.topic(name).unwrap().partitions;
        assert!(partitions.iter().all(|it| it.replicas.len() == 3 && it.isr[..] == [1]));
    }
}

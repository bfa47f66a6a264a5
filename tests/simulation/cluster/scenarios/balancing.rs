//! Moves that nobody has asked for.

use std::time::Duration;

use bytes::BytesMut;
use corelog::protocol::ErrorCode;
use corelog::protocol::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use futures_util::future::join;

use super::{Scene, play};
use crate::cluster::clients::ALL;
use crate::cluster::{admin, audit};
use crate::wire::{Connection, RELIABLE};

#[test]
fn a_node_that_stays_away_is_replaced_after_its_timeout_and_not_before() {
    play(&[], async |scene, _| {
        let world = &scene.world;
        assert!(admin::alter_cluster(world, ("balance.node.timeout.ms", "1min")).await);
        world.node(3).kill();
        world.sleep_ms(55_000).await;
        assert_eq!(*world.partition(scene.log).replicas, [1, 2, 3]);
        world.until("the rebuild", || *world.partition(scene.log).isr == [1, 2, 4]).await;
        audit::check_replicas(world, scene.log).await;
    });
}

/// Sends produces that are not idempotent, many at a time. Each must follow the one before.
async fn write_in_order(scene: &Scene) {
    let (world, mut next) = (&scene.world, scene.end(1));
    let mut connection = Connection::new(
        world.node(1).serving().unwrap().connect(&world.runtime, RELIABLE).unwrap(),
    );
    let mut counts = std::collections::VecDeque::new();
    for _ in 0..300 {
        let sent =
            world.history.borrow_mut().make_batch(None, world.runtime.wall_ms(), &mut world.rng());
        let mut bytes = BytesMut::new();
        sent.batch.write_to(&mut bytes);
        let partition_data = vec![PartitionProduceData { index: 0, records: Some(bytes.freeze()) }];
        let topic_data =
            vec![TopicProduceData { name: "t".into(), partition_data, ..Default::default() }];
        connection.send(
            12,
            &ProduceRequest { acks: -1, timeout_ms: 100, topic_data, ..Default::default() },
        );
        counts.push_back(i64::from(sent.batch.header.record_count));
        if counts.len() == 5 {
            let reply = connection.receive::<ProduceRequest>().await.unwrap();
            let outcome = &reply.responses[0].partition_responses[0];
            assert_eq!((outcome.error_code, outcome.base_offset), (ErrorCode::NONE, next));
            next += counts.pop_front().unwrap();
        }
    }
}

#[test]
fn the_end_of_a_move_that_keeps_the_leader_refuses_no_write_that_it_has_appended() {
    play(&[], async |scene, _| {
        let (world, epoch) = (&scene.world, scene.world.partition(scene.log).leader_epoch);
        scene.sever(1, &[3]);
        let moving = async {
            world.sleep_ms(20).await;
            assert!(admin::reassign(world, scene.log, Some(&[1, 2])).await);
        };
        assert!(join(moving, scene.write(1, ALL)).await.1.unwrap().is_ok());
        assert!(world.partition(scene.log).leader_epoch > epoch);
    });
}

#[test]
fn a_partition_that_is_lost_for_good_does_not_stop_the_balancer() {
    play(&[], async |scene, _| {
        let world = &scene.world;
        assert_eq!(
            admin::create(world, admin::assigned("alone", &[5], &[])).await,
            Some(ErrorCode::NONE)
        );
        for name in ["a", "b", "c", "d"] {
            assert_eq!(
                admin::create(world, admin::assigned(name, &[1], &[])).await,
                Some(ErrorCode::NONE)
            );
        }
        assert!(admin::alter_cluster(world, ("balance.node.timeout.ms", "5s")).await);
        world.node(5).kill();
        let unpin = async || {
            admin::unpin(world).await;
            (!world.partition(scene.log).is_pinned).then_some(())
        };
        world.eventually("the pins to go", unpin).await;
        world.sleep_ms(30_000).await;
        let has_any = || world.image().topics().any(|it| it.partitions[0].replicas.contains(&4));
        world.until("a move to the empty node", has_any).await;
    });
}

#[test]
fn moves_between_cores_refuse_and_reorder_no_write_and_keep_the_leader_epoch() {
    play(&[], async |scene, _| {
        let (world, before) = (&scene.world, scene.world.partition(scene.log));
        let moving = async {
            let mut moved = 0;
            for round in 0..12 {
                world.runtime.sleep(Duration::from_millis(3)).await;
                let node = [1, 2, 1][round % 3];
                let core = world.node(node).serving().unwrap().owner(scene.log).unwrap().index;
                moved += usize::from(admin::move_to_core(world, node, scene.log, core + 1).await);
            }
            moved
        };
        assert_eq!(join(moving, write_in_order(scene)).await.0, 12);
        assert_eq!(world.partition(scene.log), before);
        audit::check_replicas(world, scene.log).await;
    });
}

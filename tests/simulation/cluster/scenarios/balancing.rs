//! Moves that nobody has asked for.

use std::time::Duration;

use bytes::BytesMut;
use corelog::protocol::ErrorCode;
use corelog::protocol::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use futures_util::future::join;

use super::{Scene, play};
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

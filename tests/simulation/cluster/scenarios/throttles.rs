//! Replication throttles. Nothing else delays these copies, so virtual time shows their rates.

use std::time::Duration;

use corelog::protocol::ErrorCode;
use corelog::storage::LogId;

use super::{Scene, play};
use crate::cluster::admin;
use crate::cluster::clients::{self, ALL};

/// Each side's name in the settings, and the node that is on that side of a move from 1 to 4.
const SIDES: [(&str, i32); 2] = [("leader", 1), ("follower", 4)];

/// Fills two partitions, which belong to different cores, and gives their size together.
async fn fill(scene: &Scene, side: &str) -> ([LogId; 2], u64) {
    let world = &scene.world;
    let (core_of, mut name) = (|log| world.partition(log).slot % 2, "t".to_owned());
    while core_of(world.logs_of(&name)[0]) == core_of(scene.log) {
        name += "u";
        let topic = admin::assigned(&name, &[1, 2, 3], &[]);
        assert_eq!(admin::create(world, topic).await, Some(ErrorCode::NONE));
        world.until_whole().await;
    }
    let (logs, mut bytes) = ([scene.log, world.logs_of(&name)[0]], 0);
    for (name, log) in ["t", &name].into_iter().zip(logs) {
        for _ in 0..100 {
            clients::produce(world, 1, log, ALL).await.unwrap().unwrap();
        }
        let replica = world.node(1).serving().unwrap().replica(log).unwrap().1;
        bytes += replica.state().segments.iter().map(|it| u64::from(it.size)).sum::<u64>();
        let replicas = if name == "t" { "*" } else { "0:1,0:4" };
        assert!(
            admin::alter_topic(
                world,
                name,
                (&format!("{side}.replication.throttled.replicas"), replicas)
            )
            .await
        );
    }
    (logs, bytes)
}

async fn set_rate(scene: &Scene, (side, node): (&str, i32), rate: u64) {
    let key = format!("{side}.replication.throttled.rate");
    assert!(admin::alter_broker(&scene.world, node, (&key, &rate.to_string())).await);
}

async fn add_node_4(scene: &Scene, logs: [LogId; 2]) {
    for log in logs {
        assert!(admin::reassign(&scene.world, log, Some(&[1, 2, 3, 4])).await);
    }
}

async fn time_until_in_sync(scene: &Scene, logs: [LogId; 2]) -> Duration {
    let (world, began) = (&scene.world, scene.world.runtime.now());
    world
        .until("the copies", || logs.iter().all(|log| world.partition(*log).isr.contains(&4)))
        .await;
    world.runtime.now() - began
}

#[test]
fn the_cores_of_a_node_keep_to_its_rate_together() {
    for side in SIDES {
        play(&[], async |scene, _| {
            let (logs, bytes) = fill(scene, side.0).await;
            set_rate(scene, side, bytes / 20).await;
            add_node_4(scene, logs).await;
            let seconds = time_until_in_sync(scene, logs).await.as_secs_f64();
            println!("{side:?}: {bytes} bytes in {seconds} s");
            assert!((17.0..24.0).contains(&seconds));
        });
    }
}

#[test]
fn a_throttle_holds_back_no_replica_that_is_in_sync_and_ends_when_it_is_raised() {
    for side in SIDES {
        play(&[], async |scene, _| {
            let (logs, _) = fill(scene, side.0).await;
            set_rate(scene, side, 1).await;
            set_rate(scene, (side.0, 2), 1).await;
            add_node_4(scene, logs).await;
            for _ in 0..20 {
                scene.world.sleep_ms(600).await;
                scene.write(1, ALL).await.unwrap().unwrap();
            }
            assert_eq!(*scene.world.partition(scene.log).isr, [1, 2, 3]);
            set_rate(scene, side, 1 << 30).await;
            assert!(time_until_in_sync(scene, logs).await < Duration::from_secs(2));
        });
    }
}

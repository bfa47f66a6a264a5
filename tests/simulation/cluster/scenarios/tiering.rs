//! Tiered partitions, of which the drives keep little more than the newest segment.

use std::collections::BTreeSet;

use corelog::protocol::ErrorCode;
use corelog::record::Offset;
use corelog::remote::layout;

use super::{Scene, play, start};
use crate::cluster::clients::ALL;
use crate::cluster::{admin, tiers};
use crate::harness::node;

const TIERED: [(&str, &str); 3] =
    [("remote.storage.enable", "true"), ("local.retention.bytes", "1"), ("segment.bytes", "1KiB")];

impl Scene {
    async fn write_many(&self, node: i32) {
        for _ in 0..40 {
            assert!(self.write(node, ALL).await.unwrap().is_ok());
        }
    }

    async fn until_local_start_passes(&self, node: i32, offset: i64) {
        self.world.until("local retention", || self.replica(node).state().start.0 > offset).await;
    }

    fn remote_end(&self) -> i64 {
        self.world.partition(self.log).remote.map_or(0, |it| it.end)
    }
}

#[test]
fn while_the_store_is_down_local_records_are_kept_and_afterwards_nothing_is_left_over() {
    play(&TIERED, async |scene, _| {
        scene.world.store.fault_percent.set(100);
        scene.write_many(1).await;
        scene.world.sleep_ms(20_000).await;
        for _ in 0..30 {
            if scene.world.store.faults.get().contains(&0) {
                scene.world.sleep_ms(20_000).await;
            }
        }
        assert_eq!([1, 2, 3].map(|node| scene.replica(node).state().start), [Offset(0); 3]);
        assert!(scene.world.store.faults.get().iter().all(|&count| count > 0));
        scene.world.store.fault_percent.set(0);
        scene.until_local_start_passes(3, 0).await;
        scene.heal().await;
        tiers::until_only_named_objects_are_left(&scene.world).await;
        admin::delete(&scene.world, "t").await;
        let is_purged =
            || scene.world.store.keys().is_empty() && scene.world.image().purges().count() == 0;
        scene.world.until("the purge", is_purged).await;
    });
}

#[test]
fn uploads_whose_manifests_are_refused_do_not_pile_up() {
    play(&TIERED, async |scene, _| {
        let store = &scene.world.store;
        store.refuses_manifests.set(true);
        scene.write_many(1).await;
        scene.world.sleep_ms(60_000).await;
        let keys = Vec::from_iter(store.keys().into_iter().filter(|it| it.ends_with(".log")));
        let starts = BTreeSet::from_iter(keys.iter().map(|it| layout::parse(it).unwrap().1.start));
        assert!(!keys.is_empty() && keys.len() == starts.len(), "{keys:?}");
    });
}

#[test]
fn a_rebuilt_replica_copies_only_the_tail_and_knows_a_retry_of_what_it_skipped() {
    play(&TIERED, async |scene, sim| {
        let (world, sent) = (&scene.world, scene.idempotent(0));
        let base = scene.send(1, &sent).await.unwrap().unwrap();
        scene.write_many(1).await;
        scene.until_local_start_passes(1, base + 10).await;
        world.node(2).power_cut();
        world.node(2).machine.replace(node::new_machine(sim, &world.net, 2, 1));
        scene.heal().await;
        assert!(scene.replica(2).traffic().appended_records < 30);
        world.node(2).power_cut();
        scene.heal().await;
        world.node(1).kill();
        scene.until_led_by(2).await;
        assert_eq!(scene.send(2, &sent).await, Some(Ok(base)));
        scene.heal().await;
    });
}

#[test]
fn after_an_unclean_election_the_store_outweighs_a_log_that_has_diverged_from_it() {
    play(&TIERED, async |scene, _| {
        let world = &scene.world;
        // Node 1 alone gets these, and more of them than the others will ever have.
        scene.sever(1, &[2, 3]);
        for _ in 0..150 {
            assert!(scene.write(1, corelog::shard::Acks::Leader).await.unwrap().is_ok());
        }
        let diverged_end = scene.end(1);
        world.node(1).kill();
        scene.until_led_by(2).await;
        world.net.heal();
        scene.write_many(2).await;
        scene.until_local_start_passes(2, 20).await;
        [2, 3].into_iter().for_each(|node| world.node(node).kill());
        start(world.node(1));
        world
            .until("no leader", || {
                world.node(1).serving().is_some() && world.partition(scene.log).leader < 0
            })
            .await;
        let uploaded_end = scene.remote_end();
        assert!(uploaded_end < diverged_end);
        world
            .eventually("the election", async || {
                admin::elect_leaders(world, admin::UNCLEAN).await.then_some(())
            })
            .await;
        scene.until_led_by(1).await;
        assert_eq!(scene.end(1), uploaded_end);
        assert_eq!(tiers::read_all(world, scene.log).await, (0..uploaded_end).collect());
    });
}

#[test]
fn retention_and_delete_records_reach_the_store() {
    play(&TIERED, async |scene, _| {
        let world = &scene.world;
        for _ in 0..8 {
            scene.write_many(1).await;
            world.sleep_ms(1500).await;
        }
        let (log, start) = (scene.log, scene.remote_end() / 2);
        scene.until_local_start_passes(1, start).await;
        let before = world.store.keys().len();
        let deleted = world.call(1, async move |_, process| {
            process.lead(log).unwrap().delete_before(Offset(start)).await
        });
        assert_eq!(deleted.await, Some(Ok(())));
        assert_eq!(scene.read(1, -1).await, Err(ErrorCode::OFFSET_OUT_OF_RANGE));
        assert_eq!(tiers::read_all(world, log).await.first(), Some(&start));
        world.until("the deletion", || world.store.keys().len() < before).await;
        let offered = || world.partition(log).remote.unwrap().manifest.unwrap().start;
        world.until("a manifest without them", || offered() == start).await;
        assert!(admin::alter_topic(world, "t", ("retention.ms", "1")).await);
        world.until("retention", || world.partition(log).remote.unwrap().bytes == 0).await;
        tiers::until_only_named_objects_are_left(world).await;
    });
}

#[test]
fn turning_it_off_is_refused_unless_the_deletion_is_asked_for() {
    play(&TIERED, async |scene, _| {
        let world = &scene.world;
        scene.write_many(1).await;
        scene.until_local_start_passes(1, 0).await;
        assert!(!admin::alter_topic(world, "t", ("remote.storage.enable", "false")).await);
        assert!(!admin::alter_topic(world, "t", ("cleanup.policy", "compact")).await);
        assert!(admin::alter_topic(world, "t", ("remote.log.delete.on.disable", "true")).await);
        assert!(admin::alter_topic(world, "t", ("remote.storage.enable", "false")).await);
        world.until("the deletion", || world.store.keys().is_empty()).await;
        let local = scene.replica(1).state().start.0..scene.end(1);
        assert_eq!(tiers::read_all(world, scene.log).await, local.collect());
    });
}

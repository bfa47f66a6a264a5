//! Who leads after several failures, and what an election does not wait for.

use std::rc::Rc;
use std::time::Duration;

use corelog::io::sim::Sim;
use corelog::protocol::ErrorCode;
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use corelog::quorum::log::MetadataLog;
use corelog::shard::Acks;
use corelog::shard::stats::Detail;
use corelog::storage::inspect::{self, Task};

use super::{Scene, play, start};
use crate::cluster::admin;
use crate::cluster::clients::{self, ALL};
use crate::cluster::world::{Layout, World};
use crate::harness::node::Node;
use crate::wire::{Connection, RELIABLE};

fn three_nodes(sim: &Sim) -> Rc<World> {
    let world = World::new(sim, &Layout { nodes: 3, voters: 3, drives: 1 }, &[]);
    world.nodes.iter().for_each(start);
    world
}

impl Scene {
    async fn of_three(sim: &Sim, settings: &[(&str, String)]) -> Self {
        let world = three_nodes(sim);
        world.until_whole().await;
        let created = admin::create(&world, admin::assigned("t", &[1, 2, 3], settings)).await;
        assert_eq!(created, Some(ErrorCode::NONE));
        world.until_whole().await;
        Self { log: world.logs_of("t")[0], world }
    }

    /// Has a write committed by whichever node leads, and gives its offset.
    async fn commit(&self) -> i64 {
        let leader = || Some(self.world.partition(self.log).leader).filter(|it| *it > 0);
        self.world.eventually("a write", async || self.write(leader()?, ALL).await?.ok()).await
    }
}

#[test]
fn any_two_replicas_lead_again_after_all_three_have_lost_power() {
    for seed in 0..12 {
        let sim = Sim::new(seed);
        sim.block_on(async {
            let scene = Scene::of_three(&sim, &[]).await;
            scene.commit().await;
            let committed = scene.end(1);
            scene.world.nodes.iter().for_each(Node::power_cut);
            scene.world.nodes.iter().filter(|it| it.id != seed as i32 % 3 + 1).for_each(start);
            assert_eq!(scene.commit().await, committed);
            scene.heal().await;
        });
    }
}

#[test]
fn a_crash_is_not_trusted_of_a_replica_that_has_acknowledged_without_a_sync() {
    for seed in 0..4 {
        let sim = Sim::new(seed);
        sim.block_on(async {
            let scene = Scene::of_three(&sim, &[("durability", "relaxed".into())]).await;
            let world = &scene.world;
            if seed % 2 == 1 {
                assert!(admin::alter_topic(world, "t", ("durability", "fsync")).await);
            }
            world.nodes.iter().for_each(Node::power_cut);
            world.nodes[..2].iter().for_each(start);
            world.sleep_ms(10_000).await;
            assert_eq!(world.partition(scene.log).leader, -1);
            start(world.node(3));
            world.until_whole().await;
        });
    }
}

#[test]
fn only_the_true_leader_says_that_an_offset_is_past_the_end() {
    play(&[], async |scene, _| {
        let world = &scene.world;
        let ask = async |node: i32, fetch_offset| {
            let socket = world.node(node).serving().unwrap().connect(&world.runtime, RELIABLE);
            let mut connection = Connection::new(socket.unwrap());
            let partitions = vec![FetchPartition { fetch_offset, ..Default::default() }];
            let topics = vec![FetchTopic { topic: "t".into(), partitions, ..Default::default() }];
            connection.send(12, &FetchRequest { topics, ..Default::default() });
            connection.receive::<FetchRequest>().await.unwrap().responses[0].partitions[0]
                .error_code
        };
        assert_eq!(ask(1, scene.end(1) + 1).await, ErrorCode::OFFSET_OUT_OF_RANGE);
        world.isolate(1);
        world.until("another leader", || world.partition(scene.log).leader > 1).await;
        scene.commit().await;
        let leader = world.partition(scene.log).leader;
        assert_eq!(ask(1, scene.end(leader)).await, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        assert_eq!(ask(leader, scene.end(leader) + 1).await, ErrorCode::OFFSET_OUT_OF_RANGE);
    });
}

#[test]
fn an_unclean_election_takes_the_longest_log() {
    for is_automatic in [false, true] {
        play(&[("min.insync.replicas", "1")], async |scene, _| {
            let world = &scene.world;
            world.node(1).kill();
            scene.until_in_sync(&[2, 3]).await;
            scene.commit().await;
            let longest = scene.end(2);
            world.node(2).kill();
            scene.until_in_sync(&[3]).await;
            scene.commit().await;
            let lost = scene.end(3) - longest;
            world.node(3).kill();
            [1, 2].iter().for_each(|node| start(world.node(*node)));
            world.sleep_ms(8000).await;
            assert_eq!(world.partition(scene.log).leader, -1);
            if is_automatic {
                let setting = ("unclean.leader.election.enable", "true");
                assert!(admin::alter_topic(world, "t", setting).await);
            } else {
                let elected =
                    async || admin::elect_leaders(world, admin::UNCLEAN).await.then_some(());
                world.eventually("an election", elected).await;
            }
            world.until("a leader", || world.partition(scene.log).leader > 0).await;
            assert_eq!(world.partition(scene.log).leader, 2);

            start(world.node(3));
            world.until_whole().await;
            assert_eq!([1, 2, 3].map(|node| scene.end(node)), [longest; 3]);
            let shard = world.node(3).serving().unwrap().owner(scene.log).unwrap().clone();
            assert!(lost > 0);
            assert_eq!(shard.stats().report(Detail::None).await.cut_records, lost as u64);
        });
    }
}

#[test]
fn a_new_cluster_outlasts_the_loss_of_a_node_from_the_moment_that_any_serves() {
    for seed in 0..12 {
        let sim = Sim::new(seed);
        let world = three_nodes(&sim);
        sim.block_on(async {
            while world.nodes.iter().all(|node| node.serving().is_none()) {
                world.sleep_ms(1).await;
            }
            world.node(seed as i32 % 3 + 1).kill();
            let created = async || admin::create(&world, admin::topic("t", 1, &[])).await;
            world.eventually("a controller", created).await;
        });
    }
}

#[test]
fn neither_a_fail_over_nor_an_admin_call_waits_for_a_deletion() {
    play(&[], async |scene, _| {
        let world = &scene.world;
        let large = || {
            let mut topic = admin::assigned("u", &[2], &[]);
            let first = topic.assignments.remove(0);
            topic.assignments.extend((0..400).map(|partition_index| {
                corelog::protocol::create_topics::CreatableReplicaAssignment {
                    partition_index,
                    ..first.clone()
                }
            }));
            topic
        };
        assert_eq!(admin::create(world, large()).await, Some(ErrorCode::NONE));
        world.until_whole().await;
        for log in world.logs_of("u") {
            assert!(clients::produce(world, 2, log, Acks::Leader).await.unwrap().is_ok());
        }
        let drive = &world.node(2).drives()[0];
        drive.set_latency(Duration::from_millis(50));
        admin::delete(world, "u").await;
        world.eventually("the topic", async || admin::create(world, large()).await).await;
        world.node(1).kill();

        scene.until_led_by(2).await;
        let again = world.logs_of("u")[399];
        let refused = clients::produce(world, 2, again, Acks::Leader).await;
        assert_eq!(refused, Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)), "the deletion is over");
        let request = admin::creation(admin::assigned("v", &[3], &[]));
        let asked = world
            .call(2, async |_, process| process.shards[0].controller().forward(request, 7).await.1);
        assert_eq!(asked.await, Some(Ok(())));

        drive.set_latency(Duration::from_micros(200));
        let written = async || clients::produce(world, 2, again, Acks::Leader).await?.ok();
        assert_eq!(world.eventually("the new topic", written).await, 0);
        world.node(2).power_cut();
        scene.heal().await;
        crate::cluster::audit::check_replicas(world, again).await;
    });
}

#[test]
fn a_repaired_replica_never_leads_with_its_hole_while_another_has_the_records() {
    for seed in 0..4 {
        let sim = Sim::new(seed);
        sim.block_on(async {
            let scene = Scene::of_three(&sim, &[]).await;
            let (world, first) = (&scene.world, scene.world.node(1));
            for _ in 0..3 {
                scene.commit().await;
            }
            for node in world.nodes.iter().rev() {
                world.stop(node).await;
            }
            let drive = &first.drives()[0];
            drive.flip_bit(format!("/drive0/segments/t-0/{:020}.log", 0), 65, 0);
            // They would still have the batch.
            let journals = drive.files().into_iter().map(|(path, _)| path);
            for path in journals.filter(|it| it.extension().is_some_and(|it| it == "journal")) {
                drive.disk().remove_file(&path).await.unwrap();
            }
            let drives = [(drive.disk(), "/drive0".into())];
            let reports = inspect::inspect::<MetadataLog>(&world.runtime, &drives, Task::Repair)
                .await
                .unwrap();
            assert!(reports[0].partitions.iter().any(|it| !it.lost.is_empty()));

            [1, 2].iter().for_each(|node| start(world.node(*node)));
            world.until("the start", || first.serving().is_some()).await;
            assert_ne!(world.partition(scene.log).leader, 1);
            // It still knows after a crash.
            first.power_cut();
            scene.heal().await;
        });
    }
}

#[test]
fn the_quorum_is_rebuilt_from_one_voter_and_a_broker_that_has_no_vote_follows() {
    for seed in 0..4 {
        let sim = Sim::new(seed);
        let world = World::new(&sim, &Layout { nodes: 4, voters: 3, drives: 1 }, &[]);
        world.nodes.iter().for_each(start);
        sim.block_on(async {
            world.until_whole().await;
            let created = admin::create(&world, admin::assigned("t", &[1, 2, 4], &[])).await;
            assert_eq!(created, Some(ErrorCode::NONE));
            let scene = Scene { log: world.logs_of("t")[0], world: world.clone() };
            scene.commit().await;
            // The survivor misses records, and the change that takes it out of sync.
            world.node(2).power_cut();
            scene.until_in_sync(&[1, 4]).await;
            scene.commit().await;
            world.nodes.iter().for_each(Node::power_cut);
            for id in [1, 3] {
                world
                    .node(id)
                    .machine
                    .replace(crate::harness::node::new_machine(&sim, &world.net, id, 1));
            }
            let drives = [(world.node(2).drives()[0].disk(), "/drive0".into())];
            assert_eq!(
                corelog::shard::rebuild_quorum(&*world.runtime, &drives, &[1, 3]).await.unwrap(),
                2
            );
            start(world.node(2));
            world.sleep_ms(5000).await;
            scene.heal().await;
        });
    }
}

/// Damage to the last commit before a crash looks like a write that was never finished.
#[test]
fn a_replica_that_drops_a_torn_tail_waits_for_the_others() {
    for (seed, direct_bytes) in [(0, "1GiB"), (1, "1GiB"), (2, "1"), (3, "1")] {
        let sim = Sim::new(seed);
        let changes = [("journal.direct.bytes", direct_bytes.into())];
        let world = World::new(&sim, &Layout { nodes: 3, voters: 3, drives: 1 }, &changes);
        world.nodes.iter().for_each(start);
        sim.block_on(async {
            world.until_whole().await;
            let created = admin::create(&world, admin::assigned("t", &[2, 3, 1], &[])).await;
            assert_eq!(created, Some(ErrorCode::NONE));
            let scene = Scene { log: world.logs_of("t")[0], world: world.clone() };
            world.node(1).kill();
            scene.until_in_sync(&[2, 3]).await;
            for _ in 0..20 {
                scene.commit().await;
            }
            let last =
                crate::cluster::audit::batches(&world, 2, scene.log).await.unwrap().pop().unwrap();
            world.nodes.iter().for_each(Node::kill);
            let (drive, mut bytes) = (&world.node(2).drives()[0], bytes::BytesMut::new());
            last.write_to(&mut bytes);
            let copies = drive.files().into_iter().filter_map(|(path, _)| {
                let contents = drive.contents(&path)?;
                let position = contents.windows(bytes.len()).position(|it| it == bytes)?;
                Some((path, position as u64))
            });
            let copies: Vec<_> = copies.collect();
            assert!(!copies.is_empty());
            copies.into_iter().for_each(|(path, position)| drive.flip_bit(path, position + 65, 0));

            // It must remember, though it finds no controller the first time.
            start(world.node(2));
            world.sleep_ms(2000).await;
            world.node(2).kill();
            [1, 2].iter().for_each(|node| start(world.node(*node)));
            world.sleep_ms(10_000).await;
            assert_eq!(world.partition(scene.log).leader, -1, "seed {seed}");
            scene.heal().await;
        });
    }
}

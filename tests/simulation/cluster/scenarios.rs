//! Each test walks a cluster into one race on purpose. Five nodes run, and the partition is on 1, 2
//! and 3 with 1 leading. `Scene::sever` cuts a follower from its leader alone.

mod balancing;
mod coordinator;
mod elections;
mod markers;
mod racks;
mod retries;
mod throttles;
mod tiering;

use std::rc::Rc;
use std::time::Duration;

use corelog::client::peer::Peer;
use corelog::io::sim::Sim;
use corelog::protocol::ErrorCode;
use corelog::protocol::peer::{Hello, VERSIONS, Welcome};
use corelog::record::Offset;
use corelog::shard::{Acks, Want};
use corelog::storage::{LocalLog, LogId};
use futures_util::future::join;

use crate::cluster::clients::{self, ALL};
use crate::cluster::world::{self, Layout, World};
use crate::cluster::{admin, audit};
use crate::harness::history::Sent;
use crate::harness::node::{self, Node, Phase, address};

struct Scene {
    world: Rc<World>,
    log: LogId,
}

fn start(node: &Node) {
    node.start(2, 8 << 20);
}

fn play(settings: &[(&str, &str)], scenario: impl AsyncFn(&Scene, &Sim)) {
    for seed in 0..2 {
        let sim = Sim::new(seed);
        let changes = [("auto.leader.rebalance.enable", "false".into())];
        let world = World::new(&sim, &Layout { nodes: 5, voters: 5, drives: 1 }, &changes);
        for node in &world.nodes {
            node.settings.borrow_mut().rack = Some(format!("rack-{}", node.id));
        }
        let scene = sim.block_on(Scene::set(world, settings));
        sim.block_on(scenario(&scene, &sim));
    }
}

impl Scene {
    async fn set(world: Rc<World>, settings: &[(&str, &str)]) -> Self {
        world.nodes.iter().for_each(start);
        world.until_whole().await;
        // Cutting replicas from each other must not cut any from the controller.
        while let Some(node) = world.controller().filter(|id| *id <= 3).map(|id| world.node(id)) {
            node.kill();
            world.until("another controller", || world.controller().is_some()).await;
            start(node);
            world.until_whole().await;
        }
        let settings: Vec<_> =
            settings.iter().map(|(key, value)| (*key, value.to_string())).collect();
        assert_eq!(
            admin::create(&world, admin::assigned("t", &[1, 2, 3], &settings)).await,
            Some(ErrorCode::NONE)
        );
        world.until_whole().await;
        let scene = Self { log: world.logs_of("t")[0], world };
        assert_eq!(scene.write(1, ALL).await, Some(Ok(0)));
        scene
    }

    async fn write(&self, node: i32, acks: Acks) -> Option<Result<i64, ErrorCode>> {
        clients::produce(&self.world, node, self.log, acks).await
    }

    async fn send(&self, node: i32, sent: &Sent) -> Option<Result<i64, ErrorCode>> {
        let (log, sent) = (self.log, sent.clone());
        self.world
            .call(node, async move |world, process| {
                clients::send((world, process), log, sent, ALL).await.map_err(|it| it.code)
            })
            .await
    }

    fn idempotent(&self, sequence: i32) -> Sent {
        self.world.history.borrow_mut().make_batch(
            Some((7, sequence)),
            self.world.runtime.wall_ms(),
            &mut self.world.rng(),
        )
    }

    /// How many records a consumer gets from the start.
    async fn read(&self, node: i32, leader_epoch: i32) -> Result<i64, ErrorCode> {
        let want = Want { log: self.log, offset: Offset(0), max_bytes: 1 << 20, leader_epoch };
        let fetched = self
            .world
            .call(node, async move |world, process| clients::fetch((world, process), want).await);
        Ok(fetched.await.unwrap()?.0.len() as i64)
    }

    fn replica(&self, node: i32) -> Rc<LocalLog> {
        self.world.node(node).serving().unwrap().replica(self.log).unwrap().1
    }

    fn end(&self, node: i32) -> i64 {
        self.replica(node).state().end.0
    }

    fn sever(&self, leader: i32, followers: &[i32]) {
        followers
            .iter()
            .for_each(|follower| self.world.net.cut(&address(leader), &address(*follower)));
    }

    async fn until_led_by(&self, node: i32) {
        let leads = || {
            self.world.node(node).serving().is_some_and(|process| process.lead(self.log).is_ok())
        };
        self.world.until("the leader", leads).await;
    }

    async fn until_in_sync(&self, isr: &[i32]) {
        self.world
            .until("the in-sync set", || self.world.partition(self.log).isr[..] == *isr)
            .await;
        self.world.sleep_ms(300).await;
    }

    async fn heal(&self) {
        self.world.net.heal();
        self.world.nodes.iter().filter(|node| node.process().is_none()).for_each(start);
        self.world.until_whole().await;
        audit::check_replicas(&self.world, self.log).await;
    }
}

#[test]
fn a_write_is_unseen_and_unacknowledged_until_every_in_sync_replica_has_it() {
    play(&[("retention.ms", "1")], async |scene, _| {
        let committed = scene.end(1);
        scene.sever(1, &[3]);
        assert_eq!(scene.write(1, ALL).await, Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        assert!(scene.end(2) > committed);
        scene.world.sleep_ms(4000).await;
        let leader = scene.replica(1);
        assert_eq!(leader.high_watermark().0, committed);
        assert!(leader.state().start.0 <= committed, "retention took what was not committed");
        scene.until_in_sync(&[1, 2]).await;
        assert_eq!(leader.high_watermark().0, scene.end(1));
    });
}

#[test]
fn a_slow_drive_on_any_in_sync_replica_holds_the_acknowledgement_back() {
    play(&[], async |scene, _| {
        for node in [1, 2, 3] {
            let drive = &scene.world.node(node).drives()[0];
            drive.set_latency(Duration::from_millis(100));
            let began = scene.world.runtime.now();
            assert!(scene.write(1, ALL).await.unwrap().is_ok());
            assert!(scene.world.runtime.now() - began >= Duration::from_millis(25), "node {node}");
            drive.set_latency(Duration::from_micros(200));
        }
    });
}

#[test]
fn under_the_minimum_writes_are_refused_and_the_high_watermark_stands_still() {
    play(&[], async |scene, _| {
        let committed = scene.end(1);
        [2, 3].iter().for_each(|node| scene.world.node(*node).kill());
        scene.until_in_sync(&[1]).await;
        assert_eq!(scene.write(1, ALL).await, Some(Err(ErrorCode::NOT_ENOUGH_REPLICAS)));
        assert_eq!(scene.write(1, Acks::Leader).await, Some(Ok(committed)));
        assert_eq!(scene.read(1, -1).await, Ok(committed));
        scene.heal().await;
        assert_eq!(scene.read(1, -1).await, Ok(scene.end(1)));
    });
}

#[test]
fn a_deposed_leader_fails_its_waiters_and_drops_what_it_alone_had() {
    play(&[], async |scene, _| {
        let committed = scene.end(1);
        scene.sever(1, &[2, 3]);
        let depose = async {
            scene.world.sleep_ms(100).await;
            assert!(admin::reassign(&scene.world, scene.log, Some(&[2, 1, 3])).await);
            assert!(admin::elect_leaders(&scene.world, admin::PREFERRED).await);
        };
        assert_eq!(
            join(scene.write(1, ALL), depose).await.0,
            Some(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER))
        );
        scene.until_led_by(2).await;
        assert_eq!(scene.write(2, Acks::Leader).await, Some(Ok(committed)));
        scene.heal().await;
        let batches = audit::batches(&scene.world, 1, scene.log).await.unwrap();
        assert_eq!(batches.iter().map(|it| it.header.leader_epoch.0).collect::<Vec<_>>(), [0, 1]);
    });
}

#[test]
fn a_request_from_another_epoch_is_refused() {
    play(&[], async |scene, _| {
        scene.world.node(1).kill();
        scene.until_led_by(2).await;
        assert_eq!(scene.read(2, 0).await, Err(ErrorCode::FENCED_LEADER_EPOCH));
        assert_eq!(scene.read(2, 2).await, Err(ErrorCode::UNKNOWN_LEADER_EPOCH));
        assert!(scene.read(2, 1).await.is_ok());
        assert_eq!(scene.read(3, 1).await, Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    });
}

#[test]
fn a_leader_that_restarts_at_once_does_not_resume_its_epoch() {
    play(&[], async |scene, _| {
        scene.world.node(1).power_cut();
        scene.heal().await;
        let partition = scene.world.partition(scene.log);
        assert_eq!((partition.leader, partition.leader_epoch.0), (2, 1));
    });
}

#[test]
fn a_follower_that_restarts_keeps_what_is_above_its_own_high_watermark() {
    play(&[], async |scene, _| {
        let committed = scene.end(1);
        assert!(scene.replica(2).high_watermark().0 < committed);
        scene.sever(1, &[2]);
        scene.world.node(2).power_cut();
        start(scene.world.node(2));
        scene.world.until("the start", || scene.world.node(2).serving().is_some()).await;
        assert_eq!(scene.end(2), committed);
    });
}

#[test]
fn a_new_leader_gives_no_latest_offset_until_it_knows_the_high_watermark() {
    play(&[], async |scene, _| {
        scene.sever(2, &[3]);
        scene.sever(1, &[3]);
        // Node 2 gets these records, and cannot know whether they were committed.
        assert_eq!(scene.write(1, ALL).await, Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        scene.world.node(1).kill();
        scene.until_led_by(2).await;
        let led = scene.world.node(2).serving().unwrap().lead(scene.log).unwrap();
        assert!(!led.knows_high_watermark());
        scene.world.net.heal();
        scene.world.until("the high watermark", || led.knows_high_watermark()).await;
        assert_eq!(led.log.high_watermark().0, scene.end(2));
    });
}

#[test]
fn a_cut_outlasts_a_power_cut_and_lets_the_batch_be_sent_again() {
    play(&[], async |scene, _| {
        let first = scene.idempotent(0);
        let second = scene.idempotent(first.batch.header.record_count);
        let base = scene.send(1, &first).await.unwrap().unwrap();
        let committed = scene.end(1);
        scene.sever(1, &[2, 3]);
        assert_eq!(scene.send(1, &second).await, Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        // Links that are cut for long break, and lose what they held.
        scene.world.node(1).power_cut();
        scene.until_led_by(2).await;
        scene.heal().await;
        assert_eq!(scene.end(1), committed);
        scene.world.node(1).power_cut();
        scene.heal().await;
        assert!(admin::elect_leaders(&scene.world, admin::PREFERRED).await);
        scene.until_led_by(1).await;
        assert_eq!(scene.end(1), committed);
        assert_eq!(scene.send(1, &first).await, Some(Ok(base)));
        assert_eq!(scene.send(1, &second).await, Some(Ok(committed)));
        scene.heal().await;
    });
}

#[test]
fn a_retry_is_recognised_by_the_next_leader_and_waits_for_the_original_to_commit() {
    play(&[], async |scene, _| {
        let (sent, base) = (scene.idempotent(0), scene.end(1));
        scene.sever(1, &[3]);
        scene.sever(2, &[3]);
        assert_eq!(scene.send(1, &sent).await, Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        scene.world.node(1).power_cut();
        scene.until_led_by(2).await;
        let end = scene.end(2);
        assert_eq!(scene.send(2, &sent).await, Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        scene.heal().await;
        assert_eq!((scene.send(2, &sent).await, scene.end(2)), (Some(Ok(base)), end));
    });
}

#[test]
fn after_every_replica_of_a_relaxed_topic_has_crashed_the_longest_log_leads() {
    play(&[("flush.ms", "1")], async |scene, _| {
        assert!(admin::alter_topic(&scene.world, "t", ("durability", "relaxed")).await);
        scene.world.until_whole().await;
        scene.sever(1, &[2]);
        assert_eq!(scene.write(1, ALL).await, Some(Err(ErrorCode::REQUEST_TIMED_OUT)));
        let longest = scene.end(3);
        scene.world.nodes.iter().for_each(Node::power_cut);
        scene.world.net.heal();
        [2, 3, 4, 5].iter().for_each(|node| start(scene.world.node(*node)));
        scene.world.sleep_ms(10_000).await;
        scene.heal().await;
        assert_eq!(scene.end(2), longest);
    });
}

#[test]
fn a_replica_that_is_behind_leads_only_when_that_is_asked_for() {
    play(&[("min.insync.replicas", "1")], async |scene, _| {
        let kept = scene.end(1);
        for node in [3, 2] {
            scene.world.stop(scene.world.node(node)).await;
        }
        scene.until_in_sync(&[1]).await;
        assert!(scene.write(1, Acks::Leader).await.unwrap().is_ok());
        [2, 3].iter().for_each(|node| scene.world.net.cut(&address(*node), &address(1)));
        [2, 3].iter().for_each(|node| start(scene.world.node(*node)));
        scene.world.sleep_ms(3000).await;
        scene.world.stop(scene.world.node(1)).await;
        scene.world.sleep_ms(10_000).await;
        assert_eq!(scene.world.partition(scene.log).leader, -1);
        scene
            .world
            .eventually("an election", async || {
                admin::elect_leaders(&scene.world, admin::UNCLEAN).await.then_some(())
            })
            .await;
        scene.heal().await;
        assert_eq!(scene.end(1), kept);
    });
}

#[test]
fn a_leader_that_finds_rot_hands_over_and_copies_its_log_afresh() {
    play(&[], async |scene, _| {
        let (world, node) = (&scene.world, scene.world.node(1));
        world.stop(node).await;
        node.drives()[0].flip_bit(format!("/drive0/segments/t-0/{:020}.log", 0), 65, 0);
        start(node);
        world.until_whole().await;
        assert!(admin::elect_leaders(world, admin::PREFERRED).await);
        scene.until_led_by(1).await;
        // The new replica's read is what finds it.
        assert!(admin::reassign(world, scene.log, Some(&[1, 2, 4])).await);
        scene.heal().await;
        assert_eq!(world.partition(scene.log).replicas[..], [1, 2, 4]);
    });
}

#[test]
fn a_wiped_voter_comes_back_as_a_new_member_with_all_of_its_records() {
    play(&[], async |scene, sim| {
        let (world, node) = (&scene.world, scene.world.node(1));
        let old = world.image().member(1).unwrap().id;
        node.power_cut();
        node.machine.replace(node::new_machine(sim, &world.net, 1, 1));
        scene.heal().await;
        assert_ne!(world.image().member(1).unwrap().id, old);
        assert_eq!(scene.end(1), scene.end(2));
    });
}

#[test]
fn a_node_that_was_away_for_long_gets_a_snapshot() {
    play(&[], async |scene, _| {
        scene.world.node(3).kill();
        for _ in 0..300 {
            let created =
                async || admin::create(&scene.world, admin::assigned("u", &[1], &[])).await;
            scene.world.eventually("a topic", created).await;
            admin::delete(&scene.world, "u").await;
        }
        scene.heal().await;
    });
}

#[test]
fn a_second_node_with_an_id_that_is_in_use_is_refused() {
    play(&[], async |scene, sim| {
        let settings = world::settings(2, 5, &[("peer.listen", address(6))]);
        let twin = Node::new(6, node::new_machine(sim, &scene.world.net, 6, 1), settings);
        start(&twin);
        let refusal = async || twin.phase().filter(|phase| *phase != Phase::Starting);
        let refusal = scene.world.eventually("a refusal", refusal).await;
        assert!(
            matches!(&refusal, Phase::Refused(why) if why.contains("node 2 is running at")),
            "{refusal:?}"
        );
        assert!(scene.world.is_whole());
    });
}

/// Nothing but the fault delays these writes, so virtual time shows what the timeouts allow.
#[test]
fn writes_resume_within_three_seconds_of_a_leader_and_controller_failing() {
    for seed in 0..12 {
        let sim = Sim::new(seed);
        let world = World::new(&sim, &Layout { nodes: 3, voters: 3, drives: 1 }, &[]);
        sim.block_on(async {
            world.nodes.iter().for_each(start);
            world.until_whole().await;
            assert_eq!(
                admin::create(&world, admin::topic("t", 3, &[])).await,
                Some(ErrorCode::NONE)
            );
            world.sleep_ms(world.rng().u64(500..1000)).await;
            let victim = world.node(world.controller().unwrap());
            let log = world
                .logs_of("t")
                .into_iter()
                .find(|log| world.partition(*log).leader == victim.id)
                .unwrap();
            [Node::kill, Node::power_cut][seed as usize % 2](victim);
            let began = world.runtime.now();
            let leader = || Some(world.partition(log).leader).filter(|it| *it > 0);
            world
                .eventually("a write", async || {
                    clients::produce(&world, leader()?, log, ALL).await?.ok()
                })
                .await;
            let took = world.runtime.now() - began;
            assert!(took < Duration::from_secs(3), "seed {seed} took {took:?}");
        });
    }
}

#[test]
fn a_group_s_settings_outlast_a_power_cut_of_every_node() {
    for seed in 0..6 {
        let sim = Sim::new(seed);
        let world = World::new(&sim, &Layout { nodes: 3, voters: 3, drives: 1 }, &[]);
        sim.block_on(async {
            world.nodes.iter().for_each(start);
            world.until_whole().await;
            assert!(admin::alter_group(&world, "g", ("consumer.session.timeout.ms", "50s")).await);
            world.nodes.iter().for_each(|node| node.power_cut());
            world.nodes.iter().for_each(start);
            world.until_whole().await;
            assert_eq!(world.image().group_settings().of("g").session_timeout_ms(), Some(50_000));
        });
    }
}

#[test]
fn a_busy_cluster_on_slow_drives_holds_no_election() {
    play(&[], async |scene, _| {
        let world = &scene.world;
        let state = || {
            (
                world.node(1).serving().unwrap().shards[0].controller().metadata_term(),
                world.image().version(),
            )
        };
        let before = state();
        world
            .nodes
            .iter()
            .flat_map(Node::drives)
            .for_each(|drive| drive.set_latency(Duration::from_millis(30)));
        for _ in 0..200 {
            assert!(scene.write(1, ALL).await.unwrap().is_ok());
        }
        assert_eq!(state(), before);
    });
}

#[test]
fn restarts_never_raise_a_replicas_high_watermark() {
    play(&[], async |scene, _| {
        let (committed, node) = (scene.end(1), scene.world.node(1));
        scene.sever(1, &[2, 3]);
        scene.sever(2, &[1]);
        assert!(scene.write(1, Acks::Leader).await.unwrap().is_ok());
        for _ in 0..2 {
            node.power_cut();
            start(node);
            scene.world.until("the start", || node.serving().is_some()).await;
            assert!(scene.replica(1).high_watermark().0 <= committed && scene.end(1) > committed);
        }
    });
}

#[test]
fn a_node_gives_up_its_vote_and_takes_it_back_as_its_settings_say() {
    play(&[], async |scene, _| {
        let (world, node) = (&scene.world, scene.world.node(5));
        for voters in [4, 5] {
            world.stop(node).await;
            node.settings.replace(world::settings(5, voters, &[]));
            scene.heal().await;
            assert_eq!(
                world.image().members().iter().filter(|it| it.is_voter).count(),
                voters as usize
            );
        }
    });
}

#[test]
fn nodes_settle_on_the_newest_version_that_both_speak() {
    play(&[], async |scene, sim| {
        let network = node::new_machine(sim, &scene.world.net, 6, 1).network();
        let greet = async |min_version, max_version| -> Welcome {
            let peer = Peer { link: network.connect(&address(1)).await.unwrap(), version: 0 };
            peer.send(&Hello { min_version, max_version, ..Hello::default() }).await.unwrap();
            peer.receive().await.unwrap()
        };
        let newest = *VERSIONS.end();
        let (welcome, refusal) = (greet(1, newest + 1).await, greet(newest + 1, newest + 2).await);
        assert_eq!((welcome.error_code, welcome.version), (ErrorCode::NONE, newest));
        assert_eq!(refusal.error_code, ErrorCode::UNSUPPORTED_VERSION);
        assert!(refusal.error_message.contains("upgrade through a release that speaks both"));
    });
}

#[test]
fn links_that_say_nothing_do_not_keep_a_node_from_the_peer_port() {
    play(&[], async |scene, sim| {
        let network = node::new_machine(sim, &scene.world.net, 6, 1).network();
        let connect = async || network.connect(&address(1)).await.unwrap();
        let _silent = futures_util::future::join_all((0..600).map(|_| connect())).await;
        let (peer, began) = (Peer { link: connect().await, version: 0 }, scene.world.runtime.now());
        peer.send(&Hello::default()).await.unwrap();
        assert_eq!(peer.receive::<Welcome>().await.unwrap().node_id, 1);
        assert!(scene.world.runtime.now() - began < Duration::from_millis(100));
    });
}

/// A follower's drive is slow, so that replies pile up on their way to it.
#[test]
fn replies_between_replicas_keep_to_their_shares_of_memory() {
    play(&[], async |scene, _| {
        let world = &scene.world;
        world.node(2).drives()[0].set_latency(Duration::from_millis(5));
        let mut most = [0, 0];
        for _ in 0..50 {
            assert!(scene.write(1, Acks::Leader).await.unwrap().is_ok());
            for (node, name) in [(1, "to_followers"), (2, "from_leaders")] {
                let shard = world.node(node).serving().unwrap().owner(scene.log).unwrap().clone();
                let report = shard.stats().report(corelog::shard::stats::Detail::None).await;
                let share =
                    report.memory.iter().find(|it| it.name == name).expect("it has a share");
                assert!(share.used_bytes <= share.limit_bytes, "{name}");
                most[node as usize - 1] = share.used_bytes.max(most[node as usize - 1]);
            }
        }
        assert!(most[1] > 0);
    });
}

/// Under the minimum, the leader's high watermark stays where its last checkpoint had it.
#[test]
fn followers_copy_a_compacted_log_from_a_leader_that_has_forgotten_its_high_watermark() {
    play(&[("cleanup.policy", "compact"), ("segment.bytes", "1KiB")], async |scene, _| {
        scene.world.node(3).kill();
        scene.until_in_sync(&[1, 2]).await;
        for _ in 0..40 {
            assert!(scene.write(1, ALL).await.unwrap().is_ok());
        }
        scene.world.until("compaction", || scene.replica(1).state().clean_end.0 > 10).await;
        scene.world.nodes.iter().for_each(Node::power_cut);
        scene.world.nodes.iter().filter(|node| node.id != 2).for_each(start);
        scene.until_in_sync(&[1, 3]).await;
        scene.heal().await;
    });
}

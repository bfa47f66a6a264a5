//! One seed's run: a cluster forms, meets faults under load, heals, and is checked.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use corelog::config::JoinToken;
use corelog::io::sim::{Health, Sim};
use corelog::io::sync::Notify;
use corelog::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use corelog::protocol::ErrorCode;
use corelog::record::Batches;
use corelog::shard::Acks;
use corelog::storage::LogId;
use fastrand::Rng;

use crate::cluster::clients::{self, ALL, Producer};
use crate::cluster::marks::{Mark, count, reach};
use crate::cluster::transactions::{self, Transactor};
use crate::cluster::world::{Layout, World};
use crate::cluster::{admin, audit, tiers, wire_clients};
use crate::harness::coverage::{self, Coverage};
use crate::harness::node::{self, Node, Phase, address};
use crate::harness::pick;
use crate::wire;

const TOPICS: [&str; 4] = ["plain", "compacted", "trimmed", "tiered"];
const GROUPS: [&str; 2] = ["a", "b"];

/// With two copies of whatever is committed, a run can afford to destroy one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Destruction {
    Wipe,
    DriveFailure,
    Rot,
}

pub struct Plan {
    pub seed: u64,
    pub layout: Layout,
    pub skips_syncs: bool,
    /// They take more than half of a run's time.
    pub has_transactions: bool,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (nodes, voters) = pick(rng, &[(3, 3), (3, 3), (5, 3), (5, 5)]);
        Self {
            seed,
            layout: Layout { nodes, voters, drives: pick(rng, &[1, 1, 2]) },
            skips_syncs: false,
            has_transactions: std::env::var_os("SIMULATION_WITHOUT_TRANSACTIONS").is_none(),
        }
    }
}

/// Clients are slow but for a moment around each fault, which keeps a run cheap and still has the
/// faults meet writes in flight.
#[derive(Default)]
struct Pace {
    rush_until: Cell<Duration>,
    rush: Notify,
    stopped: Cell<bool>,
    clients: Cell<usize>,
}

struct Run<'a> {
    sim: &'a Sim,
    world: Rc<World>,
    pace: Rc<Pace>,
    rng: Rng,
    destruction: Option<Destruction>,
    logs: Vec<LogId>,
    has_transactions: bool,
    transactional_logs: Vec<LogId>,
    has_wire_clients: bool,
    wire: Option<Rc<wire::Model>>,
}

pub fn run(plan: Plan) -> Coverage {
    let (sim, mut rng) = (Sim::new(plan.seed), Rng::with_seed(!plan.seed));
    let mut changes = vec![
        ("journal.direct.bytes", pick(&mut rng, &["1", "2000", "1GiB", "1GiB"]).into()),
        ("checkpoint.interval.ms", pick(&mut rng, &["1s", "1min"]).into()),
        ("tail.cache.bytes", pick(&mut rng, &["0", "1MiB"]).into()),
        ("replica.lag.time.max.ms", pick(&mut rng, &["1s", "10s"]).into()),
        ("leader.imbalance.check.interval.seconds", pick(&mut rng, &["3", "30"]).into()),
        ("max.producers.per.partition", pick(&mut rng, &["1", "10000"]).into()),
        // Its nodes must then log in to each other.
        ("security.protocol", pick(&mut rng, &["PLAINTEXT", "SASL_PLAINTEXT"]).into()),
    ];
    if plan.seed % 4 == 2 {
        changes.extend([
            ("leader.replication.throttled.replicas", "*".into()),
            ("follower.replication.throttled.replicas", "*".into()),
            ("leader.replication.throttled.rate", "200KB".into()),
            ("follower.replication.throttled.rate", "150KB".into()),
        ]);
    }
    // The others run for too short a time to be balanced at the default pace.
    if !plan.seed.is_multiple_of(3) {
        changes.extend([
            ("balance.interval.ms", "300".into()),
            ("balance.node.timeout.ms", pick(&mut rng, &["1s", "3s"]).into()),
            ("balance.min.bytes.per.second", pick(&mut rng, &["50", "500"]).into()),
        ]);
    }
    let world = World::new(&sim, &plan.layout, &changes);
    for node in world.nodes.iter().filter(|_| plan.seed % 5 < 3) {
        node.settings.borrow_mut().rack = Some(format!("rack-{}", node.id % 3));
    }
    for drive in world.nodes.iter().flat_map(Node::drives) {
        drive.set_latency(Duration::from_micros(pick(&mut rng, &[100, 200, 2000])));
    }
    let second = if plan.layout.drives > 1 { Destruction::DriveFailure } else { Destruction::Wipe };
    let destruction =
        pick(&mut rng, &[None, Some(Destruction::Wipe), Some(second), Some(Destruction::Rot)]);
    let mut run = Run {
        sim: &sim,
        world,
        pace: Rc::default(),
        rng,
        destruction,
        logs: Vec::new(),
        has_transactions: plan.has_transactions,
        transactional_logs: Vec::new(),
        has_wire_clients: wire::joins(plan.seed),
        wire: None,
    };
    sim.block_on(run.form());
    for drive in run.world.nodes.iter().flat_map(Node::drives).filter(|_| plan.skips_syncs) {
        drive.skip_syncs_when(|_, path| {
            path.extension().is_some_and(|it| it == "journal" || it == "log")
        });
    }
    run.start_clients();
    for _ in 0..run.rng.usize(4..14) {
        sim.block_on(run.step());
    }
    sim.block_on(run.heal_and_check());
    reach(if plan.layout.nodes == 3 {
        Mark::ThreeNodeSeedsPassed
    } else {
        Mark::FiveNodeSeedsPassed
    });
    coverage::end()
}

impl Run<'_> {
    /// As an operator would, it gives the node the join token, once the cluster has formed.
    fn start(&mut self, node: &Node) {
        let image = self.world.image();
        let has_formed = image.shared_settings().is_some_and(|it| !it.is_forming());
        let key = image.cluster_key().filter(|_| has_formed);
        node.settings.borrow_mut().join_token = key.map(|key| JoinToken::of(key));
        node.start(pick(&mut self.rng, &[1, 1, 2, 2, 3]), pick(&mut self.rng, &[1 << 20, 8 << 20]));
    }

    async fn form(&mut self) {
        let world = self.world.clone();
        let (voters, others): (Vec<_>, Vec<_>) =
            world.nodes.iter().partition(|it| it.settings.borrow().is_voter());
        for &node in &voters {
            self.start(node);
            // A crash must not keep a cluster from forming.
            if self.rng.u8(..6) == 0 {
                world.sleep_ms(self.rng.u64(..400)).await;
                let victim = world.node(self.rng.i32(1..=node.id));
                victim.power_cut();
                self.start(victim);
            }
        }
        world.until("the cluster to form", || voters.iter().any(|it| it.serving().is_some())).await;
        others.into_iter().for_each(|node| self.start(node));
        world.until_whole().await;
        let may_be_alone = self.destruction.is_none() && self.rng.bool();
        for name in TOPICS {
            let settings = [
                ("segment.bytes", pick(&mut self.rng, &["4KiB", "1MiB"]).into()),
                ("min.insync.replicas", if may_be_alone { "1" } else { "2" }.into()),
                ("cleanup.policy", if name == "compacted" { "compact" } else { "delete" }.into()),
            ];
            let is_tiered = name == "tiered" || (name == "trimmed" && self.rng.bool());
            let settings = Vec::from_iter(
                settings.into_iter().chain(tiers::settings().into_iter().filter(|_| is_tiered)),
            );
            let topic = admin::topic(name, if name == "plain" { 2 } else { 1 }, &settings);
            assert_eq!(admin::create(&world, topic).await, Some(ErrorCode::NONE));
            self.logs.extend(world.logs_of(name));
        }
        admin::create_internal_topic(&world, OFFSETS_TOPIC).await;
        if self.has_transactions {
            self.form_transactional_topics(may_be_alone).await;
        }
        if self.has_wire_clients {
            let min_in_sync = if may_be_alone { 1 } else { 2 };
            self.wire = Some(wire_clients::create_topics(&world, min_in_sync).await);
        }
    }

    async fn form_transactional_topics(&mut self, may_be_alone: bool) {
        let world = self.world.clone();
        for (name, partitions, policy) in
            [(transactions::TOPICS[0], 2, "delete"), (transactions::TOPICS[1], 1, "compact")]
        {
            let settings = [
                ("segment.bytes", pick(&mut self.rng, &["1KiB", "1KiB", "1MiB"]).into()),
                ("min.insync.replicas", if may_be_alone { "1" } else { "2" }.into()),
                ("cleanup.policy", policy.into()),
                ("min.cleanable.dirty.ratio", "0".into()),
                ("delete.retention.ms", "0".into()),
            ];
            let is_tiered = policy == "delete" && self.rng.bool();
            let settings = Vec::from_iter(
                settings.into_iter().chain(tiers::settings().into_iter().filter(|_| is_tiered)),
            );
            let topic = admin::topic(name, partitions, &settings);
            assert_eq!(admin::create(&world, topic).await, Some(ErrorCode::NONE));
            self.transactional_logs.extend(world.logs_of(name));
        }
        admin::create_internal_topic(&world, TRANSACTIONS_TOPIC).await;
    }

    fn repeat(&self, pause_ms: u64, mut request: impl AsyncFnMut(&Rc<World>, &mut Rng) + 'static) {
        let (world, pace) = (self.world.clone(), self.pace.clone());
        pace.clients.update(|count| count + 1);
        self.world.spawn(async move {
            let mut rng = world.rng();
            while !pace.stopped.get() {
                request(&world, &mut rng).await;
                let is_rush = || world.runtime.now() < pace.rush_until.get();
                world
                    .runtime
                    .timeout(
                        Duration::from_millis(rng.u64(..2 * pause_ms)),
                        pace.rush.until(is_rush),
                    )
                    .await;
                world.runtime.sleep(Duration::from_micros(rng.u64(..10 * pause_ms))).await;
            }
            pace.clients.update(|count| count - 1);
        });
    }

    fn start_clients(&self) {
        let (world, trimmed) = (&self.world, self.world.logs_of("trimmed")[0]);
        for log in self.logs.iter().filter(|log| **log != trimmed) {
            let mut producer = Producer::new(*log);
            self.repeat(500, async move |world, rng| producer.step(world, rng).await);
        }
        for acks in [ALL, Acks::Leader] {
            let logs = self.logs.clone();
            self.repeat(300, async move |world, rng| {
                let log = pick(rng, &logs);
                if let Some(leader) = world.rumoured_leader(log, rng) {
                    clients::produce(world, leader, log, acks).await;
                }
            });
        }
        let logs = self.logs.clone();
        self.repeat(200, async move |world, rng| {
            clients::consume(world, pick(rng, &logs), rng).await
        });
        if world.has_racks() {
            let logs = self.logs.clone();
            self.repeat(300, async move |world, rng| {
                clients::consume_nearby(world, pick(rng, &logs), rng).await
            });
        }
        for group in GROUPS {
            self.repeat(1000, async move |world, _| {
                _ = clients::commit_offset(world, group, "plain").await
            });
        }
        let mut movable = [self.logs.clone(), world.logs_of(OFFSETS_TOPIC)].concat();
        if self.has_transactions {
            self.start_transactions();
            movable.extend(
                [self.transactional_logs.clone(), world.logs_of(TRANSACTIONS_TOPIC)].concat(),
            );
        }
        if let Some(model) = &self.wire {
            self.start_wire_clients(model);
            movable.extend(model.logs());
        }
        if world.nodes[0].drives().len() > 1 {
            let movable = movable.clone();
            self.repeat(700, async move |world, rng| {
                admin::transfer(world, world.any_node(rng).id, pick(rng, &movable), rng.usize(..2))
                    .await;
            });
        }
        let logs = movable.clone();
        self.repeat(400, async move |world, rng| {
            admin::move_to_core(world, world.any_node(rng).id, pick(rng, &logs), rng.usize(..6))
                .await;
        });
        let will_destroy = self.destruction.is_some();
        self.repeat(2500, async move |world, rng| match rng.u8(..9) {
            8 => admin::unpin(world).await,
            0 => _ = admin::elect_leaders(world, admin::PREFERRED).await,
            1 | 2 if world.image().topic("passing").is_some() => {
                admin::delete(world, "passing").await;
            }
            // A topic that is made while brokers are away may have one copy, as in Kafka.
            1 | 2 if will_destroy && !world.is_whole() => {}
            1 | 2 => {
                _ = admin::create(
                    world,
                    admin::topic("passing", 2, &[("min.insync.replicas", "2".into())]),
                )
                .await
            }
            3 | 4 => admin::delete_records(world, trimmed, rng).await,
            _ => {
                let mut replicas: Vec<_> = world.nodes.iter().map(|node| node.id).collect();
                rng.shuffle(&mut replicas);
                let replicas = Some(&replicas[..rng.usize(2..=3)]).filter(|_| rng.u8(..5) > 0);
                admin::reassign(world, pick(rng, &movable), replicas).await;
            }
        });
    }

    fn start_transactions(&self) {
        for id in transactions::IDS {
            let mut transactor = Transactor::new(id, self.transactional_logs.clone());
            self.repeat(600, async move |world, rng| _ = transactor.step(world, rng).await);
        }
        let logs = self.transactional_logs.clone();
        self.repeat(300, async move |world, rng| {
            transactions::read_somewhere(world, pick(rng, &logs), rng).await
        });
    }

    fn start_wire_clients(&self, model: &Rc<wire::Model>) {
        let mut producer = wire::Producer::new(model);
        self.repeat(300, async move |world, rng| _ = producer.step(&**world, rng).await);
        for index in 0..wire::CONSUMERS {
            let mut consumer = wire::Consumer::new(model, index);
            self.repeat(150, async move |world, rng| _ = consumer.step(&**world, rng).await);
        }
    }

    /// A leader or the controller, as often as any node.
    fn victim(&mut self) -> i32 {
        let leader = self.world.partition(pick(&mut self.rng, &self.logs)).leader;
        let any = self.world.any_node(&mut self.rng).id;
        pick(&mut self.rng, &[Some(leader).filter(|it| *it > 0), self.world.controller(), None])
            .unwrap_or(any)
    }

    async fn step(&mut self) {
        let world = self.world.clone();
        self.pace.rush_until.set(world.runtime.now() + Duration::from_millis(12));
        self.pace.rush.notify();
        world.runtime.sleep(Duration::from_micros(self.rng.u64(..10_000))).await;
        let node = world.node(self.victim());
        self.spoil_an_abort_index(node);
        world.store.fault_percent.set(pick(&mut self.rng, &[0, 0, 5, 30, 100]));
        match self.destruction.filter(|_| self.rng.u8(..4) == 0) {
            Some(destruction) => self.destroy(node, destruction),
            None => self.disturb(node).await,
        }
        world.sleep_ms(pick(&mut self.rng, &[0, 20, 300, 1200, 2500, 4000])).await;
        self.check_no_refusal();
        if self.rng.bool() {
            self.mend_network();
        }
        for node in world.nodes.iter().filter(|node| node.process().is_none()) {
            if self.rng.u8(..3) > 0 {
                self.start(node);
            }
        }
        world.sleep_ms(pick(&mut self.rng, &[0, 100, 1000, 2500])).await;
    }

    /// That is never a loss, because the index can be made again.
    fn spoil_an_abort_index(&mut self, node: &Node) {
        let drive = &node.drives()[0];
        let mut indexes = drive.files();
        indexes.retain(|(path, size)| {
            path.extension().is_some_and(|it| it == "txnindex") && *size > 0
        });
        if let Some((path, size)) = self.rng.choice(indexes) {
            drive.flip_bit(path, self.rng.u64(..size), self.rng.u8(..8));
        }
    }

    async fn disturb(&mut self, node: &Node) {
        let world = &self.world;
        let mark = match self.rng.u8(..12) {
            0 | 1 => {
                node.kill();
                Mark::Kills
            }
            2 | 3 => {
                node.power_cut();
                Mark::PowerCuts
            }
            4 => {
                world.nodes.iter().for_each(Node::power_cut);
                Mark::TotalPowerCuts
            }
            5 if node.serving().is_some() => {
                node.set_paused(false);
                world.stop(node).await;
                Mark::CleanStops
            }
            5..=7 if node.process().is_some() => {
                node.set_paused(true);
                Mark::Pauses
            }
            8 | 9 => {
                let outward = self.rng.bool();
                for other in
                    world.nodes.iter().filter(|other| other.id != node.id && self.rng.u8(..4) > 0)
                {
                    let (from, to) =
                        if outward { (node.id, other.id) } else { (other.id, node.id) };
                    tracing::info!("== cutting {from} to {to}");
                    world.net.cut(&address(from), &address(to));
                }
                Mark::OneWayPartitions
            }
            10 => {
                world.isolate(node.id);
                Mark::Isolations
            }
            _ => {
                tracing::info!("== the network is bad");
                world.net.set_fault_rates(
                    pick(&mut self.rng, &[0.0, 0.02, 0.1]),
                    pick(&mut self.rng, &[0.01, 0.1]),
                );
                Mark::BadNetworks
            }
        };
        reach(mark);
    }

    fn destroy(&mut self, node: &Node, destruction: Destruction) {
        let drives = node.drives();
        let drive = self.rng.usize(..drives.len());
        let mark = match destruction {
            Destruction::Wipe => {
                node.power_cut();
                tracing::info!("== wiping node {}", node.id);
                node.machine.replace(node::new_machine(
                    self.sim,
                    &self.world.net,
                    node.id,
                    drives.len(),
                ));
                Mark::WipedDisks
            }
            Destruction::DriveFailure => {
                tracing::info!("== failing drive {drive} of node {}", node.id);
                drives[drive].set_health(Health::Failed);
                node.lost_drive.set(Some(drive));
                Mark::FailedDrives
            }
            Destruction::Rot => {
                let is_segment = |path: &std::path::Path| {
                    path.extension().is_some_and(|it| it == "log")
                        && !path.to_string_lossy().contains("/__")
                };
                let segments: Vec<_> = drives[drive]
                    .files()
                    .into_iter()
                    .filter(|(path, size)| is_segment(path) && *size > 100)
                    .collect();
                let Some((path, _)) = self.rng.choice(segments) else { return };
                tracing::info!("== flipping a bit of {path:?} on node {}", node.id);
                // Beside a gap, nothing can tell that the offset of a batch has changed.
                let has_no_gaps =
                    ["/plain-", "/trimmed-"].iter().any(|it| path.to_string_lossy().contains(it));
                let skipped = if has_no_gaps { 0 } else { 8 };
                let (mut end, contents) = (0, drives[drive].contents(&path).unwrap());
                let spans = Batches::new(contents).map_while(Result::ok).map(|batch| {
                    end += batch.header.size() as u64;
                    end - batch.header.size() as u64 + skipped..end
                });
                let Some(span) = self.rng.choice(spans.collect::<Vec<_>>()) else { return };
                drives[drive].flip_bit(path, self.rng.u64(span), self.rng.u8(..8));
                Mark::FlippedBits
            }
        };
        self.destruction = None;
        reach(mark);
    }

    fn mend_network(&self) {
        tracing::info!("== mending the network");
        self.world.net.heal();
        self.world.net.set_fault_rates(0.0, 0.0);
        self.world.nodes.iter().for_each(|node| node.machine.borrow().set_paused(false));
    }

    /// Only a drive that fails during a start is a reason for it to fail.
    fn check_no_refusal(&self) {
        for node in &self.world.nodes {
            if let Some(Phase::Refused(why)) = node.phase() {
                assert!(node.lost_drive.get().is_some(), "node {} did not start: {why}", node.id);
                node.kill();
            }
        }
    }

    async fn heal_and_check(&mut self) {
        let world = self.world.clone();
        self.mend_network();
        world.store.fault_percent.set(0);
        world.sleep_ms(100).await;
        self.check_no_refusal();
        for node in world.nodes.iter().filter(|node| node.process().is_none()) {
            self.start(node);
        }
        world.sleep_ms(500).await;
        self.pace.stopped.set(true);
        // The checks write too, which with so low a floor would keep partitions moving under them.
        assert!(admin::alter_cluster(&world, ("balance.min.bytes.per.second", "1MiB")).await);
        world.until_whole().await;
        for &log in &self.logs {
            let leader = || Some(world.partition(log).leader).filter(|it| *it > 0);
            world
                .eventually("a write", async || {
                    clients::produce(&world, leader()?, log, ALL).await?.ok()
                })
                .await;
        }
        for group in GROUPS {
            world
                .eventually("a commit", async || {
                    clients::commit_offset(&world, group, "plain").await.then_some(())
                })
                .await;
        }
        for &log in &self.logs {
            audit::check_replicas(&world, log).await;
        }
        world.until("the clients to stop", || self.pace.clients.get() == 0).await;
        if self.has_transactions {
            transactions::check_at_rest(&world, &self.transactional_logs).await;
        }
        if let Some(model) = &self.wire {
            wire_clients::check_at_rest(&world, model).await;
        }
        world.until_whole().await;
        tiers::named_keys(&world);
        let marks = [Mark::StoreFailures, Mark::StoreHangs, Mark::StoreRepliesLost];
        marks
            .into_iter()
            .zip(world.store.faults.get())
            .for_each(|(mark, faults)| count(mark, faults));
    }
}

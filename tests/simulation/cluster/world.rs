//! A cluster, the way in which clients reach it, and what they have seen of it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use corelog::Config;
use corelog::config::Settings;
use corelog::io::sim::{Net, Sim};
use corelog::io::sync::Promise;
use corelog::io::{Priority, Runtime};
use corelog::metadata::{Image, Partition};
use corelog::storage::LogId;
use fastrand::Rng;

use crate::cluster::marks;
use crate::cluster::transactions::Ledger;
use crate::harness::bucket::ObjectStore;
use crate::harness::history::History;
use crate::harness::node::{self, Node, Phase, address};
use crate::harness::{Process, coverage};

/// How long a client waits for a broker. The request itself may go on.
const CLIENT_PATIENCE: Duration = Duration::from_secs(3);
/// How long anything may take once nothing is failing.
pub const PATIENCE: Duration = Duration::from_secs(40);

pub struct Layout {
    pub nodes: i32,
    pub voters: i32,
    pub drives: usize,
}

pub struct World {
    pub runtime: Rc<dyn Runtime>,
    pub net: Net,
    pub nodes: Vec<Node>,
    pub store: Rc<ObjectStore>,
    pub history: RefCell<History>,
    pub ledger: RefCell<Ledger>,
    newest: RefCell<Rc<Image>>,
}

/// Timeouts are at their defaults. Sizes are small, so that short runs roll and checkpoint.
pub fn settings(id: i32, voters: i32, changes: &[(&str, String)]) -> Settings {
    let voters: Vec<_> = (1..=voters).map(|id| format!("{id}@{}", address(id))).collect();
    let mut config = Config::default();
    let usual = [
        ("node.id", id.to_string()),
        ("voters", voters.join(",")),
        ("peer.listen", address(id)),
        ("min.insync.replicas", "2".into()),
        ("offsets.topic.num.partitions", "2".into()),
        ("offsets.topic.segment.bytes", "2KiB".into()),
        ("transaction.state.log.num.partitions", "2".into()),
        ("transaction.state.log.segment.bytes", "2KiB".into()),
        ("log.retention.check.interval.ms", "2s".into()),
        ("log.cleaner.backoff.ms", "2s".into()),
        ("disk.reserve.bytes", "1MiB".into()),
        ("remote.storage.url", "file:///simulated".into()),
        ("remote.storage.timeout.ms", "2s".into()),
    ];
    usual.iter().chain(changes).for_each(|(key, value)| config.set(key, value).unwrap());
    Settings { journal_max_bytes: Some(2 << 20), ..config.settings().clone() }
}

impl World {
    pub fn new(sim: &Sim, layout: &Layout, changes: &[(&str, String)]) -> Rc<Self> {
        coverage::begin(sim.runtime(), marks::LOGGED);
        let (net, store) = (sim.net(), ObjectStore::new(sim.runtime()));
        let node = |id| {
            let machine = node::new_machine(sim, &net, id, layout.drives);
            let mut node = Node::new(id, machine, settings(id, layout.voters, changes));
            node.store = Some(store.clone());
            node
        };
        Rc::new(Self {
            runtime: sim.runtime(),
            nodes: (1..=layout.nodes).map(node).collect(),
            net,
            store,
            history: RefCell::default(),
            ledger: RefCell::default(),
            newest: Rc::new(Image::new(Default::default())).into(),
        })
    }

    pub fn rng(&self) -> Rng {
        Rng::with_seed(self.runtime.random())
    }

    pub fn node(&self, id: i32) -> &Node {
        &self.nodes[id as usize - 1]
    }

    pub fn any_node(&self, rng: &mut Rng) -> &Node {
        &self.nodes[rng.usize(..self.nodes.len())]
    }

    pub fn has_racks(&self) -> bool {
        self.nodes[0].settings.borrow().rack.is_some()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.runtime.spawn(Priority::Foreground, Box::pin(task));
    }

    pub async fn sleep_ms(&self, ms: u64) {
        self.runtime.sleep(Duration::from_millis(ms)).await;
    }

    /// The newest metadata that any core has been seen with.
    pub fn image(&self) -> Rc<Image> {
        for process in self.nodes.iter().filter_map(Node::process) {
            for image in process.shards.iter().map(|shard| shard.image()) {
                if image.version() > self.newest.borrow().version() {
                    self.newest.replace(image);
                }
            }
        }
        self.newest.borrow().clone()
    }

    pub fn partition(&self, id: LogId) -> Partition {
        self.image().partition(id.topic, id.partition).expect("the partition exists").clone()
    }

    pub fn logs_of(&self, topic: &str) -> Vec<LogId> {
        let topic = self.image().topic(topic).expect("the topic exists").clone();
        (0..topic.partitions.len() as i32)
            .map(|partition| LogId { topic: topic.id, partition })
            .collect()
    }

    /// The leader, as some broker has it. That one may be behind.
    pub fn rumoured_leader(&self, id: LogId, rng: &mut Rng) -> Option<i32> {
        let image = self.any_node(rng).serving()?.shards[0].image();
        Some(image.partition(id.topic, id.partition)?.leader).filter(|leader| *leader >= 0)
    }

    pub fn controller(&self) -> Option<i32> {
        let said = |process: Rc<Process>| {
            process.shards[0].node.controller_id.load(std::sync::atomic::Ordering::Relaxed)
        };
        self.nodes.iter().find(|node| node.serving().map(said) == Some(node.id)).map(|node| node.id)
    }

    /// Runs a request on a broker's machine, so that it pauses and dies with the broker.
    pub async fn call<T: 'static>(
        self: &Rc<Self>,
        node: i32,
        request: impl AsyncFnOnce(&World, &Process) -> T + 'static,
    ) -> Option<T> {
        let (world, process, answer) = (self.clone(), self.node(node).serving()?, Promise::new());
        let promise = answer.clone();
        process.shards[0]
            .clone()
            .spawn(async move { promise.fulfil(request(&world, &process).await) });
        self.runtime.timeout(CLIENT_PATIENCE, answer.take()).await
    }

    pub async fn eventually<T>(
        &self,
        what: &str,
        mut attempt: impl AsyncFnMut() -> Option<T>,
    ) -> T {
        let deadline = self.runtime.now() + PATIENCE;
        loop {
            if let Some(found) = attempt().await {
                return found;
            }
            assert!(
                self.runtime.now() < deadline,
                "gave up waiting for {what}\n{}",
                self.describe()
            );
            self.sleep_ms(50).await;
        }
    }

    pub async fn until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        self.eventually(what, async || condition().then_some(())).await;
    }

    /// Whether every node serves with the newest metadata, has its vote, and is in sync.
    pub fn is_whole(&self) -> bool {
        let image = self.image();
        let in_place = |node: &Node| {
            node.serving().is_some_and(|process| {
                let current = |shard: &Rc<corelog::shard::Shard>| {
                    shard.image().version() == image.version() && shard.registration().is_some()
                };
                process.shards.iter().all(current)
                    && image.broker(node.id).is_some_and(|broker| broker.is_active())
                    && image
                        .member(node.id)
                        .is_some_and(|it| it.is_voter == node.settings.borrow().is_voter())
            })
        };
        let mut partitions = image.topics().flat_map(|topic| &topic.partitions);
        self.nodes.iter().all(in_place)
            && partitions.all(|it| {
                it.isr.len() == it.replicas.len() && !it.is_moving() && it.transfers.is_empty()
            })
    }

    pub async fn until_whole(&self) {
        self.until("the cluster to be whole", || self.is_whole()).await;
    }

    pub async fn stop(&self, node: &Node) {
        node.begin_stop();
        self.until("a clean stop", || node.phase() == Some(Phase::Stopped)).await;
        node.kill();
    }

    /// Cuts a node off from the others, both ways.
    pub fn isolate(&self, id: i32) {
        tracing::info!("== isolating node {id}");
        for other in self.nodes.iter().filter(|other| other.id != id) {
            self.net.cut(&address(id), &address(other.id));
            self.net.cut(&address(other.id), &address(id));
        }
    }

    fn describe(&self) -> String {
        let image = self.image();
        let mut lines = vec![format!("{:?}", image.members())];
        for node in &self.nodes {
            let version = node.process().map(|process| process.shards[0].image().version());
            let state = image.broker(node.id).map(|broker| broker.state);
            lines.push(format!(
                "node {}: {:?}, {state:?}, at {version:?} of {}",
                node.id,
                node.phase(),
                image.version()
            ));
        }
        for id in image.topics().flat_map(|topic| self.logs_of(&topic.name)) {
            let Partition { replicas, isr, eligible, last_known, leader, leader_epoch, .. } =
                self.partition(id);
            let logs = replicas.iter().map(|node| {
                let (_, log) = self.node(*node).serving()?.replica(id)?;
                let state = log.state();
                Some(format!(
                    "{log} {}..{}..{} {}",
                    state.start,
                    state.high_watermark,
                    state.end,
                    state.has_damage()
                ))
            });
            let logs: Vec<_> = logs.map(Option::unwrap_or_default).collect();
            lines.push(format!("{leader} in {leader_epoch:?} of {replicas:?} {isr:?} {eligible:?} {last_known:?} {logs:?}"));
        }
        lines.join("\n")
    }
}

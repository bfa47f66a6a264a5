//! One life of the broker, from its start to its crash or stop, as the simulated clients see it.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use corelog::io::sim::{Drive, Sim};
use corelog::io::{Priority, Runtime};
use corelog::protocol::ErrorCode;
use corelog::shard::{LeaderLog, Shard};
use corelog::storage::LogId;
use fastrand::Rng;

use crate::harness::{Launch, Process, pick};
use crate::single::model::{Model, Partition};
use crate::single::plan::Plan;

pub struct Machine {
    pub plan: Rc<Plan>,
    pub model: Rc<RefCell<Model>>,
    pub runtime: Rc<dyn Runtime>,
    pub drives: Vec<Drive>,
    pub process: Rc<Process>,
    /// What has been done to this life, and so which errors are in order.
    pub given_io_errors: Cell<bool>,
    pub given_full_disk: Cell<bool>,
    pub stopping: Cell<bool>,
}

pub fn bounds(led: &LeaderLog) -> (i64, i64) {
    (led.log.state().start.0, led.log.state().end.0)
}

impl Machine {
    /// Cores that listen to their mailboxes, and have not booted.
    pub fn new(
        sim: &Sim,
        plan: &Rc<Plan>,
        model: &Rc<RefCell<Model>>,
        drives: &[Drive],
        rng: &mut Rng,
    ) -> Rc<Self> {
        let cores = pick(rng, &[1, 1, 2, 2, 3, 4]);
        let launch = Launch {
            settings: plan.settings(cores, rng),
            cores,
            drives: drives.iter().cloned().enumerate().collect(),
            memory_bytes: drives.len() * pick(rng, &[48 << 10, 200 << 10, 1 << 20, 8 << 20]),
            files: drives.len() * pick(rng, &[4, 16, 256]),
        };
        Rc::new(Self {
            plan: plan.clone(),
            model: model.clone(),
            runtime: sim.runtime(),
            drives: drives.to_vec(),
            process: Process::start(sim, launch),
            given_io_errors: Cell::new(false),
            given_full_disk: Cell::new(false),
            stopping: Cell::new(false),
        })
    }

    pub fn now_ms(&self) -> i64 {
        self.runtime.wall_ms()
    }

    pub fn rng(&self) -> Rng {
        Rng::with_seed(self.runtime.random())
    }

    /// Starts a client, which makes a request after each pause for as long as the broker lives.
    pub fn repeat(
        self: &Rc<Self>,
        pauses: u32,
        mut request: impl AsyncFnMut(&Machine, &mut Rng) + 'static,
    ) {
        let (machine, mut rng) = (self.clone(), self.rng());
        let client = async move {
            loop {
                machine.runtime.sleep(machine.plan.pause * pauses * rng.u32(1..16) / 8).await;
                request(&machine, &mut rng).await;
            }
        };
        self.runtime.spawn(Priority::Foreground, Box::pin(client));
    }

    /// The partitions of every topic but the broker's own.
    pub fn logs(&self) -> Vec<LogId> {
        let image = self.process.shards[0].image();
        let topics = self.plan.topics.iter().filter_map(|topic| image.topic(&topic.name));
        let ids = topics.flat_map(|topic| {
            (0..topic.partitions.len() as i32).map(|partition| LogId { topic: topic.id, partition })
        });
        ids.collect()
    }

    pub fn any_shard(&self, rng: &mut Rng) -> &Rc<Shard> {
        &self.process.shards[rng.usize(..self.process.shards.len())]
    }

    /// The partition on its owner, if it is in service.
    pub fn lead(&self, id: LogId) -> Option<(&Rc<Shard>, LeaderLog)> {
        let image = self.process.shards[0].image();
        let topic = image.topic_by_id(id.topic)?;
        let shard =
            &self.process.shards[self.process.shards[0].owner(id, topic.partition(id.partition)?)];
        // The first core may know of a new topic before the owner does.
        shard.image().topic_by_id(id.topic)?;
        let plan = self.plan.topics.iter().find(|plan| *plan.name == *topic.name)?;
        self.model.borrow_mut().partitions.entry(id).or_insert_with(|| {
            Partition::new(format!("{}-{}", plan.name, id.partition), plan.policy)
        });
        let led = shard
            .partitions()
            .leader_log(id)
            .map_err(|error| self.excuse(id, error.code, &error.message));
        Some((shard, led.ok()?))
    }

    pub fn lead_any(&self, rng: &mut Rng) -> Option<(&Rc<Shard>, LeaderLog)> {
        self.lead(rng.choice(self.logs())?)
    }

    pub fn partition(&self, id: LogId) -> RefMut<'_, Partition> {
        RefMut::map(self.model.borrow_mut(), |model| model.partitions.get_mut(&id).unwrap())
    }

    pub fn is_troubled(&self) -> bool {
        self.given_io_errors.get() || self.given_full_disk.get() || self.stopping.get()
    }

    /// Fails the run unless something that has been done to the broker explains the error.
    pub fn excuse(&self, id: LogId, code: ErrorCode, message: &str) {
        let explained = match code {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => {
                !self.model.borrow().topics.must_exist(id.topic)
            }
            ErrorCode::KAFKA_STORAGE_ERROR => self.is_troubled(),
            ErrorCode::NOT_LEADER_OR_FOLLOWER => {
                self.stopping.get() || self.partition(id).reshapes > 0
            }
            _ => false,
        };
        assert!(explained, "{}: nothing explains {code}: {message}", self.partition(id).name);
    }
}

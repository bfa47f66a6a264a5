//! One machine, and the broker that runs on it now, if one does.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use corelog::config::Settings;
use corelog::io::mailbox::Mailbox;
use corelog::io::sim::{Drive, Machine, Net, Sim};
use corelog::protocol::{ApiError, ErrorCode};
use corelog::shard::{self, Led, Shard};
use corelog::storage::{Log, LogId, Store};

pub fn address(node: i32) -> String {
    format!("node{node}:9093")
}

fn root(drive: usize) -> PathBuf {
    format!("/drive{drive}").into()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Refused(String),
    Serving,
    Stopped,
}

/// One run of the broker.
pub struct Life {
    pub shards: Vec<Rc<Shard>>,
    pub phase: RefCell<Phase>,
}

pub struct Node {
    pub id: i32,
    pub settings: RefCell<Settings>,
    pub machine: RefCell<Machine>,
    /// A drive that has been taken out, and is left out of later starts.
    pub lost_drive: Cell<Option<usize>>,
    life: RefCell<Option<Rc<Life>>>,
}

pub fn new_machine(sim: &Sim, net: &Net, id: i32, drives: usize) -> Machine {
    let drives = (0..drives).map(|drive| sim.drive(root(drive))).collect();
    sim.machine(id as usize, net, &address(id), drives)
}

impl Node {
    pub fn new(id: i32, machine: Machine, settings: Settings) -> Self {
        let (lost_drive, life) = Default::default();
        Self { id, settings: settings.into(), machine: machine.into(), lost_drive, life }
    }

    pub fn drives(&self) -> Vec<Drive> {
        self.machine.borrow().drives.clone()
    }

    pub fn life(&self) -> Option<Rc<Life>> {
        self.life.borrow().clone()
    }

    pub fn phase(&self) -> Option<Phase> {
        Some(self.life()?.phase.borrow().clone())
    }

    pub fn serving(&self) -> Option<Rc<Life>> {
        self.life().filter(|life| *life.phase.borrow() == Phase::Serving)
    }

    pub fn start(&self, cores: usize, memory_bytes: usize) {
        tracing::info!("== starting node {} on {cores} cores", self.id);
        let machine = self.machine.borrow();
        let drives: Vec<_> =
            (0..machine.drives.len()).filter(|it| Some(*it) != self.lost_drive.get()).collect();
        let node = Arc::new(shard::Node {
            settings: self.settings.borrow().clone(),
            roots: drives.iter().copied().map(root).collect(),
            mailboxes: (0..cores).map(|_| Mailbox::between_tasks()).collect(),
            memory_bytes,
            files: 64,
            advertised: format!("node{}:9092", self.id).parse().unwrap(),
            listeners: Vec::new(),
            incarnation: machine.runtime().random(),
            controller_id: (-1).into(),
            groups: Default::default(),
            storage: OnceLock::new(),
        });
        let start = |core| {
            let disks = drives.iter().map(|drive| machine.drives[*drive].disk()).collect();
            let shard = Shard::new(core, node.clone(), machine.runtime(), disks);
            shard.attach(machine.network());
            shard.spawn(shard.clone().run());
            shard
        };
        let life = Rc::new(Life {
            shards: (0..cores).map(start).collect(),
            phase: Phase::Starting.into(),
        });
        assert!(self.life.replace(Some(life.clone())).is_none(), "node {} runs twice", self.id);
        life.shards[0].clone().spawn(async move {
            let booted = shard::boot(&life.shards[0]).await;
            life.phase.replace(
                booted.map_or_else(|error| Phase::Refused(error.to_string()), |()| Phase::Serving),
            );
        });
    }

    /// SIGTERM. Once the phase says that it has stopped, the caller ends it.
    pub fn begin_stop(&self) {
        tracing::info!("== stopping node {}", self.id);
        let life = self.serving().expect("only a broker that serves is stopped");
        life.shards[0].clone().spawn(async move {
            let _ = shard::stop(&life.shards[0]).await;
            life.phase.replace(Phase::Stopped);
        });
    }

    pub fn kill(&self) {
        tracing::info!("== killing node {}", self.id);
        self.life.take();
        self.machine.borrow().kill();
    }

    pub fn power_cut(&self) {
        tracing::info!("== cutting the power of node {}", self.id);
        self.life.take();
        self.machine.borrow().power_cut();
    }

    pub fn set_paused(&self, paused: bool) {
        tracing::info!("== node {} is paused: {paused}", self.id);
        self.machine.borrow().set_paused(paused);
    }
}

impl Life {
    /// The core that a request for the partition is routed to.
    pub fn owner(&self, id: LogId) -> Result<&Rc<Shard>, ApiError> {
        let image = self.shards[0].image();
        let partition = image.partition(id.topic, id.partition);
        let unknown = || ApiError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "");
        Ok(&self.shards[self.shards[0].owner(partition.ok_or_else(unknown)?)])
    }

    pub fn lead(&self, id: LogId) -> Result<Led, ApiError> {
        self.owner(id)?.lead(id)
    }

    /// The broker's copy of a partition, whatever its role.
    pub fn replica(&self, id: LogId) -> Option<(Rc<Store>, Rc<Log>)> {
        let shard = self.owner(id).ok()?;
        let directory =
            shard.image().partition(id.topic, id.partition)?.directory_on(shard.node_id())?;
        shard.node.online_drive(directory)?;
        let store = shard.stores().into_iter().find(|store| store.drive_id() == directory)?;
        Some((store.clone(), store.find(id)?))
    }
}

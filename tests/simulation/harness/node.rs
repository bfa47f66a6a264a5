//! One machine of a cluster, and the broker that runs on it now, if one does.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use corelog::config::Settings;
use corelog::io::sim::{Drive, Machine, Net, Sim};

use super::bucket::{Access, ObjectStore};
use super::{Launch, Process, root};

pub fn address(node: i32) -> String {
    format!("node{node}:9093")
}

/// How far a node's broker has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Refused(String),
    Serving,
    Stopped,
}

/// A machine that fails apart from the others, and from the clients.
pub struct Node {
    pub id: i32,
    pub settings: RefCell<Settings>,
    pub machine: RefCell<Machine>,
    /// A drive that has been taken out, and is left out of later starts.
    pub lost_drive: Cell<Option<usize>>,
    pub store: Option<Rc<ObjectStore>>,
    running: RefCell<Option<Running>>,
}

type Running = (Rc<Process>, Rc<RefCell<Phase>>);

pub fn new_machine(sim: &Sim, net: &Net, id: i32, drives: usize) -> Machine {
    let drives = (0..drives).map(|drive| sim.drive(root(drive))).collect();
    sim.machine(id as usize, net, &address(id), drives)
}

impl Node {
    pub fn new(id: i32, machine: Machine, settings: Settings) -> Self {
        let (lost_drive, running) = Default::default();
        Self {
            id,
            settings: settings.into(),
            machine: machine.into(),
            lost_drive,
            store: None,
            running,
        }
    }

    pub fn drives(&self) -> Vec<Drive> {
        self.machine.borrow().drives.clone()
    }

    pub fn process(&self) -> Option<Rc<Process>> {
        Some(self.running.borrow().as_ref()?.0.clone())
    }

    pub fn phase(&self) -> Option<Phase> {
        Some(self.running.borrow().as_ref()?.1.borrow().clone())
    }

    pub fn serving(&self) -> Option<Rc<Process>> {
        self.process().filter(|_| self.phase() == Some(Phase::Serving))
    }

    pub fn start(&self, cores: usize, memory_bytes: usize) {
        tracing::info!("== starting node {} on {cores} cores", self.id);
        let machine = self.machine.borrow();
        let drives = machine.drives.iter().cloned().enumerate();
        let launch = Launch {
            settings: self.settings.borrow().clone(),
            cores,
            drives: drives.filter(|(index, _)| Some(*index) != self.lost_drive.get()).collect(),
            memory_bytes,
            files: 64,
        };
        let (process, phase) =
            (Process::start(&*machine, launch), Rc::new(RefCell::new(Phase::Starting)));
        for (shard, store) in process.shards.iter().zip(self.store.iter().cycle()) {
            shard
                .partitions()
                .remote()
                .client
                .attach(Rc::new(Access(store.clone(), shard.runtime.clone())));
        }
        let earlier = self.running.replace(Some((process.clone(), phase.clone())));
        assert!(earlier.is_none(), "node {} runs twice", self.id);
        process.shards[0].clone().spawn(async move {
            phase.replace(process.boot().await.map_or_else(Phase::Refused, |()| Phase::Serving));
        });
    }

    /// SIGTERM. Once the phase says that it has stopped, the caller ends it.
    pub fn begin_stop(&self) {
        tracing::info!("== stopping node {}", self.id);
        assert_eq!(self.phase(), Some(Phase::Serving), "only a broker that serves is stopped");
        let (process, phase) = self.running.borrow().clone().expect("it serves");
        process.shards[0].clone().spawn(async move {
            let _ = process.stop().await;
            phase.replace(Phase::Stopped);
        });
    }

    pub fn kill(&self) {
        tracing::info!("== killing node {}", self.id);
        self.running.take();
        self.machine.borrow().kill();
    }

    pub fn power_cut(&self) {
        tracing::info!("== cutting the power of node {}", self.id);
        self.running.take();
        self.machine.borrow().power_cut();
    }

    pub fn set_paused(&self, paused: bool) {
        tracing::info!("== node {} is paused: {paused}", self.id);
        self.machine.borrow().set_paused(paused);
    }
}

//! One of several machines in a simulation, which fails and pauses apart from the others.

use std::cell::RefCell;
use std::rc::Rc;

use super::executor::{Core, Executor, MachineId};
use super::network::{Net, Port};
use super::{Drive, Loss, Sim};
use crate::io::{Network, Runtime};

/// One computer of a simulated cluster, with its drives and its place in the network.
///
/// Its methods may be called between runs of the simulation, or by the future being run.
pub struct Machine {
    id: MachineId,
    executor: Rc<Executor>,
    pub drives: Vec<Drive>,
    net: Net,
    address: String,
    port: RefCell<Option<Port>>,
}

impl Sim {
    /// A machine that listens at `address`. `id` is its own, and not zero.
    pub fn machine(&self, id: MachineId, net: &Net, address: &str, drives: Vec<Drive>) -> Machine {
        let (executor, net, address) = (self.executor.clone(), net.clone(), address.to_owned());
        Machine { id, executor, drives, net, address, port: RefCell::default() }
    }

    pub fn net(&self) -> Net {
        Net::new(self.runtime(), self.executor.fork_rng())
    }
}

impl Machine {
    pub fn runtime(&self) -> Rc<dyn Runtime> {
        Rc::new(Core(self.executor.clone(), self.id))
    }

    /// The network of the process that runs now. The first call after a crash starts listening.
    pub fn network(&self) -> Rc<dyn Network> {
        let mut port = self.port.borrow_mut();
        Rc::new(port.get_or_insert_with(|| self.net.listen(&self.address)).clone())
    }

    /// Calls `check` after each poll of one of its tasks, until it next crashes.
    pub fn after_each_step(&self, check: Box<dyn Fn()>) {
        self.executor.after_each_step(self.id, check);
    }

    /// SIGSTOP and SIGCONT. The clock, the drives and the network go on.
    pub fn set_paused(&self, paused: bool) {
        self.executor.set_paused(self.id, paused);
    }

    /// As [`Sim::kill`]. Its links close, and new ones are refused.
    pub fn kill(&self) {
        self.crash(Loss::Writes { keep_percent: 50 }, true);
    }

    /// As [`Sim::power_cut`]. Its links go silent.
    pub fn power_cut(&self) {
        self.crash(Loss::KeepAll, false);
        let loss = Loss::choose(&mut self.executor.fork_rng());
        self.drives.iter().for_each(|drive| drive.lose_power(loss));
    }

    fn crash(&self, in_flight: Loss, powered: bool) {
        if let Some(port) = self.port.take() {
            port.close(powered);
        }
        self.executor.crash_machine(self.id);
        self.drives.iter().for_each(|drive| drive.abandon_operations(in_flight));
    }
}

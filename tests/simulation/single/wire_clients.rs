//! A lone node, as the clients on sockets see it.

use std::cell::RefMut;
use std::rc::Rc;
use std::time::Duration;

use corelog::io::Runtime;
use corelog::protocol::ErrorCode;
use corelog::storage::LogId;
use fastrand::Rng;

use crate::harness::history::History;
use crate::harness::{Process, pick};
use crate::single::machine::Machine;
use crate::wire::{self, Brokers, Consumer, Producer};

pub fn start(machine: &Rc<Machine>, model: &Rc<wire::Model>, rng: &mut Rng) {
    for _ in 0..rng.usize(1..=2) {
        let mut producer = Producer::new(model);
        machine.repeat(pick(rng, &[2, 8]), async move |machine, rng| {
            _ = producer.step(machine, rng).await
        });
    }
    for index in 0..rng.usize(1..=wire::CONSUMERS) {
        let mut consumer = Consumer::new(model, index);
        machine.repeat(1, async move |machine, rng| _ = consumer.step(machine, rng).await);
    }
}

impl Brokers for Machine {
    const IS_LONE: bool = true;

    fn runtime(&self) -> &Rc<dyn Runtime> {
        &self.runtime
    }

    fn history(&self) -> RefMut<'_, History> {
        RefMut::map(self.model.borrow_mut(), |model| &mut model.wire_history)
    }

    fn pause(&self) -> Duration {
        self.plan.pause
    }

    fn likely_leader(&self, _: LogId, _: &mut Rng) -> Option<Rc<Process>> {
        Some(self.process.clone())
    }

    fn explains(&self, code: ErrorCode) -> bool {
        match code {
            ErrorCode::KAFKA_STORAGE_ERROR => self.is_troubled(),
            ErrorCode::NOT_LEADER_OR_FOLLOWER => self.stopping.get(),
            _ => false,
        }
    }

    fn explains_silence(&self) -> bool {
        self.is_troubled()
    }
}

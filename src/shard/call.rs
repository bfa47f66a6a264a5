//! Calls between cores. A call is one message there and one back, whatever it carries.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::{Either, join_all};
use slab::Slab;

use super::Shard;
use crate::io::Pacer;
use crate::io::sync::Promise;

pub type Message = Box<dyn FnOnce(&Rc<Shard>) + Send>;

#[derive(Default)]
pub(super) struct Calls {
    /// A promise of the right type for each call that has not been answered.
    waiting: RefCell<Slab<Rc<dyn Any>>>,
    sent: Cell<u64>,
}

impl Shard {
    /// Handles messages until one calls [`Shard::exit`]. A message never waits.
    pub async fn run(self: Rc<Self>) {
        let mut pacer = Pacer::new(&*self.runtime);
        for handled in 1_u64.. {
            self.node.mailboxes[self.index].receive().await(&self);
            if !self.running.get() {
                return;
            }
            if handled % 64 == 0 {
                pacer.breathe().await;
            }
        }
    }

    pub fn exit(&self) {
        self.running.set(false);
    }

    /// How many messages this core has sent to others.
    pub fn messages_sent(&self) -> u64 {
        self.calls.sent.get()
    }

    /// Runs `work` on a core, at once if that is this one.
    pub fn tell(self: &Rc<Self>, core: usize, work: impl FnOnce(&Rc<Shard>) + Send + 'static) {
        if core == self.index {
            return work(self);
        }
        self.calls.sent.update(|sent| sent + 1);
        self.node.mailboxes[core].send(Box::new(work));
    }

    /// Runs `work` on a core and gives the output of the future that it returns.
    ///
    /// `work` itself runs whether or not the result is awaited, and one core's calls to another
    /// run in the order in which they were made. Its future may be dropped with the caller's.
    pub fn call<W, F>(
        self: &Rc<Self>,
        core: usize,
        work: W,
    ) -> impl Future<Output = F::Output> + use<W, F>
    where
        W: FnOnce(&Rc<Shard>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        if core == self.index {
            return Either::Left(work(self));
        }
        let (origin, promise) = (self.index, Promise::<F::Output>::new());
        let key = self.calls.waiting.borrow_mut().insert(promise.clone());
        self.tell(core, move |shard| {
            let (output, owner) = (work(shard), shard.clone());
            shard.spawn(async move {
                let output = output.await;
                owner.tell(origin, move |shard| {
                    let promise = shard.calls.waiting.borrow_mut().remove(key);
                    promise
                        .downcast_ref::<Promise<F::Output>>()
                        .expect("it was made for this")
                        .fulfil(output);
                });
            });
        });
        Either::Right(promise.take())
    }

    /// Calls every core, this one last, and gives the outputs in order of core.
    pub async fn call_all<F>(
        self: &Rc<Self>,
        work: impl FnOnce(&Rc<Shard>) -> F + Clone + Send + 'static,
    ) -> Vec<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        let others = (0..self.node.cores()).filter(|core| *core != self.index);
        let mut calls: Vec<_> = others.map(|core| self.call(core, work.clone())).collect();
        calls.insert(self.index, self.call(self.index, work));
        join_all(calls).await
    }
}

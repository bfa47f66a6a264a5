//! Calls between cores. A call is one message there and one back, whatever it carries.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{Either, join_all};
use slab::Slab;

use super::node::Node;
use super::parts::{Message, Parts};
use crate::io::sync::Promise;
use crate::io::{Pacer, Priority, Runtime};

/// One core's end of the calls between cores.
///
/// Each call is given `local`, a part of this core's, and runs on the part of the same type that
/// the other core has.
pub struct Calls {
    index: usize,
    node: Arc<Node>,
    runtime: Rc<dyn Runtime>,
    /// A promise of the right type for each call that has not been answered.
    waiting: RefCell<Slab<Rc<dyn Any>>>,
    sent: Cell<u64>,
    running: Cell<bool>,
}

impl Calls {
    pub fn new(index: usize, node: Arc<Node>, runtime: Rc<dyn Runtime>) -> Rc<Self> {
        assert!(index < node.cores(), "there is no core {index} among {}", node.cores());
        let (waiting, sent) = Default::default();
        Rc::new(Self { index, node, runtime, waiting, sent, running: Cell::new(true) })
    }

    /// Handles messages until one calls [`Calls::exit`]. `parts` must include this.
    pub async fn run(&self, parts: &Parts) {
        let mut pacer = Pacer::new(&*self.runtime);
        for handled in 1_u64.. {
            self.node.mailboxes[self.index].receive().await(parts);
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
        self.sent.get()
    }

    /// Runs `work` on a core, at once if that is this one.
    pub fn tell<P: 'static>(
        &self,
        local: &Rc<P>,
        core: usize,
        work: impl FnOnce(&Rc<P>) + Send + 'static,
    ) {
        if core == self.index {
            return work(local);
        }
        self.send(core, Box::new(move |parts| work(parts.get())));
    }

    /// Runs `work` on a core and gives the output of the future that it returns.
    ///
    /// `work` itself runs whether or not the result is awaited, and one core's calls to another
    /// run in the order in which they were made. Its future may be dropped with the caller's.
    pub fn call<P: 'static, W, F>(
        &self,
        local: &Rc<P>,
        core: usize,
        work: W,
    ) -> impl Future<Output = F::Output> + use<P, W, F>
    where
        W: FnOnce(&Rc<P>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        if core == self.index {
            return Either::Left(work(local));
        }
        let (origin, promise) = (self.index, Promise::<F::Output>::new());
        let key = self.waiting.borrow_mut().insert(promise.clone());
        let request =
            move |parts: &Parts| parts.get::<Self>().answer(origin, key, work(parts.get()));
        self.send(core, Box::new(request));
        Either::Right(promise.take())
    }

    /// Calls every core, this one last, and gives the outputs in order of core.
    pub async fn call_all<P: 'static, F>(
        &self,
        local: &Rc<P>,
        work: impl FnOnce(&Rc<P>) -> F + Clone + Send + 'static,
    ) -> Vec<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        let others = (0..self.node.cores()).filter(|core| *core != self.index);
        let mut calls: Vec<_> = others.map(|core| self.call(local, core, work.clone())).collect();
        calls.insert(self.index, self.call(local, self.index, work));
        join_all(calls).await
    }

    fn send(&self, core: usize, message: Message) {
        self.sent.update(|sent| sent + 1);
        self.node.mailboxes[core].send(message);
    }

    /// Sends the future's output back to the call that waits under `key` on `origin`.
    fn answer(
        self: &Rc<Self>,
        origin: usize,
        key: usize,
        output: impl Future<Output: Send> + 'static,
    ) {
        let calls = self.clone();
        let task = async move {
            let output = output.await;
            calls.send(origin, Box::new(move |parts| parts.get::<Self>().complete(key, output)));
        };
        self.runtime.spawn(Priority::Foreground, Box::pin(task));
    }

    fn complete<T: 'static>(&self, key: usize, output: T) {
        let promise = self.waiting.borrow_mut().remove(key);
        promise.downcast_ref::<Promise<T>>().expect("it was made for this").fulfil(output);
    }
}

//! Keeps each producer's transactional writes in order while one of them is being verified.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::io::sync::Notify;
use crate::protocol::ErrorCode;

/// The producers that have writes waiting on this core.
#[derive(Default)]
pub struct VerificationQueues(RefCell<FxHashMap<i64, Rc<ProducerQueue>>>);

/// One producer's writes that wait on this core.
#[derive(Default)]
pub struct ProducerQueue {
    joined: Cell<u64>,
    served: Cell<u64>,
    moved: Notify,
    /// Counts the markers that have left the producer's epoch as it was. One that comes while a
    /// coordinator's word is on its way may have ended the transaction that the word is about.
    markers: Cell<u64>,
    /// Once a write has been refused for now, those behind it must not get ahead of its retry.
    refusal: Cell<Option<ErrorCode>>,
}

impl VerificationQueues {
    pub fn has(&self, producer_id: i64) -> bool {
        self.0.borrow().contains_key(&producer_id)
    }

    /// Gives the producer's queue, and the next place in it.
    pub fn join(&self, producer_id: i64) -> (Rc<ProducerQueue>, u64) {
        let queue = self.0.borrow_mut().entry(producer_id).or_default().clone();
        let place = queue.joined.replace(queue.joined.get() + 1);
        (queue, place)
    }

    /// Lets the write behind `place` go on. The last one takes the queue with it.
    pub fn leave(&self, producer_id: i64, queue: &ProducerQueue, place: u64) {
        let served = queue.served.replace(place + 1);
        assert_eq!(served, place, "a write of producer {producer_id} has overtaken another");
        queue.moved.notify();
        if queue.joined.get() == place + 1 {
            self.0.borrow_mut().remove(&producer_id);
        }
    }

    /// For a log that has come from another core, where it may have had markers.
    pub fn doubt_all(&self) {
        self.0.borrow().values().for_each(|queue| queue.markers.update(|markers| markers + 1));
    }

    /// Notes a marker that has left the producer's epoch as it was.
    pub fn count_marker(&self, producer_id: i64) {
        if let Some(queue) = self.0.borrow().get(&producer_id) {
            queue.markers.update(|markers| markers + 1);
        }
    }
}

impl ProducerQueue {
    pub async fn until_first(&self, place: u64) {
        self.moved.until(|| self.served.get() == place).await;
    }

    pub fn markers(&self) -> u64 {
        self.markers.get()
    }

    pub fn refusal(&self) -> Option<ErrorCode> {
        self.refusal.get()
    }

    /// Refuses every write that is in the queue, or joins it before it empties.
    pub fn refuse_all(&self, code: ErrorCode) {
        self.refusal.set(Some(code));
    }
}

//! Bounds the connections that have yet to say who they are.
//!
//! When it is full, the one that has waited longest makes way. Refusing the newest instead would let
//! a few silent sockets keep everybody out.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::{Either, select};

use super::sync::Promise;

/// The handshakes that are in progress on one core, oldest first.
#[derive(Default)]
pub struct Handshakes {
    waiting: RefCell<BTreeMap<u64, Rc<Promise<()>>>>,
    arrivals: Cell<u64>,
}

struct Place<'a>(&'a Handshakes, u64);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.waiting.borrow_mut().remove(&self.1);
    }
}

impl Handshakes {
    /// Runs `handshake`, unless it is still running when `limit` later ones are.
    pub async fn wait<T>(&self, limit: usize, handshake: impl Future<Output = T>) -> Option<T> {
        let (place, ousted) =
            (Place(self, self.arrivals.replace(self.arrivals.get() + 1)), Promise::new());
        let oldest = {
            let mut waiting = self.waiting.borrow_mut();
            let oldest = (waiting.len() >= limit).then(|| waiting.pop_first()).flatten();
            waiting.insert(place.1, ousted.clone());
            oldest
        };
        if let Some((_, oldest)) = oldest {
            oldest.fulfil(());
        }
        match select(pin!(handshake), pin!(ousted.take())).await {
            Either::Left((output, _)) => Some(output),
            Either::Right(_) => None,
        }
    }
}

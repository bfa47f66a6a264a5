//! The outcome of one group commit, which everything in it waits for.

use std::cell::Cell;
use std::rc::Rc;

use super::error::{Error, Result};
use crate::io::sync::Notify;

/// A write and its sync, on either route. Clones share the outcome.
#[derive(Clone, Default)]
pub struct Commit(Rc<(Cell<Option<bool>>, Notify)>);

impl Commit {
    /// Tells the waiters whether their batches are on disk.
    pub(super) fn finish(&self, durable: bool) {
        self.0.0.set(Some(durable));
        self.0.1.notify();
    }

    /// Whether the outcome is known.
    pub fn is_finished(&self) -> bool {
        self.0.0.get().is_some()
    }

    /// Resolves when everything in the commit is on disk, or never will be.
    pub async fn durable(&self) -> Result<()> {
        self.0.1.until(|| self.is_finished()).await;
        if self.0.0.get() == Some(true) { Ok(()) } else { Err(Error::Offline) }
    }
}

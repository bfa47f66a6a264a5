//! Whether a store is in service, and how its tasks hear that it no longer is.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;

use super::shared::SharedDrive;
use super::stats::Stats;
use crate::io::sync::Notify;
use crate::storage::error::Error;

/// A store serves until it is told to stop or its drive fails. Neither is undone within a run.
pub struct Status {
    drive: Arc<SharedDrive>,
    is_stopping: Cell<bool>,
    room: Notify,
    signals: RefCell<Vec<Rc<Notify>>>,
    stats: RefCell<Stats>,
}

impl Status {
    /// The status of a store that is in service.
    pub fn new(drive: Arc<SharedDrive>) -> Rc<Self> {
        let (is_stopping, room, signals, stats) = Default::default();
        Rc::new(Self { drive, is_stopping, room, signals, stats })
    }

    /// What the cores share about the drive.
    pub fn drive(&self) -> &SharedDrive {
        &self.drive
    }

    /// The store's counters, to add to.
    pub fn stats(&self) -> RefMut<'_, Stats> {
        self.stats.borrow_mut()
    }

    /// Signalled when producers that were held back may go on.
    pub fn room(&self) -> &Notify {
        &self.room
    }

    /// A signal for a task to wait on, which is also given when the store stops or fails.
    pub fn new_signal(&self) -> Rc<Notify> {
        let signal = Rc::<Notify>::default();
        self.signals.borrow_mut().push(signal.clone());
        signal
    }

    /// Has every task look at the status again.
    pub fn wake_all(&self) {
        self.signals.borrow().iter().for_each(|signal| signal.notify());
        self.room.notify();
    }

    /// Whether any core has met a failed write or sync on the drive.
    pub fn has_failed(&self) -> bool {
        self.drive.has_failed()
    }

    /// Whether a clean stop has begun.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.get()
    }

    /// Whether the store will take no append again.
    pub fn has_ended(&self) -> bool {
        self.is_stopping() || self.has_failed()
    }

    /// From now on appends are refused, and long work gives up.
    pub fn begin_stop(&self) {
        self.is_stopping.set(true);
        self.wake_all();
    }

    /// Takes the drive offline. After a failed write or sync nobody knows what is on it, so
    /// nothing more is acknowledged or freed, and the next start works from the journal.
    pub fn fail(&self, error: &Error) {
        if self.drive.fail() {
            let drive = self.drive.layout().root().display();
            tracing::error!(%drive, "{error}; the drive's partitions are offline until a restart");
        }
        self.wake_all();
    }
}

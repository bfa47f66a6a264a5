//! Whether a log may be used, and what an error does to that.

use std::cell::Cell;
use std::rc::Rc;

use crate::protocol::{ApiError, ErrorCode};
use crate::storage::dir::Status;
use crate::storage::error::{Error, Result};

/// What the metadata says of a log's place on its drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It is the replica, and is staying.
    Home,
    /// It is the replica still, and is being copied to another drive.
    Leaving,
    /// It is that copy.
    Arriving,
    /// It is about to be removed, and the partition lives on elsewhere.
    Departed,
}

/// The reasons, other than damage, for which a log may be out of service.
pub struct Availability {
    status: Rc<Status>,
    presence: Cell<Presence>,
    is_paused: Cell<bool>,
    is_deleted: Cell<bool>,
}

impl Availability {
    /// For a log that is in service for as long as its store is.
    pub(super) fn new(status: &Rc<Status>) -> Self {
        let (is_paused, is_deleted) = Default::default();
        Self { status: status.clone(), presence: Cell::new(Presence::Home), is_paused, is_deleted }
    }

    /// That of the log's store.
    pub(super) fn status(&self) -> &Status {
        &self.status
    }

    /// Whether the log is staying on its drive.
    pub fn presence(&self) -> Presence {
        self.presence.get()
    }

    /// Follows the metadata.
    pub fn set_presence(&self, presence: Presence) {
        self.presence.set(presence);
    }

    /// Whether the log takes no appends just now, because its end is being moved.
    pub(in crate::storage) fn is_paused(&self) -> bool {
        self.is_paused.get()
    }

    /// Stops appends, or lets them go on.
    pub(in crate::storage) fn set_paused(&self, is_paused: bool) {
        self.is_paused.set(is_paused);
    }

    /// Whether the log has been removed, or is being removed.
    pub(in crate::storage) fn is_deleted(&self) -> bool {
        self.is_deleted.get()
    }

    /// Takes the log out of service for good. Its files stay for now.
    pub(in crate::storage) fn mark_deleted(&self) {
        self.is_deleted.set(true);
    }

    /// Fails if the drive is offline or the log is deleted.
    pub(super) fn check_exists(&self) -> Result<()> {
        if self.status.has_failed() {
            return Err(Error::Offline);
        }
        if self.is_deleted() { Err(Error::Deleted) } else { Ok(()) }
    }

    /// Fails if the replica is another log.
    pub(super) fn check_replica(&self) -> Result<()> {
        match self.presence() {
            Presence::Home | Presence::Leaving => Ok(()),
            Presence::Arriving | Presence::Departed => {
                Err(not_here("The replica has moved; try again."))
            }
        }
    }

    /// Fails if the log is paused or its store is stopping.
    pub(super) fn check_writable(&self) -> Result<()> {
        if self.is_paused() || self.status.is_stopping() {
            return Err(not_here("The partition takes no writes just now; try again."));
        }
        Ok(())
    }
}

fn not_here(message: &'static str) -> Error {
    Error::Refused(ApiError::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, message))
}

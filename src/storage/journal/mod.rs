//! The journal: one write and one sync make a batch durable for any number of partitions.

mod builder;
mod committer;
mod file;
mod files;
pub mod format;
mod readback;

use std::cell::{Cell, RefCell};

use super::address::Address;
use crate::io::sync::Notify;

use builder::Builder;
pub use builder::{FIRST_FILE_BYTES, Geometry};

pub struct Journal {
    pub geometry: Geometry,
    pub builder: RefCell<Builder>,
    /// Every frame before this address is on disk.
    pub durable: Cell<Address>,
    pub durable_bytes: Cell<u64>,
    /// Signalled when the committer may have something to do.
    pub wake: Notify,
    /// Set once the drive has failed and every waiter has been told.
    closed: Cell<bool>,
    files: files::Pool,
}

impl Journal {
    pub fn new(geometry: Geometry, wall_ms: i64) -> Self {
        let builder = Builder::new(geometry, wall_ms);
        Self {
            geometry,
            durable: Cell::new(builder.address),
            builder: RefCell::new(builder),
            durable_bytes: Cell::new(0),
            wake: Notify::default(),
            closed: Cell::new(false),
            files: files::Pool::default(),
        }
    }

    /// How much of its files the journal has gone through so far.
    pub fn used_bytes(&self) -> u64 {
        self.sealed_bytes() + self.builder.borrow().skipped_bytes
    }

    /// The bytes of every frame sealed so far.
    pub fn sealed_bytes(&self) -> u64 {
        self.builder.borrow().sealed_bytes
    }
}

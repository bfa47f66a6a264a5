//! The broker as clients see it: the listener, connections, and each API's way to the cores that
//! own its partitions.

mod api;
mod blocking;
mod broker;
mod connection;
mod denials;
mod fetch;
mod gate;
mod handshake;
mod inbox;
mod listener;
pub mod loggers;
mod logins;
pub mod metrics;
mod outbox;
mod ports;
pub mod preflight;
mod provider;
mod resources;
mod sasl;
mod spill;
mod throttle;

use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;

pub use broker::{Broker, BrokerError, IMPORT_MARKER};
#[cfg(feature = "unstable-internals")]
pub use {gate::Gate, listener::serve};

use crate::security::FileUsers;

/// What all of a broker's connections share.
pub struct Endpoint {
    max_connections: usize,
    /// How many connections each core has.
    connections: Vec<AtomicUsize>,
    addresses: listener::AddressCounts,
    fetch_sessions: AtomicUsize,
    /// Those of `sasl.users.file`.
    users: FileUsers,
    /// Stands in for the cluster's key, until every node is of a release that has one.
    secret: [u8; 24],
    accounts: throttle::Accounts,
    /// For each drive, where slow clients' bytes go.
    spill_directories: Vec<PathBuf>,
}

impl Endpoint {
    /// The state of a broker that has no connections yet.
    pub fn new(
        cores: usize,
        max_connections: usize,
        users: FileUsers,
        secret: [u8; 24],
        spill_directories: Vec<PathBuf>,
    ) -> Self {
        Self {
            max_connections,
            connections: (0..cores).map(|_| AtomicUsize::new(0)).collect(),
            addresses: Default::default(),
            fetch_sessions: AtomicUsize::new(0),
            users,
            secret,
            accounts: throttle::Accounts::new(),
            spill_directories,
        }
    }
}

//! The broker as clients see it: the listener, connections, and each API's way to the cores that
//! own its partitions.

mod api;
mod broker;
mod connection;
mod fetch;
mod gate;
mod handshake;
mod inbox;
mod listener;
pub mod loggers;
pub mod metrics;
mod ports;
mod resources;
mod throttle;

use std::sync::atomic::AtomicUsize;

pub use broker::{Broker, BrokerError, IMPORT_MARKER};

use crate::security::Users;

/// What all of a broker's connections share.
struct Endpoint {
    max_connections: usize,
    /// How many connections each core has.
    connections: Vec<AtomicUsize>,
    fetch_sessions: AtomicUsize,
    /// Those of `sasl.users.file`.
    users: Users,
    /// Salts are made from it for users who have no stored one.
    secret: [u8; 24],
    accounts: throttle::Accounts,
}

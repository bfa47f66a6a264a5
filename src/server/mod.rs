//! The broker as clients see it: the listener, connections, and each API's way to the cores that
//! own its partitions.

mod api;
mod broker;
mod connection;
mod fetch;
mod inbox;
mod listener;
pub mod metrics;
mod resources;

use std::sync::atomic::AtomicUsize;

pub use broker::{Broker, BrokerError};

/// What every connection knows of the listener that it came from.
struct Endpoint {
    max_connections: usize,
    /// How many connections each core has.
    connections: Vec<AtomicUsize>,
    fetch_sessions: AtomicUsize,
}

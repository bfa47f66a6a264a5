//! corelog is a Kafka-compatible log broker that syncs before every acknowledgement.

// With the feature it would reach every field of the codec. The layer test covers all public types.
#![cfg_attr(not(feature = "unstable-internals"), deny(missing_docs))]

// The modules are private unless the `unstable-internals` feature opens them.
#[cfg(feature = "unstable-internals")]
pub mod bench;
#[cfg(not(feature = "unstable-internals"))]
mod bench;
#[cfg(feature = "unstable-internals")]
pub mod client;
#[cfg(not(feature = "unstable-internals"))]
mod client;
#[cfg(feature = "unstable-internals")]
pub mod config;
#[cfg(not(feature = "unstable-internals"))]
mod config;
#[cfg(feature = "unstable-internals")]
pub mod group;
#[cfg(not(feature = "unstable-internals"))]
mod group;
#[cfg(feature = "unstable-internals")]
pub mod io;
#[cfg(not(feature = "unstable-internals"))]
mod io;
#[cfg(feature = "unstable-internals")]
pub mod metadata;
#[cfg(not(feature = "unstable-internals"))]
mod metadata;
#[cfg(feature = "unstable-internals")]
pub mod partition;
#[cfg(not(feature = "unstable-internals"))]
mod partition;
#[cfg(feature = "unstable-internals")]
pub mod protocol;
#[cfg(not(feature = "unstable-internals"))]
mod protocol;
#[cfg(feature = "unstable-internals")]
pub mod quorum;
#[cfg(not(feature = "unstable-internals"))]
mod quorum;
#[cfg(feature = "unstable-internals")]
pub mod record;
#[cfg(not(feature = "unstable-internals"))]
mod record;
#[cfg(feature = "unstable-internals")]
pub mod remote;
#[cfg(not(feature = "unstable-internals"))]
mod remote;
#[cfg(feature = "unstable-internals")]
pub mod security;
#[cfg(not(feature = "unstable-internals"))]
mod security;
#[cfg(feature = "unstable-internals")]
pub mod server;
#[cfg(not(feature = "unstable-internals"))]
mod server;
#[cfg(feature = "unstable-internals")]
pub mod shard;
#[cfg(not(feature = "unstable-internals"))]
mod shard;
#[cfg(feature = "unstable-internals")]
pub mod storage;
#[cfg(not(feature = "unstable-internals"))]
mod storage;
#[cfg(feature = "unstable-internals")]
pub mod transaction;
#[cfg(not(feature = "unstable-internals"))]
mod transaction;

mod cli;
mod import;

/// The `corelog` command. It is public only so that the binary can call it.
#[doc(hidden)]
pub use cli::main as cli_main;
pub use config::{Config, ConfigError};
pub use server::{Broker, BrokerError};

//! A small blocking client for any Kafka broker from 0.11 on.
//!
//! A [`Connection`] talks to one broker. A [`Cluster`] finds the broker for each request, retries,
//! and carries the admin calls. [`Producer`] and [`Consumer`] each own a cluster. Brokers call each other
//! through [`peer`].

mod access;
mod assignor;
mod cluster;
mod connection;
mod consumer;
mod drives;
mod error;
mod fetcher;
mod groups;
mod http;
mod login;
mod membership;
mod nodes;
mod offsets;
mod partitioner;
pub mod peer;
pub mod peer_login;
mod producer;
mod stream;
#[cfg(test)]
mod tests;
mod topics;

pub use cluster::{Cluster, Topic};
pub use connection::{Connection, Interrupt};
pub use consumer::{Consumer, Event};
pub use drives::{Drive, Replica};
pub use error::{ClientError, Result, check};
pub use fetcher::Fetched;
pub use groups::{GroupMember, GroupOffsets, GroupSummary};
pub use http::http_get;
pub use login::Security;
pub use nodes::{Move, NodeInfo};
pub use offsets::{Isolation, Offsets, Position};
pub use partitioner::Partitioner;
pub use producer::{NewRecord, Producer};
pub use stream::Stream;

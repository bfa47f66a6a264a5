//! A small blocking client for any Kafka broker from 0.11 on.
//!
//! A [`Connection`] talks to one broker. A [`Cluster`] finds the broker for each request, and
//! retries. The admin types, such as that of [`Cluster::topics`], borrow a cluster, and [`Producer`]
//! and [`Consumer`] each own one. Brokers call each other through [`peer`].

mod admin;
pub mod assignor;
mod cluster;
mod connection;
mod consumer;
mod error;
mod fetcher;
mod http;
mod login;
mod membership;
mod partitioner;
pub mod peer;
pub mod peer_login;
mod producer;
mod stream;
#[cfg(test)]
mod tests;
mod topic;

pub use admin::{
    Cordon, Drive, EARLIEST, GroupMember, GroupOffsets, GroupSummary, Health, Isolation, LATEST,
    Move, NodeInfo, Offsets, PartitionState, Position, Replica, TopicShape,
};
pub use cluster::Cluster;
pub use connection::{Connection, Interrupt, Versions};
pub use consumer::{Consumer, Event};
pub use error::{ClientError, Result, check};
pub use fetcher::Fetched;
pub use http::{agent_for, http_get, http_open, read_url};
pub use login::{Security, TokenEndpoint};
pub use partitioner::Partitioner;
pub use producer::{NewRecord, Producer};
pub use stream::Stream;
pub use topic::Topic;

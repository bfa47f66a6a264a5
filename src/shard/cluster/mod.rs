//! The node's part in its cluster, which the first core plays: finding the others, accepting their
//! links, registering, giving new metadata to the cores, and watching the brokers as controller.

pub mod discovery;
mod error;
mod lifecycle;
mod listener;
mod monitor;
mod publisher;
mod rebuild;
pub mod token;

pub use error::ClusterError;
pub use lifecycle::BrokerLifecycle;
pub use listener::PeerListener;
pub use monitor::ClusterMonitor;
pub use publisher::MetadataPublisher;
pub use rebuild::rebuild_quorum;

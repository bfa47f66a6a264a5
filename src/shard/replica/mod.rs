//! This core's replicas of partitions that have several, and the role that each plays.
//!
//! A partition that has only ever had one replica has none of this, and pays nothing for it.

mod acks;
mod feed;
mod fetcher;
mod manager;
mod refusals;
mod review;
mod state;
mod throttle;

pub use acks::{Pending, check_epoch, not_leader};
pub use feed::FeedServer;
pub use manager::ReplicaManager;
pub use review::ReplicaReviewer;
pub use state::Replica;

//! Hosts the coordinators, of groups or of transactions, of the partitions of an internal topic
//! that this core leads.
//!
//! A coordinator's records go through the same group commit as any produce, and nothing that it
//! says is sent until every record before it is committed. Each lasts one leader epoch.

mod committed;
mod hosted;
mod loaded;
mod machine;
mod runtime;

pub use hosted::{AfterWrite, COMMIT_TIME_MAX, HostedCoordinator};
pub use loaded::{CoordinatorAccess, Loaded};
pub use machine::StateMachine;
pub use runtime::CoordinatorRuntime;

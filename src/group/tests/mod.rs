//! Scenarios, run by a host that has a virtual clock and keeps the log in memory.

mod consumer;
mod host;
mod limits;
mod membership;
mod offsets;
mod random;
mod records;
mod static_members;
mod transactions;

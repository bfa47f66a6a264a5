//! Runs the real broker on a simulated clock, drives, network and sockets. One seed decides
//! everything in a run.
//!
//! `harness` starts and ends brokers and runs the seeds. The other modules are workloads.

mod cluster;
mod harness;
mod single;
mod store;
mod wire;

//! The generator. Each thread runs one event loop, and allocates nothing for a record.
//!
//! A [`Job`] says what to do, [`drive`] leads the threads through it, here or on workers, and a
//! [`Measured`] comes back. Times are nanoseconds from the start of the warm-up.

mod batcher;
mod checker;
mod consumer;
mod context;
mod event_loop;
mod generator;
mod job;
mod lead;
mod link;
mod member;
mod producer;
mod reader;
mod remote;
mod routes;
mod schedule;
mod stamp;
mod tally;
mod wire;

use std::time::SystemTime;

pub use batcher::key_bytes;
pub(super) use job::Job;
pub(super) use lead::{Measured, Observer, drive};
pub use remote::{Worker, Workers};
pub(super) use routes::Routes;
pub(super) use stamp::STAMP_BYTES;

const SECOND_NS: u64 = 1_000_000_000;

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

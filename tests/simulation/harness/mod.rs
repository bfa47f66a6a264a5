//! What every workload needs: brokers to start, stop and kill, seeds, and counts of what a run has
//! reached.

pub mod bucket;
pub mod coverage;
pub mod history;
pub mod node;
mod process;
pub mod seeds;

use std::path::PathBuf;

use bytes::Bytes;
use corelog::io::Chunk;
use corelog::storage::Read;
use fastrand::Rng;

pub use process::{Launch, Process};

/// The data directory on a machine's drive of this number.
pub fn root(drive: usize) -> PathBuf {
    format!("/drive{drive}").into()
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub fn bytes_of(read: &Read) -> Bytes {
    let mut bytes = Vec::with_capacity(read.bytes);
    for chunk in &read.chunks {
        let Chunk::Memory(chunk) = chunk else { panic!("a simulated file lends only memory") };
        bytes.extend_from_slice(chunk);
    }
    assert_eq!(bytes.len(), read.bytes);
    bytes.into()
}

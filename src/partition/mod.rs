//! What a partition remembers of its batches: who produced them, and under which leader.
//!
//! These are state machines. They see batch headers and the time, and touch no file or clock.

mod epochs;
mod producers;

pub use epochs::{EpochStart, Epochs};
pub use producers::{Producer, Producers, SentBatch, Verdict};

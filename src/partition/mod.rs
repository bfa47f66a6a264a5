//! What a partition remembers of its batches: who produced them, under which leader, and which
//! followers have them.
//!
//! These are state machines. They see batch headers and the time, and touch no file or clock.

mod epochs;
mod leadership;
mod producers;
mod transactions;

pub use epochs::{Agreement, EpochStart, Epochs};
pub use leadership::{Leadership, Moment, Position};
pub use producers::{
    Producer, ProducerFile, Producers, Recall, Refiling, SentBatch, SentBatches, Verdict,
};
pub use transactions::{Aborted, Ended, Open, Transactions};

//! The benchmark: load for any Kafka broker, and what was measured under it.
//!
//! [`run`] puts a [`Workload`] on a [`Target`] and gives an [`Outcome`]. A [`Scratch`] is a broker
//! of our own to aim at.

mod assess;
pub mod doctor;
mod latency;
mod load;
mod machine;
mod meter;
mod outcome;
mod process;
mod run;
mod scratch;
mod topics;
mod workload;

pub use latency::{Distribution, Percentiles};
pub use machine::{Machine, split_cpus};
pub use outcome::{BrokerFacts, BrokerUsage, Check, Flag, FlagKind, Generator, Outcome, Second};
pub use process::{Process, Usage};
pub use run::{Progress, Target, run};
pub use scratch::{Scratch, ScratchOptions};
pub use workload::{Acks, Codec, Keys, Mode, Workload};

/// A megabyte, in every figure of the benchmark.
pub const MB: f64 = 1e6;

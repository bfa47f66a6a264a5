//! The benchmark: load for any Kafka broker, and what was measured under it.
//!
//! [`run`] puts a [`Workload`] on a [`Target`] and gives an [`Outcome`]. A [`Scratch`] is a broker
//! of our own to aim at.

mod assess;
mod compare;
pub mod doctor;
pub mod engine;
mod export;
mod latency;
mod load;
mod machine;
mod merge;
mod meter;
mod openmessaging;
mod outcome;
pub mod page;
pub mod plan;
mod process;
mod report;
mod run;
mod scratch;
mod search;
mod summary;
mod topics;
mod workload;

pub use compare::{Comparison, Spread, compare, median_run};
pub use export::{hdr_log, openmessaging_result};
pub use latency::{Distribution, Percentiles};
pub use load::{Worker, Workers};
pub use machine::{Machine, split_cpus};
pub use merge::merge;
pub use openmessaging::{DriverFile, WorkloadFile};
pub use outcome::{BrokerFacts, BrokerUsage, Check, Flag, FlagKind, Generator, Outcome, Second};
pub use process::{Process, Usage};
pub use report::report;
pub use run::{Progress, Target, run};
pub use scratch::{Scratch, ScratchOptions};
pub use search::{RatePoint, Trial, search, sweep};
pub use summary::Summary;
pub use workload::{Acks, Codec, Keys, Mode, SizeShare, Workload};

/// A megabyte, in every figure of the benchmark.
pub const MB: f64 = 1e6;

//! What one core tells a scrape. The counters are plain fields that only this core touches, and
//! every walk over partitions or groups is paced.

mod collector;
mod lag;
mod lag_channel;
mod report;

pub use collector::StatsCollector;
pub use lag::{Lag, LagMeter, Subscriber};
pub use lag_channel::LagChannel;
#[cfg(feature = "unstable-internals")]
pub use report::{Census, PartitionReport};
pub use report::{CoreReport, Detail, Requests, StoreReport, Usage};

//! Reads the OpenMessaging Benchmark's files: workloads, drivers and results.

mod driver;
mod fields;
mod result;
mod workload;

pub use driver::DriverFile;
pub use result::summarise;
pub use workload::WorkloadFile;

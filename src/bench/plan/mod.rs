//! The capacity planner: measures a sweep of partition counts, and answers a need from it.

mod advice;
mod chart;
mod keys;
mod point;
mod report;
mod sweep;
#[cfg(test)]
mod tests;
mod verdict;

use std::time::Duration;

use serde::Serialize;

use super::{Machine, Workload};

pub use advice::{Advice, advise};
pub use keys::KeyShares;
pub use point::Point;
pub use report::{COLUMNS, csv, html};
pub use sweep::{Step, Sweep};

/// What the topic must carry.
#[derive(Clone, Debug, Serialize)]
pub struct Need {
    /// Today's values, before compression.
    pub mb_per_s: f64,
    /// What today's rate will be multiplied by. The plan is for the product.
    pub growth: f64,
    pub p99_ms: Option<f64>,
    #[serde(with = "humantime_serde")]
    pub retention: Option<Duration>,
    /// The members of the group that reads the topic, and what each can process.
    pub consumers: Option<u32>,
    pub consumer_mb_per_s: Option<f64>,
}

impl Need {
    pub fn planned_mb_per_s(&self) -> f64 {
        self.mb_per_s * self.growth
    }
}

/// It is also the JSON of `corelog plan`, so its names are fixed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub version: String,
    pub machine: Machine,
    /// What every point has in common.
    pub workload: Workload,
    /// The free space under the temporary broker, before the sweep.
    pub disk_free_bytes: Option<u64>,
    /// False if the sweep was cut short.
    pub complete: bool,
    pub points: Vec<Point>,
    pub need: Option<Need>,
    pub advice: Option<Advice>,
}

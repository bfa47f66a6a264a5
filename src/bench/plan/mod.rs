//! The capacity planner: measures a sweep of partition counts, and answers a need from it.

mod advice;
mod cautions;
mod cluster;
mod keys;
mod model;
mod point;
mod report;
mod sweep;
#[cfg(test)]
mod tests;
mod verdict;

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::{Machine, Workload};
use crate::io::text;

pub use advice::{Advice, advise};
pub use cluster::{ClusterAdvice, Topology};
pub use keys::KeyShares;
pub use model::ModelCheck;
pub use point::Point;
pub use report::{COLUMNS, csv, html};
pub use sweep::{Step, Sweep};

/// What the topic must carry.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    #[serde(default)]
    pub topology: Topology,
}

impl Need {
    pub fn planned_mb_per_s(&self) -> f64 {
        self.mb_per_s * self.growth
    }
}

/// It is also the JSON of `corelog plan`, so its names are fixed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// The rate at which the points' `at_need` was measured.
    #[serde(default)]
    pub swept_need_mb_per_s: Option<f64>,
    #[serde(default)]
    pub model_check: Option<ModelCheck>,
    pub need: Option<Need>,
    #[serde(skip_deserializing)]
    pub advice: Option<Advice>,
}

impl Plan {
    /// What `--json` has saved, without its advice.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text =
            text::read(path, 1 << 30).with_context(|| format!("cannot read {}", path.display()))?;
        let unusable = || format!("{} is not the output of `corelog plan --json`", path.display());
        let mut plan: Self = serde_json::from_str(&text).with_context(unusable)?;
        plan.workload.validate().with_context(unusable)?;
        let is_sound = |point: &Point| {
            (1..=10_000_000).contains(&point.shape.partitions) && point.shape.cores != Some(0)
        };
        let is_in_order = |a: &Point, b: &Point| {
            !a.shape.is_in_series_of(b.shape) || a.shape.partitions < b.shape.partitions
        };
        anyhow::ensure!(
            plan.points.iter().all(is_sound) && plan.points.is_sorted_by(is_in_order),
            unusable()
        );
        plan.swept_need_mb_per_s =
            plan.swept_need_mb_per_s.or(plan.need.as_ref().map(Need::planned_mb_per_s));
        Ok(plan)
    }

    /// The points that answer a need: those of the first producers, cores and record size.
    fn first_series(&self) -> &[Point] {
        self.points.chunk_by(|a, b| a.shape.is_in_series_of(b.shape)).next().unwrap_or_default()
    }
}

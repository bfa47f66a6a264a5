//! What a byte costs a broker, from one point of a sweep, and what follows from that for a cluster.
//!
//! Every replica pays for a write. A leader pays for a read by each follower and each subscription.

use serde::{Deserialize, Serialize};

use super::point::{Point, Spread};

/// The costs on one broker that holds the only replica.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    pub cores: usize,
    /// What its one drive took. That may be less than the drive can do.
    pub write_mb_per_s: f64,
    pub write_cpu_seconds_per_gb: f64,
    pub read_cpu_seconds_per_gb: f64,
}

/// A cluster's throughput as the model has it, beside what it reached on the same CPUs and drive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelCheck {
    pub nodes: usize,
    pub partitions: u32,
    pub predicted_mb_per_s: f64,
    pub measured_mb_per_s: Spread,
    /// Of the prediction, as a share of the median that was measured.
    pub error: f64,
}

impl Costs {
    /// `None` unless the point is of one broker whose process was measured.
    pub fn of(point: &Point) -> Option<Self> {
        let write = point.cpu_seconds_per_gb.filter(|_| point.brokers <= 1)?.median;
        let read = (point.with_consumers.as_ref()).and_then(|it| {
            Some((it.cpu_seconds_per_gb?.median - write) / f64::from(it.subscriptions))
        });
        Some(Self {
            cores: point.shape.cores?,
            write_mb_per_s: point.mb_per_s.median,
            write_cpu_seconds_per_gb: write,
            // Where no read was measured, it is taken to cost what a write does.
            read_cpu_seconds_per_gb: read.unwrap_or(write).max(0.0),
        })
    }

    /// For each gigabyte that clients write, over the whole cluster.
    pub fn cpu_seconds_per_gb(self, replicas: f64, subscriptions: f64) -> f64 {
        replicas * self.write_cpu_seconds_per_gb
            + (replicas - 1.0 + subscriptions) * self.read_cpu_seconds_per_gb
    }

    /// What nodes that share the measured broker's CPUs and drive take together.
    pub fn shared_mb_per_s(self, replicas: f64, subscriptions: f64) -> f64 {
        let by_cpu = self.cores as f64 * 1e3 / self.cpu_seconds_per_gb(replicas, subscriptions);
        by_cpu.min(self.write_mb_per_s / replicas)
    }
}

impl ModelCheck {
    pub fn sentence(&self) -> String {
        let [predicted, measured] = [self.predicted_mb_per_s, self.measured_mb_per_s.median]
            .map(crate::bench::page::number);
        format!(
            "To check the model, {} nodes ran on the same CPUs and drive with {} partitions. It predicted \
             {predicted} MB/s, and they reached {measured}: an error of {:+.0}%.",
            self.nodes,
            self.partitions,
            self.error * 100.0
        )
    }
}

/// The point that a cluster is planned from: the fastest of those that use every core, and as many
/// partitions as there are replicas.
pub fn representative(series: &[Point], replicas: u32) -> Option<&Point> {
    let rank = |it: &Point| {
        let is_spread = it.shape.partitions >= replicas.max(it.shape.cores.unwrap_or(1) as u32);
        (is_spread, it.mb_per_s.median)
    };
    let measured = series.iter().filter(|it| it.mb_per_s.median > 0.0);
    measured.max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))
}

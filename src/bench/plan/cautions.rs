//! What more nodes cannot cure, and where the sweep is too far from the answer to be trusted.

use super::advice::LOAD_MAX;
use super::{ClusterAdvice, Need, Plan, Point};
use crate::bench::page::number;

const MODEL_ERROR_MAX: f64 = 0.2;
/// The default of `min.insync.replicas`.
const MIN_IN_SYNC: f64 = 2.0;

/// The figures of the need that had defaults to fill in.
pub struct Topic {
    pub replicas: f64,
    pub failures: f64,
    pub hottest_key_share: f64,
}

/// `sized_from` is the point whose costs were used, beside that of one partition if there is one.
pub fn cautions(
    plan: &Plan,
    need: &Need,
    (sized_from, one_partition): (&Point, Option<&Point>),
    topic: &Topic,
    cluster: &ClusterAdvice,
) -> Vec<String> {
    let (mut lines, series) = (Vec::new(), plan.first_series());
    let p99s = series
        .iter()
        .flat_map(|it| [Some(&it.ack_p99_ms), it.at_need.as_ref().map(|it| &it.ack_p99_ms)]);
    let best_ms =
        p99s.flatten().map(|it| it.median).filter(|&it| it > 0.0).fold(f64::INFINITY, f64::min);
    if need.p99_ms.is_some_and(|limit| best_ms > limit) {
        lines.push(format!(
            "Nothing shows that the p99 can be met: the lowest measured was {} ms.",
            number(best_ms)
        ));
    }
    let hottest = need.planned_mb_per_s() * topic.hottest_key_share;
    let most = one_partition.unwrap_or(sized_from).mb_per_s.median;
    if hottest > most * LOAD_MAX {
        lines.push(format!(
            "One key gets {} MB/s, all in one partition, and that took at most {}. More nodes do not help: spread the key.",
            number(hottest),
            number(most)
        ));
    }
    let held = (cluster.partitions as f64 * topic.replicas / cluster.nodes as f64).ceil();
    let measured = f64::from(sized_from.shape.partitions) * sized_from.replicas.max(1) as f64
        / sized_from.brokers.max(1) as f64;
    if held > (10.0 * measured).max(1000.0) {
        lines.push(format!(
            "Each node holds {held} replicas, and cores and memory come from a run with {measured}. Sweep --partitions {held} alone."
        ));
    }
    if plan.model_check.as_ref().is_some_and(|it| it.error.abs() > MODEL_ERROR_MAX) {
        lines.push("The model missed by over 20%, so doubt the cores and the drives for speed. Sweep with a longer --duration on a quiet machine.".to_owned());
    }
    let left = topic.replicas - topic.failures;
    if left < 1.0 {
        lines.push(
            "That many failures can lose every replica of a partition: raise --replication-factor."
                .to_owned(),
        );
    } else if left < MIN_IN_SYNC.min(topic.replicas) {
        lines.push("With that many down, some partitions refuse acks=all for want of replicas: raise --replication-factor.".to_owned());
    }
    lines
}

//! Whether a cluster's partitions can be read and written.

use std::time::Duration;

use super::Finding;
use crate::client::{Cluster, Health, PartitionState, Security};
use crate::config::Address;

const TIMEOUT: Duration = Duration::from_secs(5);
const PARTITIONS_NAMED: usize = 5;
const REMEDY: &str =
    "`corelog cluster status` lists them, and the nodes that are down: start those";

/// The network's checks report a cluster that does not answer.
pub fn examine(bootstrap: &[Address], security: &Security) -> Vec<Finding> {
    let Some(mut cluster) = (!bootstrap.is_empty())
        .then(|| Cluster::connect(bootstrap, security, TIMEOUT).ok())
        .flatten()
    else {
        return Vec::new();
    };
    // Without a controller, a broker goes on telling what it last knew.
    if let Err(error) = cluster.nodes().quorum() {
        let detail = format!("no controller vouches for what the broker says of them: {error}");
        return vec![Finding::unknown("offline", &detail)];
    }
    let (health, tiered) = match cluster.topics().list() {
        Ok(topics) => {
            (Health::of(&mut cluster, &topics, true), super::tiers::examine(&mut cluster, &topics))
        }
        Err(error) => return vec![Finding::unknown("offline", &error.to_string())],
    };
    let lacking = Vec::from_iter(
        health.under_replicated.iter().filter(|it| it.has_lost_a_replica()).cloned(),
    );
    let finding = |check, partitions: Option<&Vec<_>>, what, grade: fn(Finding) -> Finding| {
        match partitions {
            None => Finding::unknown(
                check,
                &format!("the cluster does not say which partitions {what}"),
            ),
            Some(partitions) if partitions.is_empty() => {
                Finding::new(check, format!("no partitions {what}"))
            }
            Some(partitions) => {
                let (count, all) = (partitions.len(), health.partition_count);
                grade(Finding::new(
                    check,
                    format!("{count} of {all} partitions {what}: {}", names(partitions)),
                ))
            }
        }
    };
    let findings = [
        finding("offline", Some(&health.offline), "lack a leader", |it| {
            Finding::problem(it.check, it.detail, REMEDY)
        }),
        finding("min_isr", health.under_min_isr.as_ref(), "refuse acks=all", |it| it.warn(REMEDY)),
        finding("replicas", Some(&lacking), "lack a replica", |it| it.warn(REMEDY)),
        finding("moves", health.moving.as_ref(), "are moving", |it| it),
    ];
    findings.into_iter().chain(tiered).collect()
}

fn names(partitions: &[PartitionState]) -> String {
    let names =
        partitions.iter().take(PARTITIONS_NAMED).map(|it| format!("{}-{}", it.topic, it.partition));
    Vec::from_iter(names.chain((partitions.len() > PARTITIONS_NAMED).then(|| "...".to_owned())))
        .join(", ")
}

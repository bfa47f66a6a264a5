//! Whether the object store keeps up with a cluster's tiered topics.

use bytesize::ByteSize;

use super::Finding;
use crate::client::{Cluster, Topic};
use crate::protocol::remote::Tiers;

const LAG_MS_MAX: u64 = 300_000;
const REMEDY: &str = "local records are kept meanwhile, so the drives fill: mend the store, its keys or the network to it";

/// `None` if no topic is tiered.
pub fn examine(cluster: &mut Cluster, topics: &[Topic]) -> Option<Finding> {
    let all = match cluster.bulk().tiers(topics) {
        Ok(all) => Some(all).filter(|all| !all.is_empty())?,
        Err(error) => return Some(Finding::unknown("remote", &error.to_string())),
    };
    let sum = |of: fn(&Tiers) -> u64| ByteSize(all.iter().map(of).sum());
    let lag_ms = all.iter().map(|it| it.lag_ms).max().unwrap_or(0);
    let mut detail = format!(
        "{} tiered partitions have {} local, {} remote and {} pending; uploads lag by {} s",
        all.len(),
        sum(|it| it.local_bytes),
        sum(|it| it.remote_bytes),
        sum(|it| it.pending_bytes),
        lag_ms / 1000
    );
    let errors = Vec::from_iter(all.iter().filter_map(|it| it.error.as_deref()));
    detail.extend(errors.first().map(|first| format!("; {} fail, as with {first}", errors.len())));
    let finding = Finding::new("remote", detail);
    Some(if errors.is_empty() && lag_ms <= LAG_MS_MAX { finding } else { finding.warn(REMEDY) })
}

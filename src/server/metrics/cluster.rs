//! The state of the whole cluster, as this broker's image has it.

use crate::metadata::Image;

/// The figures of the metrics page that are about the whole cluster.
#[derive(Default)]
pub struct Cluster {
    /// Each with whether it is active, and whether it has a vote.
    pub nodes: Vec<(i32, bool, bool)>,
    /// -1 if none is known.
    pub controller_id: i32,
    pub term: u64,
    pub metadata_version: u64,
    pub led_here: usize,
    pub leaderless: usize,
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub moving: usize,
}

impl Cluster {
    pub fn of(image: &Image, node_id: i32, controller_id: i32, term: u64) -> Self {
        let has_vote = |node| image.member(node).is_some_and(|member| member.is_voter);
        let nodes =
            image.brokers().map(|it| (it.node_id, it.is_active(), has_vote(it.node_id))).collect();
        let mut cluster = Self {
            nodes,
            controller_id,
            term,
            metadata_version: image.version(),
            ..Self::default()
        };
        for partition in image.topics().flat_map(|topic| &topic.partitions) {
            cluster.led_here += usize::from(partition.leader == node_id);
            cluster.leaderless += usize::from(partition.leader < 0);
            cluster.under_replicated += usize::from(partition.is_under_replicated());
            cluster.under_min_isr += usize::from(partition.is_under_min_isr());
            cluster.moving += usize::from(partition.is_moving());
        }
        cluster
    }
}

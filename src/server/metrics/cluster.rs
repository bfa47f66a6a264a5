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
    /// This broker's replicas that are not in sync, but for those that a move is adding.
    behind_here: usize,
    /// Partitions that could not spare a replica now, and can when all of theirs are in sync.
    without_spare: usize,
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
            let is_settled =
                partition.replicas.contains(&node_id) && !partition.adding.contains(&node_id);
            cluster.behind_here += usize::from(is_settled && !partition.isr.contains(&node_id));
            let has_spare = partition.isr.len() as i32 > partition.min_isr;
            cluster.without_spare += usize::from(partition.is_under_replicated() && !has_spare);
        }
        cluster
    }

    /// Why a rolling restart must wait before it stops another node, if it must.
    pub fn reasons_to_wait(&self) -> Vec<String> {
        let voters = self.nodes.iter().filter(|(.., has_vote)| *has_vote);
        let (all, up) =
            (voters.clone().count(), voters.filter(|(_, is_active, _)| *is_active).count());
        let reasons = [
            (self.controller_id < 0, "there is no controller".to_owned()),
            (up < all.min(all / 2 + 2), format!("voters that are running: {up} of {all}")),
            (
                self.behind_here > 0,
                format!("replicas here that are not in sync: {}", self.behind_here),
            ),
            (
                self.without_spare > 0,
                format!("partitions that cannot spare a replica: {}", self.without_spare),
            ),
        ];
        reasons.into_iter().filter_map(|(applies, reason)| applies.then_some(reason)).collect()
    }
}

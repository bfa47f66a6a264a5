//! The rules by which one partition changes: who is in sync, who is eligible, and who leads.
//!
//! Every replica in `isr` or `eligible` has every committed record. That holds for one that is
//! dropped while the in-sync set is under its minimum, because nothing is committed from then on.
//!
//! | In sync | Eligible | The next leader |
//! |---|---|---|
//! | some serve | | the first of those, in the order of `replicas` |
//! | none | some serve | the first of those |
//! | none | none serves | nobody, until one does |
//! | none | none at all | of the last known, once all have reported, the one with the longest log |
//!
//! Where that gives nobody, an unclean election takes the longest log of all the replicas that serve.

use super::awaits_log_ends;
use super::place::Drives;
use crate::config::Durability;
use crate::metadata::{BrokerState, Image, Partition, Topic};
use crate::protocol::Nodes;

pub(super) const NO_LEADER: i32 = -1;

/// A partition on its way to its next state.
pub(super) struct PartitionChangeBuilder<'e, 'a> {
    pub image: &'e Image,
    pub topic: &'e Topic,
    pub drives: &'e mut Drives<'a>,
    pub partition: Partition,
    /// Whether followers must be verified afresh, even under the same leader.
    pub new_leader_epoch: bool,
    /// Whether proposals in flight must fail, even if nothing else changes.
    pub new_partition_epoch: bool,
    unclean: bool,
}

pub(super) fn without(nodes: &[i32], unwanted: &[i32]) -> Nodes {
    nodes.iter().copied().filter(|node| !unwanted.contains(node)).collect()
}

impl<'e, 'a> PartitionChangeBuilder<'e, 'a> {
    pub fn new(
        image: &'e Image,
        topic: &'e Topic,
        drives: &'e mut Drives<'a>,
        old: &Partition,
    ) -> Self {
        let (new_leader_epoch, new_partition_epoch, unclean) = (false, false, false);
        let partition = old.clone();
        Self { image, topic, drives, partition, new_leader_epoch, new_partition_epoch, unclean }
    }

    pub fn serves(&self, node: i32) -> bool {
        self.image.serving(&self.partition, node).is_some()
    }

    /// The first of `nodes` that serves, in the order of the replicas.
    pub fn first_serving(&self, nodes: &[i32]) -> Option<i32> {
        let mut replicas = self.partition.replicas.iter().copied();
        replicas.find(|node| nodes.contains(node) && self.serves(*node))
    }

    /// The updated partition with its new epochs, if it differs from `old`.
    pub fn finish(mut self, old: &Partition) -> Option<Partition> {
        self.update_leader_and_isr();
        let Self { mut partition, new_leader_epoch, new_partition_epoch, unclean, .. } = self;
        assert!(
            partition.leader == NO_LEADER || partition.isr.contains(&partition.leader),
            "the leader is out of sync in {partition:?}"
        );
        if partition.leader != old.leader || new_leader_epoch {
            partition.leader_epoch.0 = old.leader_epoch.0.saturating_add(1);
        }
        if unclean {
            partition.unclean_epoch = partition.leader_epoch;
        }
        (partition != *old || new_partition_epoch).then(|| Partition {
            partition_epoch: old.partition_epoch.saturating_add(1),
            ..partition
        })
    }

    /// Drops the replicas that do not serve, elects a leader if one is needed, and ends a move that
    /// is complete.
    pub fn update_leader_and_isr(&mut self) {
        self.drop_absent();
        if self.partition.isr.is_empty() {
            self.elect_outside_isr();
        }
        self.finish_move();
        if !self.partition.isr.contains(&self.partition.leader) {
            self.partition.leader = self.first_serving(&self.partition.isr).unwrap_or(NO_LEADER);
        }
        if self.partition.leader != NO_LEADER {
            self.partition.log_ends.clear();
            self.replace_offline_directories();
        }
        self.drop_obsolete_transfers();
        self.note_unsynced();
    }

    fn note_unsynced(&mut self) {
        let is_relaxed =
            self.topic.config.durability == Durability::Relaxed && self.partition.is_replicated();
        let Partition { replicas, isr, eligible, last_known, unsynced, .. } = &mut self.partition;
        let is_counted =
            |node: &i32| isr.iter().chain(&*eligible).chain(&*last_known).any(|it| it == node);
        let noted = replicas.iter().filter(|node| is_relaxed || unsynced.contains(node));
        *unsynced = noted.copied().filter(is_counted).collect();
    }

    fn drop_obsolete_transfers(&mut self) {
        let mut transfers = std::mem::take(&mut self.partition.transfers);
        transfers.retain(|it| {
            self.partition.directory_on(it.node_id).is_some_and(|home| home != it.directory)
                && self.drives.works(it.node_id, it.directory)
        });
        self.partition.transfers = transfers;
    }

    pub fn set_isr(&mut self, isr: Nodes) {
        let (partition, wanted) = (&mut self.partition, self.topic.config.min_insync_replicas);
        // A replica that is still being filled must not raise the minimum.
        partition.min_isr = wanted.min((partition.replicas.len() - partition.adding.len()) as i32);
        let dropped = without(&partition.isr, &isr);
        partition.isr = isr;
        if partition.is_under_min_isr() {
            partition.eligible = without(&partition.eligible, &partition.isr);
            partition.eligible.extend(dropped);
            partition.last_known = without(&partition.last_known, &partition.isr);
        } else {
            partition.eligible.clear();
            partition.last_known.clear();
        }
    }

    fn drop_absent(&mut self) {
        self.set_isr(
            self.partition.isr.iter().copied().filter(|node| self.serves(*node)).collect(),
        );
    }

    fn elect_outside_isr(&mut self) {
        if let Some(node) = self.first_serving(&self.partition.eligible) {
            self.set_isr(Nodes::from_slice(&[node]));
        } else if let Some(node) = self.recovered() {
            // Only a topic that does not sync can have lost what was committed.
            self.unclean = self.topic.config.durability == Durability::Relaxed
                || self.partition.unsynced.contains(&node);
            self.set_isr(Nodes::from_slice(&[node]));
        } else if self.topic.config.unclean_election
            && !awaits_log_ends(self.image, &self.partition)
        {
            self.elect_uncleanly();
        }
    }

    fn recovered(&self) -> Option<i32> {
        let partition = Some(&self.partition).filter(|partition| partition.is_recovering())?;
        // One that is back without its directory will never report.
        let lost_directory = |node: &i32| {
            let home = self.image.broker(*node).zip(partition.directory_on(*node));
            home.is_none_or(|(broker, directory)| !broker.has_online(directory))
        };
        let awaited: Nodes =
            partition.last_known.iter().copied().filter(|it| !lost_directory(it)).collect();
        let known = awaited.len() == 1 || !awaited.iter().any(|it| partition.awaits_log_end(*it));
        self.longest(&awaited).filter(|node| known && self.serves(*node))
    }

    /// Of equals, the earlier replica wins.
    fn longest(&self, nodes: &[i32]) -> Option<i32> {
        let Partition { replicas, log_ends, .. } = &self.partition;
        replicas.iter().rev().copied().filter(|node| nodes.contains(node)).max_by_key(|node| {
            log_ends.iter().find(|end| end.node_id == *node).map(|end| (end.last_epoch, end.end))
        })
    }

    /// Makes the longest log that serves the leader, though it may lack committed records.
    pub fn elect_uncleanly(&mut self) -> bool {
        let mut serving = self.partition.replicas.clone();
        serving.retain(|node| self.serves(*node));
        let Some(node) = self.longest(&serving) else { return false };
        self.partition.eligible.clear();
        self.partition.last_known.clear();
        self.set_isr(Nodes::from_slice(&[node]));
        self.unclean = true;
        true
    }

    fn finish_move(&mut self) {
        let Partition { replicas, isr, adding, removing, is_balancing, .. } = &self.partition;
        let (target, left) = (without(replicas, removing), without(isr, removing));
        // A move that nobody has asked for must not cost a copy that is in sync.
        let kept = if *is_balancing { isr.len() } else { 0 };
        let needed = (self.topic.config.min_insync_replicas as usize).max(kept).min(target.len());
        let filled = adding.iter().all(|node| isr.contains(node)) && left.len() >= needed;
        if self.partition.is_moving() && filled && self.first_serving(&left).is_some() {
            self.keep_only(&target);
            self.drop_absent();
        }
    }

    /// Ends any move, with these of the replicas.
    pub fn keep_only(&mut self, kept: &[i32]) {
        let partition = &mut self.partition;
        let gone = without(&partition.replicas, kept);
        partition.directories =
            kept.iter().filter_map(|node| partition.directory_on(*node)).collect();
        partition.replicas = kept.into();
        partition.adding.clear();
        partition.removing.clear();
        partition.is_balancing = false;
        gone.iter().for_each(|node| self.distrust(*node));
    }

    /// Distrusts a replica that lacks records, if another has, or last had, every committed one.
    pub fn distrust_if_covered(&mut self, node: i32) -> bool {
        let Partition { isr, eligible, last_known, .. } = &self.partition;
        let is_covered = isr.iter().chain(eligible).chain(last_known).any(|other| *other != node);
        if is_covered {
            self.distrust(node);
        }
        is_covered
    }

    /// Stops counting on a replica, whose log may now be thrown away.
    pub fn distrust(&mut self, node: i32) {
        let Partition { isr, eligible, last_known, log_ends, .. } = &mut self.partition;
        [isr, eligible, last_known].into_iter().for_each(|nodes| nodes.retain(|it| *it != node));
        log_ends.retain(|end| end.node_id != node);
        // The leader must forget how far the replica had got.
        self.new_leader_epoch = true;
    }

    /// Gives replicas whose drives are gone other drives. It waits for a leader, because until
    /// then such a drive may hold the only copy, and may come back.
    pub fn replace_offline_directories(&mut self) {
        for (position, node) in self.partition.replicas.clone().into_iter().enumerate() {
            let is_offline = self.image.broker(node).is_some_and(|broker| {
                broker.state == BrokerState::Active
                    && !broker.has_online(self.partition.directories[position])
            });
            if is_offline && let Some(directory) = self.drives.choose(node, self.partition.slot) {
                self.partition.directories[position] = directory;
                self.distrust(node);
            }
        }
    }
}

//! What a leader knows of its followers in one leader epoch: how far the high watermark may go, and
//! what to propose for the in-sync set.
//!
//! A proposal is never withdrawn. Only a newer partition epoch settles it, and until then both the
//! replicas that it adds and those that it drops hold the high watermark back.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::metadata::Partition;
use crate::protocol::Nodes;
use crate::record::{LeaderEpoch, Offset};

/// An outsider that catches up within this time is waited for, or it might never draw level.
const CLOSE: Duration = Duration::from_secs(1);
const NOWHERE: Offset = Offset(-1);

/// The leader's log and clock.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now: Duration,
    pub end: Offset,
    pub high_watermark: Offset,
}

/// What a follower has said of its log, once that is known to be a prefix of the leader's.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub broker_epoch: i64,
    pub start: Offset,
    pub durable_end: Offset,
}

struct Follower {
    node: i32,
    position: Option<Position>,
    /// The leader's end when the follower last fell behind, and when that was.
    goal: Option<(Offset, Duration)>,
    close: bool,
}

/// A leader's view of its followers, for one partition and one leader epoch.
pub struct Leadership {
    partition: Arc<Partition>,
    /// Everything that an earlier leader committed is below this.
    pub epoch_start: Offset,
    followers: SmallVec<[Follower; 2]>,
    /// An in-sync set, and the registration of the replica that it adds.
    proposal: Option<(Nodes, i64)>,
}

impl Follower {
    fn durable_end(&self) -> Offset {
        self.position.map_or(NOWHERE, |position| position.durable_end)
    }

    fn behind_for(&self, now: Duration) -> Duration {
        self.goal.map_or(Duration::ZERO, |(_, since)| now - since)
    }

    fn set_goal(&mut self, moment: Moment) {
        let behind = self.durable_end() < moment.end;
        self.goal = self.goal.or(behind.then_some((moment.end, moment.now)));
    }
}

impl Leadership {
    pub fn new(partition: Arc<Partition>, end: Offset) -> Self {
        let followers = SmallVec::new();
        let mut new =
            Self { partition: partition.clone(), epoch_start: end, followers, proposal: None };
        new.update(partition);
        new
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.partition.leader_epoch
    }

    /// Takes the partition's new state, within the same leader epoch.
    pub fn update(&mut self, partition: Arc<Partition>) {
        assert_eq!(partition.leader_epoch, self.epoch(), "a leadership lasts one epoch");
        if partition.partition_epoch != self.partition.partition_epoch {
            self.proposal = None;
        }
        for follower in &mut self.followers {
            follower.close &= !self.partition.isr.contains(&follower.node);
        }
        for &node in partition.replicas.iter().filter(|node| **node != partition.leader) {
            if self.followers.iter().all(|known| known.node != node) {
                self.followers.push(Follower { node, position: None, goal: None, close: false });
            }
        }
        self.partition = partition;
    }

    pub fn observe(&mut self, node: i32, position: Position, moment: Moment) {
        let Some(follower) = self.followers.iter_mut().find(|known| known.node == node) else {
            return;
        };
        // A link that has been replaced may still deliver.
        let rank = |position: Position| (position.broker_epoch, position.durable_end);
        if position.durable_end > moment.end || follower.position.map(rank) > Some(rank(position)) {
            return;
        }
        follower.position = Some(position);
        if position.durable_end >= follower.goal.map_or(moment.end, |(end, _)| end) {
            follower.close = follower.behind_for(moment.now) < CLOSE;
            follower.goal = None;
        }
        follower.set_goal(moment);
    }

    fn is_in_sync(&self, follower: &Follower) -> bool {
        let proposed = self.proposal.iter().flat_map(|(isr, _)| isr);
        self.partition.isr.iter().chain(proposed).any(|node| *node == follower.node)
    }

    pub fn is_under_min_isr(&self) -> bool {
        self.partition.is_under_min_isr()
    }

    /// Whether the high watermark waits for this follower.
    pub fn awaits(&self, node: i32) -> bool {
        self.followers.iter().any(|it| it.node == node && (it.close || self.is_in_sync(it)))
    }

    /// The in-sync followers that are staying, and that a consumer at `offset` could read from.
    pub fn holders_of(&self, offset: Offset) -> impl Iterator<Item = i32> {
        let Partition { isr, removing, .. } = &*self.partition;
        let holds = move |it: Position| (it.start..=it.durable_end).contains(&offset);
        let holders = self.followers.iter().filter(move |it| it.position.is_some_and(holds));
        holders.map(|it| it.node).filter(|node| isr.contains(node) && !removing.contains(node))
    }

    /// How far the high watermark may go, once the leader's own log is durable that far.
    pub fn ceiling(&self) -> Offset {
        if self.partition.is_under_min_isr() {
            return NOWHERE;
        }
        let awaited = self.followers.iter().filter(|it| it.close || self.is_in_sync(it));
        awaited.map(Follower::durable_end).min().unwrap_or(Offset(i64::MAX))
    }

    /// Every follower has what is before this, whether or not it is in sync.
    pub fn copied_end(&self) -> Offset {
        let assigned =
            self.followers.iter().filter(|it| self.partition.replicas.contains(&it.node));
        assigned.map(Follower::durable_end).min().unwrap_or(Offset(i64::MAX))
    }

    /// Whether every in-sync follower has dropped what is before `start`.
    pub fn all_start_at(&self, start: Offset) -> bool {
        let mut in_sync = self.followers.iter().filter(|follower| self.is_in_sync(follower));
        in_sync.all(|follower| follower.position.is_some_and(|position| position.start >= start))
    }

    /// Makes a proposal if one is due. `serving` gives the registration of a broker that may join.
    pub fn review(
        &mut self,
        moment: Moment,
        lag_max: Duration,
        serving: impl Fn(i32) -> Option<i64>,
    ) {
        let mut joiner = None;
        let mut isr = self.partition.isr.clone();
        for follower in &mut self.followers {
            follower.set_goal(moment);
            let behind_for = follower.behind_for(moment.now);
            if isr.contains(&follower.node) {
                isr.retain(|node| *node != follower.node || behind_for <= lag_max);
                continue;
            }
            let epoch = follower.position.map(|position| position.broker_epoch);
            let epoch = epoch.filter(|_| epoch == serving(follower.node));
            follower.close &= behind_for < CLOSE && epoch.is_some();
            let level = follower.durable_end() >= moment.high_watermark.max(self.epoch_start);
            if level && (follower.close || follower.goal.is_none()) {
                joiner = joiner.or(epoch.map(|epoch| (follower.node, epoch)));
            }
        }
        isr.extend(joiner.map(|(node, _)| node));
        if self.proposal.is_none() && isr != self.partition.isr {
            self.proposal = Some((isr, joiner.map_or(-1, |(_, epoch)| epoch)));
        }
    }

    pub fn proposal(&self) -> Option<&(Nodes, i64)> {
        self.proposal.as_ref()
    }

    /// Whether nothing can fall due until the log grows or a follower is heard from.
    pub fn is_at_rest(&self, end: Offset) -> bool {
        let rests = |follower: &Follower| match self.is_in_sync(follower) {
            true => follower.durable_end() >= end,
            false => !follower.close && follower.durable_end() < end,
        };
        self.proposal.is_none() && self.followers.iter().all(rests)
    }
}

#[cfg(test)]
mod tests;

//! Plans moves of replicas and leaders between nodes.
//!
//! Each goal has a step that makes only moves which bring that goal nearer and cost no more urgent one
//! anything. So the steps can run until none finds a move, and a plan that is carried out leaves
//! nothing to plan. What starts a move is stricter than what may be left, so that noise moves nothing.

use std::cmp::Reverse;

use super::tally::{Cluster, Mobility, NO_RACK, NodeState, Placement, Replicas, Role, Tally};
use super::{Reason, is_within};

/// A node that is this full sheds replicas, until it is as full as others may be made.
const FULL_PERCENT: u64 = 75;
const FILLED_PERCENT: u64 = 70;
/// A missing copy matters more than that.
const URGENT_PERCENT: u64 = 90;
/// In hundredths of the mean traffic: what makes a node shed, what it sheds down to, and what others
/// may be given.
const HOT_PERCENT: u64 = 120;
const COOLED_PERCENT: u64 = 105;
const WARMED_PERCENT: u64 = 110;
/// Counts may differ by one, or by the mean divided by this.
const COUNT_SLACK: usize = 20;
/// How many partitions are compared for each move that evens out counts.
const CHOICES: usize = 12;
/// Among how many those are sought, once one has been found.
const LOOKS_MAX: usize = 32;
const ROUNDS_MAX: usize = 32;

/// New replicas for the partition with this index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub index: usize,
    pub replicas: Replicas,
    pub reason: Reason,
}

/// The moves that balance a cluster, most urgent first.
pub fn plan_nodes(cluster: &Cluster) -> Vec<Move> {
    let mut planner = Planner::new(cluster);
    for _ in 0..ROUNDS_MAX {
        let before = planner.steps;
        planner.replace_lost();
        planner.replace_stalled();
        planner.spread_over_racks();
        planner.free_space();
        // Counts come before traffic, because evening them out evens out most traffic too.
        planner.even_out(Role::Replica);
        planner.even_out(Role::Leader);
        planner.cool();
        if planner.steps == before {
            break;
        }
    }
    let placed = planner.tally.partitions().iter().zip(&cluster.partitions).zip(&planner.reasons);
    let moves = placed.enumerate().filter_map(|(index, ((new, old), reason))| {
        let reason = reason.filter(|_| new.replicas != old.replicas)?;
        Some(Move { index, replicas: new.replicas.clone(), reason })
    });
    let mut moves: Vec<_> = moves.collect();
    moves.sort_by_key(|it| it.reason);
    moves
}

/// A partition's index, and a node that gives its place there to another.
#[derive(Clone, Copy)]
struct Step {
    index: usize,
    from: u16,
    to: u16,
}

struct Planner<'a> {
    cluster: &'a Cluster,
    tally: Tally,
    reasons: Vec<Option<Reason>>,
    open: Vec<u16>,
    /// The free partitions, in an order that mixes their topics.
    free: Vec<usize>,
    mean_rate: u64,
    steps: usize,
}

impl<'a> Planner<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let (tally, all) = (Tally::new(cluster), 0..cluster.nodes.len() as u16);
        let is = |state| move |node: &u16| cluster.nodes[usize::from(*node)].state == state;
        let open: Vec<_> = all.filter(is(NodeState::Open)).collect();
        let mut free: Vec<_> = (0..cluster.partitions.len()).collect();
        free.retain(|index| cluster.partitions[*index].mobility == Mobility::Free);
        free.sort_unstable_by_key(|index| (*index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let reasons = vec![None; cluster.partitions.len()];
        let mut planner = Self { cluster, tally, reasons, open, free, mean_rate: 0, steps: 0 };
        planner.update_mean_rate();
        planner
    }

    fn update_mean_rate(&mut self) {
        let rate: u64 = self.open.iter().map(|node| self.tally.of(*node).rate).sum();
        self.mean_rate = rate / self.open.len().max(1) as u64;
    }

    fn partition(&self, index: usize) -> &Placement {
        &self.tally.partitions()[index]
    }

    fn state(&self, node: u16) -> NodeState {
        self.cluster.nodes[usize::from(node)].state
    }

    fn take(&mut self, Step { index, from, to }: Step, reason: Reason) {
        self.tally.exchange(index, from, to);
        self.reasons[index] = Some(self.reasons[index].map_or(reason, |it| it.min(reason)));
        self.steps += 1;
    }

    /// The free partitions in which each node has this role.
    fn holdings(&self, role: Role) -> Vec<Vec<usize>> {
        let mut held = vec![Vec::new(); self.cluster.nodes.len()];
        for &index in &self.free {
            let count = if role == Role::Leader { 1 } else { usize::MAX };
            for node in self.partition(index).replicas.iter().take(count) {
                held[usize::from(*node)].push(index);
            }
        }
        held
    }

    /// How many of the partition's replicas, but for the one on `but`, are in the rack of `node`.
    fn neighbours(&self, index: usize, node: u16, but: u16) -> usize {
        let rack = |node: u16| self.cluster.nodes[usize::from(node)].rack;
        self.partition(index)
            .replicas
            .iter()
            .filter(|it| **it != but && rack(**it) == rack(node))
            .count()
    }

    fn is_within(&self, node: u16, more_bytes: u64, percent: u64) -> bool {
        let capacity = self.cluster.nodes[usize::from(node)].capacity_bytes;
        is_within(self.tally.of(node).bytes + more_bytes, percent, capacity)
    }

    fn has_room(&self, Step { index, to, .. }: Step, percent: u64) -> bool {
        let partition = self.partition(index);
        !partition.replicas.contains(&to) && self.is_within(to, partition.bytes.max(1), percent)
    }

    /// Whether it refuses writes, or soon will.
    fn is_full(&self, node: u16) -> bool {
        !self.is_within(node, 1, URGENT_PERCENT)
    }

    /// Whether a replica may go there without harm to racks or space.
    fn may_copy(&self, step @ Step { index, from, to }: Step) -> bool {
        self.has_room(step, FILLED_PERCENT)
            && self.neighbours(index, to, from) <= self.neighbours(index, from, from)
    }

    fn may_lead(&self, Step { index, from, to }: Step) -> bool {
        let replicas = &self.partition(index).replicas;
        replicas[0] == from && replicas[1..].contains(&to) && !self.is_full(to)
    }

    /// The traffic that a step takes from one node to the other.
    fn rate_of(&self, Step { index, from, to }: Step) -> u64 {
        let partition = self.partition(index);
        match partition.replicas.contains(&to) {
            true => partition.leader_rate(),
            false => partition.rate_at(usize::from(partition.replicas[0] != from)),
        }
    }

    fn rate_limit(&self, percent: u64) -> u64 {
        self.mean_rate / 100 * percent
            + self.cluster.rate_floor * (percent - 100) / (HOT_PERCENT - 100)
    }

    /// Whether a step leaves its destination far from hot.
    fn stays_cool(&self, step: Step) -> bool {
        let rate = self.rate_of(step);
        rate == 0 || self.tally.of(step.to).rate + rate <= self.rate_limit(WARMED_PERCENT)
    }

    /// The destination for a replica that must move: in the rack with fewest, and then the emptiest.
    fn best_home(&self, index: usize, from: u16) -> Option<Step> {
        let steps = self.open.iter().map(|&to| Step { index, from, to });
        steps.filter(|step| self.has_room(*step, URGENT_PERCENT)).min_by_key(|step| {
            let (is_tight, to) = (!self.has_room(*step, FILLED_PERCENT), step.to);
            let count = self.tally.count_of(to, Role::Replica);
            (self.neighbours(index, to, from), is_tight, !self.stays_cool(*step), count)
        })
    }

    fn replace_lost(&mut self) {
        if self.cluster.nodes.iter().all(|node| node.state != NodeState::Lost) {
            return;
        }
        for index in 0..self.cluster.partitions.len() {
            let Placement { replicas, mobility, .. } = self.partition(index).clone();
            for from in replicas.into_iter().filter(|_| mobility != Mobility::Offline) {
                if self.state(from) == NodeState::Lost
                    && let Some(step) = self.best_home(index, from)
                {
                    self.take(step, Reason::Lost);
                }
            }
        }
        self.update_mean_rate();
    }

    /// A replica on a full node can never catch up there.
    fn replace_stalled(&mut self) {
        for (index, old) in self.cluster.partitions.iter().enumerate() {
            let is_stuck = |node: &u16| {
                self.state(*node) == NodeState::Open
                    && self.partition(index).replicas.contains(node)
                    && self.is_full(*node)
            };
            if let Some(step) =
                old.stalled.filter(is_stuck).and_then(|from| self.best_home(index, from))
            {
                self.take(step, Reason::Space);
            }
        }
    }

    /// It waits until every node has a rack, or the first to get one would get every partition.
    fn spread_over_racks(&mut self) {
        let rack = |node: &u16| self.cluster.nodes[usize::from(*node)].rack;
        let racks: std::collections::BTreeSet<_> = self.open.iter().map(rack).collect();
        for at in (0..self.free.len()).filter(|_| racks.len() > 1 && !racks.contains(&NO_RACK)) {
            let index = self.free[at];
            let replicas = self.partition(index).replicas.clone();
            let movable = replicas.iter().filter(|node| self.state(**node) == NodeState::Open);
            let crowded = movable.map(|&node| (self.neighbours(index, node, node), node));
            let most = crowded
                .max_by_key(|&(crowd, node)| (crowd, self.tally.count_of(node, Role::Replica)));
            // With more replicas than racks, some must share.
            let Some((crowd, from)) = most.filter(|(crowd, _)| *crowd > 0) else { continue };
            let in_rack = |wanted: &u16| replicas.iter().filter(|it| rack(it) == *wanted).count();
            if racks.iter().any(|it| in_rack(it) < crowd)
                && let Some(step) = self.best_home(index, from)
                && self.neighbours(index, step.to, from) < crowd
            {
                self.take(step, Reason::Racks);
            }
        }
    }

    fn free_space(&mut self) {
        let full: Vec<_> =
            self.open.iter().copied().filter(|it| !self.is_within(*it, 1, FULL_PERCENT)).collect();
        let mut held = if full.is_empty() { return } else { self.holdings(Role::Replica) };
        for from in full {
            let held = &mut held[usize::from(from)];
            held.sort_by_key(|index| Reverse(self.partition(*index).bytes));
            for &index in &*held {
                let gains_nothing = self.partition(index).bytes == 0 && !self.is_full(from);
                if self.is_within(from, 1, FILLED_PERCENT) || gains_nothing {
                    break;
                }
                let used = |node: u16| {
                    let capacity = self.cluster.nodes[usize::from(node)].capacity_bytes;
                    u128::from(self.tally.of(node).bytes) * 1000 / u128::from(capacity.max(1))
                };
                let steps = self.open.iter().map(|&to| Step { index, from, to });
                if let Some(step) =
                    steps.filter(|it| self.may_copy(*it)).min_by_key(|it| used(it.to))
                {
                    self.take(step, Reason::Space);
                }
            }
        }
    }

    /// Moves one at a time from the node with most to the one with fewest that can take any.
    fn even_out(&mut self, role: Role) {
        let (mut order, nodes) = (self.open.clone(), self.cluster.nodes.len());
        let total: usize = order.iter().map(|node| self.tally.count_of(*node, role)).sum();
        let slack = (total / order.len().max(1) / COUNT_SLACK).max(1);
        let (mut held, mut is_spent) = (None, vec![false; nodes * nodes]);
        'moves: loop {
            order.sort_by_key(|node| self.tally.count_of(*node, role));
            for &from in order.iter().rev() {
                let most = self.tally.count_of(from, role);
                for &to in &order {
                    if self.tally.count_of(to, role) + slack >= most {
                        break;
                    }
                    let pair = usize::from(from) * nodes + usize::from(to);
                    if is_spent[pair] {
                        continue;
                    }
                    let held = held.get_or_insert_with(|| self.holdings(role));
                    match self.choose(&mut held[usize::from(from)], (from, to), role) {
                        Some(index) => {
                            let reason = [Reason::Replicas, Reason::Leaders][role as usize];
                            self.take(Step { index, from, to }, reason);
                            held[usize::from(to)].push(index);
                            continue 'moves;
                        }
                        None => is_spent[pair] = true,
                    }
                }
            }
            return;
        }
    }

    /// Takes from `held` the partition that is best moved. One topic is often all of the traffic, so
    /// that is one whose topic is most uneven between the two, and then the smallest.
    fn choose(&self, held: &mut Vec<usize>, (from, to): (u16, u16), role: Role) -> Option<usize> {
        let is_allowed = |step: Step| {
            let is_possible =
                if role == Role::Leader { self.may_lead(step) } else { self.may_copy(step) };
            let is_no_hotter =
                || self.tally.of(to).rate + self.rate_of(step) <= self.tally.of(from).rate;
            is_possible && (self.stays_cool(step) || is_no_hotter())
        };
        // Each search starts somewhere else, or they would all pass over the same refusals.
        let first = self.steps.wrapping_mul(7919).checked_rem(held.len())?;
        let is_allowed = |at: &usize| is_allowed(Step { index: held[*at], from, to });
        let places = (first..held.len()).chain(0..first).skip_while(|at| !is_allowed(at));
        let allowed = places.take(LOOKS_MAX).filter(is_allowed);
        let best = allowed.take(CHOICES).max_by_key(|at| {
            let Placement { topic, bytes, .. } = *self.partition(held[*at]);
            let count = |node| self.tally.topic_count(topic, node, role);
            (count(from) - count(to), Reverse(bytes))
        });
        Some(held.swap_remove(best?))
    }

    fn cool(&mut self) {
        let is_hot = |node: &u16| self.tally.of(*node).rate > self.rate_limit(HOT_PERCENT);
        let mut hot: Vec<_> = self.open.iter().copied().filter(is_hot).collect();
        hot.sort_by_key(|node| Reverse(self.tally.of(*node).rate));
        let mut held = if hot.is_empty() { return } else { self.holdings(Role::Replica) };
        for from in hot {
            let rate = |index: usize| {
                let partition = self.partition(index);
                partition.rate_at(usize::from(partition.replicas[0] != from))
            };
            let held = &mut held[usize::from(from)];
            held.retain(|index| rate(*index) > 0);
            held.sort_by_key(|index| Reverse(rate(*index)));
            // One partition can make its node hot, and then moving the small ones would not help.
            let least = held.first().map_or(0, |index| rate(*index) / 100 * HOT_PERCENT);
            self.shed(from, held, self.rate_limit(COOLED_PERCENT).max(least), false);
            self.shed(from, held, self.rate_limit(HOT_PERCENT).max(least), true);
        }
    }

    /// Moves traffic away until the node has at most `goal`. Leaders go first, since that copies nothing.
    /// If it `may_warm` others, they may become hot themselves, though clearly less so.
    fn shed(&mut self, from: u16, held: &[usize], goal: u64, may_warm: bool) {
        for role in [Role::Leader, Role::Replica] {
            for &index in held {
                let rate = self.tally.of(from).rate;
                if rate <= goal {
                    return;
                }
                let margin = self.cluster.rate_floor.max(rate / 10);
                let is_allowed = |step: &Step| {
                    let is_possible = match role {
                        Role::Leader => self.may_lead(*step),
                        Role::Replica => {
                            self.partition(index).replicas.contains(&from) && self.may_copy(*step)
                        }
                    };
                    let is_better =
                        || self.tally.of(step.to).rate + self.rate_of(*step) + margin <= rate;
                    is_possible && (self.stays_cool(*step) || (may_warm && is_better()))
                };
                let steps = self.open.iter().map(|&to| Step { index, from, to }).filter(is_allowed);
                if let Some(step) = steps.min_by_key(|step| self.tally.of(step.to).rate) {
                    self.take(step, Reason::Traffic);
                }
            }
        }
    }
}

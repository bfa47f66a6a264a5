//! Evens out the members' numbers of partitions, and moves few.
//!
//! Members keep what they may. What is left goes to the least loaded subscriber, and then the most
//! loaded gives to the least until they are within one. With one pool that is the best balance for
//! the fewest moves. With several, evening one can unsettle another, so it is repeated.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::super::partitions::Partition;
use super::{GroupSpec, Partitions, Pool, Pools};

/// Only a long chain of overlapping subscriptions needs more, and it is nearly even by then.
const MAX_PASSES: usize = 32;

/// One pool's partitions, by member. A member gives from the end of its list.
type Shares = BTreeMap<usize, Vec<Partition>>;

pub fn assign(spec: &GroupSpec<'_>, pools: &Pools) -> Vec<Partitions> {
    let mut loads = vec![0; spec.members.len()];
    let (mut shares, unowned) = keep(spec, pools, &mut loads);
    for ((pool, shares), unowned) in pools.pools.iter().zip(&mut shares).zip(unowned) {
        let mut takers = Takers::of(pools, pool, &loads);
        unowned.into_iter().for_each(|partition| takers.give(partition, shares, &mut loads));
    }
    for _ in 0..MAX_PASSES {
        let mut moves = 0;
        for (pool, shares) in pools.pools.iter().zip(&mut shares) {
            moves += even_out(Takers::of(pools, pool, &loads), shares, &mut loads);
        }
        if moves == 0 {
            break;
        }
    }
    let mut targets = vec![Partitions::new(); spec.members.len()];
    for (member, share) in shares.into_iter().flatten() {
        targets[member].extend(share);
    }
    targets
}

/// For each pool, what stays with its last owner and what has none.
fn keep(
    spec: &GroupSpec<'_>,
    pools: &Pools,
    loads: &mut [usize],
) -> (Vec<Shares>, Vec<Vec<Partition>>) {
    let mut topics = BTreeMap::new();
    for (index, pool) in pools.pools.iter().enumerate() {
        let unowned = |&(topic, size): &(_, i32)| (topic, (index, vec![false; size as usize]));
        topics.extend(pool.topics.iter().map(unowned));
    }
    let mut shares = vec![Shares::new(); pools.pools.len()];
    for (index, member) in spec.members.iter().enumerate() {
        for &(topic, partition) in member.previous {
            if let Some((pool, owned)) = topics.get_mut(&topic)
                && pools.pools[*pool].cohorts.binary_search(&member.cohort).is_ok()
                && let Some(is_owned @ false) = owned.get_mut(partition as usize)
            {
                *is_owned = true;
                shares[*pool].entry(index).or_default().push((topic, partition));
                loads[index] += 1;
            }
        }
    }
    // So that a member gives some of each topic, and not all of one.
    for share in shares.iter_mut().flat_map(Shares::values_mut) {
        share.sort_unstable_by_key(|&(topic, partition)| (partition, topic));
    }
    let mut unowned = vec![Vec::new(); pools.pools.len()];
    for (topic, (pool, owned)) in topics {
        let free = (0..).zip(owned).filter(|(_, is_owned)| !is_owned);
        unowned[pool].extend(free.map(|(partition, _)| (topic, partition)));
    }
    (shares, unowned)
}

/// Returns how many partitions it moved. A giver never falls below a taker, so neither heap needs
/// to hear of the other's changes.
fn even_out(mut takers: Takers, shares: &mut Shares, loads: &mut [usize]) -> usize {
    let mut givers: BinaryHeap<_> = shares.keys().map(|&member| (loads[member], member)).collect();
    let mut moves = 0;
    while let Some((load, member)) = givers.pop().filter(|it| takers.has_one_well_below(it.0)) {
        if let Some(partition) = shares.get_mut(&member).and_then(Vec::pop) {
            loads[member] -= 1;
            givers.push((load - 1, member));
            takers.give(partition, shares, loads);
            moves += 1;
        }
    }
    moves
}

/// A pool's subscribers, the least loaded first.
struct Takers(BinaryHeap<Reverse<(usize, usize)>>);

impl Takers {
    fn of(pools: &Pools, pool: &Pool, loads: &[usize]) -> Self {
        Self(pools.members(pool).map(|member| Reverse((loads[member], member))).collect())
    }

    fn has_one_well_below(&self, load: usize) -> bool {
        self.0.peek().is_some_and(|Reverse((least, _))| least + 1 < load)
    }

    fn give(&mut self, partition: Partition, shares: &mut Shares, loads: &mut [usize]) {
        if let Some(mut least) = self.0.peek_mut() {
            let Reverse((load, member)) = &mut *least;
            shares.entry(*member).or_default().push(partition);
            loads[*member] += 1;
            *load += 1;
        }
    }
}

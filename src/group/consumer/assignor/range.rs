//! Cuts each topic into runs, one for each subscriber in order. Topics of one size and the same
//! subscribers are cut alike, so a member can join them by key.

use super::{Partitions, Pools};

pub fn assign(member_count: usize, pools: &Pools) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); member_count];
    for pool in &pools.pools {
        let mut members: Vec<_> = pools.members(pool).collect();
        members.sort_unstable();
        for &(topic, size) in &pool.topics {
            let mut partitions = (0..size).map(|index| (topic, index));
            let size = partitions.len();
            for (rank, &member) in members.iter().enumerate().take(size) {
                let share = size / members.len() + usize::from(rank < size % members.len());
                targets[member].extend(partitions.by_ref().take(share));
            }
        }
    }
    targets
}

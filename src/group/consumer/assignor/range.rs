//! Cuts each topic into runs, one for each subscriber in order. Topics of one size and the same
//! subscribers are cut alike, so a member can join them by key.

use super::{Partitions, Pools};

pub fn assign(seat_count: usize, pools: &Pools) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); seat_count];
    for pool in &pools.pools {
        let mut seats: Vec<_> = pools.seats(pool).collect();
        seats.sort_unstable();
        for &(topic, size) in &pool.topics {
            let mut partitions = (0..size).map(|index| (topic, index));
            let size = partitions.len();
            for (rank, &seat) in seats.iter().enumerate().take(size) {
                let share = size / seats.len() + usize::from(rank < size % seats.len());
                targets[seat].extend(partitions.by_ref().take(share));
            }
        }
    }
    targets
}

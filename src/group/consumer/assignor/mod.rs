//! The assignors: pure functions from subscriptions and the last targets to the next targets.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeMap;

use super::partitions::Partitions;
use crate::protocol::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

pub struct Problem<'a> {
    /// How many partitions each topic has.
    pub sizes: &'a BTreeMap<Uuid, i32>,
    /// The topics of each distinct subscription. None is repeated, and all have a size.
    pub cohorts: &'a [Vec<Uuid>],
    /// One for each member.
    pub seats: Vec<Seat<'a>>,
}

pub struct Seat<'a> {
    /// An index into the cohorts.
    pub cohort: usize,
    pub previous: &'a Partitions,
}

/// Topics that have the same subscribers. Most groups have one pool, and a pool's cost is the sum
/// of its members and its partitions, not their product.
struct Pool {
    cohorts: Vec<usize>,
    topics: Vec<(Uuid, i32)>,
}

struct Pools {
    pools: Vec<Pool>,
    seats_by_cohort: Vec<Vec<usize>>,
}

impl Pools {
    /// Those with the fewest subscribers come first.
    fn of(problem: &Problem<'_>) -> Self {
        let mut seats_by_cohort = vec![Vec::new(); problem.cohorts.len()];
        for (index, seat) in problem.seats.iter().enumerate() {
            seats_by_cohort[seat.cohort].push(index);
        }
        let mut subscribers = BTreeMap::<Uuid, Vec<usize>>::new();
        for (cohort, topics) in problem.cohorts.iter().enumerate() {
            topics.iter().for_each(|&topic| subscribers.entry(topic).or_default().push(cohort));
        }
        let mut topics = BTreeMap::<Vec<usize>, Vec<_>>::new();
        for (topic, cohorts) in subscribers {
            topics.entry(cohorts).or_default().push((topic, problem.sizes[&topic]));
        }
        let pools = topics.into_iter().map(|(cohorts, topics)| Pool { cohorts, topics });
        let mut pools: Vec<_> = pools.collect();
        pools.sort_by_cached_key(|pool| {
            let seats = pool.cohorts.iter().map(|&cohort| seats_by_cohort[cohort].len());
            (seats.sum::<usize>(), pool.topics[0])
        });
        Self { pools, seats_by_cohort }
    }

    fn seats(&self, pool: &Pool) -> impl Iterator<Item = usize> {
        pool.cohorts.iter().flat_map(|&cohort| &self.seats_by_cohort[cohort]).copied()
    }
}

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// A target for each seat. Each partition of a subscribed topic is in exactly one.
    pub fn assign(self, problem: &Problem<'_>) -> Vec<Partitions> {
        let pools = Pools::of(problem);
        match self {
            Self::Uniform => uniform::assign(problem, &pools),
            Self::Range => range::assign(problem.seats.len(), &pools),
        }
    }
}

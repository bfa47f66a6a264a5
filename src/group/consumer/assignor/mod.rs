//! The assignors: pure functions from subscriptions and the last targets to the next targets.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeMap;

use super::partitions::Partitions;
use crate::protocol::Uuid;

/// The ways in which the broker can share out a group's partitions, by Kafka's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignor {
    Uniform,
    Range,
}

/// All that an assignor is told of a group.
pub struct GroupSpec<'a> {
    /// How many partitions each topic has.
    pub sizes: &'a BTreeMap<Uuid, i32>,
    /// The topics of each distinct subscription. None is repeated, and all have a size.
    pub cohorts: &'a [Vec<Uuid>],
    pub members: Vec<MemberSpec<'a>>,
}

/// What one member subscribes to, and its last target.
pub struct MemberSpec<'a> {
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
    members_by_cohort: Vec<Vec<usize>>,
}

impl Pools {
    /// Those with the fewest subscribers come first.
    fn of(spec: &GroupSpec<'_>) -> Self {
        let mut members_by_cohort = vec![Vec::new(); spec.cohorts.len()];
        for (index, member) in spec.members.iter().enumerate() {
            members_by_cohort[member.cohort].push(index);
        }
        let mut subscribers = BTreeMap::<Uuid, Vec<usize>>::new();
        for (cohort, topics) in spec.cohorts.iter().enumerate() {
            topics.iter().for_each(|&topic| subscribers.entry(topic).or_default().push(cohort));
        }
        let mut topics = BTreeMap::<Vec<usize>, Vec<_>>::new();
        for (topic, cohorts) in subscribers {
            topics.entry(cohorts).or_default().push((topic, spec.sizes[&topic]));
        }
        let pools = topics.into_iter().map(|(cohorts, topics)| Pool { cohorts, topics });
        let mut pools: Vec<_> = pools.collect();
        pools.sort_by_cached_key(|pool| {
            let members = pool.cohorts.iter().map(|&cohort| members_by_cohort[cohort].len());
            (members.sum::<usize>(), pool.topics[0])
        });
        Self { pools, members_by_cohort }
    }

    fn members(&self, pool: &Pool) -> impl Iterator<Item = usize> {
        pool.cohorts.iter().flat_map(|&cohort| &self.members_by_cohort[cohort]).copied()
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

    /// A target for each member. Each partition of a subscribed topic is in exactly one.
    pub fn assign(self, spec: &GroupSpec<'_>) -> Vec<Partitions> {
        let pools = Pools::of(spec);
        match self {
            Self::Uniform => uniform::assign(spec, &pools),
            Self::Range => range::assign(spec.members.len(), &pools),
        }
    }
}

//! The assignors' promises, on seeded problems and on large ones.

use fastrand::Rng;

use super::*;

struct Group {
    sizes: BTreeMap<Uuid, i32>,
    cohorts: Vec<Vec<Uuid>>,
    /// Each member's cohort and target.
    members: Vec<(usize, Partitions)>,
}

fn topic(number: usize) -> Uuid {
    Uuid((number as u128).to_be_bytes())
}

impl Group {
    /// All subscribe to every topic.
    fn alike(sizes: &[i32], members: usize) -> Self {
        let sizes: BTreeMap<_, _> = (0..).map(topic).zip(sizes.iter().copied()).collect();
        let cohorts = vec![sizes.keys().copied().collect()];
        Self { sizes, cohorts, members: vec![Default::default(); members] }
    }

    /// Checks that each subscribed partition goes to one subscriber. Returns how many were taken
    /// from a member.
    fn assign(&mut self, assignor: Assignor) -> usize {
        let members =
            self.members.iter().map(|(cohort, previous)| MemberSpec { cohort: *cohort, previous });
        let spec =
            GroupSpec { sizes: &self.sizes, cohorts: &self.cohorts, members: members.collect() };
        let (targets, mut taken) = (assignor.assign(&spec), 0);
        for ((cohort, previous), target) in self.members.iter_mut().zip(targets) {
            assert!(target.iter().all(|it| self.cohorts[*cohort].binary_search(&it.0).is_ok()));
            taken += previous.difference(&target).count();
            *previous = target;
        }
        let cohorts: std::collections::BTreeSet<_> = self.members.iter().map(|it| it.0).collect();
        let topics = cohorts.iter().flat_map(|&cohort| &self.cohorts[cohort]);
        let expected: Partitions =
            topics.flat_map(|&id| (0..self.sizes[&id]).map(move |index| (id, index))).collect();
        let mut assigned: Vec<_> = self.members.iter().flat_map(|it| &it.1).collect();
        assigned.sort_unstable();
        assert!(assigned.into_iter().eq(&expected));
        taken
    }

    fn loads(&self) -> Vec<usize> {
        self.members.iter().map(|(_, target)| target.len()).collect()
    }

    fn spread(&self) -> usize {
        self.loads().iter().max().unwrap() - self.loads().iter().min().unwrap()
    }

    fn churn(&mut self, rng: &mut Rng) {
        match rng.u8(..4) {
            0 if self.members.len() > 1 => _ = self.members.remove(rng.usize(..self.members.len())),
            1 => {
                *self.sizes.get_mut(&topic(rng.usize(..self.sizes.len()))).unwrap() += rng.i32(0..5)
            }
            2 => self.members[0].0 = rng.usize(..self.cohorts.len()),
            _ => self.members.push((rng.usize(..self.cohorts.len()), Partitions::new())),
        }
    }
}

#[test]
fn uniform_evens_out_like_members_with_the_fewest_moves() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let sizes: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.i32(1..20)).collect();
        let mut group = Group::alike(&sizes, rng.usize(1..6));
        for _ in 0..10 {
            group.churn(&mut rng);
            // At best, the larger shares go to those who have the most already.
            let (total, mut loads) = (group.sizes.values().sum::<i32>() as usize, group.loads());
            loads.sort_unstable_by(|a, b| b.cmp(a));
            let share = |rank| total / loads.len() + usize::from(rank < total % loads.len());
            let least =
                loads.iter().enumerate().map(|(rank, load)| load.saturating_sub(share(rank)));
            assert_eq!(group.assign(Assignor::Uniform), least.sum::<usize>(), "seed {seed}");
            assert!(group.spread() <= 1, "seed {seed}");
        }
    }
}

#[test]
fn uniform_leaves_unlike_members_no_move_that_would_help_and_then_stays_put() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut group = Group::alike(&[(); 6].map(|()| rng.i32(1..20)), 1);
        for _ in 0..4 {
            group.cohorts.push((0..6).filter(|_| rng.bool()).map(topic).collect());
        }
        for _ in 0..15 {
            group.churn(&mut rng);
            group.assign(Assignor::Range);
            group.churn(&mut rng);
            group.assign(Assignor::Uniform);
            for (_, richer) in &group.members {
                let poorer = group.members.iter().filter(|it| it.1.len() + 1 < richer.len());
                let mut wanted = poorer.flat_map(|(cohort, _)| &group.cohorts[*cohort]);
                assert!(wanted.all(|id| richer.iter().all(|it| it.0 != *id)), "seed {seed}");
            }
            assert_eq!(group.assign(Assignor::Uniform), 0, "seed {seed}");
        }
    }
}

#[test]
fn uniform_gives_a_newcomer_some_of_each_topic() {
    let mut group = Group::alike(&[4, 4], 1);
    group.assign(Assignor::Uniform);
    group.members.push(Default::default());
    group.assign(Assignor::Uniform);
    let expected = [(0, 2), (0, 3), (1, 2), (1, 3)].map(|(number, index)| (topic(number), index));
    assert_eq!(group.members[1].1, expected.into());
}

#[test]
fn range_cuts_topics_of_one_size_alike() {
    let mut group = Group::alike(&[5, 5, 2], 3);
    group.assign(Assignor::Range);
    let shares = |number| -> Vec<Vec<i32>> {
        let of = |target: &Partitions| {
            target.iter().filter(|it| it.0 == topic(number)).map(|it| it.1).collect()
        };
        group.members.iter().map(|(_, target)| of(target)).collect()
    };
    assert_eq!(shares(0), [&[0, 1][..], &[2, 3], &[4]]);
    assert_eq!(shares(1), shares(0));
    assert_eq!(shares(2), [&[0][..], &[1], &[]]);
}

/// Work in proportion to members times topics would take minutes here.
#[test]
fn ten_thousand_members_share_twenty_thousand_topics() {
    let mut group = Group::alike(&[2; 20_000], 10_000);
    group.assign(Assignor::Range);
    assert_eq!(group.assign(Assignor::Uniform), 40_000 - 8);
    group.members.push(Default::default());
    assert_eq!((group.assign(Assignor::Uniform), group.spread()), (3, 1));
}

//! Seeded clusters of every shape, held to the planners' promises.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::nodes::{Move, plan_nodes};
use super::tally::{Cluster, Mobility, NO_RACK, Node, NodeState, Placement, Role, Tally};
use super::{Reason, Resident, is_within, spread};

const SEEDS: u64 = 400;
const AMPLE_BYTES: u64 = 1 << 50;

fn node(rack: u16) -> Node {
    Node { rack, state: NodeState::Open, capacity_bytes: AMPLE_BYTES }
}

fn idle(topic: u32, replicas: &[u16]) -> Placement {
    let (replicas, mobility) = (replicas.into(), Mobility::Free);
    Placement { topic, replicas, mobility, stalled: None, bytes: 100, write_rate: 0, read_rate: 0 }
}

/// Partitions with three replicas, spread evenly over the first `used` of the nodes.
fn even(nodes: u16, used: u16, partitions: u16) -> Cluster {
    let place =
        |index: u16| idle(u32::from(index % 3), &[0, 1, 2].map(|step| (index + step) % used));
    let nodes = vec![node(0); nodes.into()];
    Cluster { nodes, partitions: (0..partitions).map(place).collect(), rate_floor: 10 }
}

fn random(seed: u64) -> Cluster {
    let rng = &mut Rng::with_seed(seed);
    let (count, racks, is_tight) = (rng.u16(2..10), rng.u16(1..5), rng.bool());
    let (used, most_rate) = (rng.u16(1..=count), [1, 100, 100_000][rng.usize(..3)]);
    let partitions = (0..rng.usize(..120)).map(|_| {
        let mut replicas: Vec<_> = (0..used).collect();
        rng.shuffle(&mut replicas);
        replicas.truncate(rng.usize(1..=4));
        let mobilities = [Mobility::Fixed, Mobility::Offline];
        Placement {
            mobility: mobilities.get(rng.usize(..12)).copied().unwrap_or(Mobility::Free),
            bytes: rng.u64(..100),
            write_rate: rng.u64(..most_rate) >> rng.u32(..8),
            read_rate: rng.u64(..most_rate) >> rng.u32(..8),
            ..idle(rng.u32(..4), &replicas)
        }
    });
    let partitions = partitions.collect();
    let nodes = (0..count).map(|_| Node {
        state: [NodeState::Lost, NodeState::Closed]
            .get(rng.usize(..12))
            .copied()
            .unwrap_or(NodeState::Open),
        capacity_bytes: if is_tight { rng.u64(500..6000) } else { AMPLE_BYTES },
        ..node(rng.u16(..racks))
    });
    Cluster { nodes: nodes.collect(), partitions, rate_floor: 10 }
}

fn after(cluster: &Cluster, moves: &[Move]) -> Cluster {
    let mut after = cluster.clone();
    moves.iter().for_each(|it| after.partitions[it.index].replicas = it.replicas.clone());
    after
}

fn counts(cluster: &Cluster, role: Role) -> Vec<usize> {
    let tally = Tally::new(cluster);
    (0..cluster.nodes.len() as u16).map(|node| tally.count_of(node, role)).collect()
}

fn copies(cluster: &Cluster, moves: &[Move]) -> usize {
    let new = |it: &Move| {
        let old = &cluster.partitions[it.index].replicas;
        it.replicas.iter().filter(|node| !old.contains(node)).count()
    };
    moves.iter().map(new).sum()
}

#[test]
fn no_move_breaks_a_constraint() {
    let mut reasons = BTreeSet::new();
    for seed in 0..SEEDS {
        let cluster = random(seed);
        let (moves, node) = (plan_nodes(&cluster), |it: &u16| cluster.nodes[usize::from(*it)]);
        assert!(moves.is_sorted_by_key(|it| it.reason), "seed {seed}");
        for Move { index, replicas, reason } in &moves {
            let Placement { replicas: old, mobility, .. } = &cluster.partitions[*index];
            assert_eq!(BTreeSet::from_iter(replicas).len(), old.len(), "seed {seed}");
            let mut new = replicas.iter().filter(|it| !old.contains(it));
            assert!(new.all(|it| node(it).state == NodeState::Open), "seed {seed}");
            let mut gone = old.iter().filter(|it| !replicas.contains(it)).map(|it| node(it).state);
            match mobility {
                Mobility::Free => assert!(gone.all(|it| it != NodeState::Closed), "seed {seed}"),
                Mobility::Fixed => assert!(
                    *reason == Reason::Lost && gone.all(|it| it == NodeState::Lost),
                    "seed {seed}"
                ),
                Mobility::Offline => panic!("seed {seed} moves a partition that has no leader"),
            }
            let racks =
                |nodes: &[u16]| BTreeSet::from_iter(nodes.iter().map(|it| node(it).rack)).len();
            assert!(*reason == Reason::Lost || racks(replicas) >= racks(old), "seed {seed}");
            reasons.insert(*reason);
        }
        let (before, after) = (Tally::new(&cluster), Tally::new(&after(&cluster, &moves)));
        let percent =
            if moves.first().is_some_and(|it| it.reason < Reason::Space) { 90 } else { 70 };
        for it in 0..cluster.nodes.len() as u16 {
            let bytes = after.of(it).bytes;
            assert!(
                bytes <= before.of(it).bytes || is_within(bytes, percent, node(&it).capacity_bytes),
                "seed {seed}"
            );
        }
    }
    assert_eq!(reasons.len(), 6, "only {reasons:?} were seen");
}

#[test]
fn a_plan_that_is_carried_out_leaves_nothing_to_plan() {
    for seed in 0..SEEDS {
        let cluster = random(seed);
        assert_eq!(plan_nodes(&after(&cluster, &plan_nodes(&cluster))), [], "seed {seed}");
    }
}

/// As the controller does it: some of the moves begin, and then it plans again.
#[test]
fn planning_again_after_each_few_moves_ends_too() {
    for seed in 0..SEEDS / 4 {
        let mut cluster = random(seed);
        let limit = plan_nodes(&cluster).len() / 2 + 3;
        let is_still = (0..limit).any(|_| {
            let moves = plan_nodes(&cluster);
            cluster = after(&cluster, &moves[..moves.len().min(8)]);
            moves.is_empty()
        });
        assert!(is_still, "seed {seed}");
    }
}

#[test]
fn with_room_every_lost_replica_is_replaced_and_every_rack_is_used() {
    for seed in 0..SEEDS {
        let mut cluster = random(seed);
        cluster.nodes.iter_mut().for_each(|it| it.capacity_bytes = AMPLE_BYTES);
        let (after, node) =
            (after(&cluster, &plan_nodes(&cluster)), |it: &u16| cluster.nodes[usize::from(*it)]);
        let open: Vec<_> = (0..cluster.nodes.len() as u16)
            .filter(|it| node(it).state == NodeState::Open)
            .collect();
        let racks = |nodes: &[u16]| BTreeSet::from_iter(nodes.iter().map(|it| node(it).rack)).len();
        for Placement { replicas, mobility, .. } in &after.partitions {
            if *mobility != Mobility::Offline
                && replicas.iter().any(|it| node(it).state == NodeState::Lost)
            {
                assert!(open.iter().all(|it| replicas.contains(it)), "seed {seed}");
            }
            if *mobility == Mobility::Free && replicas.iter().all(|it| open.contains(it)) {
                assert_eq!(racks(replicas), racks(&open).min(replicas.len()), "seed {seed}");
            }
        }
    }
}

#[test]
fn new_nodes_get_their_share_of_each_topic_with_no_more_copies_than_that_takes() {
    for (nodes, used, partitions, rate) in
        [(4, 3, 12, 0), (5, 3, 60, 1000), (5, 3, 600, 0), (11, 10, 990, 50), (20, 5, 1000, 7)]
    {
        let mut cluster = even(nodes, used, partitions);
        cluster.partitions.iter_mut().for_each(|it| (it.write_rate, it.read_rate) = (rate, rate));
        let moves = plan_nodes(&cluster);
        let after = after(&cluster, &moves);
        for (role, total) in [(Role::Replica, 3 * partitions), (Role::Leader, partitions)] {
            let (counts, mean) = (counts(&after, role), f64::from(total) / f64::from(nodes));
            assert!(counts.iter().all(|it| (*it as f64 - mean).abs() <= mean / 10.0), "{counts:?}");
        }
        let arrived: usize = counts(&after, Role::Replica)[used.into()..].iter().sum();
        assert_eq!(copies(&cluster, &moves), arrived, "{nodes} nodes");
        let (tally, mean) = (Tally::new(&after), f64::from(partitions) / f64::from(nodes));
        for (topic, node) in (0..3).flat_map(|topic| (0..nodes).map(move |node| (topic, node))) {
            let count = f64::from(tally.topic_count(topic, node, Role::Replica));
            assert!((count - mean).abs() <= 1.0 + mean / 10.0, "{count} for {mean}");
        }
    }
}

#[test]
fn a_balanced_cluster_stays_still_under_noise() {
    for seed in 0..50 {
        let (mut cluster, mut rng) = (even(5, 5, 60), Rng::with_seed(seed));
        cluster.partitions.iter_mut().for_each(|it| it.write_rate = rng.u64(800..1200));
        assert_eq!(plan_nodes(&cluster), [], "seed {seed}");
    }
}

#[test]
fn a_filling_node_sheds_and_a_hot_one_gives_up_leaders_first() {
    let mut full = even(5, 5, 50);
    full.nodes[0].capacity_bytes = 3500;
    let moves = plan_nodes(&full);
    assert_eq!(
        (moves[0].reason, counts(&after(&full, &moves), Role::Replica)[0]),
        (Reason::Space, 24)
    );

    let mut hot = even(3, 3, 30);
    hot.partitions.iter_mut().step_by(3).take(3).for_each(|it| it.read_rate = 1000);
    let moves = plan_nodes(&hot);
    let tally = Tally::new(&after(&hot, &moves));
    assert_eq!(([0, 1, 2].map(|node| tally.of(node).rate), copies(&hot, &moves)), ([1000; 3], 0));
    assert_eq!(counts(&after(&hot, &moves), Role::Leader), [10; 3]);
}

#[test]
fn a_full_node_gets_and_keeps_not_even_empty_partitions() {
    for used in [3, 4] {
        let mut cluster = even(4, used, 8);
        cluster.partitions.iter_mut().for_each(|it| it.bytes = 0);
        cluster.nodes[3].capacity_bytes = 0;
        assert_eq!(counts(&after(&cluster, &plan_nodes(&cluster)), Role::Replica), [8, 8, 8, 0]);
    }
}

#[test]
fn a_replica_that_has_stalled_on_a_full_node_moves_while_all_else_waits() {
    let mut cluster = even(4, 3, 2);
    cluster.partitions.iter_mut().for_each(|it| it.mobility = Mobility::Fixed);
    cluster.partitions[0].stalled = Some(2);
    assert_eq!(plan_nodes(&cluster), []);
    cluster.nodes[2].capacity_bytes = 200;
    let replicas = [0, 1, 3][..].into();
    assert_eq!(plan_nodes(&cluster), [Move { index: 0, replicas, reason: Reason::Space }]);
}

#[test]
fn racks_move_nothing_until_every_node_has_one() {
    let mut cluster = even(5, 5, 30);
    cluster.nodes[..4].fill(node(NO_RACK));
    assert_eq!(plan_nodes(&cluster), []);
}

fn resident(&(place, bytes, rate): &(usize, u64, u64)) -> Resident {
    Resident { place, bytes, rate, is_movable: true }
}

#[test]
fn a_node_spreads_its_traffic_and_keeps_its_drives_from_filling() {
    for (residents, expected) in [
        (&[(0, 0, 900), (0, 0, 1000)][..], &[(0, 1, Reason::Traffic)][..]),
        // Under the floor, nearly all from one, and even enough.
        (&[(0, 0, 9), (0, 0, 9)], &[]),
        (&[(0, 0, 1000), (0, 0, 20)], &[]),
        (&[(0, 0, 500), (0, 0, 500), (1, 0, 450), (1, 0, 400)], &[]),
        (&[(0, 50, 0), (0, 25, 0), (0, 10, 0), (1, 40, 0)], &[(1, 1, Reason::Space)]),
        // The other has no room.
        (&[(0, 45, 900), (0, 45, 900), (1, 70, 0)], &[]),
    ] {
        let residents: Vec<_> = residents.iter().map(resident).collect();
        assert_eq!(
            spread(&[Some(100), Some(100), None], &residents, 10),
            expected,
            "{residents:?}"
        );
    }
}

#[test]
fn a_node_comes_to_rest_with_no_two_hot_partitions_beside_an_idle_core() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let cores = vec![Some(0); rng.usize(2..9)];
        let rate = |rng: &mut Rng| if rng.bool() { rng.u64(700..1000) } else { rng.u64(..10) };
        let mut residents: Vec<_> =
            (0..rng.usize(..24)).map(|_| resident(&(rng.usize(..2), 0, rate(rng)))).collect();
        let is_still = (0..5).any(|_| {
            let moves = spread(&cores, &residents, 10);
            moves.iter().for_each(|(index, to, _)| residents[*index].place = *to);
            moves.is_empty()
        });
        let hot = |core| residents.iter().filter(|it| it.place == core && it.rate >= 700).count();
        let hot: Vec<_> = (0..cores.len()).map(hot).collect();
        assert!(
            is_still && (hot.iter().all(|it| *it < 2) || !hot.contains(&0)),
            "seed {seed}: {hot:?}"
        );
    }
}

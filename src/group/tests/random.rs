//! Random requests, delays and restarts under tight limits, with the invariants checked as they go.
//! The host itself checks that no request is answered twice.

use std::collections::BTreeSet;
use std::{mem, panic};

use fastrand::Rng;

use super::host::*;
use crate::group::records::Change;
use crate::group::{Budget, Record, Reply, Settings};
use crate::protocol::{ErrorCode, Str};

const LIMIT_BYTES: usize = 10 << 10;

struct Run {
    rng: Rng,
    host: Host,
    /// Every member id that was handed out, with the last generation that it was told of.
    clients: Vec<(Str, i32)>,
    /// All that members were ever told, since a restart can take the group back a generation.
    told: BTreeSet<(Str, i32)>,
    stable_checks: usize,
}

impl Run {
    fn step(&mut self) {
        let Self { rng, host, clients, told, .. } = self;
        let members = host.member_ids();
        let current = clients.iter().filter(|(id, _)| members.contains(id));
        let (id, generation) = match rng.u8(..8) {
            0 => rng.choice(clients.iter().rev().take(3)).cloned(),
            _ => rng.choice(current.collect::<Vec<_>>()).cloned(),
        }
        .unwrap_or(("".into(), -1));
        let instance = rng.choice([Some("a"), Some("b"), None, None, None]).flatten();
        let topic = ["orders", "refunds"][rng.usize(..2)];
        match rng.u8(..100) {
            0..35 => {
                let is_new = rng.u8(..5) == 0;
                let mut join = join_request(if is_new { "" } else { &id });
                join.group_instance_id = instance.filter(|_| is_new).map(Str::from);
                join.rebalance_timeout_ms = [0, 5_000, 30_000, 30_000][rng.usize(..4)];
                if rng.u8(..8) == 0 {
                    join.protocols.insert(rng.usize(..2), protocol("sticky", topic));
                }
                host.join(&join, rng.i16(..=9));
            }
            35..65 => {
                let assigned = &members[rng.usize(..=members.len())..];
                host.sync(&sync_request(&id, generation, assigned));
            }
            65..70 => _ = host.heartbeat(&id, generation),
            70..80 => _ = host.commit(&id, generation, topic, rng.i64(0..)),
            80..83 => _ = host.leave(&id, instance),
            83 => _ = host.coordinator.handle_delete_group(&GROUP),
            84 => {
                host.topics.create(topic, rng.u8(3..));
                host.coordinator.forget_deleted_topics(&host.topics);
            }
            85 => host.restart(),
            86 => host.advance(60_000),
            _ => host.advance(rng.u64(..4_000)),
        }
        host.drain();
        for reply in mem::take(&mut host.replies).into_values() {
            let Reply::Join(reply) = reply else { continue };
            if [ErrorCode::NONE, ErrorCode::MEMBER_ID_REQUIRED].contains(&reply.error_code) {
                clients.retain(|(id, _)| *id != reply.member_id);
                told.insert((reply.member_id.clone(), reply.generation_id));
                clients.push((reply.member_id, reply.generation_id));
            }
        }
    }

    /// A coordinator loaded from `log` must agree with the live one on all that is durable.
    fn check_replay(&self, log: Vec<Record>) {
        let mut loaded = Host::new();
        loaded.topics.0 = self.host.topics.0.clone();
        loaded.log = log;
        loaded.restart();
        for topic in ["orders", "refunds"] {
            assert_eq!(loaded.fetch(topic), self.host.fetch(topic));
        }
        let [live, replayed] = [&self.host, &loaded].map(|host| {
            let mut group = host.describe();
            group.members.sort_by_key(|member| member.member_id.clone());
            group
        });
        match &*live.group_state {
            "Stable" => assert_eq!(replayed, live),
            "Empty" | "Dead" => assert_eq!(replayed.members, []),
            _ => {}
        }
    }

    fn check(&mut self) {
        assert!(self.host.budget.used_bytes() <= LIMIT_BYTES);
        let log = &self.host.log;
        if self.host.state() == "Stable" {
            self.stable_checks += 1;
            assert_eq!(self.host.parked, BTreeSet::new());
            let stored = log.iter().rev().find_map(|record| {
                match Change::decode(&record.key, record.value.as_ref()).unwrap() {
                    Some(Change::Group(_, value)) => value,
                    _ => None,
                }
            });
            let stored = stored.unwrap();
            // A static member may be carried into a generation without hearing of it.
            for member in stored.members.iter().filter(|it| it.group_instance_id.is_none()) {
                assert!(self.told.contains(&(member.member_id.clone(), stored.generation)));
            }
        }
        self.check_replay(log.clone());
        self.check_replay(self.host.compacted_log(log.len()));
    }
}

fn run(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let settings = Settings {
        initial_rebalance_delay_ms: rng.u64(..2) * 3_000,
        max_group_members: rng.usize(2..8),
        offsets_retention_ms: 90_000,
        retention_check_interval_ms: 20_000,
        ..settings()
    };
    let host = Host::with(settings, Budget::new(LIMIT_BYTES, 1));
    let mut run = Run { rng, host, clients: Vec::new(), told: BTreeSet::new(), stable_checks: 0 };
    for _ in 0..300 {
        run.step();
        run.check();
    }
    // Left alone, the coordinator must answer everything and then forget everything.
    run.host.advance(DAY_MS);
    assert_eq!(run.host.parked, BTreeSet::new());
    assert_eq!((run.host.coordinator.next_deadline(), run.host.budget.used_bytes()), (None, 0));
    run.stable_checks
}

#[test]
fn invariants_hold_under_random_traffic() {
    let checked =
        |seed| panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    let stable_checks: usize = (0..60).map(checked).sum();
    assert!(stable_checks > 1_000, "only {stable_checks} steps ended with a stable group");
}

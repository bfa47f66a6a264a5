//! No partition ever has two owners. Clients of both protocols come, go, crash and lose replies,
//! while topics change and the coordinator is reloaded from a log that is partly compacted. What
//! counts is what the clients believe that they own. When the faults stop, all must be owned.

mod clients;

use std::collections::BTreeSet;
use std::panic;

use fastrand::Rng;

use self::clients::{Client, Kind, Partitions, partitions_of};
use super::*;

const TOPICS: [&str; 2] = ["orders", "refunds"];

struct Run {
    rng: Rng,
    host: Host,
    clients: Vec<Client>,
    /// Crashed or hung, and for all that anyone knows still consuming.
    silent: Vec<Client>,
    started: usize,
    /// The lengths of the log at which a batch ends.
    batch_ends: Vec<usize>,
    coverage: Coverage,
}

#[derive(Debug, Default)]
struct Coverage {
    upgrades: usize,
    downgrades: usize,
    /// Steps after which members of both protocols owned partitions.
    shared: usize,
}

impl Run {
    fn some_topics(&mut self) -> Vec<Str> {
        let choices = [&TOPICS[..], &TOPICS, &TOPICS[..1], &TOPICS[1..]];
        choices[self.rng.usize(..4)].iter().map(|&name| name.into()).collect()
    }

    fn start_client(&mut self) {
        let kinds =
            [Kind::Consumer, Kind::Consumer, Kind::Eager, Kind::Cooperative, Kind::Cooperative];
        let instance = self.rng.choice([Some("x"), Some("y"), None, None]).flatten().map(Str::from);
        // A static member is started again only when its last process is known to be dead.
        let instance =
            instance.filter(|it| self.clients.iter().all(|c| c.instance.as_ref() != Some(it)));
        self.silent.retain(|client| instance.is_none() || client.instance != instance);
        self.started += 1;
        let topics = self.some_topics();
        self.clients.push(Client::new(kinds[self.rng.usize(..5)], self.started, instance, topics));
    }

    fn members(&self) -> Vec<Str> {
        [self.host.member_ids(), self.host.consumer_ids()].concat()
    }

    /// Only here may a member lose its partitions unasked: a client gives them up by its own clock
    /// when its session or its rebalance timeout has run out.
    fn pass_time(&mut self, duration_ms: u64) {
        self.host.advance(duration_ms);
        let members = self.members();
        self.silent.retain(|client| members.contains(&client.id));
        let expelled = self.clients.iter_mut().filter(|client| !members.contains(&client.id));
        expelled.filter(|client| !client.owned.is_empty()).for_each(Client::lose_partitions);
    }

    fn reload(&mut self) {
        let before = self.host.consumer_group();
        let compacted = self.rng.choice(self.batch_ends.drain(..)).unwrap_or(0);
        self.host.log = self.host.compacted_log(compacted);
        self.host.restart();
        if before.error_code.is_ok() {
            assert_eq!(self.host.consumer_group(), before);
        }
    }

    fn step(&mut self) {
        let index = self.rng.usize(..self.clients.len().max(1));
        let topic = TOPICS[self.rng.usize(..2)];
        match self.rng.u8(..100) {
            0..6 if self.clients.len() < 5 => self.start_client(),
            _ if self.clients.is_empty() => self.start_client(),
            6..9 => self.clients.remove(index).leave(&mut self.host),
            9 => self.silent.push(self.clients.remove(index)),
            10..12 => self.reload(),
            12 => self.host.resize(topic, self.host.topics.0[topic].partitions + 1),
            13 => {
                let topics = self.some_topics();
                self.clients[index].subscribe(topics);
            }
            14..24 => {
                let duration_ms = self.rng.u64(..3_000);
                self.pass_time(duration_ms);
            }
            24..34 => self.clients[index].revoke(),
            _ => self.clients[index].step(&mut self.host, self.rng.u8(..8) == 0),
        }
        self.batch_ends.push(self.host.log.len());
    }

    fn owned(&self) -> Partitions {
        let mut owned = Partitions::new();
        for partition in self.clients.iter().chain(&self.silent).flat_map(|client| &client.owned) {
            assert!(
                owned.insert(*partition),
                "{partition:?}: {:#?}",
                (&self.clients, &self.silent)
            );
        }
        owned
    }

    fn churn(&mut self, steps: usize) {
        for _ in 0..steps {
            let before = self.host.listed();
            self.step();
            self.owned();
            let after = self.host.listed();
            let moved = |from, to| {
                before.starts_with(from) && !before.ends_with("Empty") && after.starts_with(to)
            };
            self.coverage.upgrades += usize::from(moved("classic", "consumer"));
            self.coverage.downgrades += usize::from(moved("consumer", "classic"));
            let owners = self.clients.iter().filter(|client| !client.owned.is_empty());
            let protocols: BTreeSet<_> = owners.map(|it| it.kind == Kind::Consumer).collect();
            self.coverage.shared += usize::from(protocols.len() == 2);
        }
    }

    /// Runs without faults for longer than any timeout.
    fn settle(&mut self) {
        // As a classic leader does when it sees that a topic has grown.
        self.clients.iter_mut().for_each(Client::rejoin);
        for _ in 0..60 {
            for index in (0..self.clients.len()).flat_map(|index| [index; 2]) {
                self.clients[index].revoke();
                self.clients[index].step(&mut self.host, false);
                self.owned();
            }
            self.pass_time(2_000);
        }
        let topics: Vec<_> = self.clients.iter().flat_map(|it| it.topics.clone()).collect();
        assert_eq!(self.owned(), partitions_of(&topics, &self.host.topics), "{:#?}", self.clients);
        assert!(self.clients.is_empty() || self.host.listed().ends_with("Stable"));
    }
}

fn run(seed: u64, coverage: Coverage) -> Coverage {
    let mut rng = Rng::with_seed(seed);
    let mut settings = Settings { initial_rebalance_delay_ms: 0, ..settings() };
    settings.consumer.assignment_interval_ms = rng.u64(..2) * 1_000;
    settings.consumer.may_downgrade = rng.u8(..8) > 0;
    let host = Host::with(settings, Budget::new(1 << 30, 1));
    let (clients, silent, batch_ends) = Default::default();
    let mut run = Run { rng, host, clients, silent, started: 0, batch_ends, coverage };
    run.churn(500);
    run.settle();
    // Left alone, the coordinator must forget everything.
    let host = &mut run.host;
    host.advance(DAY_MS);
    assert_eq!((host.coordinator.next_deadline(), host.budget.used_bytes()), (None, 0));
    assert_eq!(host.compacted_log(host.log.len()), []);
    run.coverage
}

/// `CORELOG_GROUP_SEEDS` asks for a longer run.
#[test]
fn no_partition_ever_has_two_owners() {
    let seeds = std::env::var("CORELOG_GROUP_SEEDS").map_or(200, |count| count.parse().unwrap());
    let coverage = (0..seeds).fold(Coverage::default(), |coverage, seed| {
        panic::catch_unwind(|| run(seed, coverage)).unwrap_or_else(|_| panic!("seed {seed}"))
    });
    let Coverage { upgrades, downgrades, shared } = coverage;
    assert!(upgrades > 100 && downgrades > 100 && shared > 5_000, "{coverage:?}");
}

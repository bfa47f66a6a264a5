//! Sends the same seeded requests, valid and invalid, to Apache Kafka and to corelog, and compares
//! the answers. `tests/interop/differential.py` starts both brokers and runs it.
//!
//! A seed is played against each broker on its own, giving two transcripts. What a step sends
//! depends only on the seed and on earlier answers, so the first step that differs is the finding.
//! The seeded steps stay clear of the deliberate differences, which `known` pins down instead.

mod batches;
mod configs;
mod connection;
mod consumers;
mod groups;
mod known;
mod logs;
mod offsets;
mod session;
mod shape;
mod topics;
mod transactions;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::thread;
use std::time::UNIX_EPOCH;

use clap::Parser;
use corelog::protocol::ApiKey;

use session::{Exchange, Session, Versions};

type Step = fn(&mut Session);

/// Each step, and how often it is chosen.
const STEPS: &[(usize, Step)] = &[
    (3, topics::create),
    (1, topics::delete),
    (2, topics::grow),
    (3, topics::metadata),
    (2, topics::describe_partitions),
    (1, topics::describe_cluster),
    (1, topics::api_versions),
    (2, configs::describe),
    (1, configs::alter),
    (2, configs::alter_incrementally),
    (1, configs::list_resources),
    (20, logs::produce),
    (10, logs::fetch),
    (8, logs::list_offsets),
    (2, logs::delete_records),
    (2, logs::end_of_epoch),
    (2, logs::describe_producers),
    (1, logs::describe_directories),
    (1, logs::init_producer_id),
    (3, groups::change_membership),
    (16, groups::probe),
    (1, consumers::live),
    (1, transactions::live),
];

/// These need several nodes, so `tests/interop/cluster_tools.py` tests them.
const FOR_CLUSTERS: [ApiKey; 5] = [
    ApiKey::ElectLeaders,
    ApiKey::AlterPartitionReassignments,
    ApiKey::ListPartitionReassignments,
    ApiKey::DescribeQuorum,
    ApiKey::UnregisterBroker,
];

/// These need logins or several drives. `tests/broker/security` and `drive_moves.rs` test them.
const FOR_OPERATORS: [ApiKey; 10] = [
    ApiKey::SaslHandshake,
    ApiKey::SaslAuthenticate,
    ApiKey::DescribeAcls,
    ApiKey::CreateAcls,
    ApiKey::DeleteAcls,
    ApiKey::DescribeClientQuotas,
    ApiKey::AlterClientQuotas,
    ApiKey::DescribeUserScramCredentials,
    ApiKey::AlterUserScramCredentials,
    ApiKey::AlterReplicaLogDirs,
];

#[derive(Parser)]
struct Arguments {
    /// Kafka's HOST:PORT.
    kafka: String,
    /// corelog's HOST:PORT.
    corelog: String,
    #[arg(long)]
    first_seed: u64,
    #[arg(long)]
    seeds: u64,
    /// The steps of each seed.
    #[arg(long, default_value_t = 200)]
    steps: usize,
}

fn play(mut session: Session, steps: usize) -> Vec<Exchange> {
    topics::create_first(&mut session);
    let deck: Vec<_> = STEPS.iter().flat_map(|&(weight, step)| vec![step; weight]).collect();
    for _ in 0..steps {
        session.pick(&deck)(&mut session);
    }
    session.finish()
}

/// The first difference in each API. Later ones may only follow from the first of all.
fn differences(kafka: &[Exchange], corelog: &[Exchange]) -> Vec<String> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    for (theirs, ours) in kafka.iter().zip(corelog) {
        let Exchange { key, version, request, answer } = theirs;
        if (key, version) != (&ours.key, &ours.version) {
            found.push(format!("{key} v{version}, which only Kafka was sent"));
            break;
        }
        if *answer != ours.answer && seen.insert(key) {
            let (kafka, corelog) = answer.contrast(&ours.answer);
            let answers = format!("  Kafka:   {kafka:.1000}\n  corelog: {corelog:.1000}");
            found.push(format!("{key} v{version}\n  sent:    {request:.1000}\n{answers}"));
        }
    }
    found
}

fn main() -> ExitCode {
    let Arguments { kafka, corelog, first_seed, seeds, steps } = Arguments::parse();
    let versions = Versions::shared_by(&kafka, &corelog);
    let started_ms = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let open = |address: &str, seed| Session::open(address, &versions, seed, started_ms);
    let (mut failures, mut requests) = (0, 0);
    let (mut sent, mut codes) = (BTreeSet::new(), BTreeSet::new());
    for seed in first_seed..first_seed + seeds {
        let (theirs, ours) = thread::scope(|scope| {
            let start = |broker, address| {
                let thread = thread::Builder::new().name(format!("seed {seed} on {broker}"));
                thread.spawn_scoped(scope, move || play(open(address, seed), steps)).unwrap()
            };
            let (theirs, ours) = (start("Kafka", &kafka), start("corelog", &corelog));
            (theirs.join().unwrap(), ours.join().unwrap())
        });
        for difference in differences(&theirs, &ours) {
            println!("seed {seed} differs at {difference}");
            failures += 1;
        }
        requests += theirs.len();
        for exchange in &theirs {
            sent.insert((exchange.key, exchange.version));
            exchange.answer.collect_error_codes(&mut codes);
        }
    }
    failures += known::check(open(&kafka, u64::MAX), open(&corelog, u64::MAX));
    let apis: BTreeSet<_> = sent.iter().map(|(key, _)| *key).collect();
    for key in ApiKey::ALL.iter().filter(|key| {
        seeds >= 10
            && !apis.contains(key)
            && !FOR_CLUSTERS.contains(key)
            && !FOR_OPERATORS.contains(key)
    }) {
        println!("no step sent {key}");
        failures += 1;
    }
    println!(
        "{seeds} seeds from {first_seed}: {requests} requests in {} versions of {} APIs, {} error \
         codes, {failures} failures",
        sent.len(),
        apis.len(),
        codes.len()
    );
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

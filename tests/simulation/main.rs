//! Runs the real shards, stores and coordinators on simulated drives, through crashes and faults,
//! and checks what they serve against a model. One seed decides everything in a run.
//!
//! `tests/simulation/soak` runs other seeds than the fixed set, or replays one.

mod admin;
mod audit;
mod consumers;
mod coverage;
mod machine;
mod model;
mod plan;
mod producers;
mod reshapes;
mod scenario;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use coverage::Coverage;
use plan::{Plan, SkippedSync};

const FIXED_SEEDS: Range<u64> = 0..80;
/// Seeds beyond those that have found a fault.
const PROVEN_SEEDS: [u64; 1] = [4190];

/// What the run reached, or why it failed.
fn run(plan: Plan) -> Result<Coverage, String> {
    catch_unwind(AssertUnwindSafe(|| scenario::run(plan))).map_err(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        text.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

#[test]
fn nothing_promised_is_lost() {
    const FAILURES_MAX: usize = 10;
    let (first, count) = (variable("SIMULATION_FIRST_SEED"), variable("SIMULATION_SEEDS"));
    let limit = variable("SIMULATION_SECONDS").map(Duration::from_secs);
    let fixed = first.is_none() && count.is_none() && limit.is_none();
    let first = first.unwrap_or(FIXED_SEEDS.start);
    let count = count.unwrap_or(if limit.is_some() { u64::MAX } else { FIXED_SEEDS.end });

    let proven = PROVEN_SEEDS.into_iter().filter(|_| fixed);

    let (mut coverage, mut failures, started) = (Coverage::default(), Vec::new(), Instant::now());
    for seed in (first..first.saturating_add(count)).chain(proven) {
        match run(Plan::new(seed)) {
            Ok(reached) => coverage.merge(&reached),
            Err(why) => failures.push(format!(
                "seed {seed}: {why}\n  replay it with: tests/simulation/soak --replay {seed}"
            )),
        }
        if failures.len() == FAILURES_MAX || limit.is_some_and(|limit| started.elapsed() > limit) {
            break;
        }
    }
    println!("{coverage}in {:.1?}", started.elapsed());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    if fixed {
        assert_eq!(coverage.missed(), [], "the fixed seeds no longer reach everything");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..2 {
        assert_eq!(run(Plan::new(seed)), run(Plan::new(seed)), "seed {seed}");
    }
}

/// Some seed must fail when the drives ignore the sync, and pass when they do not.
fn assert_caught(skipped: SkippedSync) {
    let plan = |seed| Plan::new(seed).leading_to(skipped);
    let failure = |seed| Some((seed, run(Plan { skipped: Some(skipped), ..plan(seed) }).err()?));
    let (seed, why) = (0..40).find_map(failure).expect("no seed noticed that the sync was skipped");
    println!("seed {seed}: {why}");
    assert_eq!(run(plan(seed)).err(), None, "seed {seed} fails with the sync too");
}

#[test]
fn skipping_the_journals_sync_is_caught() {
    assert_caught(SkippedSync::Journal);
}

#[test]
fn skipping_a_direct_writes_sync_is_caught() {
    assert_caught(SkippedSync::DirectWrite);
}

#[test]
fn skipping_the_segment_sync_before_a_checkpoint_is_caught() {
    assert_caught(SkippedSync::BeforeCheckpoint);
}

#[test]
fn skipping_a_partition_directorys_sync_is_caught() {
    assert_caught(SkippedSync::Directory);
}

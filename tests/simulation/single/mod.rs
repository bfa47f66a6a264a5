//! Runs one node through crashes and faults of its drives, and checks what it serves against a
//! model.
//!
//! `tests/simulation/soak` runs other seeds than the fixed set, or replays one.

mod admin;
mod audit;
mod back_pressure;
mod consumers;
mod machine;
mod marks;
mod model;
mod plan;
mod producers;
mod reshapes;
mod rot;
mod scenario;
mod wire_clients;

use std::ops::Range;

use plan::{Plan, SkippedSync};

use crate::harness::coverage::Coverage;
use crate::harness::seeds;
use crate::wire;

const FIXED_SEEDS: Range<u64> = 0..80;
/// Seeds beyond those that have found a fault.
const PROVEN_SEEDS: [u64; 6] = [423, 840, 1173, 3090, 3318, 4190];

fn run(plan: Plan) -> Result<Coverage, String> {
    seeds::attempt(|| scenario::run(plan))
}

#[test]
fn nothing_promised_is_lost() {
    let run = |seed| scenario::run(Plan::new(seed));
    seeds::run_all((FIXED_SEEDS, &PROVEN_SEEDS), "", &[marks::MARKS, wire::MARKS].concat(), run);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in [0, 1, 3] {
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

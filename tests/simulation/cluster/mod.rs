//! Runs whole clusters of the real shards on a simulated network, drives and clock. One seed
//! decides everything in a run.
//!
//! `tests/simulation/soak --cluster` runs other seeds than the fixed set, or replays one.

mod admin;
mod audit;
mod chaos;
mod clients;
mod marks;
mod scenarios;
mod tiers;
mod transactions;
mod transfers;
mod wire_clients;
mod world;

use std::ops::Range;

use chaos::Plan;

use crate::harness::seeds;
use crate::wire;

const FIXED_SEEDS: Range<u64> = 0..32;
/// Seeds beyond those that have found a fault.
const PROVEN_SEEDS: [u64; 3] = [2220, 3282, 4920];

#[test]
fn nothing_promised_is_lost() {
    let run = |seed| chaos::run(Plan::new(seed));
    let flags = if Plan::new(0).has_transactions { "--cluster " } else { "--replication " };
    seeds::run_all((FIXED_SEEDS, &PROVEN_SEEDS), flags, &[marks::MARKS, wire::MARKS].concat(), run);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in [1, 3] {
        assert_eq!(chaos::run(Plan::new(seed)), chaos::run(Plan::new(seed)), "seed {seed}");
    }
}

/// The checks can fail: some seed must notice drives that only pretend to sync records.
#[test]
fn drives_that_do_not_sync_are_caught() {
    let lying = |seed| Plan { skips_syncs: true, ..Plan::new(seed) };
    let failure = |seed| Some((seed, seeds::attempt(|| chaos::run(lying(seed))).err()?));
    let (seed, why) = FIXED_SEEDS.into_iter().find_map(failure).expect("no seed noticed");
    println!("seed {seed}: {why}");
    chaos::run(Plan::new(seed));
}

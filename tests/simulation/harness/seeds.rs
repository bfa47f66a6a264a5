//! Runs a simulation over many seeds, and counts what the runs have reached, so that a pass is
//! known to mean something.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::coverage::Coverage;

const FAILURES_MAX: usize = 10;

/// What a run gives, or why it failed.
pub fn attempt<T>(run: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(run)).map_err(|panic| {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        text.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// Runs the seeds that the environment names, or else the fixed and the proven ones, which must
/// then reach every one of `marks`. `flags` are what the soak script needs to replay one.
pub fn run_all(
    (fixed, proven): (Range<u64>, &[u64]),
    flags: &str,
    marks: &[&'static str],
    run: impl Fn(u64) -> Coverage,
) {
    let (first, count) = (variable("SIMULATION_FIRST_SEED"), variable("SIMULATION_SEEDS"));
    let limit = variable("SIMULATION_SECONDS").map(Duration::from_secs);
    let is_fixed = first.is_none() && count.is_none() && limit.is_none();
    let first = first.unwrap_or(fixed.start);
    let count = count.unwrap_or(if limit.is_some() { u64::MAX } else { fixed.end });
    let proven = proven.iter().copied().filter(|_| is_fixed);
    let mut coverage: Coverage = marks.iter().map(|mark| (*mark, 0)).collect();
    let (mut failures, started) = (Vec::new(), Instant::now());
    for seed in (first..first.saturating_add(count)).chain(proven) {
        match attempt(|| run(seed)) {
            Ok(reached) => {
                reached.iter().for_each(|(mark, count)| *coverage.entry(mark).or_default() += count)
            }
            Err(why) => failures.push(format!(
                "seed {seed}: {why}\n  replay it with: tests/simulation/soak {flags}--replay {seed}"
            )),
        }
        if failures.len() == FAILURES_MAX || limit.is_some_and(|limit| started.elapsed() > limit) {
            break;
        }
    }
    coverage.iter().for_each(|(mark, count)| println!("{count:>12} {mark}"));
    println!("in {:.1?}", started.elapsed());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    coverage.retain(|_, count| is_fixed && *count == 0);
    assert!(coverage.is_empty(), "the fixed seeds no longer reach {:?}", coverage.keys());
}

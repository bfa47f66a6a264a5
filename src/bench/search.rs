//! Runs a workload at several rates: to find the highest that holds a p99, or to draw the curve.

use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::{FlagKind, Outcome, Percentiles, Workload};

/// The search ends when the highest rate that held is this near the lowest that did not.
const PRECISION: f64 = 0.05;
const TRIALS_MAX: usize = 12;

/// One run of a search for the highest rate, and whether the broker held that rate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub rate: f64,
    pub p99_us: u64,
    pub held: bool,
}

/// Bisects below the workload's rate, or below what an unthrottled run reaches. Gives the best run
/// that held, with every trial in it. A run that is interrupted or fails its check ends the search.
pub fn search(
    workload: &Workload,
    p99: Duration,
    mut run: impl FnMut(&Workload) -> anyhow::Result<Outcome>,
) -> anyhow::Result<Outcome> {
    let mut rate = workload.rate;
    let (mut low, mut high) = (0.0_f64, 0.0);
    let (mut best, mut trials) = (None, Vec::new());
    while trials.len() < TRIALS_MAX {
        let outcome = run(&Workload { rate, ..workload.clone() })?;
        if outcome.ends_a_series() {
            let mut last = best.filter(|_| outcome.is_clean()).unwrap_or_else(|| outcome.clone());
            let interruption =
                outcome.flags.into_iter().filter(|it| it.kind == FlagKind::Interrupted);
            interruption.for_each(|flag| last.raise(flag));
            return Ok(Outcome { search: trials, ..last });
        }
        let Some(tried) = rate else {
            rate = Some(outcome.records_per_s.ceil().max(1.0));
            continue;
        };
        let p99_us = outcome.ack_latency_us.p99;
        let held =
            u128::from(p99_us) <= p99.as_micros() && !outcome.has_flag(FlagKind::RateNotHeld);
        trials.push(Trial { rate: tried, p99_us, held });
        if held {
            (low, best) = (tried, Some(outcome));
        } else {
            high = tried;
        }
        if high - low <= (PRECISION * high).max(1.0) {
            break;
        }
        rate = Some(low.midpoint(high).round());
    }
    let best = best.with_context(|| {
        let p99_us = trials.last().map_or(0, |trial| trial.p99_us);
        format!("no rate held a p99 of {p99:?}: at {high} records a second it was {p99_us} µs")
    })?;
    Ok(Outcome { search: trials, ..best })
}

/// One rate of a sweep, and the latencies at it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RatePoint {
    pub rate: f64,
    pub records_per_s: f64,
    pub mb_per_s: f64,
    pub ack_latency_us: Percentiles,
    pub end_to_end_latency_us: Option<Percentiles>,
    pub held: bool,
}

/// Runs each of `rates`, or with none each tenth of the workload's rate or of an unthrottled run's.
/// Gives the fastest run that held its rate, with every point in it. A run that is interrupted or
/// fails its check ends the sweep.
pub fn sweep(
    workload: &Workload,
    rates: &[f64],
    mut run: impl FnMut(&Workload) -> anyhow::Result<Outcome>,
) -> anyhow::Result<Outcome> {
    let mut rates = rates.to_vec();
    if rates.is_empty() {
        let most = match workload.rate {
            Some(rate) => rate,
            None => match run(workload)? {
                outcome if outcome.ends_a_series() => return Ok(outcome),
                outcome => outcome.records_per_s,
            },
        };
        rates.extend((1..=10).map(|tenths| (most * f64::from(tenths) / 10.0).ceil().max(1.0)));
    }
    rates.sort_by(f64::total_cmp);
    rates.dedup();
    let at = |rate| Workload { rate: Some(rate), ..workload.clone() };
    rates.iter().try_for_each(|&rate| at(rate).validate())?;
    let (mut best, mut points) = (None, Vec::new());
    for rate in rates {
        let outcome = run(&at(rate))?;
        if outcome.ends_a_series() {
            return Ok(Outcome { sweep: points, ..outcome });
        }
        let held = !outcome.has_flag(FlagKind::RateNotHeld);
        points.push(RatePoint {
            rate,
            records_per_s: outcome.records_per_s,
            mb_per_s: outcome.mb_per_s,
            ack_latency_us: outcome.ack_latency_us.clone(),
            end_to_end_latency_us: outcome.end_to_end_latency_us.clone(),
            held,
        });
        if held || best.is_none() {
            best = Some(outcome);
        }
    }
    Ok(Outcome { sweep: points, ..best.context("there was no run")? })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A broker that tops out at 100,000 records a second, with a microsecond of p99 for every ten.
    fn find(p99_us: u64) -> anyhow::Result<Outcome> {
        search(&Workload::default(), Duration::from_micros(p99_us), |workload| {
            let records_per_s = workload.rate.unwrap_or(100_000.0);
            let mut outcome = Outcome { records_per_s, ..Outcome::default() };
            outcome.ack_latency_us.p99 = 50 + records_per_s as u64 / 10;
            Ok(outcome)
        })
    }

    #[test]
    fn the_search_ends_just_under_the_rate_that_breaks_the_bound() {
        assert!((28_500.0..=30_000.0).contains(&find(3050).unwrap().records_per_s));
        assert_eq!(find(20_000).unwrap().records_per_s, 100_000.0);
        assert!(find(40).unwrap_err().to_string().starts_with("no rate held"));
    }
}

//! Adds up the results of generators that loaded one cluster at the same time.

use anyhow::Context;

use super::assess::{ratio, set_latencies};
use super::latency::Latencies;
use super::{BrokerFacts, Check, Distribution, Flag, FlagKind, Outcome};

/// The least share of the whole time in which all the generators must have been running.
const OVERLAP_MIN: f64 = 0.9;

/// Percentiles come from the sum of the histograms. The workload and machine are the first one's,
/// and what cannot be added, such as the series and the broker's usage, is left out.
pub fn merge(all: &[Outcome]) -> anyhow::Result<Outcome> {
    let first = all.first().context("there is nothing to merge")?;
    let count = |of: fn(&Outcome) -> u64| all.iter().map(of).fold(0, u64::saturating_add);
    let sum = |of: fn(&Outcome) -> f64| all.iter().map(of).sum::<f64>();
    let most = |of: fn(&Outcome) -> f64| all.iter().map(of).fold(f64::MIN, f64::max);
    let batches_per_s = sum(|it| it.requests_per_s * it.batches_per_request);
    let mut merged = Outcome {
        name: first.name.clone(),
        version: first.version.clone(),
        started_unix_ms: all.iter().map(|it| it.started_unix_ms).min().unwrap_or(0),
        seconds: most(|it| it.seconds),
        records_acked: count(|it| it.records_acked),
        records_measured: count(|it| it.records_measured),
        records_unsent: count(|it| it.records_unsent),
        records_per_s: sum(|it| it.records_per_s),
        mb_per_s: sum(|it| it.mb_per_s),
        wire_mb_per_s: sum(|it| it.wire_mb_per_s),
        requests_per_s: sum(|it| it.requests_per_s),
        records_per_batch: ratio(
            sum(|it| it.requests_per_s * it.batches_per_request * it.records_per_batch),
            batches_per_s,
        ),
        batches_per_request: ratio(batches_per_s, sum(|it| it.requests_per_s)),
        records_consumed: count(|it| it.records_consumed),
        consumed_records_per_s: sum(|it| it.consumed_records_per_s),
        consumed_mb_per_s: sum(|it| it.consumed_mb_per_s),
        check: all.iter().filter_map(|it| it.check).reduce(add_checks),
        records_retried: count(|it| it.records_retried),
        workload: first.workload.clone(),
        machine: first.machine.clone(),
        broker: BrokerFacts { usage: None, ..first.broker.clone() },
        ..Outcome::default()
    };
    merged.generator.cpus = all.iter().flat_map(|it| it.generator.cpus.clone()).collect();
    merged.generator.cpu_seconds = sum(|it| it.generator.cpu_seconds);
    merged.generator.busy_share = most(|it| it.generator.busy_share);
    let mut latencies = Latencies::empty();
    for outcome in all {
        latencies.add(&outcome.histograms.try_map(|each| Distribution::sum([each]))?);
        outcome.flags.iter().for_each(|flag| merged.raise(flag.clone()));
        for (name, &errors) in &outcome.errors {
            let total = merged.errors.entry(name.clone()).or_default();
            *total = total.saturating_add(errors);
        }
    }
    set_latencies(&mut merged, &latencies);
    let together = -most(|it| -end_seconds(it)) - most(|it| it.started_unix_ms as f64 / 1e3);
    if together < OVERLAP_MIN * (most(end_seconds) - merged.started_unix_ms as f64 / 1e3) {
        let message = "the generators did not run at the same time, so their rates do not add up";
        merged.raise(Flag { kind: FlagKind::NotSimultaneous, message: message.to_owned() });
    }
    Ok(merged)
}

fn end_seconds(outcome: &Outcome) -> f64 {
    outcome.started_unix_ms as f64 / 1e3 + outcome.seconds
}

fn add_checks(a: Check, b: Check) -> Check {
    Check {
        lost: a.lost.saturating_add(b.lost),
        duplicated: a.duplicated.saturating_add(b.duplicated),
        reordered: a.reordered.saturating_add(b.reordered),
        expired: a.expired.saturating_add(b.expired),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(started_unix_ms: u64, records: u64, micros: u64) -> Outcome {
        let mut latencies = Latencies::empty();
        latencies.ack.record_n(micros, records).unwrap();
        let mut outcome =
            Outcome { started_unix_ms, seconds: 10.0, mb_per_s: 2.0, ..Outcome::default() };
        set_latencies(&mut outcome, &latencies);
        outcome
    }

    #[test]
    fn percentiles_come_from_all_the_records_and_not_from_an_average() {
        let merged = merge(&[outcome(0, 995, 100), outcome(200, 5, 2000)]).unwrap();
        let ack = &merged.ack_latency_us;
        assert_eq!((ack.count, ack.p99, ack.p999, merged.mb_per_s), (1000, 100, 2000, 4.0));
        assert_eq!(merged.flags, []);
    }

    #[test]
    fn runs_at_different_times_are_flagged() {
        let merged = merge(&[outcome(0, 1, 1), outcome(5000, 1, 1)]).unwrap();
        assert!(merged.has_flag(FlagKind::NotSimultaneous));
    }
}

//! Several runs together: the spread of repeats, and whether results differ by more than it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Outcome, Summary};

/// With fewer, two results that do not differ would be told apart one time in three.
const RUNS_MIN: usize = 3;

/// One figure over the repeats of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// In the order of the runs.
    pub values: Vec<f64>,
}

impl Spread {
    /// `None` if there are no values.
    pub fn of(values: Vec<f64>) -> Option<Self> {
        let mut sorted = values.clone();
        sorted.sort_by(f64::total_cmp);
        let (min, max) = (*sorted.first()?, *sorted.last()?);
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Some(Self { median, min, max, values })
    }

    /// Whether the two ranges have no value in common. `None` if there are too few runs to judge.
    fn is_apart_from(&self, other: &Self) -> Option<bool> {
        let has_enough = self.values.len().min(other.values.len()) >= RUNS_MIN;
        has_enough.then_some(self.max < other.min || other.max < self.min)
    }
}

/// The figures that are compared, by their paths in the JSON.
fn figures(outcome: &Outcome) -> impl Iterator<Item = (&'static str, f64)> {
    let ack = Some(&outcome.ack_latency_us).filter(|ack| ack.count > 0);
    let (end_to_end, usage) =
        (outcome.end_to_end_latency_us.as_ref(), outcome.broker.usage.as_ref());
    let figures = [
        ("mb_per_s", Some(outcome.mb_per_s)),
        ("records_per_s", Some(outcome.records_per_s)),
        ("consumed_mb_per_s", Some(outcome.consumed_mb_per_s).filter(|&rate| rate > 0.0)),
        ("ack_latency_us.p50", ack.map(|ack| ack.p50 as f64)),
        ("ack_latency_us.p99", ack.map(|ack| ack.p99 as f64)),
        ("ack_latency_us.p999", ack.map(|ack| ack.p999 as f64)),
        ("request_latency_us.p50", ack.map(|_| outcome.request_latency_us.p50 as f64)),
        ("request_latency_us.p99", ack.map(|_| outcome.request_latency_us.p99 as f64)),
        ("end_to_end_latency_us.p99", end_to_end.map(|latency| latency.p99 as f64)),
        ("broker.usage.cpu_seconds_per_gb", usage.and_then(|usage| usage.cpu_seconds_per_gb)),
        ("broker.usage.peak_memory_bytes", usage.map(|usage| usage.peak_memory_bytes as f64)),
    ];
    figures.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

pub(super) fn spreads(runs: &[Outcome]) -> BTreeMap<String, Spread> {
    let mut values = BTreeMap::<_, Vec<_>>::new();
    runs.iter()
        .flat_map(figures)
        .for_each(|(name, value)| values.entry(name).or_default().push(value));
    values.into_iter().filter_map(|(name, all)| Some((name.to_owned(), Spread::of(all)?))).collect()
}

/// The middle run, with the spread and the flags of all. Runs rank by throughput, or at a fixed rate
/// by p99, and of two in the middle the worse is taken.
pub fn median_run(mut runs: Vec<Outcome>) -> Option<Outcome> {
    let spread = spreads(&runs);
    let merit = |run: &Outcome| match run.workload.rate {
        Some(_) => -(run.ack_latency_us.p99 as f64),
        None => run.mb_per_s,
    };
    runs.sort_by(|a, b| merit(a).total_cmp(&merit(b)));
    let mut middle = Outcome { spread, ..runs.swap_remove(runs.len().checked_sub(1)? / 2) };
    runs.into_iter().flat_map(|run| run.flags).for_each(|flag| middle.raise(flag));
    Some(middle)
}

/// How results differ from the first, in their figures and their settings.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub names: Vec<String>,
    /// The reasons to doubt a result, each after its name.
    pub cautions: Vec<String>,
    pub figures: Vec<Difference>,
    /// Those that differ, with the value in each result.
    pub settings: BTreeMap<String, Vec<Value>>,
}

/// One figure in the first result, `a`, and in another, `b`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub name: String,
    /// The other's place in [`Comparison::names`].
    pub result: usize,
    pub a: Spread,
    pub b: Spread,
    /// Whether every run of one is beyond every run of the other. Unknown with too few runs.
    pub exceeds_spread: Option<bool>,
}

impl Difference {
    /// Of the medians, in percent. It is empty if the first is zero.
    pub fn change(&self) -> String {
        let change = (self.b.median / self.a.median - 1.0) * 100.0;
        if change.is_finite() { format!("{change:+.1}%") } else { String::new() }
    }

    pub fn verdict(&self) -> &'static str {
        match self.exceeds_spread {
            Some(true) => "exceeds the spread",
            Some(false) => "within the spread",
            None => "too few runs to judge: use --repeat 3 or more",
        }
    }
}

pub fn compare(all: &[Summary]) -> Comparison {
    let figures = all.iter().enumerate().skip(1).flat_map(|(result, other)| {
        all[0].figures.iter().filter_map(move |(name, a)| {
            let b = other.figures.get(name)?;
            let exceeds_spread = a.is_apart_from(b);
            Some(Difference {
                name: name.clone(),
                result,
                a: a.clone(),
                b: b.clone(),
                exceeds_spread,
            })
        })
    });
    let names: BTreeSet<_> = all.iter().flat_map(|it| it.settings.keys()).collect();
    let values = |name| {
        Vec::from_iter(all.iter().map(|it| it.settings.get(name).cloned().unwrap_or_default()))
    };
    let settings = names.into_iter().map(|name| (name.clone(), values(name)));
    // The OpenMessaging Benchmark records few settings, and says nothing of the rest.
    let differs = |name: &String| {
        let known = all
            .iter()
            .filter(|it| it.settings.contains_key("version") || it.settings.contains_key(name));
        let values = Vec::from_iter(known.map(|it| it.settings.get(name).unwrap_or(&Value::Null)));
        values.iter().any(|it| *it != values[0])
    };
    Comparison {
        names: all.iter().map(|it| it.name().to_owned()).collect(),
        cautions: (all.iter())
            .flat_map(|it| it.cautions.iter().map(|caution| format!("{}: {caution}", it.name())))
            .collect(),
        figures: figures.collect(),
        settings: settings.filter(|(name, _)| differs(name)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeated(rates: &[f64]) -> Outcome {
        let run = |&mb_per_s: &f64| Outcome { mb_per_s, ..Outcome::default() };
        median_run(rates.iter().map(run).collect()).unwrap()
    }

    #[test]
    fn a_difference_counts_when_three_runs_of_each_do_not_overlap() {
        let verdict = |b: &[f64]| {
            let both =
                [&[105.0, 95.0, 100.0], b].map(|rates| Summary::of(&repeated(rates)).unwrap());
            let figures = compare(&both).figures;
            figures.into_iter().find(|figure| figure.name == "mb_per_s").unwrap().exceeds_spread
        };
        assert_eq!(verdict(&[111.0, 112.0, 110.0]), Some(true));
        assert_eq!(verdict(&[106.0, 120.0, 400.0]), Some(true));
        assert_eq!(verdict(&[100.0, 120.0, 140.0]), Some(false));
        assert_eq!(verdict(&[500.0, 501.0]), None);
    }

    #[test]
    fn the_middle_run_stands_for_the_repeats() {
        assert_eq!(repeated(&[3.0, 9.0, 4.0]).mb_per_s, 4.0);
        assert_eq!(repeated(&[9.0, 3.0]).mb_per_s, 3.0);
        assert_eq!(repeated(&[9.0, 3.0]).spread["mb_per_s"].median, 6.0);
    }
}

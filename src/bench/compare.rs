//! Several runs together: the spread of repeats, and whether two results differ by more than it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Outcome;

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

    /// One run says nothing about noise.
    fn width(&self) -> Option<f64> {
        (self.values.len() > 1).then_some(self.max - self.min)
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
        ("end_to_end_latency_us.p99", end_to_end.map(|latency| latency.p99 as f64)),
        ("broker.usage.cpu_seconds_per_gb", usage.and_then(|usage| usage.cpu_seconds_per_gb)),
        ("broker.usage.peak_memory_bytes", usage.map(|usage| usage.peak_memory_bytes as f64)),
    ];
    figures.into_iter().filter_map(|(name, value)| Some((name, value?)))
}

fn spreads(runs: &[Outcome]) -> BTreeMap<String, Spread> {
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

/// How two sets of runs differ, in their figures and their settings.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub figures: Vec<Difference>,
    /// Those that differ, with the value in each result.
    pub settings: BTreeMap<String, [Value; 2]>,
}

/// One figure in both sets of runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub name: String,
    pub a: Spread,
    pub b: Spread,
    /// Whether the medians are further apart than either range is wide. Unknown without repeats.
    pub exceeds_spread: Option<bool>,
}

pub fn compare(a: &Outcome, b: &Outcome) -> Comparison {
    let [of_a, mut of_b] = [a, b].map(|outcome| match outcome.spread.is_empty() {
        true => spreads(std::slice::from_ref(outcome)),
        false => outcome.spread.clone(),
    });
    let figures = of_a.into_iter().filter_map(|(name, a)| {
        let b = of_b.remove(&name)?;
        let noise = a.width().zip(b.width()).map(|(a, b)| a.max(b));
        let exceeds_spread = noise.map(|noise| (a.median - b.median).abs() > noise);
        Some(Difference { name, a, b, exceeds_spread })
    });
    let both = [a, b].map(settings);
    let names: BTreeSet<_> = both.iter().flat_map(BTreeMap::keys).collect();
    let values =
        |name: &String| both.each_ref().map(|side| side.get(name).cloned().unwrap_or_default());
    let settings = names.into_iter().map(|name| (name.clone(), values(name)));
    Comparison {
        figures: figures.collect(),
        settings: settings.filter(|(_, [a, b])| a != b).collect(),
    }
}

fn settings(outcome: &Outcome) -> BTreeMap<String, Value> {
    let mut broker = json!(outcome.broker);
    // These differ between any two runs.
    (broker["usage"], broker["bootstrap"]) = (Value::Null, Value::Null);
    let mut pending = vec![
        ("version".to_owned(), json!(outcome.version)),
        ("workload".to_owned(), json!(outcome.workload)),
        ("machine".to_owned(), json!(outcome.machine)),
        ("generator.cpus".to_owned(), json!(outcome.generator.cpus)),
        ("broker".to_owned(), broker),
    ];
    let mut leaves = BTreeMap::new();
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Object(fields) => {
                pending.extend(fields.into_iter().map(|(name, it)| (format!("{path}.{name}"), it)));
            }
            leaf => _ = leaves.insert(path, leaf),
        }
    }
    leaves
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeated(rates: &[f64]) -> Outcome {
        let run = |&mb_per_s: &f64| Outcome { mb_per_s, ..Outcome::default() };
        median_run(rates.iter().map(run).collect()).unwrap()
    }

    #[test]
    fn a_difference_counts_only_beyond_the_wider_spread() {
        let verdict = |b: &[f64]| {
            let figures = compare(&repeated(&[105.0, 95.0, 100.0]), &repeated(b)).figures;
            figures.into_iter().find(|figure| figure.name == "mb_per_s").unwrap().exceeds_spread
        };
        assert_eq!(verdict(&[111.0, 112.0, 110.0]), Some(true));
        assert_eq!(verdict(&[108.0, 109.0, 107.0]), Some(false));
        assert_eq!(verdict(&[100.0, 120.0, 140.0]), Some(false));
        assert_eq!(verdict(&[500.0]), None);
    }

    #[test]
    fn the_middle_run_stands_for_the_repeats() {
        assert_eq!(repeated(&[3.0, 9.0, 4.0]).mb_per_s, 4.0);
        assert_eq!(repeated(&[9.0, 3.0]).mb_per_s, 3.0);
        assert_eq!(repeated(&[9.0, 3.0]).spread["mb_per_s"].median, 6.0);
    }
}

//! What is compared and drawn of a result, whichever tool made it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::{Value, json};

use super::compare::spreads;
use super::{Distribution, MB, Outcome, Percentiles, RatePoint, Second, Spread, openmessaging};
use crate::io::text;

const FILE_BYTES_MAX: u64 = 1 << 30;

/// One latency in milliseconds, seen in two ways.
#[derive(Clone, Debug, Default)]
pub struct Curves {
    pub by_quantile: Vec<(f64, f64)>,
    pub p99_by_second: Vec<(f64, f64)>,
}

/// A result of `corelog bench`, or of the OpenMessaging Benchmark.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub name: Option<String>,
    /// Both by their paths in our JSON.
    pub figures: BTreeMap<String, Spread>,
    pub settings: BTreeMap<String, Value>,
    pub cautions: Vec<String>,
    pub clock_error_us: Option<f64>,
    pub mb_by_second: Vec<(f64, f64)>,
    /// From the scheduled send, from the actual one, and to the consumer.
    pub ack: Curves,
    pub request: Curves,
    pub end_to_end: Curves,
    pub sweep: Vec<RatePoint>,
}

impl Summary {
    /// Names that collide get their files' too.
    pub fn read_all(paths: &[PathBuf]) -> anyhow::Result<Vec<Self>> {
        let mut all = paths.iter().map(|it| Self::read(it)).collect::<anyhow::Result<Vec<_>>>()?;
        let names = Vec::from_iter(all.iter().map(|it| it.name().to_owned()));
        for ((summary, name), path) in all.iter_mut().zip(&names).zip(paths) {
            if names.iter().filter(|it| *it == name).count() > 1 {
                summary.name = Some(format!("{name} ({})", path.display()));
            }
        }
        Ok(all)
    }

    /// A result without a name takes the file's.
    fn read(path: &Path) -> anyhow::Result<Self> {
        let text = text::read(path, FILE_BYTES_MAX);
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        let mut summary = match serde_json::from_str::<Outcome>(&text) {
            Ok(outcome) => {
                Self::of(&outcome).with_context(|| format!("cannot use {}", path.display()))?
            }
            Err(error) => {
                let theirs = serde_json::from_str(&text).ok();
                theirs.as_ref().and_then(openmessaging::summarise).ok_or(error).with_context(|| {
                    format!(
                        "{} is not the output of `corelog bench --json` or of the OpenMessaging Benchmark",
                        path.display()
                    )
                })?
            }
        };
        summary.name.get_or_insert_with(|| path.display().to_string());
        Ok(summary)
    }

    pub fn of(outcome: &Outcome) -> anyhow::Result<Self> {
        // What follows the last whole second is mostly the wait for the last replies.
        let seconds = || outcome.series.iter().filter(|it| it.second >= 0 && it.seconds > 0.5);
        let time = |second: &Second| second.second as f64 + second.seconds;
        let curves = |whole: &Distribution, of: fn(&Second) -> Option<&Percentiles>| {
            let whole = Distribution::sum([whole])?;
            let steps = whole.iter_quantiles(5).filter(|_| !whole.is_empty());
            let p99 = |it| Some((time(it), of(it).filter(|it| it.count > 0)?.p99 as f64 / 1e3));
            anyhow::Ok(Curves {
                by_quantile: steps
                    .map(|it| (it.quantile_iterated_to(), it.value_iterated_to() as f64 / 1e3))
                    .collect(),
                p99_by_second: seconds().filter_map(p99).collect(),
            })
        };
        let bytes = |it: &Second| {
            if outcome.workload.mode.produces() { it.bytes_acked } else { it.bytes_consumed }
        };
        let histograms = &outcome.histograms;
        Ok(Self {
            name: outcome.name.clone(),
            figures: match outcome.spread.is_empty() {
                true => spreads(std::slice::from_ref(outcome)),
                false => outcome.spread.clone(),
            },
            settings: settings(outcome),
            cautions: (outcome.flags.iter().map(|flag| flag.message.clone()))
                .chain(
                    (!outcome.is_clean())
                        .then(|| "records were lost, duplicated or reordered".to_owned()),
                )
                .collect(),
            clock_error_us: outcome.clock_error_us,
            mb_by_second: seconds()
                .map(|it| (time(it), bytes(it) as f64 / MB / it.seconds))
                .collect(),
            ack: curves(&histograms.ack, |it| Some(&it.ack_latency_us))?,
            request: curves(&histograms.request, |it| Some(&it.request_latency_us))?,
            end_to_end: curves(&histograms.end_to_end, |it| it.end_to_end_latency_us.as_ref())?,
            sweep: outcome.sweep.clone(),
        })
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("corelog bench")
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

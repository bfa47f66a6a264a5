//! A result of the benchmark itself. Its latencies are in milliseconds, and count from the actual send.

use serde_json::Value;

use crate::bench::summary::{Curves, Summary};
use crate::bench::{MB, Spread};

const SECONDS_PER_SAMPLE: f64 = 10.0;
/// Its settings, and their names in our own results.
const SETTINGS: [(&str, &str); 6] = [
    ("driver", "driver"),
    ("messageSize", "workload.record_bytes"),
    ("topics", "workload.topics"),
    ("partitions", "workload.partitions"),
    ("producersPerTopic", "workload.producers"),
    ("consumersPerTopic", "workload.consumers"),
];

/// `None` if it is no such result.
pub fn summarise(result: &Value) -> Option<Summary> {
    let seconds = result["sampleRateMillis"].as_f64().map_or(SECONDS_PER_SAMPLE, |ms| ms / 1e3);
    let series = |name: &str, scale: f64| {
        let samples = result[name].as_array().into_iter().flatten().zip(1..);
        let point = |(value, count): (&Value, u32)| {
            Some((f64::from(count) * seconds, value.as_f64()? * scale))
        };
        Vec::from_iter(samples.filter_map(point))
    };
    let mean = |name| {
        let samples = series(name, 1.0);
        (!samples.is_empty())
            .then(|| samples.iter().map(|it| it.1).sum::<f64>() / samples.len() as f64)
    };
    let curves = |name: &str, capitalised: &str| {
        let quantiles = result[format!("aggregated{capitalised}Quantiles")].as_object();
        let point = |(percent, ms): (&String, &Value)| {
            Some((percent.parse::<f64>().ok()? / 100.0, ms.as_f64()?))
        };
        let mut by_quantile = Vec::from_iter(quantiles.into_iter().flatten().filter_map(point));
        by_quantile.sort_by(|a, b| a.0.total_cmp(&b.0));
        Curves { by_quantile, p99_by_second: series(&format!("{name}99pct"), 1.0) }
    };
    let records_per_s = mean("publishRate")?;
    let megabytes = result["messageSize"].as_f64().map(|bytes| bytes / MB);
    let micros = |name: &str| Some(result[name].as_f64().filter(|&ms| ms > 0.0)? * 1e3);
    let figures = [
        ("records_per_s", Some(records_per_s)),
        ("mb_per_s", megabytes.map(|each| each * records_per_s)),
        ("consumed_mb_per_s", megabytes.zip(mean("consumeRate")).map(|(each, rate)| each * rate)),
        ("request_latency_us.p50", micros("aggregatedPublishLatency50pct")),
        ("request_latency_us.p99", micros("aggregatedPublishLatency99pct")),
        ("end_to_end_latency_us.p99", micros("aggregatedEndToEndLatency99pct")),
    ];
    let figure =
        |(name, value): (&str, Option<f64>)| Some((name.to_owned(), Spread::of(vec![value?])?));
    let words = ["driver", "workload"].into_iter().filter_map(|name| result[name].as_str());
    Some(Summary {
        name: Some(Vec::from_iter(words).join(": ")).filter(|name| !name.is_empty()),
        figures: figures.into_iter().filter_map(figure).collect(),
        settings: SETTINGS.map(|(theirs, ours)| (ours.to_owned(), result[theirs].clone())).into(),
        mb_by_second: megabytes.map(|each| series("publishRate", each)).unwrap_or_default(),
        request: curves("publishLatency", "PublishLatency"),
        end_to_end: curves("endToEndLatency", "EndToEndLatency"),
        ..Summary::default()
    })
}

//! A result in other tools' formats: an HDR histogram log, and the OpenMessaging Benchmark's JSON.

use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use serde_json::{Map, Value, json};

use super::assess::ratio;
use super::latency::{Histogram, Latencies};
use super::{Distribution, Outcome, Second};

const SECONDS_PER_SAMPLE: usize = 10;
const QUANTILES: [(&str, f64); 7] = [
    ("50pct", 0.5),
    ("75pct", 0.75),
    ("95pct", 0.95),
    ("99pct", 0.99),
    ("999pct", 0.999),
    ("9999pct", 0.9999),
    ("Max", 1.0),
];

fn measured(outcome: &Outcome) -> &[Second] {
    &outcome.series[outcome.series.partition_point(|second| second.second < 0)..]
}

/// A histogram of microseconds for each second after the warm-up, tagged with its latency's name.
pub fn hdr_log(outcome: &Outcome) -> anyhow::Result<Vec<u8>> {
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let start = SystemTime::UNIX_EPOCH + Duration::from_millis(outcome.started_unix_ms);
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("Latencies in microseconds, from corelog bench")
        .with_start_time(start)
        .with_base_time(start)
        .begin_log_with(&mut log, &mut serializer)?;
    for second in measured(outcome) {
        let from = Duration::from_secs(second.second as u64);
        let length = Duration::from_secs_f64(second.seconds);
        let tags = ["ack", "send_delay", "request", "end_to_end"];
        for (tag, distribution) in tags.into_iter().zip(second.histograms.all()) {
            let histogram = Distribution::sum([distribution])?;
            if !histogram.is_empty() {
                let written = writer.write_histogram(&histogram, from, length, Tag::new(tag));
                written.map_err(|error| anyhow!("cannot encode a histogram: {error}"))?;
            }
        }
    }
    Ok(log)
}

/// `name` labels the workload.
pub fn openmessaging_result(outcome: &Outcome, name: &str) -> anyhow::Result<Value> {
    let workload = &outcome.workload;
    let samples: Vec<_> = measured(outcome).chunks(SECONDS_PER_SAMPLE).collect();
    // What is left after the last whole sample is mostly the wait for the last replies.
    let length = |sample: &[Second]| sample.iter().map(|second| second.seconds).sum::<f64>();
    let is_stub = samples.len() > 1 && samples.last().is_some_and(|last| length(last) < 1.0);
    let samples = &samples[..samples.len() - usize::from(is_stub)];
    let rates = |of: fn(&Second) -> u64| {
        let rate =
            |sample: &&[Second]| ratio(sample.iter().map(of).sum::<u64>() as f64, length(sample));
        samples.iter().map(rate).collect::<Vec<_>>()
    };
    let mut result = json!({
        "workload": name,
        "driver": outcome.name.as_deref().unwrap_or("corelog bench"),
        "messageSize": workload.record_bytes,
        "topics": workload.topics,
        "partitions": workload.partitions,
        "producersPerTopic": workload.producers,
        "consumersPerTopic": workload.consumers,
        "publishRate": rates(|second| second.records_acked),
        "publishErrorRate": rates(|second| second.errors),
        "consumeRate": rates(|second| second.records_consumed),
        "backlog": samples.iter().map(|sample| backlog_after(outcome, sample)).collect::<Vec<_>>(),
    });
    type Choice = fn(&Latencies<Distribution>) -> &Distribution;
    let kinds: [(&str, &str, bool, Choice); 3] = [
        ("publishLatency", "PublishLatency", true, |all| &all.request),
        ("endToEndLatency", "EndToEndLatency", true, |all| &all.end_to_end),
        ("publishDelayLatency", "PublishDelayLatency", false, |all| &all.send_delay),
    ];
    for (name, capitalised, in_ms, choose) in kinds {
        let sum =
            |sample: &&[Second]| Distribution::sum(sample.iter().map(|it| choose(&it.histograms)));
        let sums = samples.iter().map(sum).collect::<anyhow::Result<Vec<_>>>()?;
        let whole = Distribution::sum([choose(&outcome.histograms)])?;
        let scale = |micros: u64| if in_ms { json!(micros as f64 / 1e3) } else { json!(micros) };
        let mut put = |suffix: &str, of: &dyn Fn(&Histogram) -> Value| {
            result[format!("{name}{suffix}")] = sums.iter().map(of).collect();
            result[format!("aggregated{capitalised}{suffix}")] = of(&whole);
        };
        put("Avg", &|histogram| json!(histogram.mean() / if in_ms { 1e3 } else { 1.0 }));
        for (suffix, quantile) in QUANTILES {
            put(suffix, &|histogram| scale(histogram.value_at_quantile(quantile)));
        }
        let steps = whole.iter_quantiles(100).filter(|_| !whole.is_empty());
        let steps =
            steps.map(|it| (format!("{:?}", it.percentile()), scale(it.value_iterated_to())));
        result[format!("aggregated{capitalised}Quantiles")] = steps.collect::<Map<_, _>>().into();
    }
    Ok(result)
}

/// The records that the subscriptions had yet to read at the end of a sample.
fn backlog_after(outcome: &Outcome, sample: &[Second]) -> u64 {
    let end = sample.last().map_or(0, |last| last.second);
    let later = || outcome.series.iter().filter(|second| second.second > end);
    let acked = outcome.records_acked - later().map(|it| it.records_acked).sum::<u64>();
    let read = outcome.records_consumed - later().map(|it| it.records_consumed).sum::<u64>();
    let workload = &outcome.workload;
    let subscriptions = if workload.mode.consumes() { workload.subscriptions } else { 0 };
    (acked * u64::from(subscriptions)).saturating_sub(read)
}

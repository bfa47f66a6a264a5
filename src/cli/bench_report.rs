//! The benchmark's progress line and summary, for people.

use std::io::{self, Write};

use bytesize::ByteSize;

use super::progress;
use crate::bench::{BrokerUsage, Comparison, MB, Outcome, Percentiles, Progress, Spread};

/// Rewrites one line of a terminal, and elsewhere adds a line each second.
pub fn show_progress(progress: Progress<'_>) {
    let text = match progress {
        Progress::Preparing => "preparing the topic".to_owned(),
        Progress::Filling(bytes) => format!("writing the backlog: {}", ByteSize(bytes)),
        Progress::Second(second) if second.seconds == 1.0 => {
            let stage = if second.second < 0 { "warm-up" } else { "at" };
            let mut text = format!("{stage} {:>3} s:", second.second + 1);
            let directions = [
                ("acked", second.records_acked, second.bytes_acked),
                ("read", second.records_consumed, second.bytes_consumed),
            ];
            for (verb, records, bytes) in directions.into_iter().filter(|it| it.1 > 0) {
                text += &format!(" {verb} {records} records/s, {:.1} MB/s;", bytes as f64 / MB);
            }
            if second.records_acked > 0 {
                text += &format!(" p99 {};", time(second.ack_latency_us.p99));
            }
            format!("{text} {} errors", second.errors)
        }
        Progress::Second(_) | Progress::Finishing => return,
    };
    progress::show(&text);
}

pub fn time(micros: u64) -> String {
    match micros {
        ..1000 => format!("{micros} µs"),
        1000..1_000_000 => format!("{:.2} ms", micros as f64 / 1e3),
        _ => format!("{:.2} s", micros as f64 / 1e6),
    }
}

pub fn write_summary(output: &mut impl Write, outcome: &Outcome) -> io::Result<()> {
    let mut rows = vec![("Load", describe_load(outcome))];
    let rates = |records: f64, mb: f64| format!("{mb:.1} MB/s, {records:.0} records/s");
    if outcome.workload.mode.produces() {
        let produced = rates(outcome.records_per_s, outcome.mb_per_s);
        let (requests, seconds) = (outcome.requests_per_s, outcome.seconds);
        rows.push(("Produced", format!("{produced}, {requests:.0} requests/s for {seconds:.1} s")));
        let shape = format!(
            "{} acknowledged; {:.1} a batch, {:.1} batches a request",
            outcome.records_acked, outcome.records_per_batch, outcome.batches_per_request
        );
        rows.extend([("Records", shape), ("Ack latency", latency(&outcome.ack_latency_us))]);
    }
    if outcome.workload.mode.consumes() {
        let consumed = rates(outcome.consumed_records_per_s, outcome.consumed_mb_per_s);
        rows.push(("Consumed", format!("{consumed}, {} records", outcome.records_consumed)));
    }
    rows.extend(outcome.drain_seconds.map(|time| ("Backlog", format!("read in {time:.2} s"))));
    rows.extend(outcome.end_to_end_latency_us.iter().map(|it| ("End to end", latency(it))));
    let clocks =
        |error: f64| format!("the workers' clocks may differ by {}", time(error.ceil() as u64));
    rows.extend(outcome.clock_error_us.map(|error| ("Clocks", clocks(error))));
    rows.extend(outcome.commits_per_s.map(|rate| ("Commits", format!("{rate:.0} a second"))));
    rows.extend(outcome.check.map(|check| {
        let (lost, doubled, reordered) = (check.lost, check.duplicated, check.reordered);
        ("Check", format!("{lost} lost, {doubled} duplicated, {reordered} reordered"))
    }));
    rows.extend(
        outcome.errors.iter().map(|(name, count)| ("Retried", format!("{count} × {name}"))),
    );
    rows.extend(outcome.broker.usage.iter().flat_map(usage_rows));
    if let Some((share, ceiling)) = outcome.ceiling_share.zip(outcome.ceiling.as_ref()) {
        let (percent, mb) = (share * 100.0, ceiling.sequential_mb_per_s);
        rows.push(("Ceiling", format!("{percent:.0}% of the drive's sequential {mb:.0} MB/s")));
    }
    let generator = &outcome.generator;
    let place = match generator.workers.len() {
        0 => format!("CPUs {:?}", generator.cpus),
        _ => generator.workers.join(", "),
    };
    rows.push(("Generator", format!("{:.0}% busy on {place}", generator.busy_share * 100.0)));
    rows.extend(outcome.sweep.iter().map(|point| {
        let (rate, p99) = (point.rate, time(point.ack_latency_us.p99));
        let verdict = if point.held { "" } else { ", not held" };
        ("Offered", format!("{rate} records/s: {:.1} MB/s, p99 {p99}{verdict}", point.mb_per_s))
    }));
    rows.extend(outcome.search.iter().map(|trial| {
        let verdict = if trial.held { "held" } else { "missed" };
        ("Tried", format!("{} records/s: {verdict}, p99 {}", trial.rate, time(trial.p99_us)))
    }));
    let repeats = outcome.spread.iter().filter(|(_, spread)| spread.values.len() > 1);
    rows.extend(repeats.map(|(name, spread)| ("Repeats", format!("{name} {}", range(spread)))));
    rows.extend(outcome.flags.iter().map(|flag| ("Caution", flag.message.clone())));
    rows.iter().try_for_each(|(name, text)| writeln!(output, "{name:<13}{text}"))
}

pub fn write_comparison(output: &mut impl Write, comparison: &Comparison) -> io::Result<()> {
    let name = |index: usize| comparison.names[index].escape_debug().to_string();
    for figures in comparison.figures.chunk_by(|a, b| a.result == b.result) {
        let (a, b) = (name(0), name(figures[0].result));
        writeln!(output, "{:<32} {a:>33} {b:>33} {:>9}", "", "change")?;
        for figure in figures {
            let (name, a, b) =
                (figure.name.escape_debug().to_string(), range(&figure.a), range(&figure.b));
            let (change, verdict) = (figure.change(), figure.verdict());
            writeln!(output, "{name:<32} {a:>33} {b:>33} {change:>9}  {verdict}")?;
        }
    }
    for caution in &comparison.cautions {
        writeln!(output, "Caution: {}", super::output::escape(caution))?;
    }
    if comparison.settings.is_empty() {
        return writeln!(output, "\nNo setting differs.");
    }
    writeln!(output, "\nSettings that differ:")?;
    comparison.settings.iter().try_for_each(|(name, values)| {
        let values = Vec::from_iter(values.iter().map(ToString::to_string));
        writeln!(output, "  {}: {}", name.escape_debug(), values.join(" -> "))
    })
}

fn range(spread: &Spread) -> String {
    let digits = if spread.median < 100.0 { 2 } else { 0 };
    let Spread { median, min, max, .. } = spread;
    match spread.values.len() {
        1 => format!("{median:.digits$}"),
        _ => format!("{median:.digits$} ({min:.digits$} to {max:.digits$})"),
    }
}

fn describe_load(outcome: &Outcome) -> String {
    let workload = &outcome.workload;
    let mut parts = Vec::new();
    if workload.mode.produces() {
        parts.push(format!("{} B records", workload.record_bytes));
        parts.push(format!("producers: {}", workload.producers * workload.topic_sets()));
    }
    if workload.mode.consumes() {
        let consumers = workload.consumers * workload.subscriptions * workload.topic_sets();
        parts.push(format!("consumers: {consumers}"));
    }
    parts.extend(
        workload.partitions.map(|count| format!("partitions: {}", count * workload.topics)),
    );
    parts
        .push(format!("durability: {}", outcome.broker.durability.as_deref().unwrap_or("unknown")));
    parts.join(", ")
}

fn latency(micros: &Percentiles) -> String {
    let [p50, p99, p999, max] = [micros.p50, micros.p99, micros.p999, micros.max].map(time);
    format!("p50 {p50}, p99 {p99}, p99.9 {p999}, max {max}")
}

fn usage_rows(usage: &BrokerUsage) -> Vec<(&'static str, String)> {
    let mut process = vec![format!("{:.2} cores busy", usage.cores_busy)];
    process.extend(usage.cpu_seconds_per_gb.map(|cost| format!("{cost:.2} CPU s/GB")));
    process.push(format!("peak memory {}", ByteSize(usage.peak_memory_bytes)));
    process.extend(usage.descriptors.map(|count| format!("{count} descriptors")));
    let mut disk = Vec::new();
    disk.extend(usage.write_amplification.map(|it| format!("{it:.2} bytes written per byte sent")));
    disk.extend(usage.syncs_per_s.map(|rate| format!("{rate:.0} syncs/s")));
    disk.extend(usage.checkpoints.map(|count| format!("checkpoints: {count}")));
    let rows = [("Broker", process), ("Disk", disk)].into_iter();
    rows.filter(|row| !row.1.is_empty()).map(|(name, parts)| (name, parts.join(", "))).collect()
}

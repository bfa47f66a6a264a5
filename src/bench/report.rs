//! Any number of results as one self-contained page.

use serde_json::{Value, json};

use super::page::{self, Axis, Chart, Line, Scale, escape, number};
use super::summary::Curves;
use super::{Acks, Comparison, Spread, Summary, compare};

/// A figure's path in the JSON, its title and unit, and what the JSON's value is divided by.
const FIGURES: [(&str, &str, &str, f64); 11] = [
    ("mb_per_s", "Throughput", "MB/s", 1.0),
    ("consumed_mb_per_s", "Consumed", "MB/s", 1.0),
    ("records_per_s", "Records", "a second", 1.0),
    ("ack_latency_us.p50", "Acknowledgement p50", "ms", 1e3),
    ("ack_latency_us.p99", "Acknowledgement p99", "ms", 1e3),
    ("ack_latency_us.p999", "Acknowledgement p99.9", "ms", 1e3),
    ("request_latency_us.p50", "Publish p50", "ms", 1e3),
    ("request_latency_us.p99", "Publish p99", "ms", 1e3),
    ("end_to_end_latency_us.p99", "End to end p99", "ms", 1e3),
    ("broker.usage.cpu_seconds_per_gb", "Broker CPU", "s/GB", 1.0),
    ("broker.usage.peak_memory_bytes", "Broker memory", "MiB", 1_048_576.0),
];
/// The settings that a reader needs first.
const MAIN_SETTINGS: [(&str, &str); 16] = [
    ("broker.durability", "Durability"),
    ("workload.acks", "acks"),
    ("broker.brokers", "Brokers"),
    ("broker.replicas", "Replicas"),
    ("broker.topic_settings.min.insync.replicas", "min.insync.replicas"),
    ("workload.topics", "Topics"),
    ("workload.partitions", "Partitions of each"),
    ("workload.producers", "Producers of each"),
    ("workload.consumers", "Consumers of each"),
    ("workload.groups", "Consumer groups"),
    ("workload.rate", "Offered records a second"),
    ("workload.record_bytes", "Bytes in a record"),
    ("workload.batch_bytes", "Bytes in a full batch"),
    ("workload.linger", "Linger"),
    ("workload.compression", "Compression"),
    ("workload.duration", "Duration"),
];
const METHOD: &str = "<p>A megabyte is 1,000,000 bytes of values. Acknowledgement latency counts from when a \
    record was due, so a stall is charged for every record that it delays. Publish latency counts from the \
    actual send, as the OpenMessaging Benchmark's does. Small figures give the range over the repeats, and \
    the change from the first result, which exceeds the spread if the two ranges do not overlap.</p>";

pub fn report(all: &[Summary]) -> String {
    let comparison = compare(all);
    let charts = |charts: &[Chart]| page::charts(all.iter().map(Summary::name), charts);
    let section = |title: &str, body: String| match body.is_empty() {
        true => body,
        false => format!("<h2>{title}</h2>{body}\n"),
    };
    let clocks = all.iter().filter_map(|it| {
        let (name, error) = (it.name(), number(it.clock_error_us? / 1e3));
        Some(format!("{name}: the workers' clocks may differ by {error} ms, and end-to-end latency with them."))
    });
    let list = |lines: &[String]| if lines.is_empty() { String::new() } else { page::list(lines) };
    // Some of OpenMessaging's results do not say how large their records were.
    let throughput = if all.iter().all(|it| it.figures.contains_key(FIGURES[0].0)) { 0 } else { 2 };
    let body = [
        section("Cautions", list(&comparison.cautions)),
        format!(
            r#"<div class="charts">{}</div>"#,
            [throughput, 4, 7, 9].map(|it| bars(all, FIGURES[it])).concat()
        ),
        section("Latency against throughput", charts(&sweep_charts(all))),
        section("Latency by percentile", charts(&latency_charts(all, true))),
        section(
            "Over time",
            charts(&[vec![throughput_chart(all)], latency_charts(all, false)].concat()),
        ),
        section(
            "Figures",
            format!("{METHOD}{}{}", figures(all, &comparison), list(&Vec::from_iter(clocks))),
        ),
        section("Settings", settings(all, &comparison)),
    ];
    page::document(&comparison.names.join(" · "), &body.concat())
}

fn bars(all: &[Summary], (path, title, unit, scale): (&str, &str, &str, f64)) -> String {
    let values = Vec::from_iter(all.iter().map(|it| Some(it.figures.get(path)?.median / scale)));
    let Some(most) = values.iter().flatten().copied().reduce(f64::max) else {
        return String::new();
    };
    let bar = |(index, value): (usize, &Option<f64>)| {
        format!(
            r#"<div><span class="value">{}</span>{}<div class="bar" style="width:{:.1}%;background:{}"></div></div>"#,
            value.map_or("not measured".to_owned(), number),
            escape(all[index].name()),
            value.unwrap_or(0.0) / most.max(f64::MIN_POSITIVE) * 100.0,
            page::colour(index)
        )
    };
    let bars: String = values.iter().enumerate().map(bar).collect();
    format!("<figure><figcaption>{title}, {unit}</figcaption>{bars}</figure>")
}

fn chart(title: &str, (x, y): (Axis, Axis), lines: impl Iterator<Item = Vec<(f64, f64)>>) -> Chart {
    let lines = lines.map(|points| Line { points, bars: Vec::new() }).collect();
    Chart { title: title.to_owned(), x, y, lines, guides: Vec::new() }
}

fn sweep_charts(all: &[Summary]) -> [Chart; 2] {
    [("Acknowledgement p99", true), ("End to end p99", false)].map(|(title, is_ack)| {
        let line = |it: &Summary| {
            let points = it.sweep.iter().filter_map(|point| {
                let latency = if is_ack {
                    &point.ack_latency_us
                } else {
                    point.end_to_end_latency_us.as_ref()?
                };
                Some((point.mb_per_s, latency.p99 as f64 / 1e3))
            });
            points.collect()
        };
        let axes = (Axis::new("MB/s reached", Scale::Linear), Axis::new("ms", Scale::Log));
        chart(title, axes, all.iter().map(line))
    })
}

fn throughput_chart(all: &[Summary]) -> Chart {
    let axes = (Axis::new("seconds", Scale::Linear), Axis::new("MB/s", Scale::Linear));
    chart("Throughput", axes, all.iter().map(|it| it.mb_by_second.clone()))
}

fn latency_charts(all: &[Summary], is_by_percentile: bool) -> Vec<Chart> {
    type Choice = fn(&Summary) -> &Curves;
    let kinds: [(&str, Choice); 3] = [
        ("Acknowledgement", |it| &it.ack),
        ("Publish", |it| &it.request),
        ("End to end", |it| &it.end_to_end),
    ];
    let draw = |(title, choose): (&str, Choice)| {
        let (curves, y) = (all.iter().map(choose), Axis::new("ms", Scale::Log));
        match is_by_percentile {
            true => chart(
                title,
                (Axis::new("percentile", Scale::Percentile), y),
                curves.map(|it| it.by_quantile.clone()),
            ),
            false => {
                let axes = (Axis::new("seconds", Scale::Linear), y);
                chart(&format!("{title} p99"), axes, curves.map(|it| it.p99_by_second.clone()))
            }
        }
    };
    kinds.map(draw).into()
}

fn head(all: &[Summary]) -> Vec<String> {
    let names = all.iter().enumerate().map(|(index, it)| page::label(index, it.name()));
    [String::new()].into_iter().chain(names).collect()
}

fn figures(all: &[Summary], comparison: &Comparison) -> String {
    let known =
        FIGURES.iter().filter(|figure| all.iter().any(|it| it.figures.contains_key(figure.0)));
    let rows = known.map(|&(path, title, unit, scale)| {
        let cell = |(index, it): (usize, &Summary)| {
            let Some(Spread { median, min, max, values }) = it.figures.get(path) else {
                return "-".to_owned();
            };
            let mut cell = number(median / scale);
            if values.len() > 1 {
                cell += &format!(
                    "<small>{} to {} in {} runs</small>",
                    number(min / scale),
                    number(max / scale),
                    values.len()
                );
            }
            if let Some(it) =
                comparison.figures.iter().find(|it| it.result == index && it.name == path)
            {
                cell += &format!("<small>{}, {}</small>", it.change(), it.verdict());
            }
            cell
        };
        [format!("{title}<small>{unit}</small>")]
            .into_iter()
            .chain(all.iter().enumerate().map(cell))
            .collect()
    });
    page::table(&head(all), rows)
}

fn settings(all: &[Summary], comparison: &Comparison) -> String {
    let row = |(path, title): (&str, &str)| {
        let cell = |it: &Summary| match (path, it.settings.get(path).and_then(Value::as_str)) {
            ("broker.durability", _)
                if it.settings.get("workload.acks") == Some(&json!(Acks::None)) =>
            {
                "not acknowledged".to_owned()
            }
            ("broker.durability", Some("fsync")) => "synced before each acknowledgement".to_owned(),
            ("broker.durability", Some("relaxed")) => {
                "not synced before acknowledgements".to_owned()
            }
            ("broker.durability", None) => "unknown".to_owned(),
            (_, Some(text)) => escape(text),
            _ => it
                .settings
                .get(path)
                .filter(|it| !it.is_null())
                .map_or("-".to_owned(), |it| escape(&it.to_string())),
        };
        Vec::from_iter([escape(title)].into_iter().chain(all.iter().map(cell)))
    };
    let details = |title: &str, paths: Vec<&String>| {
        let rows = paths.iter().map(|path| row((path, path)));
        match paths.is_empty() {
            true => String::new(),
            false => format!(
                "<details><summary>{title}</summary>{}</details>",
                page::table(&head(all), rows)
            ),
        }
    };
    let same = all.iter().take(1).flat_map(|it| it.settings.keys());
    [
        page::table(&head(all), MAIN_SETTINGS.into_iter().map(row)),
        details("Every setting that differs", comparison.settings.keys().collect()),
        details(
            "Every other setting",
            same.filter(|it| !comparison.settings.contains_key(*it)).collect(),
        ),
    ]
    .concat()
}

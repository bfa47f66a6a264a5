//! A plan as one self-contained HTML page, and as CSV.

use std::collections::BTreeSet;

use super::point::{Point, Shape, Spread};
use super::{ClusterAdvice, Need, Plan};
use crate::bench::page::{self, Axis, Chart, Guide, Line, Scale, escape, list, number};

/// A figure of each point.
pub struct Column {
    pub csv_name: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    pub figure: fn(&Point) -> Option<Spread>,
    need: fn(&Need) -> Option<f64>,
}

const fn column(
    csv_name: &'static str,
    title: &'static str,
    unit: &'static str,
    figure: fn(&Point) -> Option<Spread>,
) -> Column {
    Column { csv_name, title, unit, figure, need: |_| None }
}

fn scaled(spread: Spread, unit: f64) -> Spread {
    Spread { median: spread.median / unit, min: spread.min / unit, max: spread.max / unit }
}

pub const COLUMNS: [Column; 12] = [
    Column {
        need: |need| Some(need.planned_mb_per_s()),
        ..column("mb_per_s", "Throughput", "MB/s", |it| Some(it.mb_per_s))
    },
    Column {
        need: |need| need.p99_ms,
        ..column("need_p99_ms", "p99 at the need", "ms", |it| Some(it.at_need.as_ref()?.ack_p99_ms))
    },
    column("ack_p99_ms", "p99 at full speed", "ms", |it| Some(it.ack_p99_ms)),
    column("batch_kib", "Batch size", "KiB", |it| Some(scaled(it.batch_bytes, 1024.0))),
    column("cpu_seconds_per_gb", "CPU", "s/GB", |it| it.cpu_seconds_per_gb),
    column("peak_memory_mib", "Peak memory", "MiB", |it| {
        Some(scaled(it.peak_memory_bytes?, 1_048_576.0))
    }),
    column("descriptors", "Descriptors", "open", |it| it.descriptors),
    column("syncs_per_s", "Syncs", "per s", |it| it.syncs_per_s),
    column("write_amplification", "Write amplification", "times", |it| it.write_amplification),
    column("restart_seconds", "Crash restart", "s", |it| it.restart_seconds),
    column("consumed_mb_per_s", "With consumers", "MB/s", |it| {
        Some(it.with_consumers.as_ref()?.mb_per_s)
    }),
    column("catch_up_mb_per_s", "Catch-up read", "MB/s", |it| {
        it.with_consumers.as_ref()?.catch_up_mb_per_s
    }),
];

impl Column {
    /// The median, or a dash.
    pub fn cell(&self, point: &Point) -> String {
        (self.figure)(point).map_or_else(|| "-".to_owned(), |spread| number(spread.median))
    }
}

/// Every field is a number or empty, so none needs quoting.
pub fn csv(plan: &Plan) -> String {
    let names = COLUMNS.iter().map(|column| format!(",{0},{0}_min,{0}_max", column.csv_name));
    let mut text =
        format!("partitions,producers,cores,record_bytes{}\n", names.collect::<String>());
    for point in &plan.points {
        let Shape { partitions, producers, cores, record_bytes } = point.shape;
        text += &format!(
            "{partitions},{producers},{},{record_bytes}",
            cores.map(|it| it.to_string()).unwrap_or_default()
        );
        for spread in COLUMNS.iter().map(|column| (column.figure)(point)) {
            text += &spread
                .map_or(",,,".to_owned(), |it| format!(",{},{},{}", it.median, it.min, it.max));
        }
        text.push('\n');
    }
    text
}

impl Shape {
    pub fn series_name(self) -> String {
        let cores =
            self.cores.map(|cores| format!(", {cores} core{}", if cores == 1 { "" } else { "s" }));
        format!(
            "{} B records, {} producers{}",
            self.record_bytes,
            self.producers,
            cores.unwrap_or_default()
        )
    }
}

fn verdict(plan: &Plan) -> String {
    let Some(advice) = &plan.advice else {
        let best =
            plan.points.iter().max_by(|a, b| a.mb_per_s.median.total_cmp(&b.mb_per_s.median));
        let line = best.map_or("No point was finished.".to_owned(), |best| {
            format!(
                "The highest throughput was {} MB/s, at a partition count of {}.",
                number(best.mb_per_s.median),
                best.shape.partitions
            )
        });
        return format!(
            r#"<section class="verdict"><h2>{line}</h2><p>Add <code>--need</code> for a recommendation.</p></section>"#
        );
    };
    let check = advice
        .check_command
        .iter()
        .map(|command| format!("<p>To check it:</p><pre>{}</pre>", escape(command)));
    let class = if advice.partitions.is_some() { "verdict" } else { "verdict unmet" };
    let (answer, reasons) = (escape(&advice.verdict[0]), list(&advice.verdict[1..]));
    format!(
        r#"<section class="{class}"><h2>{answer}</h2>{reasons}{}</section>"#,
        check.collect::<String>()
    )
}

fn cluster(advice: &ClusterAdvice) -> String {
    let head = ["Figure", "Value", "Basis", "How"].map(str::to_owned);
    let rows = advice.figures.iter().map(|it| {
        let value = format!("{}<small>{}</small>", number(it.value), it.unit);
        vec![it.name.to_owned(), value, it.basis.name().to_owned(), escape(&it.formula)]
    });
    format!(
        r#"<section class="verdict{}"><h2>{}</h2>{}</section><h2>How that is worked out</h2>{}<h2>On the brokers that were measured</h2>"#,
        if advice.cautions.is_empty() { "" } else { " unmet" },
        escape(&advice.verdict[0]),
        list(&advice.verdict[1..]),
        page::table(&head, rows)
    )
}

fn charts(plan: &Plan, series: &[&[Point]]) -> String {
    let chart = |column: &Column| {
        let line = |points: &&[Point]| {
            let spreads = points
                .iter()
                .filter_map(|it| Some((f64::from(it.shape.partitions), (column.figure)(it)?)));
            let (points, bars) =
                spreads.map(|(x, it)| ((x, it.median), (x, it.min, it.max))).unzip();
            Line { points, bars }
        };
        let need = plan.need.as_ref().and_then(column.need).map(|level| Guide::AtY("need", level));
        let recommended = plan.advice.as_ref().and_then(|advice| advice.partitions);
        Chart {
            title: column.title.to_owned(),
            x: Axis::new("partitions", Scale::Log),
            y: Axis::new(column.unit, Scale::Linear),
            lines: series.iter().map(line).collect(),
            guides: need
                .into_iter()
                .chain(recommended.map(|it| Guide::AtX("recommended", it.into())))
                .collect(),
        }
    };
    let names = Vec::from_iter(series.iter().map(|points| points[0].shape.series_name()));
    page::charts(names.iter().map(String::as_str), &COLUMNS.each_ref().map(chart))
}

fn table(points: &[Point]) -> String {
    let titles =
        COLUMNS.iter().map(|column| format!("{}<small>{}</small>", column.title, column.unit));
    let head = Vec::from_iter(["Partitions".to_owned()].into_iter().chain(titles));
    let rows = points.iter().map(|point| {
        let cells = COLUMNS.iter().map(|column| {
            let spread = (column.figure)(point)
                .map(|it| format!("<small>{}&ndash;{}</small>", number(it.min), number(it.max)));
            format!("{}{}", column.cell(point), spread.unwrap_or_default())
        });
        [point.shape.partitions.to_string()].into_iter().chain(cells).collect()
    });
    format!("<h3>{}</h3>{}", points[0].shape.series_name(), page::table(&head, rows))
}

pub fn html(plan: &Plan) -> String {
    let series: Vec<_> = plan.points.chunk_by(|a, b| a.shape.is_in_series_of(b.shape)).collect();
    let cautions = plan.points.iter().flat_map(|point| {
        point.cautions.iter().map(|it| format!("At {}: {it}", point.shape.partitions))
    });
    let cautions: BTreeSet<_> = cautions.collect();
    let (machine, repeats) = (&plan.machine, plan.points.first().map_or(0, |point| point.repeats));
    let method = format!(
        "corelog {} on {}, {} CPUs, Linux {}. Each point is the median of {repeats} runs of {}, with the lowest and the highest. A megabyte is 1,000,000 bytes of values.",
        plan.version,
        machine.cpu_model,
        machine.cpus,
        machine.kernel,
        humantime::format_duration(plan.workload.duration.unwrap_or_default()),
    );
    let body = [
        plan.advice.iter().flat_map(|advice| &advice.cluster).map(cluster).collect(),
        verdict(plan),
        format!("<h2>Measurements</h2><p>{}</p>", escape(&method)),
        charts(plan, &series),
        series.iter().copied().map(table).collect(),
        if cautions.is_empty() {
            String::new()
        } else {
            format!("<h2>Cautions</h2>{}", list(&cautions))
        },
    ];
    page::document(
        if plan.complete { "Capacity plan" } else { "Capacity plan (cut short)" },
        &body.join("\n"),
    )
}

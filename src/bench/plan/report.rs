//! A plan as one self-contained HTML page, and as CSV.

use std::collections::BTreeSet;

use plotters::style::RGBColor;

use super::chart::{COLOURS, Chart};
use super::point::{Point, Shape, Spread};
use super::verdict::number;
use super::{Need, Plan};

const STYLE: &str = include_str!("report.css");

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

pub const COLUMNS: [Column; 10] = [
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

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn list<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    format!(
        "<ul>{}</ul>",
        items.into_iter().map(|item| format!("<li>{}</li>", escape(item))).collect::<String>()
    )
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

fn charts(plan: &Plan, series: &[&[Point]]) -> String {
    let figures = COLUMNS.iter().filter_map(|column| {
        let line = |points: &&[Point]| {
            points
                .iter()
                .filter_map(|it| Some((it.shape.partitions, (column.figure)(it)?)))
                .collect()
        };
        let chart = Chart {
            unit: column.unit,
            series: series.iter().map(line).collect(),
            need: plan.need.as_ref().and_then(column.need),
            recommended: plan.advice.as_ref().and_then(|advice| advice.partitions),
        };
        Some(format!("<figure><figcaption>{}</figcaption>{}</figure>", column.title, chart.svg()?))
    });
    let names = series.iter().zip(COLOURS.iter().cycle());
    let legend = names.map(|(points, RGBColor(red, green, blue))| {
        format!(
            r#"<span style="color:rgb({red},{green},{blue})">&#9679; {}</span>"#,
            points[0].shape.series_name()
        )
    });
    format!(
        r#"<p class="legend">{}</p><div class="charts">{}</div>"#,
        legend.collect::<String>(),
        figures.collect::<String>()
    )
}

fn table(points: &[Point]) -> String {
    let head = COLUMNS
        .iter()
        .map(|column| format!("<th>{}<small>{}</small></th>", column.title, column.unit));
    let rows = points.iter().map(|point| {
        let cells = COLUMNS.iter().map(|column| {
            let spread = (column.figure)(point)
                .map(|it| format!("<small>{}&ndash;{}</small>", number(it.min), number(it.max)));
            format!("<td>{}{}</td>", column.cell(point), spread.unwrap_or_default())
        });
        format!("<tr><th>{}</th>{}</tr>", point.shape.partitions, cells.collect::<String>())
    });
    let (name, head) = (points[0].shape.series_name(), head.collect::<String>());
    format!(
        "<table><caption>{name}</caption><tr><th>Partitions</th>{head}</tr>{}</table>",
        rows.collect::<String>()
    )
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
    [
        format!(r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>corelog capacity plan</title><style>{STYLE}</style>"#),
        format!("<h1>Capacity plan{}</h1>", if plan.complete { "" } else { " (cut short)" }),
        verdict(plan),
        format!("<h2>Measurements</h2><p>{}</p>", escape(&method)),
        charts(plan, &series),
        series.iter().copied().map(table).collect(),
        if cautions.is_empty() { String::new() } else { format!("<h2>Cautions</h2>{}", list(&cautions)) },
        "</html>\n".to_owned(),
    ]
    .join("\n")
}

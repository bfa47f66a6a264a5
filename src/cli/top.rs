//! `corelog top`.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ureq::http::StatusCode;

use super::credentials::Credentials;
use super::table::{self, Align};
use crate::client::http_get;
use crate::config::{Address, parse_duration};
use crate::io::system;
use crate::io::tls::Profile;
use crate::server::metrics::TOP_INTERVAL_MS;
use crate::server::metrics::activity::{Activity, Latency, Rates};

const NAME_CHARACTERS_MAX: usize = 30;

/// The arguments of `corelog top`.
#[derive(clap::Args)]
pub struct Arguments {
    /// The address that the broker was given with --metrics
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Address,
    /// The time that each screen covers, from 100ms to 10s
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Stop after this many screens [default: run until Ctrl-C]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Print a line of JSON for each interval
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text)?;
    let allowed = TOP_INTERVAL_MS.contains(&interval.as_millis());
    if allowed { Ok(interval) } else { Err("expected a time from 100ms to 10s".to_owned()) }
}

pub fn run(
    Arguments { metrics, interval, count, json, credentials }: Arguments,
) -> anyhow::Result<()> {
    let tls = credentials.tls_profile()?;
    let live = io::stdout().is_terminal() && !json && count.is_none();
    for screen in 0..count.unwrap_or(u64::MAX) {
        let size = system::terminal_size().filter(|_| live);
        let text = match fetch(&metrics, tls.as_ref(), interval) {
            Ok(activity) if json => serde_json::to_string(&activity)? + "\n",
            Ok(activity) => draw(&activity, size),
            // Somebody who is watching wants to see the broker come back.
            Err(error) if live && screen > 0 => {
                std::thread::sleep(interval);
                format!("{error:#}\n")
            }
            Err(error) => return Err(error),
        };
        // Drawn over the last screen, because clearing it first would flicker.
        let text =
            if live { format!("\x1b[H{}\x1b[J", text.replace('\n', "\x1b[K\n")) } else { text };
        let mut stdout = io::stdout();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(())
}

fn fetch(address: &Address, tls: Option<&Profile>, interval: Duration) -> anyhow::Result<Activity> {
    const REMEDY: &str = "give the address that `corelog serve` was given with --metrics, and --tls only if it has metrics.ssl.enable";
    let reply = match http_get(address, tls, &format!("/top?interval_ms={}", interval.as_millis()))
    {
        Err(error) if is_not_http(&error) => bail!("{address} does not speak HTTP; {REMEDY}"),
        reply => reply
            .map_err(ureq::Error::into_io)
            .with_context(|| format!("no answer from {address} ({REMEDY})"))?,
    };
    let (status, body) = (reply.status(), reply.body());
    ensure!(status != StatusCode::SERVICE_UNAVAILABLE, "{address}: {}", name(body.trim()));
    serde_json::from_str(body).ok().with_context(|| format!("{address} is not corelog; {REMEDY}"))
}

/// A Kafka port hangs up without a word.
fn is_not_http(error: &ureq::Error) -> bool {
    match error {
        ureq::Error::Io(error) => error.kind() == io::ErrorKind::UnexpectedEof,
        other => matches!(other, ureq::Error::Protocol(_)),
    }
}

/// A heading and then rows. The first column is set to the left and the rest to the right.
type Table = Vec<Vec<String>>;

fn table<T>(heading: &str, items: &[T], row: impl Fn(&T) -> Vec<String>) -> Table {
    let heading = heading.split('|').map(str::to_owned).collect();
    std::iter::once(heading).chain(items.iter().map(row)).collect()
}

/// `size` is the terminal's columns and lines.
fn draw(activity: &Activity, size: Option<(usize, usize)>) -> String {
    let Activity { node_id, total, .. } = activity;
    let mut lines = vec![format!(
        "corelog node {node_id}: in {}/s, {} records/s; out {}/s; {} retained",
        bytes(total.appended_bytes_per_s),
        count(total.appended_records_per_s),
        bytes(total.fetched_bytes_per_s),
        bytes(total.size_bytes as f64),
    )];
    let unavailable: u64 = activity.cores.iter().map(|core| core.unavailable_partitions).sum();
    lines.extend((unavailable > 0).then(|| format!("{unavailable} PARTITIONS ARE OUT OF SERVICE")));
    let mut tables: Vec<_> = machine(activity).into_iter().chain(traffic(activity)).collect();
    tables.retain(|table| table.len() > 1);
    let (columns, height) = size.unwrap_or((usize::MAX, usize::MAX));
    while lines.len() + tables.iter().map(|table| table.len() + 1).sum::<usize>() >= height {
        let longest = tables.iter_mut().rev().max_by_key(|table| table.len());
        let Some(longest) = longest.filter(|table| table.len() > 2) else { break };
        longest.pop();
    }
    for table in &tables {
        lines.push(String::new());
        lines.extend(table::lines(table, Align::Right));
    }
    lines.truncate(height.saturating_sub(1));
    let fit = |line: &String| line.chars().take(columns.saturating_sub(1)).collect::<String>();
    lines.iter().map(|line| fit(line) + "\n").collect::<String>() + size.map_or("\n", |_| "")
}

fn machine(Activity { cores, drives, apis, .. }: &Activity) -> [Table; 3] {
    let heading = "CORE|LOAD|CONNS|PARTS|MSGS/S|COMMITS/S|COMMIT|SYNC AVG|SYNC P99";
    let cores = table(heading, cores, |core| {
        let cells = [
            core.core.to_string(),
            format!("{:.0}%", core.load * 100.0),
            core.connections.to_string(),
            core.partitions.to_string(),
            count(core.messages_per_s),
            count(core.commits_per_s),
            or_dash(core.commit_bytes_mean.map(bytes)),
        ];
        cells.into_iter().chain(latency(&core.commit_latency_us)).collect()
    });
    let drives = table("DRIVE|STATE|FREE|WRITTEN/S|AMPLIFICATION", drives, |drive| {
        let state = if drive.full { "FULL" } else { "ok" };
        vec![
            name(&drive.drive),
            if drive.online { state } else { "OFFLINE" }.to_owned(),
            or_dash(drive.free_bytes.map(|free| bytes(free as f64))),
            bytes(drive.written_bytes_per_s),
            or_dash(drive.write_amplification.map(|ratio| format!("{ratio:.2}"))),
        ]
    });
    let apis = table("API|REQUESTS/S|ERRORS/S|AVG|P99", apis, |api| {
        let cells = [name(&api.api), count(api.requests_per_s), count(api.errors_per_s)];
        cells.into_iter().chain(latency(&api.latency_us)).collect()
    });
    [cores, drives, apis]
}

fn traffic(Activity { topics, partitions, groups, .. }: &Activity) -> [Table; 3] {
    let rates = |rates: &Rates| {
        let records = count(rates.appended_records_per_s);
        [bytes(rates.appended_bytes_per_s), records, bytes(rates.fetched_bytes_per_s)]
    };
    let topics = table("TOPIC|IN/S|RECORDS/S|OUT/S|PARTS|SIZE", topics, |topic| {
        let rest = [topic.partitions.to_string(), bytes(topic.rates.size_bytes as f64)];
        [&[name(&topic.topic)][..], &rates(&topic.rates), &rest].concat()
    });
    let partitions = table("PARTITION|IN/S|RECORDS/S|OUT/S|CORE|DRIVE", partitions, |each| {
        let partition = name(&format!("{}-{}", each.topic, each.partition));
        [&[partition][..], &rates(&each.rates), &[each.core.to_string(), name(&each.drive)]]
            .concat()
    });
    let groups =
        table("GROUP|TOPIC|LAG|BEHIND|MARGIN|EXPIRED", groups, |group| {
            vec![
                name(&group.group),
                name(&group.topic),
                or_dash(group.lag_records.map(|it| {
                    count(it as f64) + if group.unknown_partitions > 0 { "+" } else { "" }
                })),
                or_dash(group.lag_s.map(time)),
                or_dash(group.retention_margin_s.map(time)),
                count(group.expired_records as f64),
            ]
        });
    [topics, partitions, groups]
}

/// Clients choose these, so nothing in them may reach the terminal as a control. A long one keeps
/// both its ends.
fn name(text: &str) -> String {
    let safe = text.chars().map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c });
    let mut characters: Vec<_> = safe.collect();
    if characters.len() > NAME_CHARACTERS_MAX {
        let kept = NAME_CHARACTERS_MAX / 2;
        characters.splice(kept - 1..characters.len() - kept, ['…']);
    }
    characters.into_iter().collect()
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}

fn latency(micros: &Option<Latency>) -> [String; 2] {
    let show = |pick: fn(&Latency) -> f64| or_dash(micros.as_ref().map(|us| time(pick(us) / 1e6)));
    [show(|micros| micros.mean), show(|micros| micros.p99)]
}

/// The value in the largest of `units` that it fills, or else in the first.
fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let index = units.iter().rposition(|(size, _)| value >= *size).unwrap_or(0);
    let (value, unit) = (value / units[index].0, units[index].1);
    let decimals = usize::from(value < 99.95 && (index > 0 || (value > 0.0 && value < 1.0)));
    format!("{value:.decimals$}{unit}")
}

fn count(value: f64) -> String {
    scaled(value, &[(1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G")])
}

fn bytes(value: f64) -> String {
    scaled(value, &[(1.0, " B"), (1e3, " kB"), (1e6, " MB"), (1e9, " GB"), (1e12, " TB")])
}

fn time(seconds: f64) -> String {
    let units = [
        (1e-6, " µs"),
        (1e-3, " ms"),
        (1.0, " s"),
        (60.0, " min"),
        (3600.0, " h"),
        (86400.0, " d"),
    ];
    if seconds == 0.0 { "0".to_owned() } else { scaled(seconds, &units) }
}

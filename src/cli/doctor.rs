//! `corelog doctor`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

use super::credentials::Credentials;
use crate::bench::doctor::{self, Bounds, Finding, Report, Status};
use crate::config::{Address, Settings, parse_duration, parse_size};

/// The arguments of `corelog doctor`.
#[derive(clap::Args)]
pub struct Arguments {
    /// A directory to check; repeat it for each drive [default: ./corelog-data, unless --bootstrap
    /// is given]
    #[arg(long = "data-dir", value_name = "DIR")]
    data_dirs: Vec<PathBuf>,
    /// Check that this broker, and every address that it advertises, can be reached, and that no partition is offline
    #[arg(
        short,
        long,
        value_name = "HOST:PORT",
        value_delimiter = ',',
        alias = "bootstrap-server"
    )]
    bootstrap: Vec<Address>,
    /// How long each of a drive's three measurements takes; 0s skips them
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration)]
    duration: Duration,
    /// The most disk space to use, and never more than a quarter of what is free
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    max_size: u64,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    credentials: Credentials,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { mut data_dirs, bootstrap, duration, max_size, json, credentials } = arguments;
    ensure!(max_size >= 4 << 20, "--max-size must be 4MiB or more");
    let bootstrap = credentials.bootstrap(&bootstrap)?;
    if data_dirs.is_empty() && bootstrap.is_empty() {
        data_dirs = Settings::default().data_dirs;
    }
    let bounds = (!duration.is_zero()).then_some(Bounds { duration, max_bytes: max_size });
    if bounds.is_some() && !data_dirs.is_empty() && io::stderr().is_terminal() {
        eprintln!("Measuring for {:.0} s a drive...", 3.0 * duration.as_secs_f64());
    }
    let report = doctor::examine(&data_dirs, bounds, &bootstrap, &credentials.load()?);
    let text = if json { serde_json::to_string_pretty(&report)? } else { describe(&report) };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written?,
    }
    ensure!(report.count(Status::Problem) == 0, "there are problems; each is given with a remedy");
    Ok(())
}

fn describe(report: &Report) -> String {
    let mut lines = Vec::new();
    let mut section = |title: &str, findings: &[Finding]| {
        if !findings.is_empty() {
            lines.push(title.to_owned());
            lines.extend(findings.iter().flat_map(describe_finding));
            lines.push(String::new());
        }
    };
    section("Machine", &report.machine);
    for drive in &report.drives {
        section(&format!("Drive of {}", drive.path), &drive.findings);
    }
    section("Network", &report.network);
    section("Partitions", &report.partitions);
    let (problems, warnings) = (report.count(Status::Problem), report.count(Status::Warning));
    lines.push(format!("Problems: {problems}. Warnings: {warnings}."));
    // Some of the text is a remote broker's.
    let lines: Vec<_> = lines.iter().map(|line| line.replace(char::is_control, "?")).collect();
    lines.join("\n")
}

fn describe_finding(Finding { check, status, detail, remedy }: &Finding) -> Vec<String> {
    let status = match status {
        Status::Ok => "ok",
        Status::Unknown => "unknown",
        Status::Warning => "WARNING",
        Status::Problem => "PROBLEM",
    };
    let remedy = remedy.iter().map(|remedy| format!("  {:8} {:12} {remedy}", "", "remedy:"));
    std::iter::once(format!("  {status:8} {check:12} {detail}")).chain(remedy).collect()
}

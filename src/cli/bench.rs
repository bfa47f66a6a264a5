//! `corelog bench`, with its `compare` and `merge`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};

use super::bench_flags::{BrokerFlags, LoadFlags, interrupt_on_signal, parse_time};
use super::bench_report::{show_progress, write_comparison, write_summary};
use super::output::warn;
use super::{bench_worker, destination, progress};
use crate::bench::doctor::{Bounds, Ceilings, measure_ceilings};
use crate::bench::page::Figure;
use crate::bench::{self, DriverFile, Flag, FlagKind, Outcome, Summary, Workload, WorkloadFile};
use crate::client::Interrupt;
use crate::io::text;

const RESULT_BYTES_MAX: u64 = 1 << 30;

/// The arguments of `corelog bench`.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    runs: RunFlags,
    #[command(flatten)]
    broker: BrokerFlags,
    #[command(flatten)]
    load: LoadFlags,
}

#[derive(clap::Args)]
struct RunFlags {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// What to call the run in comparisons and pages [default: its file's name]
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Also write the result as one HTML page with charts
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Run this many times; print the middle run and the spread
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
    /// Search for the highest rate, up to --rate if given, whose ack p99 is within this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "repeat")]
    search_p99: Option<Duration>,
    /// Run at each of these records a second, and give p99 against throughput [default: each tenth
    /// of --rate, or of full speed]
    #[arg(long, value_name = "LIST", num_args = 0..=1, value_delimiter = ',', conflicts_with_all = ["repeat", "search_p99"])]
    sweep_rate: Option<Vec<f64>>,
    /// First measure the drive that holds DIR, and give throughput as a share of its ceiling
    #[arg(long, value_name = "DIR")]
    ceiling: Option<PathBuf>,
    /// Take the load from an OpenMessaging Benchmark workload file; flags override it
    #[arg(long, value_name = "FILE")]
    workload: Option<PathBuf>,
    /// Take the replicas and the properties of the topic and clients from such a driver file
    #[arg(long, value_name = "FILE")]
    driver: Option<PathBuf>,
    /// Also write the result as the OpenMessaging Benchmark does
    #[arg(long, value_name = "FILE")]
    openmessaging_result: Option<PathBuf>,
    /// Also write each second's latencies as an HDR histogram log
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say whether results differ from the first by more than their spread, and which settings differ
    Compare {
        /// Results saved from --json, or by the OpenMessaging Benchmark
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Also write them as one HTML page with charts
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
        /// Print the comparison as JSON
        #[arg(long)]
        json: bool,
    },
    /// Add up the results of generators that ran at the same time
    Merge {
        /// Results saved from --json
        #[arg(value_name = "FILE", num_args = 2.., required = true)]
        files: Vec<PathBuf>,
        /// Print the sum as JSON
        #[arg(long)]
        json: bool,
    },
    /// Make load on this machine for a run that names it in --workers
    Worker(Box<bench_worker::Arguments>),
    /// Draw the charts that the JSON on standard input describes, as SVG
    #[command(hide = true)]
    Chart,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    match arguments.command {
        None => measure(&arguments.runs, &arguments.broker, arguments.load),
        Some(Command::Worker(arguments)) => bench_worker::run(*arguments),
        Some(Command::Chart) => {
            let figure: Figure = serde_json::from_reader(io::stdin().lock())?;
            Ok(io::stdout().write_all(figure.svg().as_bytes())?)
        }
        Some(Command::Compare { files, report, json }) => {
            ensure!(
                files.len() > 1 || report.is_some(),
                "name two results or more, or give --report"
            );
            destination::check(&report, &Vec::from_iter(&files))?;
            let all = Summary::read_all(&files)?;
            if let Some(path) = report {
                destination::write(&path, bench::report(&all))?;
            }
            let comparison = bench::compare(&all);
            match json {
                true => print_json(&comparison),
                false => Ok(write_comparison(&mut io::stdout(), &comparison)?),
            }
        }
        Some(Command::Merge { files, json }) => {
            let results: anyhow::Result<Vec<_>> =
                files.iter().map(|file| read_result(file)).collect();
            print_outcome(&bench::merge(&results?)?, json)
        }
    }
}

fn measure(flags: &RunFlags, broker: &BrokerFlags, load: LoadFlags) -> anyhow::Result<()> {
    let cancel = interrupt_on_signal();
    let file = flags.workload.as_deref().map(WorkloadFile::read).transpose()?;
    file.iter()
        .flat_map(|file| &file.warnings)
        .for_each(|it| warn(&format!("the workload file's {it}")));
    let base = file.as_ref().map(|file| file.workload.clone()).unwrap_or_default();
    let driver =
        flags.driver.as_deref().map(|path| DriverFile::read(path, base.clone())).transpose()?;
    driver
        .iter()
        .flat_map(|file| &file.warnings)
        .for_each(|it| warn(&format!("the driver file's {it}")));
    let base = driver.map_or(base, |driver| driver.workload);
    let is_idempotent = base.idempotent;
    let workload = load.apply(base);
    if is_idempotent && !workload.idempotent {
        warn(
            "the driver file's idempotence is off, since it needs acks=all and at most 5 requests in flight",
        );
    }
    workload.validate()?;
    let outputs = [&flags.hdr_log, &flags.openmessaging_result, &flags.report];
    let inputs = Vec::from_iter([&flags.workload, &flags.driver].into_iter().flatten());
    destination::check(outputs.into_iter().flatten(), &inputs)?;
    let ceiling = flags.ceiling.as_deref().map(measure_drive).transpose()?;
    let once = |workload: &Workload| run_once(broker, workload, &cancel);
    let has_rate =
        workload.mode.produces() || (flags.search_p99.is_none() && flags.sweep_rate.is_none());
    ensure!(has_rate, "--search-p99 and --sweep-rate need a --mode with producers");
    let mut outcome = match (flags.search_p99, &flags.sweep_rate) {
        (Some(p99), _) => bench::search(&workload, p99, once)?,
        (_, Some(rates)) => bench::sweep(&workload, rates, once)?,
        _ => repeat(flags.repeat, || once(&workload), &cancel)?,
    };
    outcome.name = flags.name.clone();
    ceiling.into_iter().for_each(|ceiling| outcome.set_ceiling(ceiling));
    if let Some(path) = &flags.report {
        destination::write(path, bench::report(&[Summary::of(&outcome)?]))?;
    }
    if let Some(path) = &flags.hdr_log {
        destination::write(path, bench::hdr_log(&outcome)?)?;
    }
    if let Some(path) = &flags.openmessaging_result {
        let name = file.as_ref().map_or("corelog bench", |file| &file.name);
        let result = bench::openmessaging_result(&outcome, name)?;
        destination::write(path, format!("{result:#}\n"))?;
    }
    print_outcome(&outcome, flags.json)?;
    Ok(cancel.check()?)
}

/// Each run has a temporary broker of its own, so that none inherits another's debts.
fn run_once(
    broker: &BrokerFlags,
    workload: &Workload,
    cancel: &Interrupt,
) -> anyhow::Result<Outcome> {
    let (target, _scratch) =
        broker.start(None, workload.replication_factor.unwrap_or(1).max(1) as usize)?;
    let outcome = bench::run(&target, workload, &mut show_progress, cancel);
    progress::clear();
    outcome
}

/// A run that fails its check is the result. One that is interrupted counts only if it is the first.
fn repeat(
    count: u32,
    once: impl Fn() -> anyhow::Result<Outcome>,
    cancel: &Interrupt,
) -> anyhow::Result<Outcome> {
    let mut runs = Vec::new();
    while runs.len() < count as usize {
        match once() {
            _ if cancel.check().is_err() && !runs.is_empty() => break,
            Ok(outcome) if outcome.ends_a_series() => return Ok(outcome),
            outcome => runs.push(outcome?),
        }
    }
    let finished = runs.len();
    let mut outcome = bench::median_run(runs).context("there was no run")?;
    if finished < count as usize {
        let message = format!("interrupted after {finished} of {count} runs");
        outcome.raise(Flag { kind: FlagKind::Interrupted, message });
    }
    Ok(outcome)
}

fn measure_drive(directory: &Path) -> anyhow::Result<Ceilings> {
    let bounds = Bounds { duration: Duration::from_secs(2), max_bytes: 1 << 30 };
    measure_ceilings(directory, bounds)
        .with_context(|| format!("cannot measure the drive that holds {}", directory.display()))
}

fn read_result(path: &Path) -> anyhow::Result<Outcome> {
    let text = text::read(path, RESULT_BYTES_MAX);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_str(&text)
        .with_context(|| format!("{} is not the output of `corelog bench --json`", path.display()))
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

fn print_outcome(outcome: &Outcome, json: bool) -> anyhow::Result<()> {
    match json {
        true => print_json(outcome)?,
        false => write_summary(&mut io::stdout(), outcome)?,
    }
    ensure!(outcome.is_clean(), "records were lost, duplicated or reordered");
    Ok(())
}

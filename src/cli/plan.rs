//! `corelog plan`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

use super::bench_flags::{BrokerFlags, interrupt_on_signal, parse_pair, parse_time};
use super::destination;
use super::output::Output;
use super::progress;
use crate::bench::page::number;
use crate::bench::plan::{self, COLUMNS, KeyShares, Need, Plan, Step, Sweep, Topology};
use crate::bench::{Acks, Codec, Keys, MB, Progress, Workload};
use crate::client::Interrupt;
use crate::config::parse_size;

/// The arguments of `corelog plan`.
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("question").multiple(true)))]
pub struct Arguments {
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// Write the plan as one HTML page with charts
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the points as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Measure nothing, and answer from the sweep that --json has saved in this file
    #[arg(long, value_name = "FILE", group = "question", conflicts_with_all = ["SweepFlags", "bootstrap", "data_dir", "workers"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    sweep: SweepFlags,
    #[command(flatten)]
    need: NeedFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    broker: BrokerFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sweep")]
struct SweepFlags {
    /// The partition counts to measure
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "1,64,1000,10000")]
    partitions: Vec<u32>,
    /// Producer counts; a need is answered for the first of this list and of the next two
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "4")]
    producers: Vec<u32>,
    /// Core counts of the temporary broker [default: one for each of its CPUs]
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "bootstrap")]
    cores: Vec<usize>,
    /// Sizes of values
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_size, default_value = "1KiB")]
    record_size: Vec<u64>,
    /// How long each run is measured
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "10s")]
    duration: Duration,
    /// How long each run goes before that
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "1s")]
    warmup: Duration,
    /// Runs of each point
    #[arg(long, value_name = "N", default_value = "3", value_parser = clap::value_parser!(u16).range(1..))]
    repeat: u16,
    /// The values in a full batch
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "64KiB")]
    batch_size: u64,
    /// At the need's rate, how long a record waits for its request to fill
    #[arg(long, value_name = "TIME", value_parser = parse_time, default_value = "1ms")]
    linger: Duration,
    /// Whose word acknowledges a record
    #[arg(long, allow_negative_numbers = true, default_value = "all")]
    acks: Acks,
    /// The codec of each batch
    #[arg(long, value_name = "CODEC", default_value = "none")]
    compression: Codec,
    /// The share of each value that is zeros, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value = "0")]
    compressibility: f64,
    /// How keys are drawn
    #[arg(long, default_value = "uniform")]
    keys: Keys,
    /// How many keys there are
    #[arg(long, value_name = "N", default_value = "1000000")]
    key_count: u32,
    /// The skew of Zipf keys
    #[arg(long, value_name = "S", default_value = "1")]
    zipf_exponent: f64,
    /// A setting of each topic; repeat it for more
    #[arg(long = "topic-set", value_name = "KEY=VALUE", value_parser = parse_pair)]
    topic_settings: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Need")]
struct NeedFlags {
    /// Today's rate of values, such as 200MB/s
    #[arg(long, value_name = "RATE", value_parser = parse_rate, group = "question")]
    need: Option<f64>,
    /// The highest acceptable p99 of acknowledgements, such as 10ms
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "question")]
    p99: Option<Duration>,
    /// How long records are kept, such as 7d
    #[arg(long, value_name = "TIME", value_parser = parse_time, requires = "question")]
    retention: Option<Duration>,
    /// The growth to plan for, such as 3x or 50%
    #[arg(long, value_parser = parse_growth, requires = "question")]
    growth: Option<f64>,
    /// Members of the group that reads the topic [default: one for each partition]
    #[arg(long, value_name = "N", requires = "question", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    consumers: Option<u32>,
    /// What one consumer can process, such as 20MB/s
    #[arg(long, value_name = "RATE", value_parser = parse_rate, requires = "question")]
    consumer_rate: Option<f64>,
    /// A sample of real keys, one a line, each as often as it occurs
    #[arg(long, value_name = "FILE", requires = "question")]
    key_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
struct ClusterFlags {
    /// Replicas of each partition [default: the measured broker's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// How many groups each read everything [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1000))]
    subscriptions: Option<u32>,
    /// The nodes that may be down at once [default: 1, with replicas]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=100))]
    failures: Option<u32>,
    /// With tiered storage, how long records stay on the drives, such as 6h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    local_retention: Option<Duration>,
    /// The size of one drive [default: 7.68TB]
    #[arg(long, value_name = "SIZE", value_parser = parse_drive_size)]
    drive_size: Option<u64>,
    /// The most drives that one node can have [default: 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_drives: Option<u32>,
    /// The most cores that one node can have [default: 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_cores: Option<u32>,
    /// The speed of each node's network, such as 10Gbit/s or 1250MB/s [default: 25Gbit/s]
    #[arg(long, value_name = "RATE", value_parser = parse_network)]
    network: Option<f64>,
}

impl ClusterFlags {
    fn apply(&self, base: Topology) -> Topology {
        Topology {
            replication_factor: self
                .replication_factor
                .map(|it| it as u32)
                .or(base.replication_factor),
            subscriptions: self.subscriptions.unwrap_or(base.subscriptions),
            failures: self.failures.or(base.failures),
            local_retention: self
                .local_retention
                .or(base.local_retention)
                .filter(|it| !it.is_zero()),
            drive_bytes: self.drive_size.unwrap_or(base.drive_bytes),
            drives_per_node_max: self.max_drives.unwrap_or(base.drives_per_node_max),
            cores_per_node_max: self.max_cores.unwrap_or(base.cores_per_node_max),
            network_mb_per_s: self.network.unwrap_or(base.network_mb_per_s),
        }
    }
}

fn parse_drive_size(text: &str) -> Result<u64, String> {
    let bytes = Some(parse_size(text)?).filter(|&bytes| bytes >= 1_000_000_000);
    bytes.ok_or_else(|| "expected 1GB or more, with its unit, such as 7.68TB".to_owned())
}

/// Gives megabytes a second.
fn parse_network(text: &str) -> Result<f64, String> {
    let text = text.trim();
    match ["bit/s", "b/s", "bps", "bit", "bE"].iter().find_map(|unit| text.strip_suffix(unit)) {
        Some(bits) => parse_rate(&format!("{bits}B/s")).map(|megabits| megabits / 8.0),
        None => parse_rate(text),
    }
    .map_err(|_| "expected bits or bytes a second, such as 10Gbit/s or 1250MB/s".to_owned())
}

/// Gives megabytes a second.
fn parse_rate(text: &str) -> Result<f64, String> {
    let size = text.trim().strip_suffix("/s").filter(|size| size.ends_with('B'));
    let bytes = parse_size(size.ok_or("expected bytes a second, such as 200MB/s")?)?;
    if bytes == 0 { Err("it must be above zero".to_owned()) } else { Ok(bytes as f64 / MB) }
}

fn parse_growth(text: &str) -> Result<f64, String> {
    let times = text.trim().strip_suffix('x').and_then(|times| times.parse().ok());
    let percent = || Some(1.0 + text.trim().strip_suffix('%')?.parse::<f64>().ok()? / 100.0);
    let growth = times.or_else(percent).filter(|growth| (1.0..=1e6).contains(growth));
    growth.ok_or_else(|| {
        "expected a multiple of 1x or more, or a percentage, such as 3x or 50%".to_owned()
    })
}

impl NeedFlags {
    /// What the flags leave out stays as in the `saved` need.
    fn need(&self, saved: Option<&Need>, topology: Topology) -> Option<Need> {
        Some(Need {
            mb_per_s: self.need.or(saved.map(|it| it.mb_per_s))?,
            growth: self.growth.or(saved.map(|it| it.growth)).unwrap_or(1.0),
            p99_ms: self.p99.map(|p99| p99.as_secs_f64() * 1e3).or(saved.and_then(|it| it.p99_ms)),
            retention: self
                .retention
                .or(saved.and_then(|it| it.retention))
                .filter(|it| !it.is_zero()),
            consumers: self.consumers.or(saved.and_then(|it| it.consumers)),
            consumer_mb_per_s: self.consumer_rate.or(saved.and_then(|it| it.consumer_mb_per_s)),
            topology,
        })
    }
}

impl SweepFlags {
    fn sweep(self, need: Option<Need>, topology: &Topology) -> Sweep {
        let workload = Workload {
            duration: Some(self.duration),
            warmup: self.warmup,
            batch_bytes: self.batch_size as usize,
            linger: self.linger,
            acks: self.acks,
            compression: self.compression,
            compressibility: self.compressibility,
            keys: self.keys,
            key_count: self.key_count,
            zipf_exponent: self.zipf_exponent,
            replication_factor: topology.replication_factor.map(|it| it as i16),
            topic_settings: self.topic_settings.into_iter().collect(),
            ..Workload::default()
        };
        let Self { partitions, producers, cores, .. } = self;
        let record_bytes = self.record_size.into_iter().map(|bytes| bytes as usize).collect();
        Sweep {
            workload,
            partitions,
            producers,
            cores,
            record_bytes,
            repeats: self.repeat.into(),
            subscriptions: topology.subscriptions,
            need,
        }
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { json, report, csv, from, sweep, need, cluster, broker } = arguments;
    let (cancel, saved) = (interrupt_on_signal(), from.as_deref().map(Plan::read).transpose()?);
    let saved_need = saved.as_ref().and_then(|plan| plan.need.as_ref());
    let topology = cluster.apply(saved_need.map(|it| it.topology.clone()).unwrap_or_default());
    let sweep = sweep.sweep(need.need(saved_need, topology.clone()), &topology);
    ensure!(from.is_none() || sweep.need.is_some(), "the saved sweep has no need; give --need");
    let mut plan = match saved {
        Some(saved) => Plan { need: sweep.need.clone(), ..saved },
        None => sweep.begin()?,
    };
    let keys = need.key_file.as_deref().map(KeyShares::read).transpose()?;
    let keys = keys.unwrap_or_else(|| KeyShares::generated(&plan.workload));
    let inputs = Vec::from_iter([&from, &need.key_file].into_iter().flatten());
    destination::check([&report, &csv].into_iter().flatten(), &inputs)?;
    let swept = if from.is_some() { Ok(()) } else { measure(&sweep, &mut plan, &broker, &cancel) };
    progress::clear();

    let settings = plan
        .workload
        .topic_settings
        .iter()
        .map(|(key, value)| ["--topic-set".to_owned(), format!("{key}={value}")]);
    let flags: Vec<_> =
        broker.words(sweep.cores.first().copied()).into_iter().chain(settings.flatten()).collect();
    plan.advice = plan::advise(&plan, &keys, &shlex::try_join(flags.iter().map(String::as_str))?);
    for (path, render) in [(report, plan::html as fn(&Plan) -> String), (csv, plan::csv)] {
        if let Some(path) = path {
            destination::write(&path, render(&plan))?;
        }
    }
    let mut output = Output::new();
    if json {
        output.json(&plan)?
    } else {
        print(&mut output, &plan)?
    }
    output.flush()?;
    swept?;
    ensure!(plan.complete || from.is_some(), "interrupted; the points that were finished are kept");
    Ok(())
}

fn measure(
    sweep: &Sweep,
    plan: &mut Plan,
    broker: &BrokerFlags,
    cancel: &Interrupt,
) -> anyhow::Result<()> {
    let (start, mut shown) = (|cores, nodes| broker.start(cores, nodes), 0);
    sweep.run(plan, &start, &mut |step| show_step(step, &mut shown), cancel)?;
    let mut show = |stage: Progress<'_>| {
        if matches!(stage, Progress::Preparing) {
            progress::show("checking the model on a temporary cluster");
        }
    };
    plan.model_check = sweep.check_model(plan, &start, &mut show, cancel)?;
    Ok(())
}

/// Rewrites one line of a terminal, and elsewhere adds a line for each run.
fn show_step(step: &Step, shown: &mut usize) {
    let left = humantime::format_duration(Duration::from_secs(step.time_left.as_secs()));
    let (trial, partitions, series) = (step.trial, step.shape.partitions, step.shape.series_name());
    let text = format!(
        "run {trial} of {}: {partitions} partitions, {series}; about {left} left",
        step.trials
    );
    if std::mem::replace(shown, trial) == trial {
        progress::refresh(&text)
    } else {
        progress::show(&text)
    }
}

fn print(output: &mut Output, plan: &Plan) -> anyhow::Result<()> {
    for series in plan.points.chunk_by(|a, b| a.shape.is_in_series_of(b.shape)) {
        output.line(format!("Medians for {}", series[0].shape.series_name()))?;
        let counts = series.iter().map(|point| format!("{:>10}", point.shape.partitions));
        output.line(format!("{:<28}{}", "Partitions", counts.collect::<String>()))?;
        for column in COLUMNS
            .iter()
            .filter(|column| series.iter().any(|point| (column.figure)(point).is_some()))
        {
            let cells = series.iter().map(|point| format!("{:>10}", column.cell(point)));
            output.line(format!(
                "{:<28}{}",
                format!("{}, {}", column.title, column.unit),
                cells.collect::<String>()
            ))?;
        }
        for point in series {
            point.cautions.iter().try_for_each(|it| {
                output.line(format!("Caution at {}: {it}", point.shape.partitions))
            })?;
        }
        output.line("")?;
    }
    if let Some(advice) = &plan.advice {
        output.line("On the brokers that were measured:")?;
        advice.verdict.iter().try_for_each(|sentence| output.line(sentence))?;
        advice
            .check_command
            .iter()
            .try_for_each(|command| output.line(format!("\nTo check it: {command}")))?;
    }
    match plan.advice.as_ref().and_then(|advice| advice.cluster.as_ref()) {
        Some(cluster) => {
            let rows = cluster.figures.iter().map(|it| {
                let value = format!("{} {}", number(it.value), it.unit);
                [it.name.to_owned(), value, it.basis.name().to_owned(), it.formula.clone()]
            });
            output.line("")?;
            output.table(["CLUSTER", "VALUE", "BASIS", "HOW"], rows)?;
            output.line("")?;
            cluster.verdict.iter().try_for_each(|sentence| output.line(sentence))?;
        }
        None => plan.model_check.iter().try_for_each(|check| output.line(check.sentence()))?,
    }
    Ok(())
}

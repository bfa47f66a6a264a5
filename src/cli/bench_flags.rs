//! The flags that describe a load and the broker that takes it.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::bench_worker::read_token;
use super::credentials::Credentials;
use crate::bench::{
    Acks, Codec, Keys, Mode, Process, Scratch, ScratchOptions, Target, Workers, Workload,
    split_cpus,
};
use crate::client::Interrupt;
use crate::config::{Address, parse_cpus, parse_duration, parse_size};
use crate::io::system::StopSignals;

/// The alias keeps clap from taking a list for a repeated flag.
pub type Cpus = Vec<usize>;

/// The flags that name a broker to measure, or set up a temporary one.
#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerFlags {
    /// The broker to measure [default: start a temporary corelog]
    #[arg(
        short,
        long,
        value_name = "HOST:PORT",
        value_delimiter = ',',
        alias = "bootstrap-server"
    )]
    bootstrap: Vec<Address>,
    /// Each broker's process, if they are local: adds their CPU, memory and disk writes
    #[arg(long, value_name = "PID", value_delimiter = ',', requires = "bootstrap")]
    broker_pid: Vec<u32>,
    /// Where those serve metrics, if they are corelog's: adds their syncs and checkpoints
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', requires = "broker_pid")]
    broker_metrics: Vec<Address>,
    /// Where the temporary broker makes its directory [default: $TMPDIR or /tmp]
    #[arg(long, value_name = "DIR", conflicts_with = "bootstrap")]
    data_dir: Option<PathBuf>,
    /// A setting of the temporary broker; repeat it for more
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_pair, conflicts_with = "bootstrap")]
    settings: Vec<(String, String)>,
    /// The space that retention holds the temporary broker to [default: half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, conflicts_with = "bootstrap")]
    disk_cap: Option<u64>,
    /// CPUs for the temporary broker, such as 0-3 [default: half of them]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus, conflicts_with = "bootstrap")]
    broker_cpus: Option<Cpus>,
    /// CPUs for the generator, a thread on each [default: the other half]
    #[arg(long, value_name = "LIST", value_parser = parse_cpus)]
    generator_cpus: Option<Cpus>,
    /// Make the load on these machines, each of which runs `corelog bench worker`
    #[arg(
        long,
        value_name = "HOST:PORT",
        value_delimiter = ',',
        conflicts_with = "generator_cpus"
    )]
    workers: Vec<Address>,
    /// A file whose first line is the workers' token [default: $CORELOG_BENCH_TOKEN]
    #[arg(long, value_name = "FILE", requires = "workers")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    credentials: Credentials,
}

impl BrokerFlags {
    /// The target, and the temporary cluster of `nodes` behind it unless `--bootstrap` named
    /// another. That takes only the first `cores` of its CPUs.
    pub fn start(
        &self,
        cores: Option<usize>,
        nodes: usize,
    ) -> anyhow::Result<(Target, Option<Scratch>)> {
        let processes = Vec::from_iter(self.broker_pid.iter().map(|&pid| Process { pid }));
        let pinned = Process::all_cpus(&processes).filter(|cpus| !cpus.is_empty());
        let workers = match self.workers.is_empty() {
            true => None,
            false => {
                Some(Workers::new(self.workers.clone(), &read_token(self.token_file.as_deref())?)?)
            }
        };
        let (mut cpus, generator_cpus) =
            split_cpus(self.broker_cpus.clone().or(pinned), self.generator_cpus.clone());
        let security = self.credentials.load()?;
        let (bootstrap, metrics) =
            (self.credentials.bootstrap(&self.bootstrap)?, self.broker_metrics.clone());
        if !bootstrap.is_empty() {
            anyhow::ensure!(
                self.data_dir.is_none()
                    && self.settings.is_empty()
                    && self.disk_cap.is_none()
                    && cores.is_none(),
                "--command-config names a broker, and other flags are for a temporary one: leave out one or the other"
            );
            return Ok((
                Target {
                    bootstrap,
                    security,
                    generator_cpus,
                    workers,
                    processes,
                    metrics,
                    ..Target::default()
                },
                None,
            ));
        }
        anyhow::ensure!(
            security.is_none(),
            "a temporary broker has no TLS and no users; name a broker with --bootstrap"
        );
        let (cores, most) = (cores.unwrap_or(cpus.len()), cpus.len());
        anyhow::ensure!(
            (1..=most).contains(&cores),
            "--cores must be from 1 to {most}; give the broker more with --broker-cpus"
        );
        cpus.truncate(cores);
        let scratch = Scratch::start(&ScratchOptions {
            parent: self.data_dir.clone(),
            settings: self.settings.iter().cloned().collect(),
            cpus,
            disk_cap_bytes: self.disk_cap,
            nodes,
        })?;
        Ok((Target { workers, ..scratch.target(&generator_cpus) }, Some(scratch)))
    }

    /// The words of a command line for the broker that [`BrokerFlags::start`] gives.
    pub fn words(&self, cores: Option<usize>) -> Vec<String> {
        let list = |cpus: &[usize]| cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        let fewer = cores.map(|cores| {
            let (cpus, _) = split_cpus(self.broker_cpus.clone(), self.generator_cpus.clone());
            cpus.into_iter().take(cores).collect()
        });
        let flags = (self.bootstrap.iter().map(|address| ("--bootstrap", address.to_string())))
            .chain(self.data_dir.iter().map(|path| ("--data-dir", path.display().to_string())))
            .chain(self.settings.iter().map(|(key, value)| ("--set", format!("{key}={value}"))))
            .chain(self.disk_cap.map(|bytes| ("--disk-cap", bytes.to_string())))
            .chain(fewer.or(self.broker_cpus.clone()).map(|cpus| ("--broker-cpus", list(&cpus))))
            .chain(self.generator_cpus.iter().map(|cpus| ("--generator-cpus", list(cpus))))
            .chain(self.workers.iter().map(|address| ("--workers", address.to_string())))
            .chain(self.token_file.iter().map(|path| ("--token-file", path.display().to_string())));
        flags
            .flat_map(|(flag, value)| [flag.to_owned(), value])
            .chain(self.credentials.words())
            .collect()
    }
}

/// The flags that describe a workload.
#[derive(clap::Args)]
#[command(next_help_heading = "Load")]
pub struct LoadFlags {
    /// What to measure [default: produce, or end-to-end with --consumers]
    #[arg(long)]
    mode: Option<Mode>,
    /// Producers for each topic, each with a connection to each leader [default: 4]
    #[arg(long, value_name = "N")]
    producers: Option<u32>,
    /// Consumers that share each topic's partitions [default: 1 in a mode that reads]
    #[arg(long, value_name = "N")]
    consumers: Option<u32>,
    /// How many such sets of consumers read each topic [default: 1]
    #[arg(long, value_name = "N")]
    subscriptions: Option<u32>,
    /// Make each subscription a consumer group, whose members commit after each fetch
    #[arg(long)]
    groups: bool,
    /// Records a second in all, on a fixed schedule [default: as fast as the broker answers]
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// How long to measure [default: 10s, or until a count or the backlog's end is reached]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    duration: Option<Duration>,
    /// How long to run before measuring [default: 0s]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    warmup: Option<Duration>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    records: Option<u64>,
    /// Stop after this many bytes of values, such as 10GB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    bytes: Option<u64>,
    /// Write this much first, for the consume and backlog modes to read
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    backlog: Option<u64>,
    /// Seeds payloads, keys and the order of partitions [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// The topic to use; it is created if it does not exist [default: a new name]
    #[arg(long, value_name = "NAME", help_heading = "Topic")]
    topic: Option<String>,
    /// Use this many topics, NAME-0 and on [default: 1]
    #[arg(long, value_name = "N", help_heading = "Topic")]
    topics: Option<u32>,
    /// Partitions of each topic [default: 12, or what an existing topic has]
    #[arg(long, value_name = "N", help_heading = "Topic")]
    partitions: Option<u32>,
    /// Replicas of a new topic, and nodes of the temporary cluster [default: the broker's]
    #[arg(long, value_name = "N", help_heading = "Topic")]
    replication_factor: Option<i16>,
    /// A setting of a new topic, such as flush.messages=1; repeat it for more
    #[arg(long = "topic-set", value_name = "KEY=VALUE", value_parser = parse_pair, help_heading = "Topic")]
    topic_settings: Vec<(String, String)>,
    /// Do not remove a topic that the run creates
    #[arg(long, requires = "bootstrap", help_heading = "Topic")]
    keep_topic: bool,

    /// The size of each value [default: 1KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Records")]
    record_size: Option<u64>,
    /// The share of each value that is zeros, from 0 to 1; the rest is random [default: 0]
    #[arg(long, value_name = "SHARE", help_heading = "Records")]
    compressibility: Option<f64>,
    /// How keys are drawn [default: none]
    #[arg(long, help_heading = "Records")]
    keys: Option<Keys>,
    /// How many keys there are [default: 1000000]
    #[arg(long, value_name = "N", help_heading = "Records")]
    key_count: Option<u32>,
    /// The skew of Zipf keys [default: 1]
    #[arg(long, value_name = "S", help_heading = "Records")]
    zipf_exponent: Option<f64>,

    /// Whose word acknowledges a record [default: all]
    #[arg(long, allow_negative_numbers = true, help_heading = "Requests")]
    acks: Option<Acks>,
    /// The values in a full batch; 0 sends each record alone [default: 64KiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Requests")]
    batch_size: Option<u64>,
    /// Batches in a full request [default: 1, or as many as --keys or a lag behind --rate fill]
    #[arg(long, value_name = "N", help_heading = "Requests")]
    partitions_per_request: Option<u32>,
    /// At a fixed rate, how long a record waits for its request to fill [default: 0ms]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Requests")]
    linger: Option<Duration>,
    /// Requests in flight on each connection [default: 5]
    #[arg(long, value_name = "N", help_heading = "Requests")]
    in_flight: Option<usize>,
    /// The codec of each batch [default: none]
    #[arg(long, value_name = "CODEC", help_heading = "Requests")]
    compression: Option<Codec>,
    /// Send producer ids and sequences, so that retries cannot double a record
    #[arg(long, help_heading = "Requests")]
    idempotent: bool,
    /// The most that one fetch asks for [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Requests")]
    fetch_size: Option<u64>,
    /// How long a request may take, and how long failures are retried [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Requests")]
    timeout: Option<Duration>,
}

impl LoadFlags {
    /// `base`, changed by the flags that were given.
    pub fn apply(self, base: Workload) -> Workload {
        let implied = match self.consumers {
            Some(0) => Mode::Produce,
            Some(_) if base.mode == Mode::Produce => Mode::EndToEnd,
            _ => base.mode,
        };
        let mode = self.mode.unwrap_or(implied);
        let has_end = self.records.is_some() || self.bytes.is_some() || mode.reads_from_start();
        let (acks, in_flight) =
            (self.acks.unwrap_or(base.acks), self.in_flight.unwrap_or(base.in_flight));
        let size = |flag: Option<u64>, base| flag.map_or(base, |bytes| bytes as usize);
        Workload {
            mode,
            topic: self.topic.or(base.topic),
            topics: self.topics.unwrap_or(base.topics),
            partitions: self.partitions.or(base.partitions),
            replication_factor: self.replication_factor.or(base.replication_factor),
            topic_settings: base.topic_settings.into_iter().chain(self.topic_settings).collect(),
            keep_topic: self.keep_topic,
            producers: self.producers.unwrap_or(base.producers),
            consumers: self.consumers.unwrap_or(base.consumers.max(1) * u32::from(mode.consumes())),
            subscriptions: self.subscriptions.unwrap_or(base.subscriptions),
            groups: self.groups || (base.groups && mode.consumes()),
            record_sizes: if self.record_size.is_some() { Vec::new() } else { base.record_sizes },
            rate: self.rate.or(base.rate).filter(|&rate| rate != 0.0),
            record_bytes: size(self.record_size, base.record_bytes),
            batch_bytes: size(self.batch_size, base.batch_bytes),
            partitions_per_request: self.partitions_per_request.or(base.partitions_per_request),
            linger: self.linger.unwrap_or(base.linger),
            in_flight,
            acks,
            idempotent: self.idempotent || (base.idempotent && acks == Acks::All && in_flight <= 5),
            compression: self.compression.unwrap_or(base.compression),
            compressibility: self.compressibility.unwrap_or(base.compressibility),
            payload_file: (base.payload_file)
                .filter(|_| self.record_size.is_none() && self.compressibility.is_none()),
            keys: self.keys.unwrap_or(base.keys),
            key_count: self.key_count.unwrap_or(base.key_count),
            zipf_exponent: self.zipf_exponent.unwrap_or(base.zipf_exponent),
            fetch_bytes: size(self.fetch_size, base.fetch_bytes),
            backlog_bytes: self.backlog.unwrap_or(base.backlog_bytes),
            warmup: self.warmup.unwrap_or(base.warmup),
            duration: self.duration.or(base.duration.filter(|_| !has_end)),
            records: self.records,
            bytes: self.bytes,
            timeout: self.timeout.unwrap_or(base.timeout),
            seed: self.seed.unwrap_or(base.seed),
            ..base
        }
    }
}

/// Zero needs no unit.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    if text.trim() == "0" { Ok(Duration::ZERO) } else { parse_duration(text) }
}

pub fn parse_pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

/// Set by the first SIGINT or SIGTERM; a second ends the process. Call it before starting threads.
pub fn interrupt_on_signal() -> Interrupt {
    let (signals, interrupt) = (StopSignals::block(), Interrupt::default());
    let flag = interrupt.0.clone();
    std::thread::spawn(move || {
        signals.wait();
        flag.store(true, Ordering::Relaxed);
        // This is the one thread that can take the second signal.
        loop {
            std::thread::park();
        }
    });
    interrupt
}

//! `corelog serve`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use anyhow::anyhow;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{self, Config, Durability, Problems, Role, Values};
use crate::io::system::{self, StopSignals};
use crate::server::{Broker, loggers, preflight};

/// The flags that give a node its settings, which `serve` and `import` share.
#[derive(clap::Args)]
pub struct Setup {
    /// A file of settings: TOML, or Kafka's server.properties; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Take settings from variables such as PREFIX_NODE_ID, as Kafka's image does; they override the file
    #[arg(long, value_name = "PREFIX")]
    env: Option<String>,
    /// A file of properties for the settings that neither --config nor --env gives
    #[arg(long, value_name = "FILE")]
    defaults: Option<PathBuf>,
    /// Where to keep data; repeat it for each drive [default: ./corelog-data]
    #[arg(long = "data-dir", value_name = "DIR")]
    data_dirs: Vec<PathBuf>,
    /// This broker's id, which no other node of its cluster has [default: 1]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// Change one setting, such as segment.bytes=256MiB; repeat it for more
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
}

/// The arguments of `corelog serve`.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    setup: Setup,
    /// Start nothing: list every error in the settings, or print what they say
    #[arg(long)]
    check: bool,
    /// The address to listen on; port 0 picks a free one [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address that clients are told to connect to [default: the listen address]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// The nodes that keep a cluster's metadata, separated by commas [default: none; run alone]
    #[arg(long, value_name = "ID@HOST:PORT")]
    voters: Option<String>,
    /// The address to accept other nodes on [default: this node's entry in --voters]
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// A copy of another node's join.token, for a new node of a cluster whose clients log in
    #[arg(long, value_name = "FILE")]
    join_token_file: Option<String>,
    /// Serve /metrics, /healthz and /readyz over HTTP here; port 0 picks a free one [default: off]
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// How to write the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// How many cores to use [default: all that the process may use]
    #[arg(long, value_name = "N")]
    cores: Option<String>,
    /// Which CPUs to pin them to, such as 0-3,8
    #[arg(long, value_name = "LIST")]
    cpus: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Setup {
    /// The settings that `--set` names, even if it gives them their defaults.
    pub fn flags(&self) -> Values {
        let pairs = self.settings.iter().filter_map(|setting| setting.split_once('='));
        Values::known(pairs.map(|(key, value)| (key.trim(), value)))
    }

    /// It has all that could be understood, even if there are problems.
    pub fn config(self, problems: &mut Problems) -> Config {
        let mut config = Config::default();
        problems.note(self.config.map(|path| config.add_file(&path)).transpose());
        problems.note(
            self.env.map(|prefix| config.add_environment(&prefix, std::env::vars_os())).transpose(),
        );
        problems.note(self.defaults.map(|path| config.add_defaults(&path)).transpose());
        for setting in &self.settings {
            match setting.split_once('=') {
                Some((key, value)) => drop(problems.note(config.set(key, value))),
                None => {
                    problems.add(format!("--set takes KEY=VALUE, not {}", config::quote(setting)))
                }
            }
        }
        problems.note(self.node_id.map(|id| config.set("node.id", &id)).transpose());
        if !self.data_dirs.is_empty() {
            config::set_data_dirs(&mut config, self.data_dirs);
        }
        config
    }
}

impl Arguments {
    fn config(self, problems: &mut Problems) -> Config {
        let mut config = self.setup.config(problems);
        let flags = [
            ("listen", self.listen),
            ("advertise", self.advertise),
            ("voters", self.voters),
            ("peer.listen", self.peer_listen),
            ("join.token.file", self.join_token_file),
            ("metrics", self.metrics),
            ("cores", self.cores),
            ("cpus", self.cpus),
        ];
        for (key, value) in flags {
            problems.note(value.map(|value| config.set(key, &value)).transpose());
        }
        config
    }
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let signals = StopSignals::block();
    system::reserve_descriptor_table();
    start_logging(arguments.log_format);
    let (mut problems, only_checks) = (Problems::default(), arguments.check);
    let config = arguments.config(&mut problems);
    let settings = preflight::check(&config, &mut problems);
    problems.finish().map_err(|error| anyhow!(error.to_string().replace('\n', "\nerror: ")))?;
    if only_checks {
        return super::check::print(&settings, &config.without_effect());
    }
    abort_on_panic();
    let awaits_others = Arc::new(AtomicBool::new(!settings.voters.is_empty()));
    let stop = watch(signals, awaits_others.clone());
    let broker = Broker::start(config)?;
    awaits_others.store(false, Ordering::SeqCst);
    if let Err(error) = broker.keep_process_within_budget() {
        tracing::warn!(
            "the process may pass its memory budget, since /proc is unreadable: {error}"
        );
    }
    let defaults = broker.topic_defaults()?;
    let durability = match defaults.durability {
        _ if settings.kraft.role == Role::Controller => {
            "for other nodes alone, as a controller".to_owned()
        }
        Durability::Fsync => "every write is on disk before it is acknowledged".to_owned(),
        Durability::Relaxed => {
            format!(
                "durability is relaxed: a power cut can lose {} ms of acknowledged writes",
                defaults.flush_ms
            )
        }
    };
    // Whoever started the broker may have stopped reading, and it must serve all the same.
    let _ =
        writeln!(std::io::stdout(), "corelog is listening on {} ({durability})", broker.address());
    for (name, address) in broker.named_addresses() {
        let _ = writeln!(std::io::stdout(), "corelog's listener {name} is on {address}");
    }
    if let Some(address) = broker.metrics_address() {
        let scheme = if settings.metrics_tls { "https" } else { "http" };
        let _ = writeln!(std::io::stdout(), "corelog metrics are on {scheme}://{address}/metrics");
    }
    let _ = stop.recv();
    tracing::info!(
        "stopping; a second signal ends the process at once, which loses nothing acknowledged"
    );
    Ok(broker.stop()?)
}

/// Tells of the first signal. A start that may be waiting for other nodes is simply ended, which is
/// as safe as any crash.
fn watch(signals: StopSignals, awaits_others: Arc<AtomicBool>) -> mpsc::Receiver<()> {
    let (tell, told) = mpsc::channel();
    std::thread::spawn(move || {
        signals.wait();
        if awaits_others.load(Ordering::SeqCst) {
            tracing::info!("stopped before it had joined its cluster");
            std::process::exit(0);
        }
        let _ = tell.send(());
        // Only this thread takes a second signal.
        loop {
            std::thread::park();
        }
    });
    told
}

fn start_logging(format: LogFormat) {
    let filter =
        EnvFilter::try_from_env("CORELOG_LOG").unwrap_or_else(|_| EnvFilter::new("corelog=info"));
    // The HTTP client would log signed URLs and tokens.
    let has_no_secret =
        tracing_subscriber::filter::filter_fn(|it| !it.target().starts_with("ureq"));
    let registry =
        tracing_subscriber::registry().with(loggers::changeable(filter)).with(has_no_secret);
    let logger = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(format == LogFormat::Text && std::io::stderr().is_terminal())
        .log_internal_errors(false)
        .with_writer(std::io::stderr);
    match format {
        LogFormat::Text => registry.with(logger).init(),
        LogFormat::Json => registry.with(logger.json().flatten_event(true)).init(),
    }
}

/// A core that has broken an invariant must not leave the others serving.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

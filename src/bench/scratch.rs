//! A broker of our own: a child process in a new directory, and both end with their owner.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tempfile::TempDir;

use super::{Process, Target};
use crate::config::{Address, Config};
use crate::io::process::{available_bytes, tether};

const DISK_CAP_MIN_BYTES: u64 = 64 << 20;
/// Settings that would take the broker out of its directory or off its port, and their remedies.
const RESERVED: [(&str, &str); 5] = [
    ("metrics", "it takes a free local port"),
    ("log.dirs", "use --data-dir"),
    ("cpus", "use --broker-cpus"),
    ("listen", "it takes a free local port"),
    ("advertise", "it takes a free local port"),
];

/// Where a temporary broker keeps its data, and what it may use.
#[derive(Clone, Debug, Default)]
pub struct ScratchOptions {
    /// Where to make the broker's directory; by default, in the one for temporary files.
    pub parent: Option<PathBuf>,
    pub settings: BTreeMap<String, String>,
    /// The broker runs one core on each. If empty, it takes every CPU.
    pub cpus: Vec<usize>,
    /// By default, half of the free space.
    pub disk_cap_bytes: Option<u64>,
}

/// The broker is killed when this is dropped, or when the thread that last started it ends.
pub struct Scratch {
    child: Option<Child>,
    address: Address,
    metrics: Option<Address>,
    settings: BTreeMap<String, String>,
    cpus: Vec<usize>,
    disk_cap_bytes: u64,
    /// Of the file system, before the broker started.
    pub free_bytes: u64,
    directory: TempDir,
}

impl Scratch {
    /// Returns once the broker is listening.
    pub fn start(options: &ScratchOptions) -> anyhow::Result<Self> {
        let mut settings = options.settings.clone();
        for (key, value) in &settings {
            if let Some((_, remedy)) = RESERVED.iter().find(|reserved| reserved.0 == key.trim()) {
                bail!("{key} cannot be set on a temporary broker: {remedy}");
            }
            Config::default().set(key, value)?;
        }
        let parent = options.parent.clone().unwrap_or_else(std::env::temp_dir);
        let directory = fs::create_dir_all(&parent)
            .and_then(|()| tempfile::Builder::new().prefix("corelog-bench-").tempdir_in(&parent))
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        let free_bytes = available_bytes(&File::open(directory.path())?)?;
        let mut default = |key: &str, value| _ = settings.entry(key.to_owned()).or_insert(value);
        default("log.retention.check.interval.ms", "250".to_owned());
        if let Some(cap) = options.disk_cap_bytes {
            ensure!(cap >= DISK_CAP_MIN_BYTES, "--disk-cap must be 64MiB or more");
            default("journal.max.bytes", (cap / 4).to_string());
        }
        let mut scratch = Self {
            child: None,
            address: Address { host: "127.0.0.1".to_owned(), port: 0 },
            metrics: None,
            settings,
            cpus: options.cpus.clone(),
            free_bytes,
            disk_cap_bytes: options.disk_cap_bytes.unwrap_or(round_down(free_bytes / 2)),
            directory,
        };
        scratch.restart()?;
        Ok(scratch)
    }

    /// The broker as it is now, for load from `generator_cpus`. A restart makes it stale.
    pub fn target(&self, generator_cpus: &[usize]) -> Target {
        Target {
            bootstrap: vec![self.address.clone()],
            security: Default::default(),
            generator_cpus: generator_cpus.to_vec(),
            process: self.child.as_ref().map(|child| Process { pid: child.id() }),
            metrics: self.metrics.clone(),
            disk_cap_bytes: Some(self.disk_cap_bytes),
            settings: self.settings.clone(),
        }
    }

    /// The directory that was made for the broker.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Ends the broker as `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // Either fails only if the child has ended already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Kills the broker if it is running and starts it on the same data and port. Gives the time
    /// from its start until it listens.
    pub fn restart(&mut self) -> anyhow::Result<Duration> {
        self.kill();
        let log = self.directory().join("broker.log");
        let mut command = self.command()?;
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let started = Instant::now();
        let child = command.spawn().with_context(|| {
            format!("cannot start a broker on CPUs {:?}; check --broker-cpus", self.cpus)
        })?;
        let output = self.child.insert(child).stdout.take().context("the broker has no output")?;
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        let mut addresses = lines.filter_map(|line| {
            let word = line.split_once(" on ")?.1.trim_start_matches("http://");
            word.split([' ', '/']).next()?.parse::<Address>().ok()
        });
        let Some(address) = addresses.next() else {
            self.kill();
            bail!("the broker did not start: {}", fs::read_to_string(log)?.trim());
        };
        (self.address, self.metrics) = (address, addresses.next());
        Ok(started.elapsed())
    }

    fn command(&self) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--listen", &self.address.to_string(), "--metrics", "127.0.0.1:0"]);
        command.arg("--data-dir").arg(self.directory().join("data"));
        if !self.cpus.is_empty() {
            let cpus: Vec<_> = self.cpus.iter().map(usize::to_string).collect();
            command.args(["--cpus", &cpus.join(",")]);
        }
        command.args(self.settings.iter().map(|(key, value)| format!("--set={key}={value}")));
        tether(&mut command, &self.cpus);
        Ok(command)
    }
}

/// Keeps three binary digits, so that runs on one drive get the same retention settings.
fn round_down(bytes: u64) -> u64 {
    let dropped = bytes.max(4).ilog2() - 2;
    bytes >> dropped << dropped
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.kill();
    }
}

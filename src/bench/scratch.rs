//! Brokers of our own: child processes in a new directory, all of which end with their owner.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tempfile::TempDir;

use super::{Process, Target};
use crate::client::{Cluster, Security};
use crate::config::{Address, Config};
use crate::io::process::{available_bytes, tether};

const NODES_MAX: usize = 9;
const STARTING_TIME: Duration = Duration::from_millis(500);
const FORMING_TIME_MAX: Duration = Duration::from_secs(60);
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
    /// More than one make a cluster, whose nodes share the CPUs and the disk cap.
    pub nodes: usize,
}

struct Node {
    child: Option<Child>,
    address: Address,
    metrics: Option<Address>,
    cpus: Vec<usize>,
    directory: PathBuf,
    /// Its flags for the cluster, if there is one.
    flags: Vec<String>,
}

/// The brokers are killed when this is dropped, or when the thread that last started them ends.
pub struct Scratch {
    nodes: Vec<Node>,
    settings: BTreeMap<String, String>,
    disk_cap_bytes: u64,
    /// Of the file system, before the broker started.
    pub free_bytes: u64,
    _directory: TempDir,
}

impl Scratch {
    /// Returns once the broker is listening.
    pub fn start(options: &ScratchOptions) -> anyhow::Result<Self> {
        let (mut settings, count) = (options.settings.clone(), options.nodes.max(1));
        ensure!(
            count <= NODES_MAX,
            "a temporary cluster has at most {NODES_MAX} nodes; lower --replication-factor"
        );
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
            default("journal.max.bytes", (cap / 4 / count as u64).to_string());
        }
        let held = (0..count).map(|_| TcpListener::bind("127.0.0.1:0"));
        let held = held.collect::<Result<Vec<_>, _>>()?;
        let voters = held.iter().zip(1..).map(|(it, id)| Ok(format!("{id}@{}", it.local_addr()?)));
        let voters = voters.collect::<anyhow::Result<Vec<_>>>()?.join(",");
        drop(held);
        let node = |index: usize| Node {
            child: None,
            address: Address { host: "127.0.0.1".to_owned(), port: 0 },
            metrics: None,
            cpus: match options.cpus.len() / count {
                0 => Vec::from_iter(options.cpus.iter().copied().cycle().nth(index)),
                _ => options.cpus.iter().copied().skip(index).step_by(count).collect(),
            },
            directory: directory.path().join(format!("node-{}", index + 1)),
            flags: match count {
                1 => Vec::new(),
                _ => vec![format!("--node-id={}", index + 1), format!("--voters={voters}")],
            },
        };
        let mut scratch = Self {
            nodes: (0..count).map(node).collect(),
            settings,
            free_bytes,
            disk_cap_bytes: options.disk_cap_bytes.unwrap_or(round_down(free_bytes / 2))
                / count as u64,
            _directory: directory,
        };
        scratch.restart()?;
        Ok(scratch)
    }

    /// The brokers as they are now, for load from `generator_cpus`. A restart makes it stale.
    pub fn target(&self, generator_cpus: &[usize]) -> Target {
        let children = self.nodes.iter().filter_map(|node| node.child.as_ref());
        Target {
            bootstrap: self.nodes.iter().map(|node| node.address.clone()).collect(),
            generator_cpus: generator_cpus.to_vec(),
            processes: children.map(|child| Process { pid: child.id() }).collect(),
            metrics: self.nodes.iter().filter_map(|node| node.metrics.clone()).collect(),
            disk_cap_bytes: Some(self.disk_cap_bytes),
            settings: self.settings.clone(),
            ..Target::default()
        }
    }

    /// Kills the brokers if they are running and starts them on the same data and ports. Gives the
    /// time from their start until they listen.
    pub fn restart(&mut self) -> anyhow::Result<Duration> {
        self.nodes.iter_mut().for_each(Node::kill);
        let started = Instant::now();
        self.nodes.iter_mut().try_for_each(|node| node.spawn(&self.settings))?;
        // None listens before all have started, so one that fails must be noticed by its end.
        while self.nodes.len() > 1 && started.elapsed() < STARTING_TIME {
            self.nodes.iter_mut().try_for_each(Node::check_running)?;
            std::thread::sleep(STARTING_TIME / 10);
        }
        self.nodes.iter_mut().try_for_each(Node::await_listening)?;
        let (time, first) = (started.elapsed(), [self.nodes[0].address.clone()]);
        let brokers = || Cluster::connect(&first, &Security::default(), FORMING_TIME_MAX);
        while self.nodes.len() > 1 && brokers()?.brokers().len() < self.nodes.len() {
            ensure!(started.elapsed() < FORMING_TIME_MAX, "the temporary cluster did not form");
            std::thread::sleep(STARTING_TIME / 10);
        }
        Ok(time)
    }
}

impl Node {
    fn log(&self) -> PathBuf {
        self.directory.with_extension("log")
    }

    fn spawn(&mut self, settings: &BTreeMap<String, String>) -> anyhow::Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--listen", &self.address.to_string(), "--metrics", "127.0.0.1:0"]);
        command.arg("--data-dir").arg(&self.directory).args(&self.flags);
        if !self.cpus.is_empty() {
            let cpus: Vec<_> = self.cpus.iter().map(usize::to_string).collect();
            command.args(["--cpus", &cpus.join(",")]);
        }
        command.args(settings.iter().map(|(key, value)| format!("--set={key}={value}")));
        tether(&mut command, &self.cpus);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(self.log())?);
        self.child = Some(command.spawn().with_context(|| {
            format!("cannot start a broker on CPUs {:?}; check --broker-cpus", self.cpus)
        })?);
        Ok(())
    }

    fn check_running(&mut self) -> anyhow::Result<()> {
        match self.child.as_mut().map(Child::try_wait) {
            Some(Ok(None)) => Ok(()),
            _ => self.fail(),
        }
    }

    fn await_listening(&mut self) -> anyhow::Result<()> {
        let output = self.child.as_mut().and_then(|child| child.stdout.take());
        let lines = BufReader::new(output.context("the broker has no output")?).lines();
        let mut addresses = lines.map_while(Result::ok).filter_map(|line| {
            let word = line.split_once(" on ")?.1.trim_start_matches("http://");
            word.split([' ', '/']).next()?.parse::<Address>().ok()
        });
        let Some(address) = addresses.next() else { return self.fail() };
        (self.address, self.metrics) = (address, addresses.next());
        Ok(())
    }

    fn fail(&mut self) -> anyhow::Result<()> {
        self.kill();
        bail!("the broker did not start: {}", fs::read_to_string(self.log())?.trim());
    }

    /// Ends the broker as `kill -9` does.
    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // Either fails only if the child has ended already.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Keeps three binary digits, so that runs on one drive get the same retention settings.
fn round_down(bytes: u64) -> u64 {
    let dropped = bytes.max(4).ilog2() - 2;
    bytes >> dropped << dropped
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}

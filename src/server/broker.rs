//! A running broker: its threads, from start to clean stop.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::AtomicI32;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::{fmt, io};

use anyhow::{Context, anyhow};

use super::metrics::{self, Phase};
use super::ports::Ports;
use super::{Endpoint, gate, preflight, resources};
use crate::config::{Config, Overrides, Problems, Settings, TopicConfig};
use crate::io::cpu::Cpu;
use crate::io::drive::{Drive, DriveError};
use crate::io::mailbox::Mailbox;
use crate::io::tcp::{PeerSocket, PeerTls, Tcp};
use crate::io::{Core, heap, system};
use crate::shard::{self, Node, Shard};
use crate::storage::Stats;

/// A file in a data directory, which is there while an import is unfinished.
pub const IMPORT_MARKER: &str = "import.unfinished";

/// A broker in this process. Dropping it stops it.
///
/// ```no_run
/// let mut config = corelog::Config::default();
/// config.set("listen", "127.0.0.1:0")?;
/// let broker = corelog::Broker::start(config)?;
/// println!("bootstrap.servers={}", broker.address());
/// broker.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Broker {
    /// Each listener's name and address, the main one first.
    addresses: Vec<(String, SocketAddr)>,
    node: Arc<Node>,
    threads: Vec<JoinHandle<io::Result<()>>>,
    serving: bool,
    metrics: Option<metrics::Server>,
    /// Held for their locks.
    _drives: Vec<Arc<Drive>>,
}

/// Why a broker could not start, or could not stop cleanly. The message gives the remedy.
#[derive(Debug)]
pub struct BrokerError(anyhow::Error);

impl fmt::Display for BrokerError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#}", self.0)
    }
}

impl std::error::Error for BrokerError {}

impl Broker {
    /// Recovers the data directories, and returns once clients can connect. A node of a cluster
    /// waits until a majority of the voters is running.
    pub fn start(config: Config) -> Result<Self, BrokerError> {
        Self::try_start(&config).map_err(BrokerError)
    }

    /// The address of its main listener, or, if it is only a controller, the one for other nodes.
    pub fn address(&self) -> SocketAddr {
        self.addresses[0].1
    }

    pub(crate) fn named_addresses(&self) -> &[(String, SocketAddr)] {
        &self.addresses[1..]
    }

    /// The settings of a topic that has none of its own.
    pub(crate) fn topic_defaults(&self) -> anyhow::Result<TopicConfig> {
        self.on_first_core(async |shard| {
            TopicConfig::resolve(&shard.settings().topic_defaults, &Overrides::default())
        })
    }

    pub(crate) fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics.as_ref().map(metrics::Server::address)
    }

    /// Moves all data into its segments and closes every connection. Even after an error, no
    /// acknowledged record is lost.
    pub fn stop(mut self) -> Result<(), BrokerError> {
        self.shut_down().map_err(BrokerError)
    }

    /// Runs `work` on the first core, and waits for it.
    #[cfg(feature = "unstable-internals")]
    #[doc(hidden)]
    pub fn run<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Rc<Shard>) -> T + Send + 'static,
    ) -> T {
        self.on_first_core(work).expect("the broker is running")
    }

    /// Only for a broker that has its process, and so the allocator, to itself.
    pub(crate) fn keep_process_within_budget(&self) -> std::io::Result<()> {
        heap::keep_within(self.node.memory_bytes * self.node.cores(), self.node.cores())
    }

    fn try_start(config: &Config) -> anyhow::Result<Self> {
        let mut problems = Problems::default();
        let settings = &preflight::check(config, &mut problems);
        problems.finish()?;
        if let keys @ [_, ..] = &config.without_effect()[..] {
            tracing::info!("these settings have no effect in corelog: {}", keys.join(", "));
        }
        let mut ports = Ports::open(settings)?;
        let (mut broker, connections) = Self::assemble(settings, &mut ports)?;
        let start = |address| metrics::Server::start(address, ports.metrics_tls.clone());
        broker.metrics = settings.metrics.as_ref().map(start).transpose()?;
        let secret = system::secret()?;
        let (users, roots) = (gate::read_users(settings)?, broker.node.roots.clone());
        let endpoint =
            Arc::new(Endpoint::new(broker.node.cores(), connections, users, secret, roots));
        let source = metrics::Source { node: broker.node.clone(), endpoint: endpoint.clone() };
        broker.on_first_core(async move |shard| -> anyhow::Result<()> {
            ports.watch_certificates(&shard);
            shard::boot(&shard).await?;
            Ok(ports.serve(&shard, &endpoint)?)
        })??;
        broker.serving = true;
        broker.enter(Phase::Serving(source));
        let Node { advertised, memory_bytes, .. } = &*broker.node;
        let (cluster, memory_mib) =
            (broker.node.storage().cluster_id, (memory_bytes * broker.node.cores()) >> 20);
        tracing::info!(address = %broker.address(), %advertised, %cluster, memory_mib, max_connections = connections, "started");
        Ok(broker)
    }

    /// Starts a lone broker that opens no port, for a command that works through its cores. It
    /// deletes nothing.
    pub(crate) fn start_offline(settings: &Settings) -> anyhow::Result<Self> {
        let mut problems = Problems::default();
        problems.note(settings.check());
        preflight::check_directories(settings, &mut problems);
        problems.finish()?;
        let (mut broker, _) = Self::assemble(settings, &mut Ports::none(settings))?;
        broker.on_first_core(async |shard| shard::boot_without_background_work(&shard).await)??;
        broker.serving = true;
        Ok(broker)
    }

    /// Takes the drives and starts the cores, which have yet to boot. It also gives how many
    /// connections there are descriptors for.
    fn assemble(settings: &Settings, ports: &mut Ports) -> anyhow::Result<(Self, usize)> {
        system::check_io_uring()?;
        let cpus = resources::choose_cpus(settings)?;
        let descriptors = resources::descriptors(settings, cpus.len())?;
        let drives = lock_drives(settings)?;
        let node = Arc::new(Node {
            settings: settings.clone(),
            roots: drives.iter().map(|drive| drive.path.clone()).collect(),
            mailboxes: cpus.iter().map(|_| Mailbox::between_threads()).collect::<Result<_, _>>()?,
            memory_bytes: resources::memory_bytes(settings, cpus.len()) / cpus.len(),
            files: descriptors.files_per_core,
            advertised: ports.advertised.clone(),
            listeners: ports.named.clone(),
            incarnation: system::entropy()?,
            controller_id: AtomicI32::new(-1),
            groups: Default::default(),
            leader_throttle: Default::default(),
            follower_throttle: Default::default(),
            drive_throttle: Default::default(),
            storage: OnceLock::new(),
        });
        let mut broker = Self {
            addresses: ports.addresses()?,
            node,
            threads: Vec::new(),
            serving: false,
            metrics: None,
            _drives: drives.clone(),
        };
        let store = crate::remote::open(settings).map_err(|error| anyhow!(error))?;
        let _no_huge_pages = heap::NoHugePages::begin();
        for (index, cpu) in cpus.iter().enumerate() {
            broker.start_core(
                index,
                *cpu,
                drives.clone(),
                (ports.peers.take(), ports.peer_tls.clone()),
                store.clone(),
            )?;
        }
        Ok((broker, descriptors.connections))
    }

    fn start_core(
        &mut self,
        index: usize,
        cpu: Cpu,
        drives: Vec<Arc<Drive>>,
        (peer_socket, peer_tls): (Option<PeerSocket>, Option<PeerTls>),
        store: Option<Arc<dyn crate::remote::Store>>,
    ) -> anyhow::Result<()> {
        let (node, (ready, started)) = (self.node.clone(), mpsc::channel());
        let main = move |core: Rc<Core>| async move {
            let disks = core.disks(drives)?;
            let shard = Shard::new(index, node, core, disks);
            if !shard.settings().voters.is_empty() {
                shard.attach(Rc::new(Tcp::new(peer_socket, peer_tls)));
            }
            if let Some(store) = store {
                let bucket = crate::remote::ThreadedBucket::start(store, &*shard.runtime)?;
                shard.partitions().remote().client.attach(bucket);
            }
            let _ = ready.send(());
            shard.run().await;
            Ok(())
        };
        let thread =
            Core::spawn(format!("core-{index}"), cpu.id, main).context("cannot start a thread")?;
        if started.recv().is_err() {
            let error =
                thread.join().map_err(|_| anyhow!("core {index} panicked as it started"))?.err();
            return Err(error.map_or_else(
                || anyhow!("core {index} did not start"),
                |error| system::explain(error).into(),
            ));
        }
        tracing::info!(core = index, cpu = cpu.id, numa_node = cpu.numa_node, "pinned");
        self.threads.push(thread);
        Ok(())
    }

    pub(crate) fn on_first_core<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Rc<Shard>) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let (answer, answered) = mpsc::channel();
        self.node.mailboxes[0].send(Shard::message(move |shard| {
            let first = shard.clone();
            shard.spawn(async move { drop(answer.send(work(first).await)) });
        }));
        answered.recv().context("the first core has ended")
    }

    fn enter(&self, phase: Phase) {
        if let Some(metrics) = &self.metrics {
            metrics.enter(phase);
        }
    }

    fn shut_down(&mut self) -> anyhow::Result<()> {
        self.enter(Phase::Stopping);
        let mut result = Ok(());
        if std::mem::take(&mut self.serving)
            && self.threads.iter().all(|thread| !thread.is_finished())
        {
            let (stats, stopped) = self.on_first_core(async |shard| shard::stop(&shard).await)?;
            log_totals(&stats);
            result = stopped.context("the stop was not clean, so the next start will recover");
        }
        for mailbox in &self.node.mailboxes {
            mailbox.send(Shard::message(|shard| shard.exit()));
        }
        for thread in self.threads.drain(..) {
            thread.join().map_err(|_| anyhow!("a core panicked"))??;
        }
        result
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::error!("{error:#}");
        }
    }
}

/// One of several directories may be unusable, as a failed drive is. Its partitions stay offline.
fn lock_drives(settings: &Settings) -> anyhow::Result<Vec<Arc<Drive>>> {
    let (mut drives, mut unusable) = (Vec::<Arc<Drive>>::new(), Vec::new());
    for path in &settings.data_dirs {
        let repeated =
            path.canonicalize().is_ok_and(|path| drives.iter().any(|drive| drive.path == path));
        anyhow::ensure!(
            !repeated,
            "the data directory {} is named twice; give each once",
            path.display()
        );
        match Drive::lock(path) {
            Ok(drive) => drives.push(Arc::new(drive)),
            Err(error @ DriveError::Unwritable(..)) => unusable.push(error),
            Err(error) => return Err(error.into()),
        }
    }
    if drives.is_empty() {
        return Err(unusable
            .pop()
            .map_or_else(|| anyhow!("name a data directory with --data-dir"), Into::into));
    }
    unusable.iter().for_each(|error| tracing::error!("{error}; starting without it"));
    for drive in drives.iter().filter(|drive| !drive.direct) {
        let drive = drive.path.display();
        tracing::warn!(%drive, "the file system has no O_DIRECT; writes are as durable, but cost more");
    }
    Ok(drives)
}

fn log_totals(stats: &[Stats]) {
    let total = |field: fn(&Stats) -> u64| stats.iter().map(field).sum::<u64>();
    tracing::info!(
        journal_batches = total(|stats| stats.journal_batches),
        direct_batches = total(|stats| stats.direct_batches),
        memory_reads = total(|stats| stats.memory_reads),
        journal_reads = total(|stats| stats.journal_reads),
        segment_reads = total(|stats| stats.segment_reads),
        checkpoints = total(|stats| stats.checkpoints),
        syncs = total(|stats| stats.syncs),
        "stopped"
    );
}

//! One run of the broker: its real shards and its real server, on a simulated machine.

use std::cell::OnceCell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use corelog::config::Settings;
use corelog::io::mailbox::Mailbox;
use corelog::io::sim::socket::{Connector, Listener, Socket, SocketProfile};
use corelog::io::sim::{Drive, Machine, Sim};
use corelog::io::{Network, Runtime};
use corelog::protocol::{ApiError, ErrorCode};
use corelog::server::{self, Endpoint};
use corelog::shard::{self, LeaderLog, Shard};
use corelog::storage::{LocalLog, LogId, Store};

use super::root;

const CONNECTIONS_MAX: usize = 1000;

/// Where a process runs. A lone node has the whole [`Sim`], so a crash ends its clients too, and
/// can come at a chosen disk operation.
pub trait Host {
    fn runtime(&self) -> Rc<dyn Runtime>;
    fn network(&self) -> Option<Rc<dyn Network>>;
    fn after_each_step(&self, check: Box<dyn Fn()>);
}

impl Host for Sim {
    fn runtime(&self) -> Rc<dyn Runtime> {
        Sim::runtime(self)
    }

    fn network(&self) -> Option<Rc<dyn Network>> {
        None
    }

    fn after_each_step(&self, check: Box<dyn Fn()>) {
        Sim::after_each_step(self, check);
    }
}

impl Host for Machine {
    fn runtime(&self) -> Rc<dyn Runtime> {
        Machine::runtime(self)
    }

    fn network(&self) -> Option<Rc<dyn Network>> {
        Some(Machine::network(self))
    }

    fn after_each_step(&self, check: Box<dyn Fn()>) {
        Machine::after_each_step(self, check);
    }
}

/// What a process is started with.
pub struct Launch {
    pub settings: Settings,
    pub cores: usize,
    /// Each with its number on the machine.
    pub drives: Vec<(usize, Drive)>,
    /// Each core's share of memory, and of descriptors for files.
    pub memory_bytes: usize,
    pub files: usize,
}

/// A broker from its start until its host is killed or loses power.
pub struct Process {
    pub shards: Vec<Rc<Shard>>,
    port: OnceCell<Connector>,
}

impl Process {
    /// Cores that listen to their mailboxes, and have not booted.
    pub fn start(host: &impl Host, launch: Launch) -> Rc<Self> {
        let Launch { settings, cores, drives, memory_bytes, files } = launch;
        let node = Arc::new(shard::Node {
            advertised: format!("node{}:9092", settings.node_id).parse().unwrap(),
            settings,
            roots: drives.iter().map(|(index, _)| root(*index)).collect(),
            mailboxes: (0..cores).map(|_| Mailbox::between_tasks()).collect(),
            memory_bytes,
            files,
            listeners: Vec::new(),
            incarnation: host.runtime().random(),
            controller_id: (-1).into(),
            groups: Default::default(),
            leader_throttle: Default::default(),
            follower_throttle: Default::default(),
            drive_throttle: Default::default(),
            storage: OnceLock::new(),
        });
        let start = |core| {
            let disks = drives.iter().map(|(_, drive)| drive.disk()).collect();
            let shard = Shard::new(core, node.clone(), host.runtime(), disks);
            if let Some(network) = host.network() {
                shard.attach(network);
            }
            shard.spawn(shard.clone().run());
            shard
        };
        let shards: Vec<_> = (0..cores).map(start).collect();
        let checked = shards.clone();
        host.after_each_step(Box::new(move || {
            checked
                .iter()
                .flat_map(|shard| shard.stores().all())
                .for_each(|store| store.check_invariants());
        }));
        Rc::new(Self { shards, port: OnceCell::new() })
    }

    /// Recovers the drives, and joins the cluster if there is one.
    pub async fn boot(&self) -> Result<(), String> {
        shard::boot(&self.shards[0]).await.map_err(|error| error.to_string())
    }

    /// What SIGTERM does.
    pub async fn stop(&self) -> Result<(), String> {
        shard::stop(&self.shards[0]).await.1.map_err(|error| error.to_string())
    }

    /// Connects a client on `runtime` to a process that has booted. The first call starts the
    /// listener, so that its task has no part in the schedule of a seed that opens no connection.
    pub fn connect(&self, runtime: &Rc<dyn Runtime>, profile: SocketProfile) -> io::Result<Socket> {
        self.port.get_or_init(|| self.listen()).connect(runtime, profile)
    }

    fn listen(&self) -> Connector {
        let (first, listener) = (&self.shards[0], Listener::default());
        let connector = listener.connector();
        // A slow client's bytes go to a real file with no name, which no crash could leave behind.
        let spill_directories = vec![std::env::temp_dir(); first.node.roots.len()];
        let (cores, users, secret) = (self.shards.len(), Default::default(), [0; 24]);
        let endpoint = Endpoint::new(cores, CONNECTIONS_MAX, users, secret, spill_directories);
        first.spawn(server::serve(first.clone(), listener, Arc::default(), Arc::new(endpoint)));
        connector
    }

    /// The core that a request for the partition is routed to.
    pub fn owner(&self, id: LogId) -> Result<&Rc<Shard>, ApiError> {
        let unknown = || ApiError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "");
        Ok(&self.shards[self.shards[0].find_owner(id).ok_or_else(unknown)?])
    }

    pub fn lead(&self, id: LogId) -> Result<LeaderLog, ApiError> {
        self.owner(id)?.partitions().leader_log(id)
    }

    /// The broker's copy of a partition, whatever its role.
    pub fn replica(&self, id: LogId) -> Option<(Rc<Store>, Rc<LocalLog>)> {
        let shard = self.owner(id).ok()?;
        let directory =
            shard.image().partition(id.topic, id.partition)?.directory_on(shard.node_id())?;
        shard.node.online_drive(directory)?;
        let store = shard.stores().all().into_iter().find(|store| store.drive_id() == directory)?;
        Some((store.clone(), store.find(id)?))
    }
}

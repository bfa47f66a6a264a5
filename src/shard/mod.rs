//! One core: its mailbox, its partitions' stores and replicas, and its share of the coordinators.
//!
//! Cores share only a few flags and counters. They ask each other for work with [`Shard::call`].

mod apply;
mod background;
mod boot;
mod call;
mod cluster;
mod groups;
mod host;
mod memory;
mod partitions;
mod produce;
mod recover;
mod replica;
mod slots;
pub mod stats;
mod subscription;
mod transactions;
mod transfers;
mod withheld;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::atomic::AtomicI32;
use std::sync::{Arc, OnceLock};

use crate::client::peer::Dialer;
use crate::config::{Address, Settings};
use crate::group;
use crate::io::mailbox::Mailbox;
use crate::io::sync::Promise;
use crate::io::{Disk, Network, Priority, Runtime};
use crate::metadata::Image;
use crate::protocol::Uuid;
use crate::protocol::peer::Advertised;
use crate::storage::{SharedDrive, Store};

pub use boot::{boot, boot_without_background_work, stop};
pub use call::Message;
pub use cluster::{Question, rebuild_quorum};
pub use host::Turn;
pub use memory::Memory;
pub use partitions::{Led, check_epoch};
pub use produce::{Acks, Append, Outcomes};
pub use slots::BySlot;
pub use subscription::{FetchShare, Fetched, Isolation, Poll, SubscriptionId, Want};

/// What every core of one broker knows.
pub struct Node {
    /// What its file and flags say. [`Shard::settings`] gives what is in force.
    pub settings: Settings,
    /// The data directories that could be opened.
    pub roots: Vec<PathBuf>,
    pub mailboxes: Vec<Mailbox<Message>>,
    /// Each core's share of memory, and of descriptors for files.
    pub memory_bytes: usize,
    pub files: usize,
    /// The address that clients of the main listener are told, and those of the named ones.
    pub advertised: Address,
    pub listeners: Vec<Advertised>,
    /// Random for each start.
    pub incarnation: u64,
    /// The controller as the first core last saw it, or -1.
    pub controller_id: AtomicI32,
    pub groups: group::GroupCount,
    pub storage: OnceLock<Storage>,
}

/// What the data directories turned out to hold.
pub struct Storage {
    pub cluster_id: Uuid,
    /// One for each root.
    pub drives: Vec<Arc<SharedDrive>>,
}

impl Node {
    pub fn cores(&self) -> usize {
        self.mailboxes.len()
    }

    pub fn storage(&self) -> &Storage {
        self.storage.get().expect("no request is taken before the broker has started")
    }

    /// The index of the drive with this id, if it is present and working.
    pub fn online_drive(&self, id: Uuid) -> Option<usize> {
        self.storage().drives.iter().position(|drive| drive.id == id && !drive.has_failed())
    }
}

pub struct Shard {
    pub index: usize,
    pub node: Arc<Node>,
    pub runtime: Rc<dyn Runtime>,
    pub memory: Memory,
    pub requests: RefCell<stats::Requests>,
    /// One for each root.
    pub disks: Vec<Rc<dyn Disk>>,
    /// One for each root, unless it failed at the start.
    stores: RefCell<Vec<Option<Rc<Store>>>>,
    image: RefCell<Rc<Image>>,
    /// A copy of the image's, so that reading them touches nothing that cores share.
    settings: RefCell<Rc<Settings>>,
    withheld: withheld::Withheld,
    calls: call::Calls,
    /// A lone node has none.
    dialer: OnceCell<Rc<Dialer>>,
    /// The first core alone has it.
    seat: OnceCell<cluster::Seat>,
    applied: apply::Applied,
    replicas: replica::Replicas,
    producer_ids: produce::ProducerIds,
    subscriptions: subscription::Subscriptions,
    coordinator_memory: group::Budget,
    groups: host::Hosts<group::Coordinator>,
    transactions: transactions::Transactions,
    transfers: transfers::Transfers,
    running: Cell<bool>,
}

impl Shard {
    pub fn new(
        index: usize,
        node: Arc<Node>,
        runtime: Rc<dyn Runtime>,
        disks: Vec<Rc<dyn Disk>>,
    ) -> Rc<Self> {
        let memory = Memory::new(node.memory_bytes, !node.settings.voters.is_empty());
        Rc::new(Self {
            groups: host::Hosts::new(),
            transactions: transactions::Transactions::new(),
            coordinator_memory: group::Budget::counting_in(
                node.groups.clone(),
                memory.group_bytes,
                node.settings.max_groups,
            ),
            memory,
            requests: RefCell::default(),
            stores: RefCell::new(vec![None; disks.len()]),
            image: RefCell::new(Rc::new(Image::new(Arc::new(node.settings.clone())))),
            settings: RefCell::new(Rc::new(node.settings.clone())),
            withheld: Default::default(),
            calls: Default::default(),
            dialer: OnceCell::new(),
            seat: OnceCell::new(),
            applied: Default::default(),
            replicas: replica::Replicas::new(runtime.clone()),
            producer_ids: Default::default(),
            subscriptions: Default::default(),
            transfers: Default::default(),
            running: Cell::new(true),
            index,
            node,
            runtime,
            disks,
        })
    }

    /// Gives the core its way to the other nodes. A cluster's node needs it before it boots.
    pub fn attach(&self, network: Rc<dyn Network>) {
        let settings = self.settings();
        let address = settings.peer_address(&self.node.advertised).to_string().into();
        let dialer = Dialer::new(self.runtime.clone(), network, settings.node_id, address);
        dialer.login.set_rules(cluster::token::rules(
            &settings,
            &self.image(),
            settings.join_token.clone(),
        ));
        self.dialer.get_or_init(|| Rc::new(dialer));
    }

    pub fn node_id(&self) -> i32 {
        self.node.settings.node_id
    }

    /// The settings in force. Many change while the broker runs, so ask again for each use.
    pub fn settings(&self) -> Rc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn image(&self) -> Rc<Image> {
        self.image.borrow().clone()
    }

    pub fn stores(&self) -> Vec<Rc<Store>> {
        self.stores.borrow().iter().flatten().cloned().collect()
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.runtime.spawn(Priority::Foreground, Box::pin(task));
    }

    /// Runs `task` to its end even if the future of its output is dropped. Work that writes files
    /// needs this: dropped midway, it would give up its lock with a write still in flight.
    pub fn detach<F: Future + 'static>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let output = Promise::new();
        let promise = output.clone();
        self.spawn(async move { promise.fulfil(task.await) });
        output.take()
    }

    pub fn new_id(&self) -> Uuid {
        Uuid::from_random(self.runtime.random(), self.runtime.random())
    }
}

//! What every part of a core needs: who the core is, its clock and memory, the metadata and
//! settings in force, and its ways to other cores and nodes.

mod calls;
mod memory;
mod node;
mod owners;
mod parts;
mod rate;

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::client::peer::Dialer;
use crate::client::peer_login::Rules;
use crate::config::{JoinToken, Settings, Voter};
use crate::group;
use crate::io::sync::{Notify, Promise};
use crate::io::{Disk, Network, Priority, Runtime};
use crate::metadata::{Image, Partition};
use crate::protocol::remote::RemoteLog;
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::record::Offset;
use crate::storage::{LocalLog, LogId};

pub use calls::Calls;
pub use memory::Memory;
pub use node::{Node, Storage};
pub use owners::Owners;
pub use parts::{Message, Parts};

/// A partition, and the core that owns it.
pub type Located = (LogId, usize);

/// The surroundings that the parts of one core share. It knows none of those parts.
pub struct CoreContext {
    /// The core's number, from 0. The first core also plays the node's part in the cluster.
    pub index: usize,
    /// What all cores of the broker share.
    pub node: Arc<Node>,
    /// The core's clock and executor.
    pub runtime: Rc<dyn Runtime>,
    /// The core's shares of memory.
    pub memory: Memory,
    /// One for each root.
    pub disks: Vec<Rc<dyn Disk>>,
    /// Which core has each replica.
    pub owners: Rc<Owners>,
    pub(super) calls: Rc<Calls>,
    /// What the group and transaction coordinators may keep, together.
    pub(super) coordinator_memory: group::Budget,
    /// A lone node has none.
    dialer: OnceCell<Rc<Dialer>>,
    image: RefCell<Rc<Image>>,
    /// A copy of the image's, so that reading them touches nothing that cores share.
    settings: RefCell<Rc<Settings>>,
    broker_epoch: Cell<Option<i64>>,
    /// Signalled when every part has applied a new image.
    image_applied: Notify,
}

impl CoreContext {
    pub(super) fn new(
        index: usize,
        node: Arc<Node>,
        runtime: Rc<dyn Runtime>,
        disks: Vec<Rc<dyn Disk>>,
    ) -> Rc<Self> {
        assert_eq!(disks.len(), node.roots.len(), "a core has a disk for each root");
        let memory = Memory::new(
            node.memory_bytes,
            !node.settings.voters.is_empty(),
            !node.settings.remote_url.is_empty(),
        );
        Rc::new(Self {
            owners: Owners::new(node.cores(), runtime.clone()),
            calls: Calls::new(index, node.clone(), runtime.clone()),
            coordinator_memory: group::Budget::counting_in(
                node.groups.clone(),
                memory.group_bytes,
                node.settings.max_groups,
            ),
            dialer: OnceCell::new(),
            image: RefCell::new(Rc::new(Image::new(Arc::new(node.settings.clone())))),
            settings: RefCell::new(Rc::new(node.settings.clone())),
            broker_epoch: Cell::new(None),
            image_applied: Notify::default(),
            index,
            node,
            runtime,
            memory,
            disks,
        })
    }

    /// Gives the core its way to the other nodes. A cluster's node needs it before it boots.
    pub fn attach(&self, network: Rc<dyn Network>) {
        let settings = self.settings();
        let address = settings.peer_address(&self.node.advertised).into();
        let dialer = Dialer::new(self.runtime.clone(), network, settings.node_id, address);
        self.dialer.get_or_init(|| Rc::new(dialer));
        self.set_login_rules(&self.image(), settings.join_token.clone());
    }

    /// The broker's id.
    pub fn node_id(&self) -> i32 {
        self.node.settings.node_id
    }

    /// The settings in force. Many change while the broker runs, so ask again for each use.
    pub fn settings(&self) -> Rc<Settings> {
        self.settings.borrow().clone()
    }

    /// The metadata as this core has applied it.
    pub fn image(&self) -> Rc<Image> {
        self.image.borrow().clone()
    }

    /// The broker epoch of this run, once the image has its registration.
    pub fn registration(&self) -> Option<i64> {
        self.broker_epoch.get()
    }

    /// Waits for an image of another version.
    pub async fn image_after(&self, version: u64) -> Rc<Image> {
        self.until_image(|| self.image.borrow().version() != version).await;
        self.image()
    }

    /// Waits for a condition that only a new image can make true.
    pub(super) fn until_image(&self, condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
        self.image_applied.until(condition)
    }

    /// Puts an image and its settings in force, and gives the one before.
    pub(super) fn set_image(&self, image: Rc<Image>) -> Rc<Image> {
        let old = self.image.replace(image.clone());
        if !Arc::ptr_eq(old.effective_settings(), image.effective_settings()) {
            self.settings.replace(Rc::new(image.effective_settings().settings().clone()));
        }
        self.set_login_rules(&image, self.join_token());
        old
    }

    /// Takes this run's broker epoch from the image, and says whether that has changed it.
    pub(super) fn update_registration(&self) -> bool {
        let image = self.image();
        let own = image.broker(self.node_id()).filter(|it| it.incarnation == self.node.incarnation);
        let epoch = own.map(|broker| broker.epoch);
        self.broker_epoch.replace(epoch) != epoch
    }

    /// Wakes whatever waits for an image.
    pub(super) fn announce_image(&self) {
        self.image_applied.notify();
    }

    /// The core that owns a partition.
    pub fn owner(&self, id: LogId, partition: &Partition) -> usize {
        self.owners.of(id, partition)
    }

    /// The same, if there is such a partition.
    pub fn find_owner(&self, id: LogId) -> Option<usize> {
        Some(self.owner(id, self.image.borrow().partition(id.topic, id.partition)?))
    }

    /// What the object store has of a log, if its topic is tiered.
    pub fn remote_log(&self, log: &LocalLog) -> Option<Arc<RemoteLog>> {
        log.config().remote_storage.then_some(())?;
        self.image.borrow().partition(log.id().topic, log.id().partition)?.remote.clone()
    }

    /// The first offset that either tier has of a log.
    pub fn log_start(&self, log: &LocalLog) -> Offset {
        let local = log.state().start;
        self.remote_log(log).map_or(local, |remote| Offset(remote.log_start(local.0)))
    }

    /// Whether the node has heard from a controller lately, so that its metadata is not far behind.
    pub(super) fn is_in_touch(&self) -> bool {
        self.node.controller_id.load(Relaxed) >= 0
    }

    /// The partition's id and owner, by the topic's name.
    pub fn locate(&self, image: &Image, topic: &str, partition: i32) -> Result<Located, ErrorCode> {
        let located = image.topic(topic).and_then(|topic| {
            let id = LogId { topic: topic.id, partition };
            Some((id, self.owner(id, topic.partition(partition)?)))
        });
        located.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    /// Starts a task that a client may be waiting for.
    #[track_caller]
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.runtime.spawn(Priority::Foreground, Box::pin(task));
    }

    /// Runs `task` to its end even if the future of its output is dropped. Work that writes files
    /// needs this: dropped midway, it would give up its lock with a write still in flight.
    #[track_caller]
    pub fn detach<F: Future + 'static>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let output = Promise::new();
        let promise = output.clone();
        self.spawn(async move { promise.fulfil(task.await) });
        output.take()
    }

    pub(super) fn new_id(&self) -> Uuid {
        Uuid::from_random(self.runtime.random(), self.runtime.random())
    }

    pub(super) fn dialer(&self) -> Option<&Rc<Dialer>> {
        self.dialer.get()
    }

    pub(super) fn is_clustered(&self) -> bool {
        self.dialer.get().is_some()
    }

    /// Where another node listens for its peers.
    pub(super) fn peer_address(&self, node: i32) -> Option<Str> {
        let listed =
            self.node.settings.voter_address(node).map(|address| address.to_string().into());
        listed.or_else(|| Some(self.image().member(node)?.address.clone()))
    }

    pub(super) fn join_token(&self) -> Option<JoinToken> {
        self.dialer()?.login.token()
    }

    /// Sets how nodes log in to each other. `given` is the token that this node has had from
    /// elsewhere than its metadata.
    pub(super) fn set_login_rules(&self, image: &Image, given: Option<JoinToken>) {
        if let Some(dialer) = self.dialer() {
            dialer.login.set_rules(login_rules(&self.node.settings, image, given));
        }
    }
}

fn login_rules(own: &Settings, image: &Image, given: Option<JoinToken>) -> Rules {
    let mut nodes: std::collections::BTreeMap<_, _> =
        image.members().iter().map(|it| (it.address.clone(), it.node_id)).collect();
    let named = own.voters.iter().filter(|it| it.node_id != Voter::UNKNOWN_ID);
    nodes.extend(named.map(|it| (it.address.to_string().into(), it.node_id)));
    let mut others = image.brokers().filter_map(|broker| broker.settings.as_ref());
    let clients_log_in =
        others.any(|it| !it.login_listeners.is_empty()) || !own.login_listeners().is_empty();
    let token = image.cluster_key().map(|key| JoinToken::of(key)).or(given);
    let is_possible =
        token.is_some() && image.shared_settings().is_none_or(|it| it.is_key_everywhere());
    // Certificates are a login already.
    let needs_certificate = own.peer_certificate_file.is_some() && own.peer_tls_required;
    let is_required = clients_log_in && is_possible && !needs_certificate;
    Rules { token, is_required, nodes }
}

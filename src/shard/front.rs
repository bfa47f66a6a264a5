//! Wires the parts of one core together, and gives the server its way to each.

use std::cell::{OnceCell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use super::balance::{CoreMover, LoadMeter};
use super::barrier::MetadataBarrier;
use super::cluster::BrokerLifecycle;
use super::context::{CoreContext, Message, Node, Parts};
use super::controller::ControllerChannel;
use super::groups::GroupHost;
use super::metadata::MetadataFollower;
use super::partitions::PartitionHost;
use super::producer_ids::ProducerIdManager;
use super::remote::RemoteStorage;
use super::replica::{FeedServer, ReplicaManager};
use super::stats::{LagChannel, LagMeter, Requests, StatsCollector};
use super::stores::Stores;
use super::subscription::Subscriptions;
use super::transactions::{
    MarkerSender, MarkerWriter, TransactionChannel, TransactionHost, TransactionalWriter,
    VerificationQueues,
};
use super::transfers::TransferManager;
use crate::io::{Disk, Runtime};

/// One core of a broker. It derefs to the core's [`CoreContext`].
pub struct Shard {
    /// The counters of the core's connections.
    pub requests: Rc<RefCell<Requests>>,
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    partitions: Rc<PartitionHost>,
    subscriptions: Rc<Subscriptions>,
    groups: Rc<GroupHost>,
    transactions: Rc<TransactionHost>,
    transactional_writer: Rc<TransactionalWriter>,
    marker_writer: Rc<MarkerWriter>,
    producer_ids: Rc<ProducerIdManager>,
    barrier: Rc<MetadataBarrier>,
    controller: Rc<ControllerChannel>,
    replicas: Rc<ReplicaManager>,
    feeds: Rc<FeedServer>,
    transaction_channel: Rc<TransactionChannel>,
    metadata: Rc<MetadataFollower>,
    lag_meter: Rc<LagMeter>,
    load_meter: Rc<LoadMeter>,
    core_mover: Rc<CoreMover>,
    /// The first core alone has it, once it has booted.
    lifecycle: OnceCell<Rc<BrokerLifecycle>>,
}

impl Deref for Shard {
    type Target = CoreContext;

    fn deref(&self) -> &CoreContext {
        &self.core
    }
}

impl Shard {
    /// Makes the parts of core `index`, each after those that it uses. Nothing runs yet.
    pub fn new(
        index: usize,
        node: Arc<Node>,
        runtime: Rc<dyn Runtime>,
        disks: Vec<Rc<dyn Disk>>,
    ) -> Rc<Self> {
        let context = CoreContext::new(index, node, runtime, disks);
        let core = || context.clone();
        let (stores, controller) = (Stores::new(core()), ControllerChannel::new(core()));
        let barrier = MetadataBarrier::new(core(), controller.clone());
        let producer_ids = ProducerIdManager::new(context.node_id(), controller.clone());
        let replicas = ReplicaManager::new(core(), stores.clone());
        let remote = RemoteStorage::new(&context, controller.clone());
        let partitions = PartitionHost::new(core(), stores.clone(), replicas.clone(), remote);
        let groups = GroupHost::new(core(), partitions.clone());

        let queues = Rc::new(VerificationQueues::default());
        let transactions = TransactionHost::new(core(), partitions.clone(), producer_ids.clone());
        let marker_writer =
            MarkerWriter::new(core(), partitions.clone(), groups.clone(), queues.clone());
        let channel = TransactionChannel::new(core(), transactions.clone(), marker_writer.clone());
        let transactional_writer = TransactionalWriter::new(
            core(),
            partitions.clone(),
            groups.clone(),
            channel.clone(),
            queues.clone(),
        );

        let metadata = MetadataFollower::new(
            core(),
            stores.clone(),
            replicas.clone(),
            TransferManager::new(core(), stores.clone(), partitions.clone(), controller.clone()),
            groups.clone(),
            transactions.clone(),
            MarkerSender::new(core(), channel.clone()),
        );
        Rc::new(Self {
            requests: Rc::default(),
            core: core(),
            subscriptions: Subscriptions::new(core(), partitions.clone()),
            feeds: FeedServer::new(core(), replicas.clone()),
            transaction_channel: channel,
            lag_meter: LagMeter::new(core(), stores.clone(), groups.clone()),
            load_meter: LoadMeter::new(core(), stores.clone()),
            core_mover: CoreMover::new(
                core(),
                stores.clone(),
                partitions.clone(),
                replicas.clone(),
                queues,
            ),
            lifecycle: OnceCell::new(),
            stores,
            partitions,
            groups,
            transactions,
            transactional_writer,
            marker_writer,
            producer_ids,
            barrier,
            controller,
            replicas,
            metadata,
        })
    }

    /// Handles messages until one calls [`Shard::exit`].
    pub async fn run(self: Rc<Self>) {
        // Every part that calls its twin on another core. Produces and fetches need the first two.
        let parts = Parts::default()
            .with(&self.calls)
            .with(&self)
            .with(&self.partitions)
            .with(&self.transactions)
            .with(&self.marker_writer)
            .with(&self.transaction_channel)
            .with(&self.controller)
            .with(&self.metadata)
            .with(&self.replicas)
            .with(&self.feeds)
            .with(&self.lag_meter)
            .with(&self.load_meter)
            .with(&self.core_mover)
            .with(&self.owners)
            .with(&self.stores);
        self.calls.run(&parts).await;
    }

    /// Ends [`Shard::run`] after the message that it is handling.
    pub fn exit(&self) {
        self.calls.exit();
    }

    /// Wraps `work` for a core's mailbox, for a thread that is no core.
    pub fn message(work: impl FnOnce(&Rc<Self>) + Send + 'static) -> Message {
        Box::new(move |parts| work(parts.get()))
    }

    /// Runs `work` on a core, at once if that is this one.
    pub fn tell(self: &Rc<Self>, core: usize, work: impl FnOnce(&Rc<Self>) + Send + 'static) {
        self.calls.tell(self, core, work);
    }

    /// Runs `work` on a core and gives the output of the future that it returns.
    ///
    /// `work` itself runs whether or not the result is awaited, and one core's calls to another
    /// run in the order in which they were made. Its future may be dropped with the caller's.
    pub fn call<W, F>(
        self: &Rc<Self>,
        core: usize,
        work: W,
    ) -> impl Future<Output = F::Output> + use<W, F>
    where
        W: FnOnce(&Rc<Shard>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        self.calls.call(self, core, work)
    }

    /// Calls every core, this one last, and gives the outputs in order of core.
    pub async fn call_all<F>(
        self: &Rc<Self>,
        work: impl FnOnce(&Rc<Shard>) -> F + Clone + Send + 'static,
    ) -> Vec<F::Output>
    where
        F: Future<Output: Send> + 'static,
    {
        self.calls.call_all(self, work).await
    }

    /// The core's store on each drive.
    pub fn stores(&self) -> &Rc<Stores> {
        &self.stores
    }

    /// The partitions that the core leads.
    pub fn partitions(&self) -> &Rc<PartitionHost> {
        &self.partitions
    }

    /// What fetches are waiting for in the core's partitions.
    pub fn subscriptions(&self) -> &Rc<Subscriptions> {
        &self.subscriptions
    }

    /// The core's group coordinators.
    pub fn groups(&self) -> &Rc<GroupHost> {
        &self.groups
    }

    /// The broker's transaction coordinators.
    pub fn transactions(&self) -> &Rc<TransactionHost> {
        &self.transactions
    }

    /// Writes to the core's partitions that are part of a transaction.
    pub fn transactional_writer(&self) -> &Rc<TransactionalWriter> {
        &self.transactional_writer
    }

    /// Ends transactions in the broker's partitions.
    pub fn marker_writer(&self) -> &Rc<MarkerWriter> {
        &self.marker_writer
    }

    /// The source of producer ids.
    pub fn producer_ids(&self) -> &Rc<ProducerIdManager> {
        &self.producer_ids
    }

    /// For an answer that only the current leader may give.
    pub fn barrier(&self) -> &Rc<MetadataBarrier> {
        &self.barrier
    }

    /// The way to the controller.
    pub fn controller(&self) -> &Rc<ControllerChannel> {
        &self.controller
    }

    /// What gathers the core's figures.
    pub fn stats(&self) -> StatsCollector {
        StatsCollector::new(
            self.core.clone(),
            self.stores.clone(),
            self.replicas.clone(),
            self.requests.clone(),
            self.core_mover.clone(),
            self.partitions.remote().clone(),
        )
    }

    /// What lists the offsets of the core's consumer groups.
    pub fn lag_meter(&self) -> &LagMeter {
        &self.lag_meter
    }

    /// What measures how far such offsets are behind.
    pub fn lag_channel(&self) -> LagChannel {
        LagChannel::new(self.core.clone(), self.lag_meter.clone())
    }

    /// What moves replicas between the broker's cores.
    pub fn core_mover(&self) -> &Rc<CoreMover> {
        &self.core_mover
    }

    pub(super) fn load_meter(&self) -> &Rc<LoadMeter> {
        &self.load_meter
    }

    pub(super) fn core(&self) -> &Rc<CoreContext> {
        &self.core
    }

    pub(super) fn replicas(&self) -> &Rc<ReplicaManager> {
        &self.replicas
    }

    pub(super) fn feeds(&self) -> &Rc<FeedServer> {
        &self.feeds
    }

    pub(super) fn transaction_channel(&self) -> &Rc<TransactionChannel> {
        &self.transaction_channel
    }

    pub(super) fn metadata(&self) -> &Rc<MetadataFollower> {
        &self.metadata
    }

    pub(super) fn lifecycle(&self) -> &OnceCell<Rc<BrokerLifecycle>> {
        &self.lifecycle
    }
}

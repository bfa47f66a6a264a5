//! Moves replicas between the node's cores while they serve.
//!
//! A move is the node's own affair, and the metadata does not show it. A leader stays in its epoch, and
//! tells its followers which core to ask. No image is applied during a move, so both cores have the same.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::Duration;

use crate::metadata::balance::{Resident, spread};
use crate::partition::Leadership;
use crate::shard::context::{CoreContext, Owners};
use crate::shard::controller::PublishProgress;
use crate::shard::partitions::PartitionHost;
use crate::shard::replica::ReplicaManager;
use crate::shard::stores::Stores;
use crate::shard::transactions::VerificationQueues;
use crate::storage::{self, DetachedLog, Handover, LogId, Store};

/// A move is given up if the followers take longer than this over the last writes.
const COMMIT_TIME_MAX: Duration = Duration::from_millis(250);

/// Every core has one. The first core's decides, and leads each move.
pub struct CoreMover {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    partitions: Rc<PartitionHost>,
    replicas: Rc<ReplicaManager>,
    verifications: Rc<VerificationQueues>,
    /// The first core alone has it, once it has booted.
    progress: OnceCell<Rc<PublishProgress>>,
    arrivals: Cell<u64>,
}

impl CoreMover {
    pub(in crate::shard) fn new(
        core: Rc<CoreContext>,
        stores: Rc<Stores>,
        partitions: Rc<PartitionHost>,
        replicas: Rc<ReplicaManager>,
        verifications: Rc<VerificationQueues>,
    ) -> Rc<Self> {
        let (progress, arrivals) = Default::default();
        Rc::new(Self { core, stores, partitions, replicas, verifications, progress, arrivals })
    }

    pub(in crate::shard) fn open(&self, progress: Rc<PublishProgress>) {
        self.progress.get_or_init(|| progress);
    }

    /// How many replicas have come to this core from others.
    pub fn arrivals(&self) -> u64 {
        self.arrivals.get()
    }

    /// Evens out the cores, given each busy log's core and its bytes a second.
    pub(super) async fn balance(self: &Rc<Self>, busy: &[(LogId, usize, u64)]) {
        let (image, floor) = (self.core.image(), self.core.settings().balance_rate_floor);
        let resident = |&(id, place, rate): &(LogId, usize, u64)| {
            let is_movable = image.topic_by_id(id.topic).is_some_and(|it| !it.internal);
            Resident { place, bytes: 0, rate, is_movable }
        };
        let residents: Vec<_> = busy.iter().map(resident).collect();
        let capacities = vec![Some(0); self.core.node.cores()];
        let planned = crate::io::blocking(move || Ok(spread(&capacities, &residents, floor)));
        for (index, to, _) in planned.await.unwrap_or_default() {
            self.move_to(busy[index].0, to).await;
        }
    }

    /// Says whether the replica has moved. Call it on the first core.
    pub async fn move_to(self: &Rc<Self>, id: LogId, to: usize) -> bool {
        let (core, calls) = (&self.core, &self.core.calls);
        let from = core.find_owner(id).filter(|from| *from != to);
        let Some((from, progress)) = from.zip(self.progress.get()) else { return false };
        if calls.call(self, from, move |it| it.core.detach(it.clone().prepare(id))).await.is_none()
        {
            return false;
        }
        let Some(_between_images) = progress.pause().await else { return false };
        core.owners.hold_everywhere(calls, id).await;
        let sent = calls.call(self, from, move |it| it.core.detach(it.clone().send(id, to)));
        let has_moved = sent.await.is_some();
        let settle = move |owners: &Rc<Owners>| {
            has_moved.then(|| owners.set(id, to));
            owners.release(id);
            async {}
        };
        calls.call_all(&core.owners, settle).await;
        has_moved
    }

    fn store_of(&self, id: LogId) -> Option<Rc<Store>> {
        self.stores.of(self.core.image().partition(id.topic, id.partition)?)
    }

    /// Coordinators stay where they are. So does everything while some follower runs a release that
    /// could not be redirected.
    fn begin(&self, id: LogId) -> Option<Handover> {
        let image = self.core.image();
        let topic = image.topic_by_id(id.topic).filter(|it| !it.internal)?;
        let is_here = self.core.owner(id, topic.partition(id.partition)?) == self.core.index;
        let store = self.store_of(id).filter(|_| is_here && image.shared_settings().is_some())?;
        Some(store.mover().hand_over(store.find(id)?))
    }

    async fn prepare(self: Rc<Self>, id: LogId) -> Option<()> {
        self.begin(id)?.prepare().await.ok()
    }

    async fn send(self: Rc<Self>, id: LogId, to: usize) -> Option<()> {
        let handover = self.begin(id)?;
        // The first wait is the long one, and markers can still be written during it.
        self.until_committed(id).await?;
        handover.pause().await.ok()?;
        self.until_committed(id).await?;
        let attach = async |log| {
            self.core.owners.set(id, to);
            let leadership = self.replicas.hand_over(id);
            let receive =
                move |it: &Rc<Self>| it.core.detach(it.clone().receive(id, log, leadership));
            self.core.calls.call(&self, to, receive).await
        };
        let moved = handover.finish(attach).await;
        // After an error that has taken the drive offline, the cores must still agree.
        (moved.is_ok() || self.core.find_owner(id) == Some(to)).then_some(())
    }

    /// A producer without idempotence would double the writes that a move left in doubt.
    async fn until_committed(&self, id: LogId) -> Option<()> {
        let Ok(leader) = self.partitions.leader_log(id) else { return Some(()) };
        let pending = leader.pending(None, leader.log.state().end);
        pending.committed(self.core.runtime.now() + COMMIT_TIME_MAX).await.ok()
    }

    async fn receive(
        self: Rc<Self>,
        id: LogId,
        log: DetachedLog,
        leadership: Option<Box<Leadership>>,
    ) -> storage::Result<()> {
        let (image, store) = (self.core.image(), self.store_of(id).ok_or(storage::Error::Offline)?);
        let topic = image.topic_by_id(id.topic).expect("both cores have the same image");
        let taken =
            self.core.owners.receive((id, self.core.index), store.mover().take_over(log)).await;
        self.verifications.doubt_all();
        self.replicas.take_over(
            store,
            (id, topic, &topic.partitions[id.partition as usize]),
            leadership,
        );
        self.arrivals.update(|count| count + 1);
        tracing::info!("{}-{} has moved to core {}", topic.name, id.partition, self.core.index);
        taken
    }
}

//! Measures the size and the traffic of each of the node's replicas.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::io::Pacer;
use crate::protocol::Uuid;
use crate::protocol::balance::{DriveLoad, NodeLoad, ReplicaLoad};
use crate::shard::context::CoreContext;
use crate::shard::stores::Stores;
use crate::storage::{LogId, Presence, Store};

/// Each measurement moves an average by this part of the difference. A move between cores is cheap,
/// and may follow a burst. One that copies records should not.
const QUICK: u64 = 2;
const SLOW: u64 = 16;

/// One log at one moment.
struct Sample {
    id: LogId,
    directory: Uuid,
    bytes: u64,
    /// The bytes that have been appended and fetched, unless it is only a copy on another drive.
    totals: Option<[u64; 2]>,
    is_in_sync: bool,
}

/// What is remembered of a log that has had traffic.
#[derive(Clone, Copy, Default)]
struct Averages {
    totals: [u64; 2],
    was_in_sync: bool,
    quick_rate: u64,
    /// Writes and reads.
    slow_rates: [u64; 2],
}

impl Averages {
    fn advance(self, totals: [u64; 2], is_in_sync: bool, elapsed: Duration) -> Self {
        let rate = |kind: usize| {
            let bytes = totals[kind].saturating_sub(self.totals[kind]);
            // Catching up is not the partition's own traffic.
            let bytes = if self.was_in_sync && is_in_sync { bytes } else { 0 };
            (bytes as f64 / elapsed.as_secs_f64().max(0.001)) as u64
        };
        let blend = |old: u64, new: u64, weight: u64| (old * (weight - 1) + new) / weight;
        Self {
            totals,
            was_in_sync: is_in_sync,
            quick_rate: blend(self.quick_rate, rate(0) + rate(1), QUICK),
            slow_rates: [0, 1].map(|kind| blend(self.slow_rates[kind], rate(kind), SLOW)),
        }
    }
}

/// Every core has one. The first core's gathers from them all, and keeps the averages.
pub struct LoadMeter {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    averages: RefCell<FxHashMap<LogId, Averages>>,
    measured_at: Cell<Duration>,
    latest: RefCell<Option<Rc<NodeLoad>>>,
}

impl LoadMeter {
    pub fn new(core: Rc<CoreContext>, stores: Rc<Stores>) -> Rc<Self> {
        let (averages, measured_at, latest) = Default::default();
        Rc::new(Self { core, stores, averages, measured_at, latest })
    }

    /// The last measurement, for the controller.
    pub fn latest(&self) -> Option<Rc<NodeLoad>> {
        self.latest.borrow().clone()
    }

    /// Measures again. It gives the logs that have had traffic lately, each with its core and its bytes
    /// a second.
    pub(super) async fn measure(self: &Rc<Self>) -> Vec<(LogId, usize, u64)> {
        let by_core = self.core.calls.call_all(self, |meter| meter.clone().sample()).await;
        let (now, mut pacer) = (self.core.runtime.now(), Pacer::new(&*self.core.runtime));
        let elapsed = now - self.measured_at.replace(now);
        let (mut drives, earlier) = (self.drives().await, self.averages.take());
        let (mut averages, mut busy) = (FxHashMap::default(), Vec::new());
        for (core, samples) in by_core.into_iter().enumerate() {
            for (count, Sample { id, directory, bytes, totals, is_in_sync }) in
                samples.into_iter().enumerate()
            {
                let new = totals.filter(|it| *it != [0; 2]).map(|totals| {
                    earlier
                        .get(&id)
                        .copied()
                        .unwrap_or_default()
                        .advance(totals, is_in_sync, elapsed)
                });
                averages.extend(new.map(|new| (id, new)));
                let Averages { quick_rate, slow_rates: [write_rate, read_rate], .. } =
                    new.unwrap_or_default();
                busy.extend((quick_rate > 0).then_some((id, core, quick_rate)));
                if let Some(drive) = drives.iter_mut().find(|it| it.id == directory) {
                    let LogId { topic: topic_id, partition } = id;
                    drive.replicas.push(ReplicaLoad {
                        topic_id,
                        partition,
                        bytes,
                        write_rate,
                        read_rate,
                    });
                }
                if count % 256 == 255 {
                    pacer.breathe().await;
                }
            }
        }
        self.averages.replace(averages);
        self.latest.replace(Some(Rc::new(NodeLoad { drives })));
        busy
    }

    async fn drives(&self) -> Vec<DriveLoad> {
        let mut drives = Vec::new();
        for (index, disk) in self.core.disks.iter().enumerate() {
            let is_online =
                |store: &Rc<Store>| self.core.node.online_drive(store.drive_id()).is_some();
            let Some(store) = self.stores.on_drive(index).filter(is_online) else { continue };
            let Ok(space) = disk.space().await else { continue };
            let free_bytes = space.available.saturating_sub(store.limits().reserve_bytes);
            drives.push(DriveLoad { id: store.drive_id(), free_bytes, replicas: Vec::new() });
        }
        drives
    }

    async fn sample(self: Rc<Self>) -> Vec<Sample> {
        let (image, mut pacer) = (self.core.image(), Pacer::new(&*self.core.runtime));
        let mut samples = Vec::new();
        for store in self.stores.all() {
            for (count, log) in store.logs().into_iter().enumerate() {
                let (id, traffic, presence) =
                    (log.id(), log.traffic(), log.availability().presence());
                let (bytes, totals) =
                    (log.size_and_end().0, [traffic.appended_bytes, traffic.fetched_bytes]);
                if (bytes > 0 || totals != [0; 2]) && presence != Presence::Departed {
                    let partition = image.partition(id.topic, id.partition);
                    let is_in_sync =
                        partition.is_some_and(|it| it.isr.contains(&self.core.node_id()));
                    let totals = (presence != Presence::Arriving).then_some(totals);
                    samples.push(Sample {
                        id,
                        directory: store.drive_id(),
                        bytes,
                        totals,
                        is_in_sync,
                    });
                }
                if count % 256 == 255 {
                    pacer.breathe().await;
                }
            }
        }
        samples
    }
}

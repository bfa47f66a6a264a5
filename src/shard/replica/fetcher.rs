//! The follower's end of a replication link: what this core follows of one core of one leader.
//!
//! Several replies may be on their way at once, so the link and the drive work side by side. The
//! next is asked for only when one is durable, and only one at a time while the core's share of
//! memory for them is spent.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use rustc_hash::FxHashMap;

use super::Replica;
use crate::client::peer::{Peer, PeerError};
use crate::io::Pacer;
use crate::io::sync::{Budget, Notify, Permit};
use crate::metadata::{Image, Partition};
use crate::protocol::peer::{Progress, Pull, Pulled, Wanted, purpose};
use crate::record::Offset;
use crate::shard::Shard;
use crate::storage::{Commit, LogId};

const REPLIES_IN_FLIGHT: usize = 4;
/// A reply is at most this share of the core's memory.
const MEMORY_SHARE: usize = 1024;
const REPLY_BYTES_MAX: usize = 4 << 20;
const RECONNECT_WAIT: Duration = Duration::from_millis(100);

/// One core of one run of a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Source {
    node: i32,
    broker_epoch: i64,
    core: u32,
}

impl Source {
    pub fn of(image: &Image, partition: &Partition) -> Option<Self> {
        let leader = image.broker(partition.leader)?;
        Some(Self {
            node: leader.node_id,
            broker_epoch: leader.epoch,
            core: partition.slot % leader.cores.max(1),
        })
    }
}

#[derive(Default)]
pub(super) struct Fetcher {
    slots: RefCell<FxHashMap<u64, Rc<Followed>>>,
    slots_made: Cell<u64>,
    /// What the leader has yet to be told on this link.
    wanted: RefCell<Vec<u64>>,
    forgotten: RefCell<Vec<u64>>,
    receipts: RefCell<VecDeque<Receipt>>,
    /// The size of the last reply that had records.
    reply_bytes: Cell<usize>,
    wake: Notify,
}

/// The replies that a link has asked for and not yet made durable, and the memory held for them.
struct Window {
    replies: u32,
    memory: Permit,
}

impl Window {
    /// Takes back the replies that are durable, and gives how many more of that size to ask for.
    fn advance(&mut self, durable: u32, reply_bytes: usize, budget: &Budget) -> u32 {
        self.replies = self.replies.saturating_sub(durable);
        let room = (budget.limit() + self.memory.amount()).saturating_sub(budget.used());
        let wanted = (room / reply_bytes).clamp(1, REPLIES_IN_FLIGHT) as u32;
        let more = wanted.saturating_sub(self.replies);
        self.replies += more;
        self.memory.resize(self.replies as usize * reply_bytes);
        more
    }
}

pub(super) struct Followed {
    pub replica: Rc<Replica>,
    pub leader_start: Cell<Offset>,
    /// Whether its start is being moved up to the leader's.
    trimming: Cell<bool>,
}

/// Progress to report once the commits have finished.
#[derive(Default)]
struct Receipt {
    commits: Vec<Commit>,
    slots: Vec<u64>,
    replies: u32,
}

impl Receipt {
    fn add(&mut self, slot: u64, replica: &Replica) {
        self.commits.extend(replica.log.unsettled());
        self.slots.push(slot);
    }

    fn is_ready(&self) -> bool {
        self.commits.iter().all(Commit::is_finished)
    }
}

impl Shard {
    /// Has the replica fetched from `source`, and gives its slot there.
    pub(super) fn follow(self: &Rc<Self>, source: Source, replica: &Rc<Replica>) -> u64 {
        let mut fetchers = self.replicas.fetchers.borrow_mut();
        let fetcher = fetchers.entry(source).or_insert_with(|| {
            let fetcher = Rc::new(Fetcher::default());
            self.spawn(fetcher.clone().run(self.clone(), source));
            fetcher
        });
        let slot = fetcher.slots_made.replace(fetcher.slots_made.get() + 1);
        let (leader_start, trimming) = Default::default();
        fetcher
            .slots
            .borrow_mut()
            .insert(slot, Rc::new(Followed { replica: replica.clone(), leader_start, trimming }));
        fetcher.wanted.borrow_mut().push(slot);
        fetcher.wake.notify();
        slot
    }
}

impl Fetcher {
    /// Whatever still comes for the slot is dropped.
    pub fn forget(&self, slot: u64) {
        self.slots.borrow_mut().remove(&slot);
        self.forgotten.borrow_mut().push(slot);
        self.wake.notify();
    }

    fn followed(&self, slot: u64) -> Option<Rc<Followed>> {
        self.slots.borrow().get(&slot).cloned()
    }

    async fn run(self: Rc<Self>, shard: Rc<Shard>, source: Source) {
        let is_unneeded = || self.slots.borrow().is_empty();
        while !is_unneeded() {
            let failed = async {
                if let Err(error) = self.converse(&shard, source).await {
                    tracing::debug!("the link to node {} has ended: {error}", source.node);
                }
                self.forgotten.take();
                shard.runtime.sleep(RECONNECT_WAIT).await;
            };
            select(pin!(failed), pin!(self.wake.until(is_unneeded))).await;
        }
        shard.replicas.fetchers.borrow_mut().remove(&source);
    }

    async fn converse(self: &Rc<Self>, shard: &Rc<Shard>, source: Source) -> Result<(), PeerError> {
        let address = shard.peer_address(source.node);
        let Some((dialer, address)) = shard.dialer.get().zip(address) else { return Ok(()) };
        let (peer, _) = dialer.dial(&address, purpose::REPLICATION, source.core).await?;
        self.wanted.replace(self.slots.borrow().keys().copied().collect());
        self.forgotten.take();
        self.receipts.replace([Receipt::default()].into());
        let (receiving, reporting) =
            (pin!(self.receive(shard, &peer)), pin!(self.report(shard, &peer)));
        select(receiving, reporting).await.factor_first().0
    }

    async fn receive(&self, shard: &Rc<Shard>, peer: &Peer) -> Result<(), PeerError> {
        loop {
            let pulled: Pulled = peer.receive().await?;
            let (mut receipt, mut pacer) =
                (Receipt { replies: 1, ..Receipt::default() }, Pacer::new(&*shard.runtime));
            let bytes: usize = pulled.partitions.iter().map(|it| it.records.len()).sum();
            self.reply_bytes.update(|last| if bytes > 0 { bytes } else { last });
            for (count, part) in pulled.partitions.into_iter().enumerate() {
                let Some(followed) = self.followed(part.slot) else { continue };
                let (slot, has_records) = (part.slot, !part.records.0.is_empty());
                shard.take_part(&followed, part).await;
                if has_records || followed.leader_start.get() > followed.replica.log.state().start {
                    receipt.add(slot, &followed.replica);
                }
                if count % 64 == 63 {
                    pacer.breathe().await;
                }
            }
            self.receipts.borrow_mut().push_back(receipt);
            self.wake.notify();
        }
    }

    async fn report(self: &Rc<Self>, shard: &Rc<Shard>, peer: &Peer) -> Result<(), PeerError> {
        let incoming = &shard.memory.from_leaders;
        let mut window = Window { replies: 0, memory: incoming.take(0) };
        loop {
            let has_changes =
                || !(self.wanted.borrow().is_empty() && self.forgotten.borrow().is_empty());
            self.wake.until(|| has_changes() || !self.receipts.borrow().is_empty()).await;
            let mut pull = Pull::default();
            let mut next = self.receipts.borrow_mut().pop_front();
            while let Some(receipt) = next {
                for commit in &receipt.commits {
                    // A commit that fails leaves the log's durable end where it was.
                    let _ = commit.durable().await;
                }
                pull.replies += receipt.replies;
                pull.progress
                    .extend(receipt.slots.iter().filter_map(|slot| self.progress(shard, *slot)));
                next = self.receipts.borrow_mut().pop_front_if(|receipt| receipt.is_ready());
            }
            for store in shard.stores() {
                store.room().await;
            }
            let part =
                incoming.limit() / (REPLIES_IN_FLIGHT * shard.replicas.fetchers.borrow().len());
            let max_bytes =
                part.min(shard.node.memory_bytes / MEMORY_SHARE).clamp(1, REPLY_BYTES_MAX);
            // A reply has at least one batch, which may be larger.
            let expected_bytes = max_bytes.max(self.reply_bytes.get());
            pull.replies = window.advance(pull.replies, expected_bytes, incoming);
            pull.max_bytes = max_bytes as u32;
            pull.wanted = self.take_wanted(shard);
            pull.forgotten = self.forgotten.take();
            (pull.broker_epoch, pull.metadata_version) =
                (shard.registration().unwrap_or(-1), shard.image().version());
            peer.send(&pull).await?;
        }
    }

    fn take_wanted(self: &Rc<Self>, shard: &Rc<Shard>) -> Vec<Wanted> {
        let mut unsettled = Receipt::default();
        let describe = |slot| {
            let replica = &self.followed(slot)?.replica;
            if replica.log.unsettled().is_some() {
                unsettled.add(slot, replica);
            }
            let (LogId { topic: topic_id, partition }, progress) =
                (replica.log.id, self.progress(shard, slot)?);
            let (state, leader_epoch) = (replica.log.state(), replica.followed_epoch()?.0);
            let last_epoch = state.last_epoch().map_or(-1, |epoch| epoch.0);
            Some(Wanted {
                topic_id,
                partition,
                leader_epoch,
                end: state.end.0,
                last_epoch,
                progress,
            })
        };
        let wanted = self.wanted.take().into_iter().filter_map(describe).collect();
        self.receipts.borrow_mut().extend(Some(unsettled).filter(|it| !it.slots.is_empty()));
        wanted
    }

    /// Also starts to drop what the leader has dropped, which is then reported in its turn.
    fn progress(self: &Rc<Self>, shard: &Shard, slot: u64) -> Option<Progress> {
        let followed = self.followed(slot)?;
        let log = &followed.replica.log;
        let (start, wanted) =
            (log.state().start, followed.leader_start.get().min(log.high_watermark()));
        let progress = Progress { slot, start: start.0, durable_end: log.settled_end().0 };
        if wanted > start && !followed.trimming.replace(true) {
            let fetcher = self.clone();
            shard.spawn(async move {
                let trimmed =
                    followed.replica.store.advance_start(&followed.replica.log, wanted).await;
                followed.trimming.set(false);
                let receipt = trimmed.map(|()| Receipt { slots: vec![slot], ..Receipt::default() });
                fetcher.receipts.borrow_mut().extend(receipt);
                fetcher.wake.notify();
            });
        }
        Some(progress)
    }
}

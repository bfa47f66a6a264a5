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

use super::state::{Replica, Source};
use super::throttle;
use crate::client::peer::{Peer, PeerError};
use crate::io::Pacer;
use crate::io::sync::{Budget, Notify, Permit};
use crate::protocol::peer::{Progress, Pull, Pulled, PulledPartition, Wanted, purpose};
use crate::record::Offset;
use crate::shard::context::CoreContext;
use crate::shard::stores::Stores;
use crate::storage::{Commit, LogId};

const REPLIES_IN_FLIGHT: usize = 4;
/// A reply is at most this share of the core's memory.
const MEMORY_SHARE: usize = 1024;
const REPLY_BYTES_MAX: usize = 4 << 20;
const RECONNECT_WAIT: Duration = Duration::from_millis(100);

/// One link, and the replicas that are fetched over it.
#[derive(Default)]
struct Fetcher {
    slots: RefCell<FxHashMap<u64, Rc<Followed>>>,
    slots_made: Cell<u64>,
    /// What the leader has yet to be told on this link.
    wanted: RefCell<Vec<u64>>,
    forgotten: RefCell<Vec<u64>>,
    reports: RefCell<VecDeque<PendingReport>>,
    /// The size of the last reply that had records.
    reply_bytes: Cell<usize>,
    /// What producers leave for the replicas that are being moved here, or 0 if that is all.
    move_rate: Cell<u64>,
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

/// A replica as its link sees it.
pub struct Followed {
    replica: Rc<Replica>,
    source: Source,
    leader_start: Cell<Offset>,
    /// Whether its start is being moved up to the leader's.
    trimming: Cell<bool>,
}

impl Followed {
    pub fn replica(&self) -> &Rc<Replica> {
        &self.replica
    }

    pub fn source(&self) -> Source {
        self.source
    }

    /// Notes where the leader's log starts, so that what is before it can go here too.
    pub fn set_leader_start(&self, start: Offset) {
        self.leader_start.set(start);
    }
}

/// Progress to report once the commits have finished.
#[derive(Default)]
struct PendingReport {
    commits: Vec<Commit>,
    slots: Vec<u64>,
    replies: u32,
}

impl PendingReport {
    fn add(&mut self, slot: u64, replica: &Replica) {
        self.commits.extend(replica.log().pending_commit());
        self.slots.push(slot);
    }

    fn is_ready(&self) -> bool {
        self.commits.iter().all(Commit::is_finished)
    }
}

/// Takes what leaders send.
pub trait FetchHandler: 'static {
    /// Acts on what a leader says of one partition. The link waits for it.
    async fn process(self: &Rc<Self>, followed: &Followed, part: PulledPartition);
}

/// This core's links to leaders. Each lasts while it has a replica to fetch.
pub struct Fetchers {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    by_source: RefCell<FxHashMap<Source, Rc<Fetcher>>>,
}

impl Fetchers {
    pub fn new(core: Rc<CoreContext>, stores: Rc<Stores>) -> Rc<Self> {
        Rc::new(Self { core, stores, by_source: RefCell::default() })
    }

    /// Has the replica fetched from `source`, and gives its slot there.
    pub fn follow(
        self: &Rc<Self>,
        source: Source,
        replica: &Rc<Replica>,
        handler: &Rc<impl FetchHandler>,
    ) -> u64 {
        let mut by_source = self.by_source.borrow_mut();
        let fetcher = by_source.entry(source).or_insert_with(|| {
            let fetcher = Rc::new(Fetcher::default());
            self.core.spawn(fetcher.clone().run(self.clone(), source, handler.clone()));
            fetcher
        });
        fetcher.add(source, replica)
    }

    /// Whatever still comes for the slot is dropped.
    pub fn forget(&self, source: Source, slot: u64) {
        self.by_source.borrow().get(&source).inspect(|fetcher| fetcher.forget(slot));
    }
}

impl Fetcher {
    fn add(&self, source: Source, replica: &Rc<Replica>) -> u64 {
        let slot = self.slots_made.replace(self.slots_made.get() + 1);
        let (leader_start, trimming) = Default::default();
        self.slots.borrow_mut().insert(
            slot,
            Rc::new(Followed { replica: replica.clone(), source, leader_start, trimming }),
        );
        self.wanted.borrow_mut().push(slot);
        self.wake.notify();
        slot
    }

    fn forget(&self, slot: u64) {
        self.slots.borrow_mut().remove(&slot);
        self.forgotten.borrow_mut().push(slot);
        self.wake.notify();
    }

    fn followed(&self, slot: u64) -> Option<Rc<Followed>> {
        self.slots.borrow().get(&slot).cloned()
    }

    async fn run(
        self: Rc<Self>,
        all: Rc<Fetchers>,
        source: Source,
        handler: Rc<impl FetchHandler>,
    ) {
        let is_unneeded = || self.slots.borrow().is_empty();
        while !is_unneeded() {
            let failed = async {
                if let Err(error) = self.connect_and_fetch(&all, source, &handler).await {
                    tracing::debug!("the link to node {} has ended: {error}", source.node);
                }
                self.forgotten.take();
                all.core.runtime.sleep(RECONNECT_WAIT).await;
            };
            select(pin!(failed), pin!(self.wake.until(is_unneeded))).await;
        }
        all.by_source.borrow_mut().remove(&source);
    }

    async fn connect_and_fetch(
        self: &Rc<Self>,
        all: &Fetchers,
        source: Source,
        handler: &Rc<impl FetchHandler>,
    ) -> Result<(), PeerError> {
        let core = &*all.core;
        let address = core.peer_address(source.node);
        let Some((dialer, address)) = core.dialer().zip(address) else { return Ok(()) };
        let (peer, _) = dialer.dial(&address, purpose::REPLICATION, source.core).await?;
        self.wanted.replace(self.slots.borrow().keys().copied().collect());
        self.forgotten.take();
        self.reports.replace([PendingReport::default()].into());
        let (receiving, reporting) =
            (pin!(self.receive(core, &peer, handler)), pin!(self.report(all, &peer)));
        select(receiving, reporting).await.factor_first().0
    }

    async fn receive(
        &self,
        core: &CoreContext,
        peer: &Peer,
        handler: &Rc<impl FetchHandler>,
    ) -> Result<(), PeerError> {
        loop {
            let pulled: Pulled = peer.receive().await?;
            let (mut report, mut pacer) = (
                PendingReport { replies: 1, ..PendingReport::default() },
                Pacer::new(&*core.runtime),
            );
            let bytes: usize = pulled.partitions.iter().map(|it| it.records.len()).sum();
            self.reply_bytes.update(|last| if bytes > 0 { bytes } else { last });
            for (count, part) in pulled.partitions.into_iter().enumerate() {
                let Some(followed) = self.followed(part.slot) else { continue };
                let (slot, has_records) = (part.slot, !part.records.0.is_empty());
                if has_records {
                    throttle::pay_as_follower(core, &followed.replica, part.records.len());
                    self.share_drive(core, &followed.replica);
                }
                handler.process(&followed, part).await;
                if has_records || followed.leader_start.get() > followed.replica.log().state().start
                {
                    report.add(slot, &followed.replica);
                }
                if count % 64 == 63 {
                    pacer.breathe().await;
                }
            }
            self.reports.borrow_mut().push_back(report);
            self.wake.notify();
        }
    }

    /// Producers wait for a replica's records, unless it is being moved here.
    fn share_drive(&self, core: &CoreContext, replica: &Replica) {
        let budget = replica.store().background();
        match throttle::is_being_moved(replica, core.node_id()) {
            true => self.move_rate.set(budget.copy_rate().unwrap_or(0)),
            false => budget.note_awaited(),
        }
    }

    async fn report(self: &Rc<Self>, all: &Fetchers, peer: &Peer) -> Result<(), PeerError> {
        let (core, incoming) = (&*all.core, &all.core.memory.from_leaders);
        let mut window = Window { replies: 0, memory: incoming.take(0) };
        let mut holds_back = false;
        loop {
            let has_changes =
                || !(self.wanted.borrow().is_empty() && self.forgotten.borrow().is_empty());
            let news = self.wake.until(|| has_changes() || !self.reports.borrow().is_empty());
            match holds_back {
                true => core.runtime.timeout(throttle::REVIEW_INTERVAL, news).await.unwrap_or(()),
                false => news.await,
            }
            let mut pull = Pull::default();
            let mut next = self.reports.borrow_mut().pop_front();
            while let Some(report) = next {
                for commit in &report.commits {
                    // A commit that fails leaves the log's durable end where it was.
                    let _ = commit.durable().await;
                }
                pull.replies += report.replies;
                pull.progress
                    .extend(report.slots.iter().filter_map(|slot| self.progress(core, *slot)));
                next = self.reports.borrow_mut().pop_front_if(|report| report.is_ready());
            }
            for store in all.stores.all() {
                store.appender().room().await;
            }
            let part = incoming.limit() / (REPLIES_IN_FLIGHT * all.by_source.borrow().len());
            let max_bytes =
                part.min(core.node.memory_bytes / MEMORY_SHARE).clamp(1, REPLY_BYTES_MAX);
            // A reply has at least one batch, which may be larger.
            let expected_bytes = max_bytes.max(self.reply_bytes.get());
            pull.replies = window.advance(pull.replies, expected_bytes, incoming);
            pull.max_bytes = max_bytes as u32;
            pull.wanted = self.take_wanted(core);
            pull.forgotten = self.forgotten.take();
            (pull.broker_epoch, pull.metadata_version) =
                (core.registration().unwrap_or(-1), core.image().version());
            throttle::tell_leader(core, &mut pull);
            (pull.move_rate, pull.serves_consumers) =
                (self.move_rate.get(), core.settings().serves_own_rack());
            holds_back = pull.throttle_wait_ms > 0;
            peer.send(&pull).await?;
        }
    }

    fn take_wanted(self: &Rc<Self>, core: &CoreContext) -> Vec<Wanted> {
        let mut unsynced = PendingReport::default();
        let describe = |slot| {
            let replica = &self.followed(slot)?.replica;
            if replica.log().pending_commit().is_some() {
                unsynced.add(slot, replica);
            }
            let (LogId { topic: topic_id, partition }, progress) =
                (replica.log().id(), self.progress(core, slot)?);
            let (state, leader_epoch) = (replica.log().state(), replica.following()?.0.0);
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
        self.reports.borrow_mut().extend(Some(unsynced).filter(|it| !it.slots.is_empty()));
        wanted
    }

    /// Also starts to drop what the leader has dropped, which is then reported in its turn.
    fn progress(self: &Rc<Self>, core: &CoreContext, slot: u64) -> Option<Progress> {
        let followed = self.followed(slot)?;
        let log = followed.replica.log();
        let (start, wanted) =
            (log.state().start, followed.leader_start.get().min(log.high_watermark()));
        let progress = Progress { slot, start: start.0, durable_end: log.acknowledgeable_end().0 };
        if wanted > start && !followed.trimming.replace(true) {
            let fetcher = self.clone();
            core.spawn(async move {
                let trimmed = followed
                    .replica
                    .store()
                    .truncator()
                    .advance_start(followed.replica.log(), wanted)
                    .await;
                followed.trimming.set(false);
                let report = trimmed
                    .map(|()| PendingReport { slots: vec![slot], ..PendingReport::default() });
                fetcher.reports.borrow_mut().extend(report);
                fetcher.wake.notify();
            });
        }
        Some(progress)
    }
}

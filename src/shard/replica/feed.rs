//! The leader's end of a replication link: one core's partitions, for one core of a follower.
//!
//! The follower names a partition once, and from then on gets its batches as they are appended,
//! for as many replies as it has asked for. A partition with nothing new costs nothing.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select;
use hashlink::LinkedHashSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::acks::check_epoch;
use super::manager::ReplicaManager;
use super::refusals::Refusals;
use super::state::Replica;
use super::throttle::{FeedThrottle, REVIEW_INTERVAL};
use crate::client::peer::{Peer, PeerError};
use crate::io::Pacer;
use crate::io::network::DetachedLink;
use crate::io::sync::Notify;
use crate::partition::{Agreement, Position};
use crate::protocol::peer::{EpochEnd, Progress, Pull, Pulled, PulledPartition, Wanted, Welcome};
use crate::protocol::{ApiError, ErrorCode, Records};
use crate::record::{LeaderEpoch, Offset};
use crate::shard::context::CoreContext;
use crate::storage::{LogId, ReadLimit, Reader, URGENT, Watcher};

/// One for each core of each follower. It bounds what unknown callers can make a core keep.
const FEEDS_MAX: usize = 4096;
const PARTITION_BYTES_MAX: usize = 1 << 20;
const REPLY_BYTES_MAX: usize = 16 << 20;
/// A high watermark that has no batches to go with waits this long for some, unless the follower
/// may have consumers.
const MARK_DELAY: Duration = Duration::from_millis(100);
/// What one reply may spend on replicas that are catching up, while acknowledgements wait.
const CATCH_UP_TIME_MAX: Duration = Duration::from_millis(2);
/// How long a leader that is behind its follower's metadata waits for it.
const METADATA_TIMEOUT: Duration = Duration::from_secs(1);

type Slots = RefCell<LinkedHashSet<usize, FxBuildHasher>>;

/// One follower core's link, and the partitions that it has asked for.
#[derive(Default)]
struct Feed {
    node: i32,
    entries: RefCell<FxHashMap<usize, Rc<Entry>>>,
    /// Slots that may have batches or other news. Those out of sync wait their turn in `behind`.
    ready: Slots,
    behind: Slots,
    /// Those that a throttle holds back, and when the first of them may go on.
    held: Slots,
    held_until: Cell<Duration>,
    throttle: FeedThrottle,
    /// Slots whose high watermark has moved.
    marked: Slots,
    serves_consumers: Cell<bool>,
    refusals: Refusals,
    replies: Cell<u32>,
    max_bytes: Cell<usize>,
    wake: Notify,
}

struct Entry {
    replica: Rc<Replica>,
    epoch: LeaderEpoch,
    watch: usize,
    next: Cell<Offset>,
    /// The log's start and high watermark, as last sent.
    told: Cell<(Offset, Offset)>,
    /// How much of what has been appended to the log the follower has been sent for free.
    matched_bytes: Cell<u64>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.replica.log().watchers().remove(self.watch);
    }
}

impl Watcher for Feed {
    fn signal(&self, slot: usize, bytes: usize) {
        if bytes == URGENT || self.serves_consumers.get() {
            return self.grown(slot);
        }
        let mut marked = self.marked.borrow_mut();
        if marked.is_empty() {
            self.wake.notify();
        }
        marked.replace(slot);
    }

    fn grown(&self, slot: usize) {
        self.ready.borrow_mut().replace(slot);
        self.wake.notify();
    }
}

/// Serves the links over which followers fetch from this core.
pub struct FeedServer {
    core: Rc<CoreContext>,
    replicas: Rc<ReplicaManager>,
    links: Cell<usize>,
}

impl FeedServer {
    pub fn new(core: Rc<CoreContext>, replicas: Rc<ReplicaManager>) -> Rc<Self> {
        Rc::new(Self { core, replicas, links: Cell::new(0) })
    }

    /// Serves a link that the first core has checked, and has yet to welcome.
    pub fn serve(self: &Rc<Self>, detached: DetachedLink, node: i32, welcome: Welcome) {
        let Some(dialer) = self.core.dialer().cloned() else { return };
        let link = dialer.network.adopt(detached).ok();
        let Some(link) = link.filter(|_| self.links.get() < FEEDS_MAX) else { return };
        let (server, feed) = (self.clone(), Rc::new(Feed { node, ..Feed::default() }));
        self.links.update(|count| count + 1);
        self.core.spawn(async move {
            let peer = Peer { link, version: 0 };
            if peer.send(&welcome).await.is_ok() {
                let peer = Peer { version: welcome.version, ..peer };
                let (listening, supplying) =
                    (pin!(feed.listen(&server, &peer)), pin!(feed.supply(&server, &peer)));
                let releasing = pin!(feed.release_held(&server.core));
                let (replicas, runtime) = (&server.replicas, &*server.core.runtime);
                let refusing = pin!(feed.refusals.add_producers(replicas, runtime, &feed.wake));
                let serving = select(select(listening, supplying), select(releasing, refusing));
                dialer.login.serve(welcome.logged_in, serving).await;
            }
            server.links.update(|count| count - 1);
        });
    }
}

impl Feed {
    async fn listen(self: &Rc<Self>, server: &FeedServer, peer: &Peer) -> Result<(), PeerError> {
        loop {
            let pull: Pull = peer.receive().await?;
            self.throttle.hear(&pull, server.core.runtime.now());
            self.serves_consumers.set(pull.serves_consumers);
            for progress in &pull.progress {
                self.observe(pull.broker_epoch, progress);
            }
            for slot in pull.forgotten {
                self.entries.borrow_mut().remove(&(slot as usize));
            }
            self.replies.update(|replies| replies.saturating_add(pull.replies));
            self.max_bytes.set((pull.max_bytes as usize).min(REPLY_BYTES_MAX));
            self.wake.notify();
            if pull.wanted.is_empty() {
                continue;
            }
            let informed =
                server.core.until_image(|| server.core.image().version() >= pull.metadata_version);
            server.core.runtime.timeout(METADATA_TIMEOUT, informed).await;
            let mut pacer = Pacer::new(&*server.core.runtime);
            for wanted in pull.wanted {
                let id = LogId { topic: wanted.topic_id, partition: wanted.partition };
                // Not for the whole of a move, which itself waits for the followers.
                server.core.owners.until_arrived(id).await;
                match self.admit(server, id, &wanted) {
                    Ok(()) => self.observe(pull.broker_epoch, &wanted.progress),
                    Err(refusal) => {
                        let (slot, owner) = (wanted.progress.slot, other_owner(&server.core, id));
                        self.refusals.push(id, PulledPartition { slot, owner, ..*refusal });
                        self.wake.notify();
                    }
                }
                pacer.breathe().await;
            }
        }
    }

    /// Takes a partition on if the follower's log is a prefix of this one. Until then nothing that
    /// the follower says of it counts.
    fn admit(
        self: &Rc<Self>,
        server: &FeedServer,
        id: LogId,
        wanted: &Wanted,
    ) -> Result<(), Box<PulledPartition>> {
        let not_leader = || refusal(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        let replica = server.replicas.get(id);
        let (replica, epoch) = (replica.ok_or_else(not_leader)?, LeaderEpoch(wanted.leader_epoch));
        let partition = replica.partition().ok_or_else(not_leader)?;
        check_epoch(wanted.leader_epoch, partition.leader_epoch).map_err(refusal)?;
        replica
            .leading(epoch, |_| ())
            .filter(|()| partition.replicas.contains(&self.node))
            .ok_or_else(not_leader)?;
        replica.log().check().map_err(|error| refusal(ApiError::from(error).code))?;

        let (start, end) = (replica.log().state().start, replica.log().state().end);
        let theirs = (
            (wanted.last_epoch >= 0).then_some(LeaderEpoch(wanted.last_epoch)),
            Offset(wanted.end),
        );
        match replica.log().state().epochs.compare((start, end), theirs) {
            Agreement::Follows => {}
            Agreement::Apart => {
                return Err(Box::new(PulledPartition {
                    start: start.0,
                    ..*refusal(ErrorCode::OFFSET_OUT_OF_RANGE)
                }));
            }
            Agreement::Diverges(epoch, end) => {
                let diverging = Some(EpochEnd { epoch: epoch.0, end: end.0 });
                return Err(Box::new(PulledPartition { diverging, ..Default::default() }));
            }
        }
        let slot = wanted.progress.slot as usize;
        let (watch, told) =
            (replica.log().watchers().add(self, slot), Cell::new((Offset(0), Offset(0))));
        let matched_bytes = Cell::new(replica.log().traffic().appended_bytes);
        let entry = Entry { replica, epoch, watch, next: Cell::new(theirs.1), told, matched_bytes };
        self.entries.borrow_mut().insert(slot, Rc::new(entry));
        self.grown(slot);
        Ok(())
    }

    fn entry(&self, slot: usize) -> Option<Rc<Entry>> {
        self.entries.borrow().get(&slot).cloned()
    }

    fn observe(&self, broker_epoch: i64, progress: &Progress) {
        let Some(entry) = self.entry(progress.slot as usize) else { return };
        let position = Position {
            broker_epoch,
            start: Offset(progress.start),
            durable_end: Offset(progress.durable_end),
        };
        if entry.replica.leading(entry.epoch, |_| ()).is_some() {
            entry.replica.update_leadership(|leadership, moment| {
                leadership.observe(self.node, position, moment)
            });
        }
    }

    fn has_news(&self) -> bool {
        !(self.ready.borrow().is_empty() && self.behind.borrow().is_empty())
            || self.refusals.are_any_ready()
    }

    async fn supply(&self, server: &FeedServer, peer: &Peer) -> Result<(), PeerError> {
        let (runtime, mut marks_due) = (&server.core.runtime, Duration::ZERO);
        let (mut pacer, mut alarm) = (Pacer::new(&**runtime), None);
        loop {
            let has_marks = || !self.marked.borrow().is_empty();
            self.wake.until(|| self.replies.get() > 0 && (self.has_news() || has_marks())).await;
            if !self.has_news() {
                let alarm = alarm
                    .get_or_insert_with(|| runtime.sleep(marks_due.saturating_sub(runtime.now())));
                select(pin!(self.wake.until(|| self.has_news())), alarm).await;
            }
            if runtime.now() >= marks_due {
                (marks_due, alarm) = (runtime.now() + MARK_DELAY, None);
                self.marked.take().into_iter().for_each(|slot| self.grown(slot));
            }
            // Each link keeps to its part of the share, so a stalled one leaves the others theirs.
            let (outgoing, feeds) = (&server.core.memory.to_followers, &server.links);
            let max_bytes = self.max_bytes.get().min(outgoing.limit() / (2 * feeds.get())).max(1);
            let mut memory = outgoing.reserve(max_bytes).await;
            let partitions = self.gather(server, max_bytes).await;
            memory.resize(partitions.iter().map(|it| it.records.len() + it.producers.len()).sum());
            if !partitions.is_empty() {
                self.replies.update(|replies| replies - 1);
                peer.send(&Pulled { partitions }).await?;
            }
            drop(memory);
            pacer.breathe().await;
        }
    }

    /// Replicas in sync come first, because producers wait for them. The rest always get a turn.
    async fn gather(&self, server: &FeedServer, max_bytes: usize) -> Vec<PulledPartition> {
        let (mut partitions, mut room) = (self.refusals.take_ready(), max_bytes);
        let count = self.ready.borrow().len();
        for _ in 0..count {
            let Some(slot) = self.ready.borrow_mut().pop_front() else { break };
            let Some(entry) = self.entry(slot) else { continue };
            if entry.replica.leading(entry.epoch, |it| it.awaits(self.node)) == Some(false) {
                self.behind.borrow_mut().replace(slot);
                continue;
            }
            partitions.extend(self.read(&server.core, slot, &entry, &mut room).await);
            if room == 0 {
                break;
            }
        }
        let (count, deadline) =
            (self.behind.borrow().len(), server.core.runtime.now() + CATCH_UP_TIME_MAX);
        room = room.max(max_bytes / 4);
        for _ in 0..count {
            let Some(slot) = self.behind.borrow_mut().pop_front() else { break };
            let Some(entry) = self.entry(slot) else { continue };
            partitions.extend(self.read_behind(&server.core, slot, &entry, &mut room).await);
            if room == 0 || server.core.runtime.now() >= deadline {
                break;
            }
        }
        partitions
    }

    /// The same as [`Feed::read`] for a replica that is not in sync, as far as the throttles allow.
    async fn read_behind(
        &self,
        core: &CoreContext,
        slot: usize,
        entry: &Entry,
        room: &mut usize,
    ) -> Option<PulledPartition> {
        let rates = self.throttle.rates(core, &entry.replica, self.node);
        let wait = self.throttle.wait(core, rates);
        if !wait.is_zero() {
            let mut held = self.held.borrow_mut();
            if held.is_empty() {
                self.held_until.set(core.runtime.now() + wait.min(REVIEW_INTERVAL));
                self.wake.notify();
            }
            held.replace(slot);
            return None;
        }
        let news = self.read(core, slot, entry, &mut rates.read_bytes().min(*room)).await?;
        *room = room.saturating_sub(news.records.len());
        let (bytes, appended) = (news.records.len(), entry.replica.log().traffic().appended_bytes);
        let free_bytes = appended.saturating_sub(entry.matched_bytes.get()).min(bytes as u64);
        entry.matched_bytes.update(|matched| matched + free_bytes);
        self.throttle.pay(core, rates, bytes, bytes as u64 - free_bytes);
        Some(news)
    }

    async fn release_held(&self, core: &CoreContext) {
        loop {
            self.wake.until(|| !self.held.borrow().is_empty()).await;
            core.runtime.sleep(self.held_until.get().saturating_sub(core.runtime.now())).await;
            self.held.take().into_iter().for_each(|slot| self.grown(slot));
        }
    }

    /// What the follower has yet to hear of a partition, if anything.
    async fn read(
        &self,
        core: &CoreContext,
        slot: usize,
        entry: &Entry,
        room: &mut usize,
    ) -> Option<PulledPartition> {
        let (store, log) = (entry.replica.store(), entry.replica.log());
        let limit = ReadLimit {
            max_bytes: PARTITION_BYTES_MAX.min(*room),
            at_least_one: true,
            reader: Reader::Follower,
        };
        let read = store
            .reader()
            .read(log, entry.next.get(), limit)
            .await
            .map_err(|error| ApiError::from(error).code);
        // Checked afterwards, because a deposed leader's log may change under a read.
        let read = entry
            .replica
            .leading(entry.epoch, |_| read)
            .unwrap_or(Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        let (start, high_watermark) = (log.state().start, log.high_watermark());
        let news = PulledPartition {
            slot: slot as u64,
            start: start.0,
            high_watermark: high_watermark.0,
            copied_end: log.copied_end().0,
            from: entry.next.get().0,
            ..Default::default()
        };
        let read = match read {
            Ok(read) => read,
            Err(error_code) => {
                self.entries.borrow_mut().remove(&slot);
                // The follower then names it again, and is told of the producers as it is refused.
                let error_code = match error_code {
                    ErrorCode::OFFSET_OUT_OF_RANGE => ErrorCode::OFFSET_MOVED_TO_TIERED_STORAGE,
                    other => other,
                };
                return Some(PulledPartition {
                    error_code,
                    owner: other_owner(core, log.id()),
                    ..news
                });
            }
        };
        if let Some(next) = read.next_offset {
            entry.next.set(next);
            if next < log.state().end {
                self.ready.borrow_mut().replace(slot);
            }
        }
        *room = room.saturating_sub(read.bytes);
        let moved = entry.told.replace((start, high_watermark)) != (start, high_watermark);
        (moved || read.bytes > 0).then(|| PulledPartition { records: Records(read.chunks), ..news })
    }
}

/// The core that has a partition, if that is not this one, or else -1.
fn other_owner(core: &CoreContext, id: LogId) -> i32 {
    core.find_owner(id).filter(|owner| *owner != core.index).map_or(-1, |owner| owner as i32)
}

fn refusal(error_code: ErrorCode) -> Box<PulledPartition> {
    Box::new(PulledPartition { error_code, ..Default::default() })
}

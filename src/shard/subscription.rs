//! The owner's half of a fetch: the partitions that one connection wants from this core.
//!
//! A commit marks its partitions ready, and a poll looks only at those, so a partition with
//! nothing new costs nothing. A partition stays ready until its reader has caught up.

mod share;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use hashlink::LinkedHashSet;
use rustc_hash::FxHashMap;

pub use self::share::FetchShare;
use super::{BySlot, Led, Shard, check_epoch};
use crate::io::sync::Notify;
use crate::io::{Chunk, Pacer};
use crate::protocol::{ApiError, ErrorCode};
use crate::record::Offset;
use crate::storage::{Log, LogId, Read, ReadLimit, Reader, URGENT, Watcher};

/// The core that made it, and a number that that core never uses again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SubscriptionId(usize, u64);

#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub log: LogId,
    pub offset: Offset,
    pub max_bytes: usize,
    pub leader_epoch: i32,
}

/// Whether a consumer reads only what belongs to no open transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    Uncommitted,
    Committed,
}

impl Isolation {
    pub fn from_level(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }

    /// The offset below which the consumer reads.
    pub fn end_of(self, log: &Log) -> Offset {
        if self == Self::Committed { log.last_stable() } else { log.high_watermark() }
    }
}

pub struct Poll {
    pub isolation: Isolation,
    pub id: SubscriptionId,
    /// What the caller now wants under each of its slot numbers, if anything.
    pub changes: Vec<(usize, Option<Want>)>,
    /// How many bytes must arrive, since the last poll, before this one reads.
    pub wait_bytes: usize,
    pub max_bytes: usize,
    /// Whether ready partitions are reported even once the bytes have run out.
    pub complete: bool,
}

pub struct Fetched {
    pub slot: usize,
    pub read: Result<Read, ErrorCode>,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    /// Whether it has only what follows the slot's last answer to the same fetch.
    resumed: bool,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    open: RefCell<FxHashMap<SubscriptionId, Rc<Subscription>>>,
    made: Cell<u64>,
}

#[derive(Default)]
struct Subscription {
    entries: RefCell<HashMap<usize, Entry, BySlot>>,
    ready: RefCell<LinkedHashSet<usize, BySlot>>,
    /// The slots that have records behind an open transaction, which a marker may set free.
    held: RefCell<LinkedHashSet<usize, BySlot>>,
    arrived_bytes: Cell<usize>,
    /// Counts polls. One that has been overtaken gives up, because nobody waits for it.
    polls: Cell<u64>,
    wake: Notify,
    /// The last fetch that could resume.
    resuming: RefCell<Option<Arc<FetchShare>>>,
    /// For each slot, the offset that that fetch has read to, and how many bytes.
    read_ends: RefCell<HashMap<usize, (Offset, usize), BySlot>>,
}

struct Entry {
    want: Want,
    watched: Result<Watched, ErrorCode>,
}

struct Watched {
    led: Led,
    key: usize,
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.led.log.unwatch(self.key);
    }
}

impl Watcher for Subscription {
    fn signal(&self, slot: usize, bytes: usize) {
        let bytes = if self.held.borrow().contains(&slot) { URGENT } else { bytes };
        self.ready.borrow_mut().replace(slot);
        self.arrived_bytes.update(|arrived| arrived.saturating_add(bytes));
        self.wake.notify();
    }
}

impl Subscription {
    fn overtake(&self) -> u64 {
        self.polls.update(|polls| polls + 1);
        self.wake.notify();
        self.polls.get()
    }

    async fn arrival_of(&self, bytes: usize, turn: u64) -> Option<usize> {
        let is_current = || self.polls.get() == turn;
        self.wake.until(|| self.arrived_bytes.get() >= bytes || !is_current()).await;
        is_current().then(|| self.arrived_bytes.get())
    }

    /// Forgets how far any other fetch has read.
    fn begin_fetch(&self, share: &Arc<FetchShare>) {
        let mut last = self.resuming.borrow_mut();
        if last.as_ref().is_none_or(|last| !Arc::ptr_eq(last, share)) {
            *last = share.resumes().then(|| share.clone());
            self.read_ends.borrow_mut().clear();
        }
    }

    fn change(self: &Rc<Self>, shard: &Shard, slot: usize, want: Option<Want>) {
        let mut entries = self.entries.borrow_mut();
        let known = entries.remove(&slot);
        self.held.borrow_mut().remove(&slot);
        let Some(want) = want else {
            self.ready.borrow_mut().remove(&slot);
            return;
        };
        // Those that were served go to the back, so that the others come first next time. Only
        // the reader's moving on shows that: a reply may have had no room for what was read here.
        if known.as_ref().is_some_and(|known| known.want.offset != want.offset) {
            self.ready.borrow_mut().remove(&slot);
        }
        let watched = match known {
            Some(Entry { want: old, watched: Ok(watched) }) if old.log == want.log => Ok(watched),
            _ => self.watch(shard, slot, want),
        };
        entries.insert(slot, Entry { want, watched });
        self.ready.borrow_mut().replace(slot);
    }

    fn watch(
        self: &Rc<Self>,
        shard: &Shard,
        slot: usize,
        want: Want,
    ) -> Result<Watched, ErrorCode> {
        let led = shard.lead(want.log).map_err(|error| error.code)?;
        Ok(Watched { key: led.log.watch(self, slot), led })
    }

    fn note_progress(&self, isolation: Isolation, want: Want, fetched: &Fetched) {
        let is_held =
            isolation == Isolation::Committed && fetched.last_stable < fetched.high_watermark;
        let end = if is_held { fetched.last_stable } else { fetched.high_watermark };
        if fetched.read.as_ref().is_ok_and(|read| read.bytes == 0) && want.offset >= end {
            self.ready.borrow_mut().remove(&fetched.slot);
        }
        match is_held {
            true => _ = self.held.borrow_mut().replace(fetched.slot),
            false => _ = self.held.borrow_mut().remove(&fetched.slot),
        }
    }

    /// What a slot wants, and its partition as of the latest metadata.
    fn look_up(self: &Rc<Self>, shard: &Shard, slot: usize) -> (Want, Result<Led, ErrorCode>) {
        let mut entries = self.entries.borrow_mut();
        let Entry { want, watched } =
            entries.get_mut(&slot).expect("only a newer poll removes one");
        let version = shard.image.borrow().version();
        if watched.as_ref().is_ok_and(|it| it.led.metadata_version != version) {
            *watched = self.watch(shard, slot, *want);
            self.read_ends.borrow_mut().remove(&slot);
        }
        (*want, watched.as_ref().map(|watched| watched.led.clone()).map_err(|code| *code))
    }

    /// Notes where a later poll of the same fetch can read on. `earlier` is where this one did.
    fn note_end(&self, slot: usize, read: &Read, earlier: Option<(Offset, usize)>) {
        let end = match read.bytes {
            0 => earlier,
            bytes => read.next_offset.map(|next| (next, bytes + earlier.map_or(0, |it| it.1))),
        };
        self.read_ends.borrow_mut().extend(end.filter(|_| !read.more).map(|end| (slot, end)));
    }

    async fn read(
        self: &Rc<Self>,
        shard: &Shard,
        turn: u64,
        poll: Poll,
        share: &FetchShare,
    ) -> Vec<Fetched> {
        self.arrived_bytes.set(0);
        let slots: Vec<_> = self.ready.borrow().iter().copied().collect();
        let mut fetched = Vec::with_capacity(if poll.complete { slots.len() } else { 0 });
        let mut pacer = Pacer::new(&*shard.runtime);
        // A lent file stays open until the socket has taken it.
        let (mut bytes, mut loans) = (0, (shard.node.files / 8).clamp(1, 64));
        let (mut held, mut held_bytes) = (shard.memory.reading.take(0), 0);
        for slot in slots {
            let room = poll.max_bytes.saturating_sub(share.spent_bytes(bytes));
            let room = room.min(shard.memory.room_to_read());
            if self.polls.get() != turn || (room == 0 && bytes > 0 && !poll.complete) {
                break;
            }
            let (want, led) = self.look_up(shard, slot);
            let earlier = self.read_ends.borrow_mut().remove(&slot);
            let (offset, earlier_bytes) = earlier.unwrap_or((want.offset, 0));
            let max_bytes = want.max_bytes.saturating_sub(earlier_bytes).min(room);
            held.resize(held_bytes + max_bytes);
            let (may_lend, end) = (loans > 0, |led: &Led| poll.isolation.end_of(&led.log));
            let reader = match (poll.isolation, &led) {
                (Isolation::Committed, Ok(led)) => Reader::Committed { may_lend, stable: end(led) },
                _ => Reader::Consumer { may_lend },
            };
            let limit = ReadLimit { max_bytes, at_least_one: bytes + earlier_bytes == 0, reader };
            let mut one = fetch(slot, led, Want { offset, ..want }, limit).await;
            one.resumed = earlier.is_some();
            if let Ok(read) = &one.read
                && self.polls.get() == turn
            {
                let is_lent = matches!(read.chunks.first(), Some(Chunk::File(_)));
                (bytes, loans) = (bytes + read.bytes, loans - usize::from(is_lent));
                held_bytes += if is_lent { 0 } else { read.bytes };
                share.spend(read.bytes);
                self.note_progress(poll.isolation, want, &one);
                if share.resumes() {
                    self.note_end(slot, read, earlier);
                }
            }
            held.resize(held_bytes);
            fetched.push(one);
            if fetched.len() % 64 == 0 {
                pacer.breathe().await;
            }
        }
        // The poll that took over must not wait for what this one left unread.
        if self.polls.get() != turn {
            self.arrived_bytes.set(URGENT);
            self.wake.notify();
        }
        fetched
    }
}

async fn fetch(slot: usize, led: Result<Led, ErrorCode>, want: Want, limit: ReadLimit) -> Fetched {
    let read = async {
        let Led { store, log, epoch, .. } = led?;
        check_epoch(want.leader_epoch, epoch)?;
        let read = store
            .read(&log, want.offset, limit)
            .await
            .map_err(|error| ApiError::from(error).code)?;
        log.count_fetched(read.bytes);
        Ok((read, log))
    };
    match read.await {
        Ok((read, log)) => {
            let (high_watermark, last_stable) = (log.high_watermark(), log.last_stable());
            Fetched {
                slot,
                read: Ok(read),
                high_watermark,
                last_stable,
                log_start: log.state().start,
                resumed: false,
            }
        }
        Err(code) => Fetched::error(slot, code),
    }
}

impl Fetched {
    pub fn error(slot: usize, code: ErrorCode) -> Self {
        let [high_watermark, last_stable, log_start] = [Offset(-1); 3];
        Self { slot, read: Err(code), high_watermark, last_stable, log_start, resumed: false }
    }

    pub fn bytes(&self) -> usize {
        self.read.as_ref().map_or(0, |read| read.bytes)
    }

    /// Takes over the records of the slot's last answer, unless it has read them again itself.
    pub fn follow(&mut self, earlier: &mut Self) {
        let (true, Ok(read), Ok(before)) = (self.resumed, &mut self.read, &mut earlier.read) else {
            return;
        };
        let later = std::mem::replace(read, std::mem::take(before));
        let aborted = later.aborted.into_iter().filter(|it| !read.aborted.contains(it));
        let aborted = Vec::from_iter(aborted);
        read.aborted.extend(aborted);
        read.chunks.extend(later.chunks);
        (read.bytes, read.more) = (read.bytes + later.bytes, later.more);
    }
}

impl Shard {
    pub fn new_subscription_id(&self) -> SubscriptionId {
        self.subscriptions.made.update(|made| made + 1);
        SubscriptionId(self.index, self.subscriptions.made.get())
    }

    /// A poll that is a whole fetch by itself.
    #[cfg(feature = "unstable-internals")]
    pub fn poll(self: &Rc<Self>, poll: Poll) -> impl Future<Output = Vec<Fetched>> + use<> {
        let answers = self.poll_for(FetchShare::new(false, false), poll);
        async { answers.await.unwrap_or_default() }
    }

    /// Applies the changes now. The future waits as asked, and then reads what is ready, unless the
    /// fetch no longer wants it.
    pub fn poll_for(
        self: &Rc<Self>,
        share: Arc<FetchShare>,
        mut poll: Poll,
    ) -> impl Future<Output = Option<Vec<Fetched>>> + use<> {
        let subscription = self.subscriptions.open.borrow_mut().entry(poll.id).or_default().clone();
        let (shard, turn) = (self.clone(), subscription.overtake());
        if poll.isolation == Isolation::Uncommitted && !subscription.held.borrow().is_empty() {
            subscription.ready.borrow_mut().extend(subscription.held.take());
        }
        subscription.begin_fetch(&share);
        if turn == 1 {
            subscription.entries.borrow_mut().reserve(poll.changes.len());
            subscription.ready.borrow_mut().reserve(poll.changes.len());
        }
        for (slot, want) in std::mem::take(&mut poll.changes) {
            subscription.change(self, slot, want);
        }
        async move {
            subscription.arrival_of(poll.wait_bytes, turn).await?;
            if poll.wait_bytes > 0 && !share.begin() {
                return None;
            }
            Some(subscription.read(&shard, turn, poll, &share).await)
        }
    }

    /// Waits until `bytes` have arrived since the last read, and says how many have. It reads
    /// nothing, and gives up when a later poll or count takes over.
    pub fn count_arrivals(
        &self,
        id: SubscriptionId,
        bytes: usize,
    ) -> impl Future<Output = Option<usize>> + use<> {
        let subscription = self.subscriptions.open.borrow_mut().entry(id).or_default().clone();
        let turn = subscription.overtake();
        async move { subscription.arrival_of(bytes, turn).await }
    }

    pub fn unsubscribe(&self, id: SubscriptionId) {
        if let Some(subscription) = self.subscriptions.open.borrow_mut().remove(&id) {
            subscription.overtake();
        }
    }
}

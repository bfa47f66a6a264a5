//! The owner's half of a fetch: the partitions that one connection wants from this core.
//!
//! A commit marks its partitions ready, and a poll looks only at those, so a partition with
//! nothing new costs nothing. A partition stays ready until its reader has caught up.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use hashlink::LinkedHashSet;
use rustc_hash::FxHashMap;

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

    async fn read(self: &Rc<Self>, shard: &Shard, turn: u64, poll: Poll) -> Vec<Fetched> {
        self.arrived_bytes.set(0);
        let slots: Vec<_> = self.ready.borrow().iter().copied().collect();
        let mut fetched = Vec::with_capacity(if poll.complete { slots.len() } else { 0 });
        let mut pacer = Pacer::new(&*shard.runtime);
        // A lent file stays open until the socket has taken it.
        let (mut bytes, mut loans) = (0, (shard.node.files / 8).clamp(1, 64));
        let (mut held, mut held_bytes) = (shard.memory.reading.take(0), 0);
        for slot in slots {
            let room = poll.max_bytes.saturating_sub(bytes).min(shard.memory.room_to_read());
            if self.polls.get() != turn || (room == 0 && bytes > 0 && !poll.complete) {
                break;
            }
            let (want, led) = {
                let mut entries = self.entries.borrow_mut();
                let Entry { want, watched } =
                    entries.get_mut(&slot).expect("only a newer poll removes one");
                if watched
                    .as_ref()
                    .is_ok_and(|it| it.led.metadata_version != shard.image.borrow().version())
                {
                    *watched = self.watch(shard, slot, *want);
                }
                (*want, watched.as_ref().map(|watched| watched.led.clone()).map_err(|code| *code))
            };
            let max_bytes = want.max_bytes.min(room);
            held.resize(held_bytes + max_bytes);
            let (may_lend, end) = (loans > 0, |led: &Led| poll.isolation.end_of(&led.log));
            let reader = match (poll.isolation, &led) {
                (Isolation::Committed, Ok(led)) => Reader::Committed { may_lend, stable: end(led) },
                _ => Reader::Consumer { may_lend },
            };
            let limit = ReadLimit { max_bytes, at_least_one: bytes == 0, reader };
            let one = fetch(slot, led, want, limit).await;
            if let Ok(read) = &one.read
                && self.polls.get() == turn
            {
                let is_lent = matches!(read.chunks.first(), Some(Chunk::File(_)));
                (bytes, loans) = (bytes + read.bytes, loans - usize::from(is_lent));
                held_bytes += if is_lent { 0 } else { read.bytes };
                self.note_progress(poll.isolation, want, &one);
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
            }
        }
        Err(code) => Fetched::error(slot, code),
    }
}

impl Fetched {
    pub fn error(slot: usize, code: ErrorCode) -> Self {
        let [high_watermark, last_stable, log_start] = [Offset(-1); 3];
        Self { slot, read: Err(code), high_watermark, last_stable, log_start }
    }
}

impl Shard {
    pub fn new_subscription_id(&self) -> SubscriptionId {
        self.subscriptions.made.update(|made| made + 1);
        SubscriptionId(self.index, self.subscriptions.made.get())
    }

    /// Applies the changes now. The future waits as asked, and then reads what is ready.
    pub fn poll(self: &Rc<Self>, mut poll: Poll) -> impl Future<Output = Vec<Fetched>> + use<> {
        let subscription = self.subscriptions.open.borrow_mut().entry(poll.id).or_default().clone();
        let (shard, turn) = (self.clone(), subscription.overtake());
        if poll.isolation == Isolation::Uncommitted && !subscription.held.borrow().is_empty() {
            subscription.ready.borrow_mut().extend(subscription.held.take());
        }
        if turn == 1 {
            subscription.entries.borrow_mut().reserve(poll.changes.len());
            subscription.ready.borrow_mut().reserve(poll.changes.len());
        }
        for (slot, want) in std::mem::take(&mut poll.changes) {
            subscription.change(self, slot, want);
        }
        async move {
            let overtaken = || subscription.polls.get() != turn;
            subscription
                .wake
                .until(|| subscription.arrived_bytes.get() >= poll.wait_bytes || overtaken())
                .await;
            if overtaken() { Vec::new() } else { subscription.read(&shard, turn, poll).await }
        }
    }

    pub fn unsubscribe(&self, id: SubscriptionId) {
        if let Some(subscription) = self.subscriptions.open.borrow_mut().remove(&id) {
            subscription.overtake();
        }
    }
}

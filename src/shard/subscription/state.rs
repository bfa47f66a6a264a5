//! One subscription: watches its partitions' logs, and reads those that are ready.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use hashlink::LinkedHashSet;

use super::poll::{Fetched, Isolation, Poll, Want};
use super::share::FetchShare;
use super::slots::BySlot;
use crate::io::sync::Notify;
use crate::io::{Chunk, Pacer};
use crate::protocol::{ApiError, ErrorCode};
use crate::record::Offset;
use crate::shard::context::CoreContext;
use crate::shard::partitions::{Locality, PartitionHost, ServedLog};
use crate::shard::remote::RemoteReader;
use crate::shard::replica::check_epoch;
use crate::storage::{self, Read, ReadLimit, Reader, URGENT, Watcher};

/// After a smaller read than this, the clock is not worth a look.
const LARGE_READ_BYTES: usize = 64 << 10;

/// One connection's partitions on this core, and which of them have news.
#[derive(Default)]
pub struct Subscription {
    entries: RefCell<HashMap<usize, Entry, BySlot>>,
    ready: RefCell<LinkedHashSet<usize, BySlot>>,
    /// The slots that have records behind an open transaction, which a marker may set free.
    held: RefCell<LinkedHashSet<usize, BySlot>>,
    /// As of the last poll.
    locality: RefCell<Option<Locality>>,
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
    served: ServedLog,
    key: usize,
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.served.log.watchers().remove(self.key);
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
    /// Makes every earlier poll give up, and gives the number of the next.
    pub fn overtake(&self) -> u64 {
        self.polls.update(|polls| polls + 1);
        self.wake.notify();
        self.polls.get()
    }

    /// How many bytes have arrived once that is `bytes`, unless the poll is overtaken first.
    pub async fn arrival_of(&self, bytes: usize, number: u64) -> Option<usize> {
        let is_current = || self.polls.get() == number;
        self.wake.until(|| self.arrived_bytes.get() >= bytes || !is_current()).await;
        is_current().then(|| self.arrived_bytes.get())
    }

    /// Overtakes earlier polls, applies the changes that this one brings, and gives its number.
    pub fn begin_poll(
        self: &Rc<Self>,
        core: &CoreContext,
        partitions: &PartitionHost,
        poll: &mut Poll,
        share: &Arc<FetchShare>,
    ) -> u64 {
        let number = self.overtake();
        if poll.isolation == Isolation::Uncommitted && !self.held.borrow().is_empty() {
            self.ready.borrow_mut().extend(self.held.take());
        }
        self.begin_fetch(share);
        *self.locality.borrow_mut() = poll.locality.take();
        if self.locality.borrow().is_some() && !core.is_in_touch() {
            // A follower that is cut off hears nothing, so nothing else would make these ready.
            let entries = self.entries.borrow();
            let followed = entries
                .iter()
                .filter(|(_, it)| it.watched.as_ref().is_ok_and(|it| it.served.is_follower()));
            self.ready.borrow_mut().extend(followed.map(|(slot, _)| *slot));
        }
        if number == 1 {
            self.entries.borrow_mut().reserve(poll.changes.len());
            self.ready.borrow_mut().reserve(poll.changes.len());
        }
        for (slot, want) in std::mem::take(&mut poll.changes) {
            self.change(partitions, slot, want);
        }
        number
    }

    /// Forgets how far any other fetch has read.
    fn begin_fetch(&self, share: &Arc<FetchShare>) {
        let mut last = self.resuming.borrow_mut();
        if last.as_ref().is_none_or(|last| !Arc::ptr_eq(last, share)) {
            *last = share.resumes().then(|| share.clone());
            self.read_ends.borrow_mut().clear();
        }
    }

    fn change(self: &Rc<Self>, partitions: &PartitionHost, slot: usize, want: Option<Want>) {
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
            _ => self.watch(partitions, slot, want),
        };
        entries.insert(slot, Entry { want, watched });
        self.ready.borrow_mut().replace(slot);
    }

    fn watch(
        self: &Rc<Self>,
        partitions: &PartitionHost,
        slot: usize,
        want: Want,
    ) -> Result<Watched, ErrorCode> {
        let served = ServedLog::find(partitions, want.log, self.locality.borrow().as_ref());
        let served = served.map_err(|error| error.code)?;
        Ok(Watched { key: served.log.watchers().add(self, slot), served })
    }

    fn note_progress(&self, isolation: Isolation, want: Want, fetched: &Fetched) {
        let is_held =
            isolation == Isolation::Committed && fetched.last_stable < fetched.high_watermark;
        let end = if is_held { fetched.last_stable } else { fetched.high_watermark };
        let is_served = fetched.preferred_replica.is_none();
        if is_served
            && fetched.read.as_ref().is_ok_and(|read| read.bytes == 0)
            && want.offset >= end
        {
            self.ready.borrow_mut().remove(&fetched.slot);
        }
        match is_held {
            true => _ = self.held.borrow_mut().replace(fetched.slot),
            false => _ = self.held.borrow_mut().remove(&fetched.slot),
        }
    }

    /// What a slot wants, and its partition as of this version of the metadata.
    fn look_up(
        self: &Rc<Self>,
        partitions: &PartitionHost,
        version: u64,
        slot: usize,
    ) -> (Want, Result<ServedLog, ErrorCode>) {
        let mut entries = self.entries.borrow_mut();
        let Entry { want, watched } =
            entries.get_mut(&slot).expect("only a newer poll removes one");
        if watched.as_ref().is_ok_and(|it| it.served.metadata_version != version) {
            *watched = self.watch(partitions, slot, *want);
            self.read_ends.borrow_mut().remove(&slot);
        }
        (*want, watched.as_ref().map(|watched| watched.served.clone()).map_err(|code| *code))
    }

    /// Notes where a later poll of the same fetch can read on. `earlier` is where this one did.
    fn note_end(&self, slot: usize, read: &Read, earlier: Option<(Offset, usize)>) {
        let end = match read.bytes {
            0 => earlier,
            bytes => read.next_offset.map(|next| (next, bytes + earlier.map_or(0, |it| it.1))),
        };
        self.read_ends.borrow_mut().extend(end.filter(|_| !read.more).map(|end| (slot, end)));
    }

    /// Reads the partitions that are ready.
    pub async fn read(
        self: &Rc<Self>,
        core: &CoreContext,
        partitions: &PartitionHost,
        number: u64,
        poll: Poll,
        share: &FetchShare,
    ) -> Vec<Fetched> {
        self.arrived_bytes.set(0);
        let slots: Vec<_> = self.ready.borrow().iter().copied().collect();
        let mut fetched = Vec::with_capacity(if poll.complete { slots.len() } else { 0 });
        let (mut pacer, locality) = (Pacer::new(&*core.runtime), self.locality.borrow().clone());
        // A lent file stays open until the socket has taken it.
        let (mut bytes, mut loans) = (0, (core.node.files / 8).clamp(1, 64));
        let (mut held, mut held_bytes) = (core.memory.reading.take(0), 0);
        for slot in slots {
            let room = poll.max_bytes.saturating_sub(share.spent_bytes(bytes));
            let room = room.min(core.memory.room_to_read());
            if self.polls.get() != number || (room == 0 && bytes > 0 && !poll.complete) {
                break;
            }
            let (want, served) = self.look_up(partitions, core.image().version(), slot);
            let earlier = self.read_ends.borrow_mut().remove(&slot);
            let (offset, earlier_bytes) = earlier.unwrap_or((want.offset, 0));
            let max_bytes = want.max_bytes.saturating_sub(earlier_bytes).min(room);
            held.resize(held_bytes + max_bytes);
            let (may_lend, end) =
                (loans > 0, |served: &ServedLog| poll.isolation.end_of(&served.log));
            let reader = match (poll.isolation, &served) {
                (Isolation::Committed, Ok(served)) => {
                    Reader::Committed { may_lend, stable: end(served) }
                }
                _ => Reader::Consumer { may_lend },
            };
            let limit = ReadLimit { max_bytes, at_least_one: bytes + earlier_bytes == 0, reader };
            // Records that an earlier poll has read go in the reply, which then cannot redirect.
            let asker = Asker {
                core,
                remote: &partitions.remote().reader,
                locality: locality.as_ref(),
                may_redirect: earlier.is_none(),
            };
            let mut one = fetch(slot, served, (asker, Want { offset, ..want }), limit).await;
            one.resumed = earlier.is_some();
            if let Ok(read) = &one.read
                && self.polls.get() == number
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
            let is_large = one.bytes() >= LARGE_READ_BYTES;
            fetched.push(one);
            if is_large || fetched.len() % 64 == 0 {
                pacer.breathe().await;
            }
        }
        // The poll that took over must not wait for what this one left unread.
        if self.polls.get() != number {
            self.arrived_bytes.set(URGENT);
            self.wake.notify();
        }
        fetched
    }
}

/// Who a read is for.
struct Asker<'a> {
    core: &'a CoreContext,
    remote: &'a Rc<RemoteReader>,
    locality: Option<&'a Locality>,
    may_redirect: bool,
}

async fn fetch(
    slot: usize,
    served: Result<ServedLog, ErrorCode>,
    (Asker { core, remote, locality, may_redirect }, want): (Asker<'_>, Want),
    limit: ReadLimit,
) -> Fetched {
    // A client that names an epoch shows a deposed leader that there is a later one.
    let doubted = served.as_ref().ok().filter(|it| want.leader_epoch < 0 && it.may_be_deposed());
    let doubted_epoch = doubted.filter(|it| want.offset > it.log.state().end).map(|it| it.epoch);
    let read = async {
        let served = served?;
        check_epoch(want.leader_epoch, served.epoch)?;
        served.check(core, locality)?;
        let asked = locality.filter(|_| may_redirect);
        if let Some(node) = asked.and_then(|it| served.preferred_replica(core, it, want.offset)) {
            return Ok((Read::default(), served.log, Some(node)));
        }
        let read = match served.store.reader().read(&served.log, want.offset, limit).await {
            Err(storage::Error::OutOfRange) if !served.is_follower() => {
                remote.read(&served.log, want.offset, limit).ok_or(storage::Error::OutOfRange)
            }
            // Both tiers start where the metadata says, though the local log may not have caught up.
            Ok(_)
                if want.offset < core.log_start(&served.log)
                    && served.log.config().remote_storage =>
            {
                Err(storage::Error::OutOfRange)
            }
            read => read,
        };
        match read {
            Ok(read) => {
                served.log.count_fetched(read.bytes);
                Ok((read, served.log, None))
            }
            // Only the leader may say that an offset does not exist, or cannot be read.
            Err(_) if served.is_follower() => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Err(error) => Err(ApiError::from(error).code),
        }
    };
    match read.await {
        Ok((read, log, preferred_replica)) => Fetched {
            slot,
            read: Ok(read),
            high_watermark: log.high_watermark(),
            last_stable: log.last_stable(),
            log_start: core.log_start(&log),
            doubted_epoch: None,
            preferred_replica,
            resumed: false,
        },
        Err(code) => Fetched { doubted_epoch, ..Fetched::error(slot, code) },
    }
}

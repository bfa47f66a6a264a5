//! Serves fetches of remote records, and looks them up by time.
//!
//! A fetch never waits here. It gets what the cache has, and whatever it lacks is read meanwhile;
//! the log's watchers are signalled when that has come. So other partitions are answered at once.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cache::{ChunkCache, Loaded, Lookup, Place};
use super::catalog::Catalog;
use super::client::{Backoff, RemoteClient};
use crate::io::sync::Budget;
use crate::io::{Chunk, blocking};
use crate::partition::Aborted;
use crate::record::{BatchHeader, Batches, Offset, decompress};
use crate::remote::layout::Kind;
use crate::remote::objects::{Extent, Indexes, damaged};
use crate::shard::context::CoreContext;
use crate::storage::{Found, LocalLog, LogId, Read, ReadLimit, Reader, URGENT};

/// How many chunks are asked for when a reader starts, and once it goes on.
const FIRST_CHUNKS: usize = 3;
const AHEAD_CHUNKS: usize = 40;
/// How often a read that waits for room in the cache looks again.
const ROOM_INTERVAL: Duration = Duration::from_millis(2);
const ANY_TIME: i64 = i64::MIN;

/// Reads remote records for one core.
pub struct RemoteReader {
    core: Rc<CoreContext>,
    client: Rc<RemoteClient>,
    catalog: Rc<Catalog>,
    cache: RefCell<ChunkCache>,
    /// The places that fetches are waiting to have found, and the logs that are being read ahead.
    seeking: RefCell<FxHashSet<Place>>,
    reading_ahead: RefCell<FxHashSet<LogId>>,
    /// Whoever has waited longest for room has this.
    turn: Rc<Budget>,
    failures: RefCell<FxHashMap<LogId, Backoff>>,
}

impl RemoteReader {
    pub(super) fn new(
        core: Rc<CoreContext>,
        client: Rc<RemoteClient>,
        catalog: Rc<Catalog>,
    ) -> Rc<Self> {
        let memory = core.memory.remote_reads.clone();
        let cache = RefCell::new(ChunkCache::new(memory.clone(), memory.limit() / 8 * 7));
        let (seeking, reading_ahead, failures) = Default::default();
        Rc::new(Self {
            core,
            client,
            catalog,
            cache,
            seeking,
            reading_ahead,
            turn: Budget::new(1),
            failures,
        })
    }

    /// Whole batches from the one that has `offset`, which are none if they have yet to come. `None`
    /// if the store does not serve that offset.
    pub fn read(
        self: &Rc<Self>,
        log: &Rc<LocalLog>,
        mut offset: Offset,
        limit: ReadLimit,
    ) -> Option<Read> {
        let remote = self
            .core
            .remote_log(log)
            .filter(|it| it.has(offset.0) && log.state().start.0 <= it.end)?;
        // A new leader may not know yet that all of it is committed.
        let readable_end = match limit.reader {
            Reader::Committed { stable, .. } => stable,
            _ => log.high_watermark(),
        };
        let (mut read, first) = (Read::default(), offset);
        while offset.0 < remote.end.min(readable_end.0) && !read.more {
            let place = (log.id(), remote.resets, offset.0);
            let found = self.cache.borrow_mut().read(place, self.core.runtime.now());
            let (end, loaded, is_first_read) = match found {
                Lookup::Ready { end, loaded, is_first_read } => (end, loaded, is_first_read),
                Lookup::Loading => break,
                Lookup::Absent => {
                    self.seek(log, place);
                    break;
                }
            };
            if is_first_read && self.reading_ahead.borrow_mut().insert(log.id()) {
                self.core.spawn(self.clone().read_ahead(
                    log.clone(),
                    (place.0, place.1, end),
                    AHEAD_CHUNKS,
                ));
            }
            offset = take_batches(&loaded.bytes, offset..readable_end, limit, &mut read);
            if matches!(limit.reader, Reader::Committed { .. }) {
                let wanted = loaded
                    .aborted
                    .iter()
                    .filter(|it| it.overlaps(first, offset) && !read.aborted.contains(it));
                read.aborted.extend(Vec::from_iter(wanted.copied()));
            }
            if offset.0 < end {
                break;
            }
            self.cache.borrow_mut().release((place.0, place.1, end));
            // A restored log may lack that marker, and a client would drop the id's later batches too.
            read.more |= read.aborted.iter().any(|it| it.marker >= offset);
        }
        read.next_offset = (read.bytes > 0).then_some(offset);
        read.more |= read.bytes > 0;
        Some(read)
    }

    /// Starts to read the chunk at a place, in its turn, and then a few more.
    fn seek(self: &Rc<Self>, log: &Rc<LocalLog>, place: Place) {
        if !self.seeking.borrow_mut().insert(place) {
            return;
        }
        let (reader, log) = (self.clone(), log.clone());
        self.core.spawn(async move {
            match reader.start_load(&log, place, true).await {
                Ok(Some(end)) if reader.reading_ahead.borrow_mut().insert(log.id()) => {
                    reader.core.spawn(reader.clone().read_ahead(
                        log.clone(),
                        (place.0, place.1, end),
                        FIRST_CHUNKS - 1,
                    ));
                }
                Ok(_) => {}
                Err(error) => reader.back_off(&log, &error).await,
            }
            reader.seeking.borrow_mut().remove(&place);
            log.watchers().signal(URGENT);
        });
    }

    /// A fetch that needs what fails here asks again, and that failure is told.
    async fn read_ahead(self: Rc<Self>, log: Rc<LocalLog>, mut place: Place, chunks: usize) {
        for _ in 0..chunks {
            let Ok(Some(end)) = self.start_load(&log, place, false).await else { break };
            place.2 = end;
        }
        self.reading_ahead.borrow_mut().remove(&log.id());
    }

    /// Gives the end of the chunk at a place once that is on its way. `None` if there is none, or if
    /// it is not awaited and there is no room.
    async fn start_load(
        self: &Rc<Self>,
        log: &Rc<LocalLog>,
        place: Place,
        is_awaited: bool,
    ) -> io::Result<Option<i64>> {
        let known = || self.cache.borrow().end_at(place);
        let remote = self.core.remote_log(log).filter(|it| it.resets == place.1 && it.has(place.2));
        let Some(remote) = remote.filter(|_| known().is_none()) else { return Ok(known()) };
        // Once a reader reaches the local log, it reads there.
        if !is_awaited && place.2 >= log.state().start.0 {
            return Ok(None);
        }
        let found = self.catalog.chunk(log.id(), &remote, (place.2, ANY_TIME)).await?;
        let (extent, indexes) = found
            .ok_or_else(|| io::Error::other(format!("its manifest lacks offset {}", place.2)))?;
        let aborted = aborted_within(&indexes, &extent);
        let next = indexes.chunks.last().map(|it| it.end).filter(|_| extent.bytes.start == 0);
        drop(indexes);
        // Reading ahead would otherwise stand still for one call at the end of each segment.
        if let Some(next) = next.filter(|it| remote.has(*it) && *it < log.state().start.0) {
            let (catalog, id, remote) = (self.catalog.clone(), log.id(), remote.clone());
            self.core
                .spawn(async move { drop(catalog.chunk(id, &remote, (next, ANY_TIME)).await) });
        }
        let _turn = match is_awaited {
            true => self.turn.reserve(1).await,
            false if self.turn.used() > 0 => return Ok(None),
            false => self.turn.take(0),
        };
        while known().is_none() {
            let (bytes, now) = (extent.chunk.bytes as usize, self.core.runtime.now());
            if self.cache.borrow_mut().admit(place, &extent.offsets, bytes, now) {
                self.core.spawn(self.clone().load(log.clone(), place.1, extent.clone(), aborted));
                break;
            } else if !is_awaited {
                return Ok(None);
            }
            self.core.runtime.sleep(ROOM_INTERVAL).await;
        }
        Ok(Some(extent.offsets.end))
    }

    async fn load(
        self: Rc<Self>,
        log: Rc<LocalLog>,
        resets: u32,
        extent: Extent,
        aborted: Vec<Aborted>,
    ) {
        let end = (log.id(), resets, extent.offsets.end);
        match self.get(log.id(), &extent).await {
            Ok(bytes) => {
                self.failures.borrow_mut().remove(&log.id());
                self.cache.borrow_mut().fill(
                    end,
                    Loaded { bytes, aborted },
                    self.core.runtime.now(),
                );
            }
            Err(error) => {
                self.back_off(&log, &error).await;
                self.cache.borrow_mut().remove(end);
            }
        }
        log.watchers().signal(URGENT);
    }

    async fn get(&self, log: LogId, extent: &Extent) -> io::Result<Bytes> {
        let key = self.client.home(log).key(extent.segment, Kind::Log);
        let bytes = self.client.get(&key, Some(extent.bytes.clone())).await?;
        extent
            .is_whole(&bytes)
            .then_some(bytes)
            .ok_or_else(|| self.client.count_error(damaged(&key)))
    }

    async fn back_off(&self, log: &LocalLog, error: &io::Error) {
        let mut backoff = self.failures.borrow().get(&log.id()).copied().unwrap_or_default();
        let pause = backoff.next(&*self.core.runtime);
        self.failures.borrow_mut().insert(log.id(), backoff);
        if backoff.is_news() {
            tracing::warn!(partition = %log, "cannot read from the object store, so its consumers wait: {error}");
        }
        self.core.runtime.sleep(pause).await;
    }

    /// The first remote record whose time is `timestamp` or later. It gives up at `deadline_ms`.
    pub async fn find_time(
        &self,
        log: &LocalLog,
        timestamp: i64,
        deadline_ms: i64,
    ) -> io::Result<Option<Found>> {
        let left = u64::try_from(deadline_ms - self.core.runtime.wall_ms()).unwrap_or(0);
        let found =
            self.core.runtime.timeout(Duration::from_millis(left), self.search(log, timestamp));
        found.await.unwrap_or(Err(io::ErrorKind::TimedOut.into()))
    }

    async fn search(&self, log: &LocalLog, timestamp: i64) -> io::Result<Option<Found>> {
        let remote = self
            .core
            .remote_log(log)
            .filter(|it| it.peak_ms >= timestamp && log.state().start.0 <= it.end);
        let Some(remote) = remote else { return Ok(None) };
        let (mut offset, limit) = (remote.start, self.core.settings().max_decompressed_bytes);
        while let Some((extent, _)) =
            self.catalog.chunk(log.id(), &remote, (offset, timestamp)).await?
        {
            let (bytes, start) = (self.get(log.id(), &extent).await?, Offset(offset));
            let search = blocking(move || {
                for batch in Batches::new(bytes) {
                    let batch = batch.map_err(io::Error::other)?;
                    if batch.header.max_timestamp >= timestamp {
                        let plain = decompress(&batch, limit).map_err(io::Error::other)?;
                        if let Some(found) = Found::within(&batch, &plain, start, timestamp) {
                            return Ok(Some(found));
                        }
                    }
                }
                Ok(None)
            });
            if let Some(found) = search.await? {
                return Ok(Some(found));
            }
            offset = extent.offsets.end;
        }
        Ok(None)
    }
}

fn aborted_within(indexes: &Indexes, extent: &Extent) -> Vec<Aborted> {
    let all = indexes.aborted.iter().map(Aborted::from);
    all.filter(|it| it.overlaps(Offset(extent.offsets.start), Offset(extent.offsets.end))).collect()
}

/// Adds to `read` the batches of a chunk that reach `offsets` and fit, and gives where they end.
fn take_batches(
    chunk: &Bytes,
    offsets: std::ops::Range<Offset>,
    limit: ReadLimit,
    read: &mut Read,
) -> Offset {
    let (mut taken, mut next) = (0..0, offsets.start);
    while let Ok(header) = BatchHeader::parse(chunk.get(taken.end..).unwrap_or_default())
        && header.next_offset() <= offsets.end
    {
        let so_far = read.bytes + taken.len();
        if header.last_offset() < offsets.start {
            taken.start += header.size();
        } else {
            read.first_batch_bytes =
                if so_far == 0 { header.size() } else { read.first_batch_bytes };
            read.more =
                so_far + header.size() > limit.max_bytes && !(limit.at_least_one && so_far == 0);
            if read.more {
                break;
            }
            next = header.next_offset();
        }
        taken.end += header.size();
    }
    if !taken.is_empty() && taken.end <= chunk.len() {
        read.bytes += taken.len();
        read.chunks.push(Chunk::Memory(chunk.slice(taken)));
    }
    next
}

//! Reads ahead of a consumer that is alone in a segment which the page cache does not have.
//!
//! Every batch must be verified before it is sent. Doing that in the page cache costs a new page and
//! a copy for each, and drives out what others want. So such a reader's bytes are read past the cache,
//! verified where they land, and sent from there. A segment that has several readers goes through the
//! cache, so that the drive is read once for them all.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxHashMap;

use crate::io::Mode;
use crate::io::sync::{Budget, Permit, Promise};
use crate::record::{HEADER_BYTES, Offset};
use crate::storage::dir::{LogDir, Share};
use crate::storage::error::Result;
use crate::storage::format::layout::LogId;
use crate::storage::local::LocalLog;
use crate::storage::log::Segment;
use crate::storage::segment::{Bookmark, SegmentCursor};

const SEGMENTS_MAX: usize = 1024;
/// The most that is read for one fetch of one partition.
const READ_MAX_BYTES: usize = 4 << 20;
/// A segment that has not been read for this long is forgotten.
const IDLE_MAX: Duration = Duration::from_secs(1);

type Key = (LogId, Offset);

/// How one read of a segment is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Through the page cache, into which the next is read ahead.
    Cached,
    /// Through the page cache, since its reader may want no more.
    First,
    /// Its reader is alone, and is going through the segment.
    PastCache,
}

/// What is known of the recent reads of one segment.
struct Stream {
    /// Where the last one began. One that begins before that is another reader's.
    position: u32,
    is_shared: bool,
    read_at: Duration,
    ahead: Option<Ahead>,
}

/// The bytes from `start` on, which are empty if the read has failed.
struct Ahead {
    start: Bookmark,
    /// A replica may be removed and made again, with other files of the same version.
    log: Weak<LocalLog>,
    files_version: u64,
    bytes: Rc<Promise<(Bytes, Permit)>>,
}

/// One store's readers of segments that are not cached.
pub struct ReadAhead {
    dir: Rc<LogDir>,
    memory: Rc<Budget>,
    streams: RefCell<FxHashMap<Key, Stream>>,
    is_expiring: Cell<bool>,
}

impl ReadAhead {
    /// With the memory that the directory's limits give.
    pub fn new(dir: &Rc<LogDir>) -> Rc<Self> {
        let (memory, (streams, is_expiring)) =
            (Budget::new(dir.limits().read_ahead_bytes), Default::default());
        Rc::new(Self { dir: dir.clone(), memory, streams, is_expiring })
    }

    /// What its buffers take.
    pub fn memory(&self) -> Share {
        Share::of("read_ahead", &self.memory)
    }

    /// A cursor at `offset` that holds what was read ahead, if the last read ended just there.
    pub async fn resume(
        &self,
        log: &LocalLog,
        segment: Segment,
        offset: Offset,
    ) -> Result<Option<SegmentCursor>> {
        let fits = |it: &mut Ahead| {
            it.start.floor == offset
                && std::ptr::eq(it.log.as_ptr(), log)
                && it.files_version == log.files_version()
        };
        let key = (log.id(), segment.base);
        let ahead = self.streams.borrow_mut().get_mut(&key).and_then(|it| it.ahead.take_if(fits));
        let Some(Ahead { start, bytes, .. }) = ahead else { return Ok(None) };
        let (bytes, _memory) = bytes.take().await;
        let mut cursor = log.files().cursor(segment, Mode::Direct).await?;
        cursor.resume(start);
        cursor.supply(start.position as usize, bytes);
        Ok(Some(cursor))
    }

    /// Notes a read of `len` bytes from where `cursor` stands, and says how it is to be made.
    pub fn classify(self: &Rc<Self>, log: &LocalLog, cursor: &SegmentCursor, len: usize) -> Access {
        let (segment, position, now) =
            (cursor.segment(), cursor.position(), self.dir.runtime().now());
        let (key, min_bytes) = ((log.id(), segment.base), self.dir.limits().read_ahead_min_bytes);
        let (mut streams, left) =
            (self.streams.borrow_mut(), (segment.written - position) as usize);
        let is_cold = !cursor.is_buffered()
            || (left >= min_bytes
                && !cursor.file().is_cached(position.into(), len.max(min_bytes).min(left)));
        if !streams.contains_key(&key) && (!is_cold || streams.len() >= SEGMENTS_MAX) {
            return Access::Cached;
        }
        let new = Stream { position, is_shared: false, read_at: now, ahead: None };
        let stream = streams.entry(key).or_insert(new);
        let has_moved_on = position > stream.position;
        stream.is_shared |= position < stream.position;
        (stream.position, stream.read_at, stream.ahead) = (position, now, None);
        if !self.is_expiring.replace(true) {
            self.dir.spawn(self.clone().expire());
        }
        match (is_cold && !stream.is_shared, has_moved_on) {
            (false, _) => Access::Cached,
            (true, false) => Access::First,
            (true, true) => Access::PastCache,
        }
    }

    /// How much to read at once for a reader that asks for `max_bytes`, in batches of `batch_bytes`.
    pub fn read_bytes(&self, max_bytes: usize, batch_bytes: usize) -> usize {
        let (limits, window) = (self.dir.limits(), self.dir.background().window_bytes());
        let most = READ_MAX_BYTES.min(window).min(limits.read_ahead_bytes / 4);
        let wanted = max_bytes.max(limits.read_ahead_min_bytes).min(most);
        // Whole batches, so that little is read twice.
        (wanted / batch_bytes).max(1) * batch_bytes + wanted / 64 + HEADER_BYTES
    }

    /// Makes ready `len` bytes from where `cursor` stands. What it holds will do if that is `enough`.
    pub fn read_on(&self, log: &Rc<LocalLog>, cursor: &SegmentCursor, len: usize, enough: usize) {
        let (segment, start, held) = (cursor.segment(), cursor.bookmark(), cursor.held());
        let (mut streams, left) =
            (self.streams.borrow_mut(), (segment.written - start.position) as usize);
        let Some(stream) = streams.get_mut(&(log.id(), segment.base)) else { return };
        let (len, bytes) = (len.min(left), Promise::new());
        let is_held = held.len() >= enough.min(left);
        let cost = if is_held { cursor.window_bytes() } else { len };
        if len == 0 || !self.memory.has_room_for(cost) {
            return;
        }
        let (memory, files_version) = (self.memory.take(cost), log.files_version());
        stream.ahead =
            Some(Ahead { start, log: Rc::downgrade(log), files_version, bytes: bytes.clone() });
        if is_held {
            // Past the written length, the file may since have got other bytes.
            return bytes.fulfil((held.slice(..held.len().min(left)), memory));
        }
        let (dir, log) = (self.dir.clone(), log.clone());
        self.dir.spawn(async move {
            let read = read_past_cache(&dir, &log, segment, (start.position as usize, len)).await;
            bytes.fulfil((read.unwrap_or_default(), memory));
        });
    }

    async fn expire(self: Rc<Self>) {
        while !self.streams.borrow().is_empty() {
            self.dir.runtime().sleep(IDLE_MAX / 2).await;
            let now = self.dir.runtime().now();
            self.streams.borrow_mut().retain(|_, stream| now < stream.read_at + IDLE_MAX);
        }
        self.is_expiring.set(false);
    }
}

/// Whatever goes wrong comes up again when the fetch itself reads.
async fn read_past_cache(
    dir: &LogDir,
    log: &LocalLog,
    segment: Segment,
    (position, len): (usize, usize),
) -> Option<Bytes> {
    let (_admitted, block) = (dir.background().admit(len).await, dir.disk().block_size());
    log.check().ok().filter(|()| log.state().swap.is_none())?;
    let (file, lead) =
        (log.files().open_written(&segment, Mode::Direct).await.ok()?, position % block);
    let bytes =
        file.read((position - lead) as u64, (lead + len).next_multiple_of(block)).await.ok()?;
    dir.stats().reads_ahead += 1;
    (bytes.len() >= lead + len).then(|| bytes.slice(lead..lead + len))
}

//! Lets no byte of a segment reach a reader before its batch has been verified.
//!
//! A copy is verified each time. A range that goes by `sendfile(2)` is verified where it lies in the
//! page cache, so what is remembered of it holds only while those pages stay: until any read of the
//! file misses the cache, and for a short time at most, since others may read the file too.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;
use hashlink::LruCache;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::io::recheck::{ReadAt, VERIFIED_LIFETIME, Verify};
use crate::io::{Chunk, File, Pacer, Runtime};
use crate::partition::Epochs;
use crate::record::{self, BatchHeader, HEADER_BYTES, Offset};
use crate::storage::error::{Error, Result};
use crate::storage::format::layout::LogId;
use crate::storage::log::Log;
use crate::storage::segment::{Bookmark, SegmentCursor};

const SEGMENTS_MAX: usize = 1024;
const RANGES_PER_SEGMENT: usize = 4;

/// The front of a range, as far as it is sound.
pub struct Sound {
    pub chunk: Chunk,
    /// The offset that follows it, unless it ends within a batch.
    pub next_offset: Option<Offset>,
    /// What has cut it short.
    pub problem: Option<Error>,
}

/// While this stays the same, so do a file's pages.
#[derive(Clone)]
struct Pages {
    file: Weak<dyn File>,
    cache_misses: u64,
    version: u64,
}

impl Pages {
    fn of(log: &Log, file: &Rc<dyn File>) -> Self {
        let version = log.files_version();
        Self { file: Rc::downgrade(file), cache_misses: file.cache_misses(), version }
    }
}

impl PartialEq for Pages {
    fn eq(&self, other: &Self) -> bool {
        self.file.ptr_eq(&other.file)
            && (self.cache_misses, self.version) == (other.cache_misses, other.version)
    }
}

/// Whole batches that have been verified.
#[derive(Clone, Copy)]
struct Verified {
    start: u32,
    end: Bookmark,
    expires: Duration,
}

type Known = (Pages, SmallVec<[Verified; RANGES_PER_SEGMENT]>);

/// Checks the batches of a read, and remembers which ranges have passed.
pub struct Verifier {
    runtime: Rc<dyn Runtime>,
    known: RefCell<LruCache<(LogId, Offset), Known, FxBuildHasher>>,
}

impl Verifier {
    /// It remembers nothing yet.
    pub fn new(runtime: Rc<dyn Runtime>) -> Self {
        Self { runtime, known: RefCell::new(LruCache::with_hasher(SEGMENTS_MAX, FxBuildHasher)) }
    }

    /// At most `len` bytes from where `cursor` stands, as a range of the file. They must hold one
    /// batch at least. `None` means that only a copy can be vouched for.
    pub async fn lend(
        &self,
        log: &Log,
        cursor: &mut SegmentCursor,
        len: usize,
    ) -> Result<Option<Sound>> {
        let (start, key) = (cursor.bookmark(), (log.id(), cursor.segment().base));
        let (stop, version) = (start.position + len as u32, log.files_version());
        let with_next_header =
            (len + HEADER_BYTES).min((cursor.segment().written - start.position) as usize);
        if !cursor.is_buffered()
            || cursor.file().prefetch(start.position.into(), with_next_header).await.is_err()
        {
            return Ok(None);
        }
        let (pages, now) = (Pages { version, ..Pages::of(log, cursor.file()) }, self.runtime.now());
        let fresh =
            Verified { start: start.position, end: start, expires: now + VERIFIED_LIFETIME };
        let known = self.find(key, &pages, start.position).unwrap_or(fresh);
        // What the cursor has read so far may be of pages that have gone since.
        cursor.supply(0, Default::default());
        cursor.resume(known.end);
        let outcome = self.verify(log, cursor, stop).await;
        if pages != Pages::of(log, cursor.file()) {
            cursor.resume(start);
            return Ok(None);
        }
        let len = (cursor.position().min(stop) - start.position) as usize;
        if len == 0 {
            return outcome.map(|()| None);
        }
        self.remember(key, pages, Verified { end: cursor.bookmark(), ..known });
        let (end, epochs) = (cursor.bookmark(), log.state().epochs.clone());
        let chunk =
            cursor.file().lend(start.position.into(), len, verify_again(start, end, epochs));
        let next_offset = (end.position <= stop).then_some(end.floor);
        Ok(Some(Sound { chunk, next_offset, problem: outcome.err() }))
    }

    /// Likewise, as whole batches in memory.
    pub async fn copy(&self, log: &Log, cursor: &mut SegmentCursor, len: usize) -> Result<Sound> {
        let start = cursor.bookmark();
        cursor.limit_reads(start.position + len as u32);
        loop {
            let was_buffered = cursor.is_buffered();
            let mut bytes = cursor.peek(len, len + HEADER_BYTES).await?;
            let outcome = self.verify(log, cursor, start.position + bytes.len() as u32).await;
            if cursor.is_buffered() != was_buffered {
                cursor.resume(start);
                continue;
            }
            bytes.truncate((cursor.position() - start.position) as usize);
            if bytes.is_empty() {
                return outcome.and(Err(cursor.damage("the file has been cut short")));
            }
            // A small slice must not keep a large read alive.
            if bytes.len() * 2 + (8 << 10) < cursor.window_bytes() {
                bytes = Bytes::copy_from_slice(&bytes);
            }
            let next_offset = Some(cursor.bookmark().floor);
            return Ok(Sound { chunk: Chunk::Memory(bytes), next_offset, problem: outcome.err() });
        }
    }

    /// Moves `cursor` past the batches that end by `stop`, or up to the first that is not sound.
    async fn verify(&self, log: &Log, cursor: &mut SegmentCursor, stop: u32) -> Result<()> {
        let mut pacer = Pacer::new(&*self.runtime);
        cursor.limit_reads(stop);
        while cursor.position() < stop {
            let room = (stop - cursor.position()) as usize;
            if cursor.header().await?.is_none_or(|header| header.size() > room) {
                break;
            }
            cursor.verified_batch(log).await?;
            pacer.breathe().await;
        }
        Ok(())
    }

    /// The range that holds `position` or ends there.
    fn find(&self, key: (LogId, Offset), pages: &Pages, position: u32) -> Option<Verified> {
        let (mut known, now) = (self.known.borrow_mut(), self.runtime.now());
        let (_, ranges) = known.get(&key).filter(|(known, _)| known == pages)?;
        let holds = |it: &&Verified| (it.start..=it.end.position).contains(&position);
        ranges.iter().filter(holds).rfind(|it| it.expires > now).copied()
    }

    fn remember(&self, key: (LogId, Offset), pages: Pages, range: Verified) {
        let mut known = self.known.borrow_mut();
        let kept = known.remove(&key).filter(|(known, _)| *known == pages);
        let mut ranges = kept.map(|(_, ranges)| ranges).unwrap_or_default();
        ranges.retain(|it| it.start < range.start || it.end.position > range.end.position);
        if ranges.len() == RANGES_PER_SEGMENT {
            ranges.remove(0);
        }
        ranges.push(range);
        known.insert(key, (pages, ranges));
    }
}

/// The same check for a socket's core to make, on the whole batches from `passed` to `end`.
fn verify_again(mut passed: Bookmark, end: Bookmark, epochs: Epochs) -> Verify {
    let mut verify = move |read: ReadAt<'_>, span: std::ops::Range<u64>| {
        let (mut at, mut follows_gap) = (passed, false);
        // An offset that leaves a gap is vouched for by the batch after it.
        while at.position < end.position && (u64::from(at.position) < span.end || follows_gap) {
            let position = u64::from(at.position);
            let header = BatchHeader::parse(&read(position, HEADER_BYTES)?).ok()?;
            let fits = header.size() <= (end.position - at.position) as usize
                && header.base_offset >= at.floor
                && header.next_offset() <= end.floor
                && epochs.at(header.last_offset()).is_none_or(|it| it == header.leader_epoch);
            fits.then_some(())?;
            follows_gap = header.base_offset > at.floor;
            at = Bookmark {
                position: at.position + header.size() as u32,
                floor: header.next_offset(),
            };
            if u64::from(at.position) <= span.start {
                passed = at;
            } else {
                record::verify(&read(position, header.size())?).ok()?;
            }
        }
        Some(())
    };
    Box::new(move |read, span| verify(read, span).is_some())
}

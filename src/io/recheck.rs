//! Keeps a range that was verified in the page cache from being sent once that may no longer hold.
//!
//! A slow client takes its reply long after it was read. By then the pages may have been dropped,
//! and what is read from the drive again is not what was verified.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::{FileRange, Op, blocking, residency};

/// How long pages that are in the cache are taken for those that were verified. Another program may
/// have read them in again.
pub const VERIFIED_LIFETIME: Duration = Duration::from_secs(10);

/// Reads exactly so many bytes of the file from a position, if it can.
pub type ReadAt<'a> = &'a dyn Fn(u64, usize) -> Option<Vec<u8>>;
/// Says whether a span of a lent range is still sound. Spans come in order, on a blocking thread.
pub type Verify = Box<dyn FnMut(ReadAt<'_>, Range<u64>) -> bool + Send>;

/// Verifies a file range again before it is sent, if its pages may have left the cache.
pub struct Recheck {
    verify: Mutex<Verify>,
    /// When the range was last verified, and up to which position.
    verified: Mutex<(Instant, u64)>,
    /// The file's, by which its owner learns that what it has verified may be gone.
    cache_misses: Arc<AtomicU64>,
}

impl Recheck {
    pub(super) fn new(verify: Verify, cache_misses: Arc<AtomicU64>) -> Arc<Self> {
        let verified = Mutex::new((Instant::now(), u64::MAX));
        Arc::new(Self { verify: Mutex::new(verify), verified, cache_misses })
    }

    /// How much of `step` may be sent if its pages are in the cache.
    pub(super) fn fresh_bytes(&self, step: &FileRange) -> usize {
        let (since, end) = *self.verified.lock().expect("nothing panics under it");
        let fresh_end = if since.elapsed() < VERIFIED_LIFETIME { end } else { 0 };
        fresh_end.saturating_sub(step.position).min(step.len as u64) as usize
    }

    /// Reads `step` in and verifies it, and gives its length.
    pub(super) fn renew(self: Arc<Self>, step: FileRange, is_resident: bool) -> Op<usize> {
        self.cache_misses.fetch_add((!is_resident).into(), Relaxed);
        Box::pin(async move {
            residency::read_in(step.clone()).await?;
            blocking(move || self.verify(&step)).await
        })
    }

    fn verify(&self, step: &FileRange) -> io::Result<usize> {
        let read = |position, len| {
            let bytes = residency::copy(&FileRange { position, len, ..step.clone() }, len);
            bytes.ok().filter(|bytes| bytes.len() == len)
        };
        let span = step.position..step.position + step.len as u64;
        if !self.verify.lock().expect("nothing panics under it")(&read, span.clone()) {
            self.cache_misses.fetch_add(1, Relaxed);
            let message = "a segment has changed on its drive since it was verified for this reply";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        *self.verified.lock().expect("nothing panics under it") = (Instant::now(), span.end);
        Ok(step.len)
    }
}

impl fmt::Debug for Recheck {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Recheck")
    }
}

//! What the cores that serve one fetch share, so that together they read no more than it returns.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const CLOSED: usize = 1 << (usize::BITS - 1);

/// One fetch's counters, which every core that reads for it sees.
pub struct FetchShare {
    /// What all cores have read, unless each may read up to the limit.
    bytes: Option<AtomicUsize>,
    /// How many polls have begun to read after waiting, and [`CLOSED`].
    begun: AtomicUsize,
    resumes: bool,
}

impl FetchShare {
    /// With `resumes`, a poll reads on from where the fetch's last one stopped. The fetch must then
    /// have at most one poll on each core, and keep every answer.
    pub fn new(shares_limit: bool, resumes: bool) -> Arc<Self> {
        let bytes = shares_limit.then(AtomicUsize::default);
        Arc::new(Self { bytes, begun: AtomicUsize::new(0), resumes })
    }

    /// Keeps the polls that still wait from reading, and says how many others have begun to.
    pub fn close(&self) -> usize {
        self.begun.fetch_or(CLOSED, Relaxed) & !CLOSED
    }

    /// Whether a poll that has waited may read.
    pub(super) fn begin(&self) -> bool {
        self.begun.fetch_add(1, Relaxed) & CLOSED == 0
    }

    pub(super) fn resumes(&self) -> bool {
        self.resumes
    }

    /// What counts against the limit, for a poll that has read `own_bytes` itself.
    pub(super) fn spent_bytes(&self, own_bytes: usize) -> usize {
        self.bytes.as_ref().map_or(own_bytes, |bytes| bytes.load(Relaxed))
    }

    pub(super) fn spend(&self, bytes: usize) {
        if let Some(spent) = self.bytes.as_ref().filter(|_| bytes > 0) {
            spent.fetch_add(bytes, Relaxed);
        }
    }
}

//! Calls to the object store, each with a time limit.

use std::cell::{Cell, OnceCell};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use crate::io::Runtime;
use crate::io::sync::Budget;
use crate::remote::layout::Home;
use crate::remote::{Bucket, Call, Listing, Reply, ThreadedBucket};
use crate::shard::context::CoreContext;
use crate::storage::LogId;

/// The calls that upkeep may have under way. Reads have the rest, so that neither waits for the other.
const UPKEEP_CALLS_MAX: usize = 8;
const BACKOFF_MIN: Duration = Duration::from_millis(100);
const BACKOFF_MAX: Duration = Duration::from_secs(10);

/// What a core has done with the object store since it started.
#[derive(Clone, Copy, Debug, Default)]
pub struct RemoteCounters {
    /// In calls that have succeeded.
    pub uploaded_bytes: u64,
    /// Likewise.
    pub read_bytes: u64,
    /// All that were made.
    pub calls: u64,
    /// Calls that failed, and objects that were damaged.
    pub errors: u64,
}

/// Makes one core's calls.
pub struct RemoteClient {
    core: Rc<CoreContext>,
    bucket: OnceCell<Rc<dyn Bucket>>,
    reads: Rc<Budget>,
    upkeep: Rc<Budget>,
    counters: Cell<RemoteCounters>,
}

impl RemoteClient {
    pub(super) fn new(core: Rc<CoreContext>) -> Rc<Self> {
        let reads = Budget::new(ThreadedBucket::CALLS_MAX - UPKEEP_CALLS_MAX);
        let (bucket, counters) = Default::default();
        Rc::new(Self { core, bucket, reads, upkeep: Budget::new(UPKEEP_CALLS_MAX), counters })
    }

    /// Gives the core its store, before it boots.
    pub fn attach(&self, bucket: Rc<dyn Bucket>) {
        self.bucket.get_or_init(|| bucket);
    }

    /// `None` if the broker has no store.
    pub fn counters(&self) -> Option<RemoteCounters> {
        self.bucket.get().map(|_| self.counters.get())
    }

    /// Where a partition's objects are.
    pub fn home(&self, id: LogId) -> Home {
        Home {
            cluster: self.core.node.storage().cluster_id,
            topic: id.topic,
            partition: id.partition,
        }
    }

    /// A whole object, or a range of it.
    pub async fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let bytes = self.call(&self.reads, key, Call::Get(key.to_owned(), range)).await?.bytes;
        self.counters
            .update(|it| RemoteCounters { read_bytes: it.read_bytes + bytes.len() as u64, ..it });
        Ok(bytes)
    }

    /// Once this succeeds, the store has been shown to hold these bytes.
    pub async fn put(&self, key: &str, parts: Vec<Bytes>) -> io::Result<()> {
        let bytes = parts.iter().map(Bytes::len).sum::<usize>() as u64;
        self.call(&self.upkeep, key, Call::Put(key.to_owned(), parts)).await?;
        self.counters
            .update(|it| RemoteCounters { uploaded_bytes: it.uploaded_bytes + bytes, ..it });
        Ok(())
    }

    /// One page of the keys under a prefix.
    pub async fn list(&self, prefix: &str, next: Option<String>) -> io::Result<Listing> {
        Ok(self.call(&self.upkeep, prefix, Call::List(prefix.to_owned(), next)).await?.listing)
    }

    /// Those that are absent count as deleted.
    pub async fn delete(&self, keys: &[String]) -> io::Result<()> {
        for keys in keys.chunks(UPKEEP_CALLS_MAX / 2) {
            let calls =
                keys.iter().map(|key| self.call(&self.upkeep, key, Call::Delete(key.clone())));
            futures_util::future::try_join_all(calls).await?;
        }
        Ok(())
    }

    /// Counts an error, and gives it back.
    pub fn count_error(&self, error: io::Error) -> io::Error {
        self.counters.update(|it| RemoteCounters { errors: it.errors + 1, ..it });
        error
    }

    /// A call that is given up keeps its place until it really ends, so a hung store collects no more.
    async fn call(&self, places: &Rc<Budget>, key: &str, call: Call) -> io::Result<Reply> {
        let made = async {
            let bucket = self
                .bucket
                .get()
                .ok_or(io::Error::other("this broker has no remote.storage.url"))?;
            let place = places.reserve(1).await;
            self.counters.update(|it| RemoteCounters { calls: it.calls + 1, ..it });
            let call = bucket.call(call);
            self.core.detach(async move { (call.await, place).0 }).await
        };
        let outcome = self.core.runtime.timeout(self.core.settings().remote_timeout, made).await;
        let outcome = outcome.unwrap_or(Err(io::Error::new(
            io::ErrorKind::TimedOut,
            "the store did not answer in time",
        )));
        outcome.map_err(|error| {
            self.count_error(io::Error::new(error.kind(), format!("{key}: {error}")))
        })
    }
}

/// The pauses in a run of failures, which double, and are drawn so that many do not coincide.
#[derive(Clone, Copy, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Notes one more failure, and gives the pause after it.
    pub fn next(&mut self, runtime: &dyn Runtime) -> Duration {
        self.failures = self.failures.saturating_add(1);
        let most = (BACKOFF_MIN * (1 << self.failures.min(8))).min(BACKOFF_MAX);
        most / 2 + most / 2 * (runtime.random() % 1000) as u32 / 1000
    }

    /// Whether the failure just noted is worth a line in the log. Ever fewer are.
    pub fn is_news(self) -> bool {
        self.failures.is_power_of_two()
    }
}

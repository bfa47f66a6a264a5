//! Opens stored batches, without letting one that expands to far more than its size hold the core.

use std::rc::Rc;

use bytes::Bytes;

use super::dir::LogDir;
use super::error::{Result, unreadable};
use crate::io::blocking;
use crate::io::sync::Budget;
use crate::record::{self, Batch, BatchError, Record, Records};

/// Work on more than this many bytes goes to a blocking thread.
const ON_CORE_BYTES_MAX: usize = 4 << 20;

type Opened<T> = std::result::Result<T, BatchError>;

/// Gives the records of stored batches, up to the limit on their decompressed size.
pub struct Decompressor {
    dir: Rc<LogDir>,
    /// The threads also serve the drives, and each large batch takes much memory: one at a time.
    turn: Rc<Budget>,
}

impl Decompressor {
    /// One serves a whole store.
    pub fn new(dir: &Rc<LogDir>) -> Rc<Self> {
        Rc::new(Self { dir: dir.clone(), turn: Budget::new(1) })
    }

    fn limit(&self) -> usize {
        self.dir.limits().decompressed_bytes.get()
    }

    /// The records of a batch.
    pub async fn decompress(&self, batch: &Batch) -> Result<Bytes> {
        self.examine(batch, |_, plain| plain).await
    }

    /// Gives `look` the batch and its records.
    pub async fn examine<T: Send + 'static>(
        &self,
        batch: &Batch,
        look: impl Fn(&Batch, Bytes) -> T + Send + 'static,
    ) -> Result<T> {
        let limit = self.limit();
        let work = move |batch: &Batch, limit| Ok(look(batch, record::decompress(batch, limit)?));
        match on_core(batch, limit, &work) {
            Some(outcome) => outcome.map_err(|error| unreadable(batch, error)),
            None => self.off_core(batch, move |batch| work(batch, limit)).await,
        }
    }

    /// As [`record::retain`].
    pub async fn retain(
        &self,
        batch: &Batch,
        horizon: Option<i64>,
        mut keep: impl FnMut(&Record<'_>) -> bool,
    ) -> Result<Batch> {
        let limit = self.limit();
        let work = |batch: &Batch, limit| record::retain(batch, limit, horizon, &mut keep);
        if let Some(outcome) = on_core(batch, limit, work) {
            return outcome.map_err(|error| unreadable(batch, error));
        }
        let (plain, mut pacer) = (self.decompress(batch).await?, self.dir.pacer());
        let mut verdicts = Vec::new();
        for record in Records::new(&batch.header, &plain) {
            verdicts.push(keep(&record.map_err(|error| unreadable(batch, error))?));
            pacer.breathe().await;
        }
        drop(plain);
        let mut verdicts = verdicts.into_iter();
        let keep = move |_: &Record<'_>| verdicts.next().unwrap_or(true);
        self.off_core(batch, move |batch| record::retain(batch, limit, horizon, keep)).await
    }

    async fn off_core<T: Send + 'static>(
        &self,
        batch: &Batch,
        work: impl FnOnce(&Batch) -> Opened<T> + Send + 'static,
    ) -> Result<T> {
        let (_turn, own) = (self.turn.reserve(1).await, batch.clone());
        let outcome = blocking(move || Ok(work(&own))).await.expect("it has no error to give");
        outcome.map_err(|error| unreadable(batch, error))
    }
}

/// `None` if the batch is too large for it. `work` must fail before anything else if it expands past
/// the limit that it is given.
fn on_core<T>(
    batch: &Batch,
    limit: usize,
    work: impl FnOnce(&Batch, usize) -> Opened<T>,
) -> Option<Opened<T>> {
    let is_light = batch.header.compression().weight() * batch.body.len() <= ON_CORE_BYTES_MAX;
    let outcome = is_light.then(|| work(batch, limit.min(ON_CORE_BYTES_MAX)));
    outcome
        .filter(|it| limit <= ON_CORE_BYTES_MAX || !matches!(it, Err(BatchError::Oversized { .. })))
}

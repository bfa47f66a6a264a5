//! Decides which records a pass of compaction keeps.

use rustc_hash::FxHashSet;

use super::aborted::AbortedTransactions;
use super::keys::KeyMap;
use crate::io::Runtime;
use crate::record::Batch;
use crate::storage::decompressor::Decompressor;
use crate::storage::error::Result;
use crate::storage::log::{Log, Segment};

/// How soon a marker that some replica still lacks is looked at again, at the least.
const MARKER_RETRY_MS: i64 = 60_000;

/// Must be given a log's batches in order, from its first segment on.
pub struct RecordFilter<'a> {
    runtime: &'a dyn Runtime,
    decompressor: &'a Decompressor,
    log: &'a Log,
    keys: &'a KeyMap,
    /// The producers that have had records kept since their last marker.
    surviving: FxHashSet<i64>,
}

impl<'a> RecordFilter<'a> {
    /// For one pass, which drops what `keys` supersede.
    pub fn new(
        runtime: &'a dyn Runtime,
        decompressor: &'a Decompressor,
        log: &'a Log,
        keys: &'a KeyMap,
    ) -> Self {
        Self { runtime, decompressor, log, keys, surviving: FxHashSet::default() }
    }

    /// What is left of a batch, which may be no record. It notes in `output` when a later pass
    /// could drop more. A marker that is the log's last batch is left alone.
    pub async fn clean(
        &mut self,
        (batch, is_last): (Batch, bool),
        aborted: &AbortedTransactions,
        output: &mut Segment,
    ) -> Result<Batch> {
        let batch = match batch.header.is_control() {
            true if is_last => batch,
            true => self.clean_marker(&batch, output).await?,
            false if aborted.contain(&batch.header) => {
                self.decompressor.retain(&batch, None, |_| false).await?
            }
            false => self.clean_batch(&batch, output).await?,
        };
        let header = &batch.header;
        if header.is_transactional() && !header.is_control() && header.record_count > 0 {
            self.surviving.insert(header.producer_id);
        }
        Ok(batch)
    }

    async fn clean_batch(&self, batch: &Batch, output: &mut Segment) -> Result<Batch> {
        if batch.header.base_offset >= self.keys.end() {
            return Ok(batch.clone());
        }
        let now_ms = self.runtime.wall_ms();
        let tombstones_expired =
            batch.header.delete_horizon().is_some_and(|horizon| horizon <= now_ms);
        // A tombstone's time starts only once every older value of its key is being removed.
        let mapped = batch.header.next_offset() <= self.keys.end();
        let horizon = mapped.then(|| now_ms.saturating_add(self.log.config().delete_retention_ms));
        let mut has_tombstone = false;
        let cleaned = self
            .decompressor
            .retain(batch, horizon, |record| {
                let tombstone = record.value.is_none();
                let keep = record.offset >= self.keys.end()
                    || !(self.keys.supersedes(record) || (tombstone && tombstones_expired));
                has_tombstone |= keep && tombstone;
                keep
            })
            .await?;
        if let Some(due_ms) = cleaned.header.delete_horizon().filter(|_| has_tombstone) {
            note_due(output, due_ms);
        }
        Ok(cleaned)
    }

    /// A marker outlives its transaction's records as a tombstone does its key's values. It also
    /// waits for every replica: one that had the records would never learn how they ended.
    async fn clean_marker(&mut self, batch: &Batch, output: &mut Segment) -> Result<Batch> {
        let (header, now_ms) = (&batch.header, self.runtime.wall_ms());
        if self.surviving.remove(&header.producer_id) {
            return Ok(batch.clone());
        }
        let retention_ms = self.log.config().delete_retention_ms;
        let horizon = now_ms.saturating_add(retention_ms);
        let due_ms = match header.delete_horizon() {
            None => horizon,
            Some(stamped) if stamped > now_ms => stamped,
            Some(_) if header.base_offset >= self.log.copied_end() => {
                horizon.max(now_ms + MARKER_RETRY_MS)
            }
            Some(_) => return self.decompressor.retain(batch, None, |_| false).await,
        };
        note_due(output, due_ms);
        self.decompressor.retain(batch, Some(horizon), |_| true).await
    }
}

fn note_due(segment: &mut Segment, due_ms: i64) {
    segment.tombstones_due_ms = Some(segment.tombstones_due_ms.unwrap_or(due_ms).min(due_ms));
}

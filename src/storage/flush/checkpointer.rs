//! Takes checkpoints.
//!
//! Logs are recorded one by one while appends go on. Each record says how far into the journal it
//! reaches, and replay applies only the entries from there.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, StreamExt};

use super::backlog::Backlog;
use crate::storage::cache::TailCache;
use crate::storage::checkpoint::{self, Header, add_needed_files};
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::error::{Error, Result};
use crate::storage::format::manifest::Geometry;
use crate::storage::format::stored::Stored;
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::recorder::Recorder;

const PIECE_BYTES: usize = 256 << 10;

/// The logs' encoded states, and what they need of the journal.
#[derive(Default)]
struct Snapshots {
    pieces: Vec<Bytes>,
    needed_files: BTreeSet<u64>,
    /// The size of the files that logs on their way out need.
    pinned_bytes: u64,
}

/// Makes flushed batches durable in their segments, so that the journal can let them go.
pub struct Checkpointer {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    cache: Rc<RefCell<TailCache>>,
    logs: Rc<LogTable>,
    backlog: Rc<Backlog>,
}

impl Checkpointer {
    /// For the logs of one store.
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        cache: &Rc<RefCell<TailCache>>,
        logs: &Rc<LogTable>,
        backlog: &Rc<Backlog>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dir: dir.clone(),
            space: space.clone(),
            recorder: recorder.clone(),
            cache: cache.clone(),
            logs: logs.clone(),
            backlog: backlog.clone(),
        })
    }

    /// Writes a checkpoint, durably, and frees what it makes needless. One runs at a time. `clean`
    /// says that no entry will follow.
    pub async fn checkpoint(&self, clean: bool) -> Result<()> {
        let journal = self.recorder.journal();
        let (address, sequence) = journal.open_frame();
        let (logs, appended_bytes) = (self.logs.all(), self.dir.stats().appended_bytes);
        let Snapshots { pieces, needed_files, pinned_bytes } = self.snapshot(&logs).await;
        self.sync_logs(logs).await?;
        journal.sync().await?;
        if self.dir.status().has_failed() {
            return Err(Error::Offline);
        }
        let Geometry { manifest, shard, .. } = *journal.files().geometry();
        let (salt, shard, synced) = (manifest.salt, shard as u32, journal.synced());
        let header =
            (manifest.generation, Header { salt, shard, address, sequence, synced, clean });
        let size = checkpoint::write(&**self.dir.disk(), self.dir.layout(), header, pieces).await?;

        self.backlog.note_checkpoint(appended_bytes, size);
        self.dir.stats().checkpoints += 1;
        self.dir.stats().checkpoint_bytes += 2 * size;
        let spare_bytes = match clean || self.space.is_full() {
            true => 0,
            false => self.backlog.policy().spare_journal_bytes(self.backlog.busy_logs()),
        };
        journal.files().free(address.file(), &needed_files, spare_bytes).await?;
        self.backlog.set_pinned_bytes(pinned_bytes);
        Ok(())
    }

    async fn snapshot(&self, logs: &[Rc<LocalLog>]) -> Snapshots {
        let (mut all, mut piece, mut pinned) =
            (Snapshots::default(), BytesMut::new(), BTreeSet::new());
        let (limits, mut pacer) = (self.dir.limits(), self.dir.pacer());
        let sheds = self.backlog.policy().sheds_extents(self.logs.totals().extents);
        let expired_ms = limits.producers_expired_ms(self.dir.runtime().wall_ms());
        for log in logs {
            if log.route().is_direct() {
                self.recorder.journal_staged(log, &log.lock().await);
            }
            log.update(|state| {
                state.trim_extents(|extent| sheds || !self.cache.borrow().holds(extent.address));
                state.producers.expire(expired_ms, &state.transactions);
                state.transactions.shrink();
                if !state.topic.is_empty() {
                    log.id().put(&mut piece);
                    self.recorder.journal().head().put(&mut piece);
                    state.put(&mut piece);
                    add_needed_files(state, &mut all.needed_files);
                }
            });
            if log.availability().is_deleted() {
                add_needed_files(&log.state(), &mut pinned);
                all.pinned_bytes = (pinned.len() * limits.journal_file_bytes) as u64;
                // At once, so that a deletion that ends during this checkpoint asks for another.
                self.backlog.set_pinned_bytes(self.backlog.pinned_bytes().max(all.pinned_bytes));
            }
            log.shrink_if_idle();
            if piece.len() >= PIECE_BYTES {
                all.pieces.push(std::mem::take(&mut piece).freeze());
            }
            pacer.breathe().await;
        }
        all.pieces.push(piece.freeze());
        all
    }

    /// Makes all that has been written to the logs' files durable.
    async fn sync_logs(&self, mut logs: Vec<Rc<LocalLog>>) -> Result<()> {
        let (disk, policy) = (self.dir.disk(), self.backlog.policy());
        logs.retain(|log| log.writer_lock().is_unsynced());
        if policy.syncs_file_system(logs.len()) && disk.bypasses_cache() {
            logs.iter().for_each(|log| log.writer_lock().set_unsynced(false));
            self.dir.stats().syncs += 1;
            let Err(error) = disk.sync_all().await else { return Ok(()) };
            // The error may be of any file there. If it is of one of these, that one's own sync
            // gives it again, and no dirty page of theirs can have been dropped meanwhile.
            let drive = self.dir.layout().root().display();
            tracing::warn!(%drive, "the file system reports an error, so each file is synced: {error}");
            logs.iter().for_each(|log| log.writer_lock().set_unsynced(true));
        }
        let sync = |log: Rc<LocalLog>| async move {
            let writer = log.lock().await;
            let synced = match log.check() {
                // What a fenced log has written must still be there for its repair.
                Ok(()) | Err(Error::Damaged(_)) => writer.sync().await,
                refused => refused,
            };
            synced.inspect_err(|error| log.on_write_error(error))
        };
        let at_once = policy.concurrent_syncs(logs.len());
        let results: Vec<_> =
            stream::iter(logs).map(sync).buffer_unordered(at_once).collect().await;
        let is_of_one_log = |it: &Result<()>| matches!(it, Err(Error::Deleted | Error::Damaged(_)));
        results.into_iter().filter(|result| !is_of_one_log(result)).collect()
    }
}

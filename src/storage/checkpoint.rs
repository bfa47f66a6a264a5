//! A checkpoint holds the state of each of a journal's logs, so that replay can start late and
//! drained journal files can be used again.
//!
//! Logs are recorded one by one while appends go on. Each record says how far into the journal it
//! reaches, and replay applies only the entries from there.

use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, StreamExt};

use super::address::Address;
use super::error::{Damage, Error, Result};
use super::layout::Layout;
use super::log::{Log, LogId, LogState};
use super::stored::{Stored, stored};
use super::{Manifest, Store, mirror};
use crate::io::{Disk, Pacer};

const MAGIC: [u8; 4] = *b"CLCP";
const PIECE_BYTES: usize = 256 << 10;
/// With more files than this, one sync of the whole file system is cheaper than one of each.
const SYNC_EACH_MAX: usize = 128;

pub struct Header {
    /// The manifest's, so that a checkpoint of another drive or start is never taken for this one.
    pub salt: u64,
    shard: u32,
    /// The frame at which replay starts.
    pub address: Address,
    pub sequence: u64,
    /// Every frame up to this sequence was synced.
    pub synced: u64,
    /// Written at a clean stop: there is nothing to replay.
    pub clean: bool,
}

stored!(Header: salt, shard, address, sequence, synced, clean);

/// A log's state with every entry before `head` applied.
pub struct Snapshot {
    pub id: LogId,
    pub head: Address,
    pub state: LogState,
}

stored!(Snapshot: id, head, state);

pub async fn read(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
    shard: usize,
) -> Result<(Header, Vec<Snapshot>)> {
    let path = layout.checkpoint(manifest.generation, shard);
    let Some(bytes) = mirror::read(disk, &path).await? else {
        return Err(Damage::new(path, 0, "it is missing, and so is its copy").into());
    };
    parse(&bytes)
        .filter(|(header, _)| (header.salt, header.shard) == (manifest.salt, shard as u32))
        .ok_or_else(|| Damage::new(path, 0, "it is not this journal's checkpoint").into())
}

pub fn parse(bytes: &[u8]) -> Option<(Header, Vec<Snapshot>)> {
    let input = &mut bytes.strip_prefix(&MAGIC)?;
    let (header, mut snapshots) = (Header::get(input)?, Vec::new());
    while !input.is_empty() {
        snapshots.push(Snapshot::get(input)?);
    }
    Some((header, snapshots))
}

/// Writes the one checkpoint of a generation that has no journal to replay, durably.
pub async fn write_offline(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
    snapshots: impl Iterator<Item = Snapshot>,
) -> Result<()> {
    let (mut bytes, address) =
        (BytesMut::from(&MAGIC[..]), Address::journal(manifest.first_file, 0));
    Header { salt: manifest.salt, shard: 0, address, sequence: 1, synced: 0, clean: true }
        .put(&mut bytes);
    snapshots.for_each(|snapshot| snapshot.put(&mut bytes));
    mirror::write(disk, &layout.checkpoint(manifest.generation, 0), vec![bytes.freeze()]).await
}

/// Adds the journal files that a log cannot do without.
pub fn add_needed_files(state: &LogState, needed: &mut BTreeSet<u64>) {
    let mut last = None;
    let files = state.unwritten_extents().map(|extent| extent.address.file());
    needed.extend(files.filter(|file| last.replace(*file) != Some(*file)));
    let damaged = state.damage.as_ref().and_then(|damage| damage.file.file_name()?.to_str());
    needed.extend(damaged.and_then(Layout::parse_journal_file));
}

impl Store {
    /// Writes a checkpoint, durably, and frees what it makes needless. One runs at a time.
    pub(super) async fn checkpoint(&self, clean: bool) -> Result<()> {
        let (address, sequence) = {
            let builder = self.journal.builder.borrow();
            (builder.address, builder.sequence)
        };
        let (logs, appended) = (self.logs(), self.stats.borrow().appended_bytes);
        let (mut pieces, needed, pinned_bytes) = self.snapshot(&logs).await;
        self.sync_logs(logs).await?;
        self.flush_journal().await?;
        if self.drive.has_failed() {
            return Err(Error::Offline);
        }
        let (manifest, shard) = (self.journal.geometry.manifest, self.journal.geometry.shard);
        let synced = self.journal.builder.borrow().synced;
        let mut header = BytesMut::from(&MAGIC[..]);
        Header { salt: manifest.salt, shard: shard as u32, address, sequence, synced, clean }
            .put(&mut header);
        pieces.insert(0, header.freeze());
        let size = pieces.iter().map(|piece| piece.len() as u64).sum();
        mirror::write(&*self.disk, &self.layout.checkpoint(manifest.generation, shard), pieces)
            .await?;

        self.backlog.checkpointed.set((appended, size));
        {
            let mut stats = self.stats.borrow_mut();
            stats.checkpoints += 1;
            stats.checkpoint_bytes += 2 * size;
        }
        let spare_bytes = if clean || self.is_full() { 0 } else { self.window_bytes() * 3 / 2 };
        self.free_journal_files(address.file(), &needed, spare_bytes).await?;
        self.backlog.pinned_bytes.set(pinned_bytes);
        Ok(())
    }

    /// The logs' records, the journal files that they need, and the size of those that logs on
    /// their way out need.
    async fn snapshot(&self, logs: &[Rc<Log>]) -> (Vec<Bytes>, BTreeSet<u64>, u64) {
        let (mut pinned, mut pinned_bytes) = (BTreeSet::new(), 0);
        let (mut pieces, mut piece, mut needed) = (Vec::new(), BytesMut::new(), BTreeSet::new());
        let mut pacer = Pacer::new(&*self.runtime);
        let crowded = self.totals.get().extents > self.limits.extents / 3;
        let expired_ms =
            self.runtime.wall_ms().saturating_sub(self.limits.producer_expiry_ms.get());
        for log in logs {
            if log.live.borrow().direct.is_some() {
                self.spill(log, &log.lock().await);
            }
            self.update(log, |state| {
                state.trim_extents(|extent| crowded || !self.cache.borrow().holds(extent.address));
                state.producers.expire(expired_ms, &state.transactions);
                state.transactions.shrink();
                if !state.topic.is_empty() {
                    log.id.put(&mut piece);
                    self.journal.builder.borrow().head().put(&mut piece);
                    state.put(&mut piece);
                    add_needed_files(state, &mut needed);
                }
            });
            if log.live.borrow().deleted {
                add_needed_files(&log.state(), &mut pinned);
                pinned_bytes = (pinned.len() * self.limits.journal_file_bytes) as u64;
                // At once, so that a deletion that ends during this checkpoint asks for another.
                self.backlog.pinned_bytes.update(|bytes| bytes.max(pinned_bytes));
            }
            {
                let mut live = log.live.borrow_mut();
                if !live.listed && !live.unsynced && live.direct.is_none() {
                    (live.tail_block, live.last_commit) =
                        (None, live.last_commit.take().filter(|commit| !commit.is_finished()));
                }
            }
            if piece.len() >= PIECE_BYTES {
                pieces.push(std::mem::take(&mut piece).freeze());
            }
            pacer.breathe().await;
        }
        pieces.push(piece.freeze());
        (pieces, needed, pinned_bytes)
    }

    /// Makes all that has been written to the logs' files durable.
    async fn sync_logs(&self, mut logs: Vec<Rc<Log>>) -> Result<()> {
        logs.retain(|log| log.live.borrow().unsynced);
        if logs.len() > SYNC_EACH_MAX && self.disk.bypasses_cache() {
            logs.iter().for_each(|log| log.live.borrow_mut().unsynced = false);
            self.stats.borrow_mut().syncs += 1;
            let Err(error) = self.disk.sync_all().await else { return Ok(()) };
            // The error may be of any file there. If it is of one of these, that one's own sync
            // gives it again, and no dirty page of theirs can have been dropped meanwhile.
            let drive = self.layout.root().display();
            tracing::warn!(%drive, "the file system reports an error, so each file is synced: {error}");
            logs.iter().for_each(|log| log.live.borrow_mut().unsynced = true);
        }
        let sync = |log: Rc<Log>| async move {
            let _lock = log.lock().await;
            let synced = match self.check(&log) {
                // What a fenced log has written must still be there for its repair.
                Ok(()) | Err(Error::Damaged(_)) => self.sync_log(&log).await,
                refused => refused,
            };
            synced.inspect_err(|error| self.settle(&log, error))
        };
        let at_once = self.limits.concurrent_writes.min(logs.len() / 32).max(4);
        let results: Vec<_> =
            stream::iter(logs).map(sync).buffer_unordered(at_once).collect().await;
        let is_of_one_log = |it: &Result<()>| matches!(it, Err(Error::Deleted | Error::Damaged(_)));
        results.into_iter().filter(|result| !is_of_one_log(result)).collect()
    }
}

//! What every read of a log's files needs: a place to start, the aborted transactions, and a way to
//! try again if the files change under it.
//!
//! An index that turns out to be wrong is rebuilt by the log's writer, in a task of its own.

use std::rc::Rc;

use crate::io::Mode;
use crate::partition::Aborted;
use crate::record::Offset;
use crate::storage::dir::LogDir;
use crate::storage::error::{Error, Result};
use crate::storage::local::LocalLog;
use crate::storage::log::Segment;
use crate::storage::segment::{SegmentCursor, read_txn_index};

/// What a batch is looked up by.
#[derive(Clone, Copy)]
pub enum Target {
    Offset(Offset),
    Timestamp(i64),
}

/// Runs a read of the log's files until it gives an answer with no file replaced under it.
pub async fn undisturbed<T, F: Future<Output = Result<Option<T>>>>(
    log: &LocalLog,
    mut read: impl FnMut() -> F,
) -> Result<T> {
    loop {
        if log.state().swap.is_some() {
            drop(log.lock().await);
        }
        log.check_present()?;
        // A swap outlasts the lock only if the store stopped before it could be finished.
        if log.state().swap.is_some() {
            return Err(Error::Offline);
        }
        let version = log.files_version();
        match read().await {
            _ if log.files_version() != version => {}
            Ok(None) => {}
            Ok(Some(answer)) => return Ok(answer),
            Err(error) => return Err(log.on_read_error(error)),
        }
    }
}

/// A cursor at or before the segment's first batch that reaches `target`. It may take the log's lock.
pub async fn cursor_near(
    dir: &LogDir,
    log: &Rc<LocalLog>,
    segment: Segment,
    target: Target,
) -> Result<SegmentCursor> {
    let (mut cursor, indexes) = (log.files().cursor(segment, Mode::Buffered).await?, log.indexes());
    for is_last_try in [false, true] {
        let is_sound = match target {
            Target::Timestamp(timestamp) => indexes.jump_to_time(&mut cursor, timestamp).await?,
            Target::Offset(offset) if offset <= segment.base => return Ok(cursor),
            Target::Offset(offset) => indexes.jump_to_offset(&mut cursor, offset).await?,
        };
        let is_missing = cursor.position() == 0 && indexes.is_missing(&segment).await;
        if is_sound && !is_missing {
            break;
        }
        cursor.seek(0);
        if !is_last_try {
            dir.detach(rebuild_indexes(log.clone(), segment.base)).await?;
        }
    }
    Ok(cursor)
}

async fn rebuild_indexes(log: Rc<LocalLog>, base: Offset) -> Result<()> {
    let writer = log.lock().await;
    log.check()?;
    tracing::warn!(partition = %log, %base, "rebuilding a segment's indexes");
    writer.indexes().rebuild(base).await
}

/// The transactions that a reader of `from..to` must skip, all of which must have ended. It holds
/// only if the log's files have not changed meanwhile. It may take the log's lock.
pub async fn aborted_within(
    dir: &LogDir,
    log: &Rc<LocalLog>,
    from: Offset,
    to: Offset,
) -> Result<Vec<Aborted>> {
    let wanted = |aborted: &Aborted| aborted.overlaps(from, to);
    // Both are taken at once, because entries may move from memory to a file meanwhile.
    let (files, unfiled): (Vec<_>, Vec<_>) = {
        let state = log.state();
        let files = state.abort_files.iter().filter(|it| it.last >= from && it.first < to);
        let unfiled = state.transactions.aborted_from(from).copied().filter(wanted);
        (files.copied().collect(), unfiled.collect())
    };
    let mut found = Vec::new();
    for file in files {
        let entries = match read_txn_index(log.files(), file).await? {
            Some(entries) => entries,
            None => dir.detach(rebuild_txn_index(log.clone(), file.base)).await?,
        };
        found.extend(entries.into_iter().filter(|it| wanted(it) && it.marker <= file.last));
    }
    found.extend(unfiled);
    Ok(found)
}

async fn rebuild_txn_index(log: Rc<LocalLog>, base: Offset) -> Result<Vec<Aborted>> {
    let writer = log.lock().await;
    writer.txn_indexes().rebuild(base).await
}

//! Changes that drop part of a log. Each goes the same way: journal the change, wait until it is
//! durable, make the directory match the state, and journal that. Recovery finishes any that a
//! crash cut short.

use std::rc::Rc;

use super::Store;
use super::error::{Doing, Error, Result};
use super::layout::Part;
use super::log::{Change, Log, Presence, URGENT};
use crate::io::Mode;
use crate::io::sync::Permit;
use crate::record::Offset;

/// Whether tidying also cuts from the files whatever is past their written lengths.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tails {
    Keep,
    Cut,
}

impl Store {
    /// Moves the log's start up to `start`, at most the high watermark, and frees the segments
    /// that are wholly before it. It is durable on return.
    pub async fn advance_start(&self, log: &Rc<Log>, start: Offset) -> Result<()> {
        let lock = log.lock().await;
        self.check(log)?;
        if log.presence() != Presence::Home {
            self.check_appendable(log)?;
        }
        if start > log.high_watermark() {
            return Err(Error::OutOfRange);
        }
        if start <= log.state().start {
            return Ok(());
        }
        self.reshape(log, &lock, Change::Start(start), Tails::Keep).await
    }

    pub(super) async fn leave_direct_route(&self, log: &Log) {
        self.request_journal_route(log);
        self.room.until(|| log.live.borrow().direct.is_none()).await;
    }

    pub(super) async fn reshape(
        &self,
        log: &Rc<Log>,
        lock: &Permit,
        change: Change,
        tails: Tails,
    ) -> Result<()> {
        self.check_running(log)?;
        // Replay must see the log as this core does when the change is applied.
        self.spill(log, lock);
        let newest = self.newest_written(log);
        let rewrites = !matches!(change, Change::Start(_));
        let commit = self.record(log, change);
        {
            let (mut live, end) = (log.live.borrow_mut(), log.state().end);
            live.layout += 1;
            live.rewrites = live.rewrites.wrapping_add(rewrites.into());
            if live.paused && tails == Tails::Cut {
                live.durable_end = end;
            }
            if self.newest_written(log) != newest {
                live.leave_file();
            }
        }
        log.signal(URGENT);
        commit.durable().await?;
        if log.state().untidy {
            self.tidy(log, tails).await?;
        }
        Ok(())
    }

    /// Makes the directory match the state, durably. The caller holds the log's lock.
    pub(super) async fn tidy(&self, log: &Log, tails: Tails) -> Result<()> {
        let tidied = self.outlast_shortage(|| self.match_directory(log, tails)).await;
        log.live.borrow_mut().layout += 1;
        tidied.inspect_err(|error| self.settle(log, error))?;
        // Until this is durable, replay would take the next `.cleaned` file for the last one.
        let mut commit = self.record(log, Change::Tidied);
        if self.archive.is_writing_for(self, log) {
            commit = self.record(log, Change::Untidy);
        }
        commit.durable().await
    }

    async fn match_directory(&self, log: &Log, tails: Tails) -> Result<()> {
        let directory = self.directory(log);
        let names = match self.disk.list(&directory).await.doing("list", || directory.clone()) {
            Err(error) if error.is_not_found() => return Ok(()),
            names => names?,
        };
        let (swap, mut swapping) = (log.state().swap, false);
        for (base, part) in names.iter().filter_map(|name| Part::parse(name)) {
            let kept = {
                let state = log.state();
                let segment = state.segments.get(state.segment_of(base));
                segment.is_some_and(|segment| segment.base == base && segment.written > 0)
            };
            match (part, swap == Some(base)) {
                (Part::Producers, _) if self.archive.needs(self, log, base.0) => {}
                (Part::Cleaned, true) => swapping = true,
                (Part::TxnIndex, _) if log.state().abort_files.iter().any(|it| it.base == base) => {
                }
                (Part::Log, _) | (Part::Index | Part::TimeIndex, false) if kept => {}
                _ => {
                    // Closed first, so that the unlink and not the close frees the blocks.
                    self.files.forget_segment(log.id, base);
                    let path = self.path(log, base, part);
                    self.disk.remove_file(&path).await.doing("remove", || path)?;
                    self.forget_replaced(log, base);
                }
            }
        }
        if let Some(base) = swap.filter(|_| swapping) {
            let (from, to) = (self.path(log, base, Part::Cleaned), self.path(log, base, Part::Log));
            self.files.forget_segment(log.id, base);
            self.disk.rename(&from, &to).await.doing("rename", || from)?;
            self.forget_replaced(log, base);
        }
        if let Some(segment) = self.newest_written(log).filter(|_| tails == Tails::Cut) {
            let file = self.open_written(log, &segment, Mode::Direct).await?;
            let at = || self.path(log, segment.base, Part::Log);
            file.set_size(segment.written.into()).await.doing("trim", at)?;
            self.sync_file(log, segment.base, &*file).await?;
        }
        self.sync_directory(directory).await
    }

    /// A read may have opened the old file while its name was going, or be opening it still.
    fn forget_replaced(&self, log: &Log, base: Offset) {
        log.live.borrow_mut().layout += 1;
        self.files.forget_segment(log.id, base);
    }

    /// Removes logs whose topics are gone. Their directories are gone for good on return, so the
    /// names can be used again.
    pub async fn delete(&self, logs: &[Rc<Log>]) -> Result<()> {
        for log in logs {
            log.live.borrow_mut().deleted = true;
            log.signal(URGENT);
        }
        let removed = self.outlast_shortage(|| self.remove_directories(logs)).await;
        removed.inspect_err(|error| self.fail(error))?;
        for log in logs {
            if !log.state().topic.is_empty() {
                self.record(log, Change::Delete);
            }
            self.logs.borrow_mut().remove(&log.id);
        }
        if self.is_full() || self.backlog.pinned_bytes.get() > 0 {
            self.backlog.overdue.set(true);
            self.backlog.wake.notify();
        }
        self.flush_journal().await
    }

    async fn remove_directories(&self, logs: &[Rc<Log>]) -> Result<()> {
        let stored: Vec<_> = logs.iter().filter(|log| !log.state().topic.is_empty()).collect();
        for log in &stored {
            self.leave_direct_route(log).await;
            let _lock = log.lock().await;
            log.live.borrow_mut().layout += 1;
            log.state()
                .segments
                .iter()
                .for_each(|segment| self.files.forget_segment(log.id, segment.base));
            for file in log.state().producers.files() {
                self.files.forget_segment(log.id, Offset(file.number));
            }
            let directory = self.directory(log);
            self.disk.remove_dir(&directory).await.doing("remove", || directory)?;
        }
        match stored.is_empty() {
            true => Ok(()),
            false => self.sync_directory(self.layout.segments()).await,
        }
    }
}

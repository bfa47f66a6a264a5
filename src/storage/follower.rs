//! What a replica does to follow its leader.

use std::rc::Rc;

use super::error::{Error, Result};
use super::log::{Change, Log, Peak};
use super::reshape::Tails;
use super::{Commit, Leader, Store};
use crate::io::sync::Permit;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{Batch, Offset};

impl Store {
    /// Appends a verified batch with the offsets and the epoch that its leader gave it. It may
    /// leave a gap, as the batches of a compacted log do.
    pub fn append_as_follower(
        &self,
        log: &Rc<Log>,
        batch: Batch,
        context: Leader,
    ) -> Result<Commit> {
        self.check_appendable(log)?;
        let (end, latest) = (log.state().end, log.state().epochs.latest());
        if batch.header.base_offset < end || Some(batch.header.leader_epoch) < latest {
            return Err(Error::OutOfRange);
        }
        self.take_space(batch.header.size(), context.essential)?;
        // Recovery finds a direct tail by its unbroken offsets, so a gap must be journalled.
        if batch.header.base_offset > end && log.live.borrow().direct.is_some() {
            let paused = "The log is leaving the direct route; try again.";
            self.request_journal_route(log);
            return Err(Error::Refused(ApiError::new(ErrorCode::REQUEST_TIMED_OUT, paused)));
        }
        self.place(log, batch, context);
        Ok(log.live.borrow().last_commit.clone().expect("a batch was just placed"))
    }

    /// Drops every batch that reaches `offset` or goes past it. It is durable on return, and
    /// appends are refused meanwhile.
    pub async fn cut(&self, log: &Rc<Log>, offset: Offset) -> Result<()> {
        self.with_appends_paused(log, async |lock| {
            if offset >= log.state().end {
                return Ok(());
            }
            self.write_out(log, Offset(i64::MAX), &Default::default()).await?;
            let segment = log.state().segments.get(log.state().segment_of(offset)).copied();
            let (mut end, mut size, mut peak) = (offset, 0, Peak::NONE);
            if let Some(segment) = segment {
                let mut walk = self.walk(log, segment).await?;
                let first_cut = walk.find(&*self.runtime, |batch| {
                    let cut = batch.last_offset() >= offset;
                    if !cut {
                        peak.observe(batch);
                    }
                    cut
                });
                end = first_cut.await?.map_or(offset, |batch| batch.base_offset.min(offset));
                size = walk.position;
                // Rot in its offset would have the cut take batches that must stay.
                walk.verified_batch(log).await?;
                if size == 0 {
                    end = end.min(segment.base);
                }
            }
            if size == 0
                && let Some(last) = log.state().segments.iter().rfind(|last| last.base < end)
            {
                (size, peak) = (last.size, last.peak);
            }
            let remembered = log.state().transactions.open_at(end);
            let open = match remembered {
                Some(open) => open,
                None => self.scan_transactions(log, Offset(0)..end, drop).await?,
            };
            self.reshape(log, lock, Change::Cut { end, size, peak, open }, Tails::Cut).await?;
            let last = log.state().segments.last().map(|last| last.base);
            self.rebuild_index(log, last.unwrap_or_default()).await
        })
        .await
    }

    /// Drops the whole log, which then goes on at `offset`. It is durable on return.
    pub async fn restart_at(&self, log: &Rc<Log>, offset: Offset, context: Leader) -> Result<()> {
        self.with_appends_paused(log, async |lock| {
            self.ensure_created(log, context.metadata_version);
            self.reshape(log, lock, Change::Restart(offset), Tails::Cut).await
        })
        .await
    }

    /// Drops the whole log even if it is damaged, which it then no longer is. It is durable on
    /// return.
    pub async fn discard(&self, log: &Rc<Log>) -> Result<()> {
        let lock = self.pause(log).await;
        let discarded = async {
            self.flush_journal().await?;
            // Nothing runs between this and the entry that drops what was damaged, but if there can
            // be no such entry, the fence must stay.
            let damage = log.state().damage.clone();
            self.update(log, |state| state.damage = None);
            self.check_running(log)
                .inspect_err(|_| self.update(log, |state| state.damage = damage))?;
            self.ensure_created(log, 0);
            self.reshape(log, &lock, Change::Restart(Offset(0)), Tails::Cut).await
        };
        let untouched = log.state().topic.is_empty() && log.state().damage.is_none();
        let result = if untouched { Ok(()) } else { discarded.await };
        self.resume(log);
        result
    }

    /// Locks the log, off the direct route. Appends are refused until [`Store::resume`].
    pub(super) async fn pause(&self, log: &Log) -> Permit {
        self.room.until(|| !log.live.borrow().paused).await;
        log.live.borrow_mut().paused = true;
        self.leave_direct_route(log).await;
        log.lock().await
    }

    pub(super) fn resume(&self, log: &Log) {
        log.live.borrow_mut().paused = false;
        self.room.notify();
    }

    /// Runs `work` with the log locked, off the direct route, and with every batch durable.
    async fn with_appends_paused(
        &self,
        log: &Rc<Log>,
        work: impl AsyncFnOnce(&Permit) -> Result<()>,
    ) -> Result<()> {
        self.check(log)?;
        let lock = self.pause(log).await;
        let ready = self.flush_journal().await.and_then(|()| self.check_present(log));
        let result = match ready {
            Ok(()) => work(&lock).await.inspect_err(|error| self.settle(log, error)),
            refused => refused,
        };
        self.resume(log);
        result
    }
}

//! How far a log is durable, and how far it may be read.
//!
//! The high watermark is the lower of the log's own settled end and a ceiling that replication
//! sets. It never goes down, except with a cut.

use super::Log;
use crate::record::Offset;
use crate::storage::Commit;

impl Log {
    pub fn high_watermark(&self) -> Offset {
        self.state().high_watermark
    }

    /// Readers of committed records read below this.
    pub fn last_stable(&self) -> Offset {
        let state = self.state();
        state
            .transactions
            .stable_end(state.high_watermark)
            .max(state.start.min(state.high_watermark))
    }

    /// Every replica has what is before this, whether or not it is in sync.
    pub fn copied_end(&self) -> Offset {
        let live = self.live.borrow();
        live.ceiling.map_or(Offset(i64::MAX), |_| live.copied_end)
    }

    pub fn set_copied_end(&self, end: Offset) {
        self.live.borrow_mut().copied_end = end;
    }

    pub fn durable_end(&self) -> Offset {
        self.live.borrow().durable_end
    }

    /// The end of what this replica may acknowledge: what is durable, or was appended as relaxed.
    pub fn settled_end(&self) -> Offset {
        let live = self.live.borrow();
        live.durable_end.max(live.relaxed_end.min(self.state().end))
    }

    /// What must finish before all of the log is settled.
    pub fn unsettled(&self) -> Option<Commit> {
        self.live.borrow().last_commit.clone().filter(|_| self.settled_end() < self.state().end)
    }

    /// Says that a log that has just been recovered has other replicas, so that only what was known
    /// to be committed is.
    pub(in crate::storage) fn recall_high_watermark(&self, checkpointed: Offset) {
        let (state, live) = (&mut *self.state.borrow_mut(), &mut *self.live.borrow_mut());
        state.high_watermark = checkpointed.max(state.start).min(state.end);
        live.ceiling = Some(state.high_watermark);
    }

    pub fn set_ceiling(&self, ceiling: Option<Offset>) {
        self.live.borrow_mut().ceiling = ceiling;
        self.publish(self.settled_end(), 0);
    }

    /// Notes that `bytes` more, up to `end`, are on disk.
    pub(in crate::storage) fn made_durable(&self, end: Offset, bytes: usize) {
        let mut live = self.live.borrow_mut();
        live.durable_end = live.durable_end.max(end);
        live.commit_bytes = (live.commit_bytes * 3 + bytes) / 4;
        drop(live);
        self.publish(end, bytes);
        self.signal_growth();
    }

    /// Lets consumers read `bytes` more, up to `end`, as soon as the ceiling does.
    pub(in crate::storage) fn publish(&self, end: Offset, bytes: usize) {
        let (mut live, was) = (self.live.borrow_mut(), self.high_watermark());
        let mark = live.ceiling.map_or(end, |ceiling| ceiling.min(end));
        if end > was {
            live.unpublished_bytes += bytes;
        }
        if mark > was {
            let bytes = std::mem::take(&mut live.unpublished_bytes).max(1);
            drop(live);
            self.state.borrow_mut().high_watermark = mark;
            self.state.borrow_mut().transactions.settle(mark);
            self.signal(bytes);
        }
    }
}

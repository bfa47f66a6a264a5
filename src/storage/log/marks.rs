//! How far a log is durable, and how far it may be read.
//!
//! The high watermark is the lower of what this replica may acknowledge and a ceiling that
//! replication sets. It never goes down, except with a cut.

use super::Log;
use crate::record::{BatchHeader, Offset};
use crate::storage::commit::Commit;
use crate::storage::dir::Traffic;

/// The offsets that follow a log's end. None of them survives a restart.
#[derive(Default)]
pub(super) struct Marks {
    /// Every batch below this would survive a power cut.
    durable_end: Offset,
    /// The end of the last batch that was appended while the topic was relaxed.
    relaxed_end: Offset,
    /// How far other replicas let the high watermark go. A log with none has no such limit.
    ceiling: Option<Offset>,
    /// Every other replica is known to have what is before this.
    copied_end: Offset,
    /// What has been made durable since the high watermark last moved.
    unpublished_bytes: usize,
    /// The commit that holds the newest batch.
    last_commit: Option<Commit>,
}

/// What a log that takes another's place needs of it, beside its state.
#[derive(Clone, Copy)]
pub struct Transient {
    ceiling: Option<Offset>,
    copied_end: Offset,
    traffic: Traffic,
}

impl Marks {
    /// For a log that is durable to its end.
    pub(super) fn at(end: Offset) -> Self {
        Self { durable_end: end, ..Self::default() }
    }
}

impl Log {
    /// For the log that is to take its place.
    pub(in crate::storage) fn transient(&self) -> Transient {
        let Marks { ceiling, copied_end, .. } = *self.marks.borrow();
        Transient { ceiling, copied_end, traffic: self.traffic() }
    }

    /// Brings what does not survive a restart in line with the state that it has adopted.
    pub(in crate::storage) fn take_after(
        &self,
        Transient { ceiling, copied_end, traffic }: Transient,
    ) {
        self.marks.replace(Marks { ceiling, copied_end, ..Marks::at(self.state().end) });
        self.traffic.set(traffic);
        self.note_files_changed();
    }

    /// Consumers read below this.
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
        let marks = self.marks.borrow();
        marks.ceiling.map_or(Offset(i64::MAX), |_| marks.copied_end)
    }

    /// Says how far the slowest replica is.
    pub fn set_copied_end(&self, end: Offset) {
        self.marks.borrow_mut().copied_end = end;
    }

    /// Every batch below this would survive a power cut.
    pub fn durable_end(&self) -> Offset {
        self.marks.borrow().durable_end
    }

    /// The end of what this replica may acknowledge: what is durable, or was appended as relaxed.
    pub fn acknowledgeable_end(&self) -> Offset {
        let marks = self.marks.borrow();
        marks.durable_end.max(marks.relaxed_end.min(self.state().end))
    }

    /// What must finish before all of the log may be acknowledged.
    pub fn pending_commit(&self) -> Option<Commit> {
        self.last_commit().filter(|_| self.acknowledgeable_end() < self.state().end)
    }

    /// The commit that holds the newest batch, unless it has been forgotten.
    pub(in crate::storage) fn last_commit(&self) -> Option<Commit> {
        self.marks.borrow().last_commit.clone()
    }

    /// Frees the last commit if it has ended, so that an idle log holds none.
    pub(in crate::storage) fn forget_finished_commit(&self) {
        self.marks.borrow_mut().last_commit.take_if(|commit| commit.is_finished());
    }

    /// Says that a log that has just been recovered has other replicas, so that only what was known
    /// to be committed is.
    pub(in crate::storage) fn restore_high_watermark(&self, checkpointed: Offset) {
        self.update(|state| state.high_watermark = checkpointed.max(state.start).min(state.end));
        self.marks.borrow_mut().ceiling = Some(self.high_watermark());
    }

    /// Says how far the other replicas let the high watermark go, or that there are none.
    pub fn set_ceiling(&self, ceiling: Option<Offset>) {
        self.marks.borrow_mut().ceiling = ceiling;
        self.publish(self.acknowledgeable_end(), 0);
    }

    /// Notes the batch that the state has just taken, which `commit` will make durable.
    pub(super) fn note_appended(&self, batch: &BatchHeader, commit: Commit, is_relaxed: bool) {
        let mut marks = self.marks.borrow_mut();
        marks.last_commit = Some(commit);
        // A cut may have left it past the end.
        marks.relaxed_end =
            if is_relaxed { batch.next_offset() } else { marks.relaxed_end.min(batch.base_offset) };
        drop(marks);
        if is_relaxed {
            self.publish(batch.next_offset(), batch.size());
        }
        self.signal_growth();
    }

    /// Notes that `bytes` more, up to `end`, are on disk.
    pub(in crate::storage) fn note_durable(&self, end: Offset, bytes: usize) {
        let appended = self.state().end;
        // A deletion does not wait for the log's commits.
        assert!(
            end <= appended || self.availability.is_deleted(),
            "{self} is durable to {end}, and ends at {appended}"
        );
        let mut marks = self.marks.borrow_mut();
        marks.durable_end = marks.durable_end.max(end);
        drop(marks);
        self.publish(end, bytes);
        self.signal_growth();
    }

    /// Notes that the end has been moved while the log was paused, with every batch durable.
    pub(in crate::storage) fn note_end_moved(&self) {
        self.marks.borrow_mut().durable_end = self.state().end;
    }

    /// Lets consumers read `bytes` more, up to `end`, as soon as the ceiling does.
    fn publish(&self, end: Offset, bytes: usize) {
        let (mut marks, was) = (self.marks.borrow_mut(), self.high_watermark());
        let mark = marks.ceiling.map_or(end, |ceiling| ceiling.min(end));
        if end > was {
            marks.unpublished_bytes += bytes;
        }
        if mark > was {
            let bytes = std::mem::take(&mut marks.unpublished_bytes).max(1);
            drop(marks);
            self.update(|state| {
                state.high_watermark = mark;
                state.transactions.forget_committed(mark);
            });
            self.watchers.signal(bytes);
        }
    }

    fn signal_growth(&self) {
        if self.marks.borrow().ceiling.is_some() {
            self.watchers.signal_growth();
        }
    }
}

//! The route that one log's batches take to the disk, and those that wait for a direct write.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::task::Waker;

use bytes::BytesMut;

use crate::io::sync::Notify;
use crate::record::Batch;
use crate::storage::commit::Commit;
use crate::storage::format::address::Address;
use crate::storage::log::Log;

/// A batch that is in the log and nowhere on disk, and whether it starts a segment.
pub type Staged = (Batch, bool);

/// Whether a log goes through the journal or straight to its segments. It changes only memory.
#[derive(Default)]
pub struct Route {
    direct: RefCell<Option<Box<Direct>>>,
    /// A moving average of the bytes in this log's commits.
    commit_bytes: Cell<usize>,
    /// Where the open journal frame keeps its note on this log, if it has one.
    frame_slot: Cell<usize>,
    is_flushing_early: Cell<bool>,
}

struct Direct {
    staged: VecDeque<Staged>,
    /// What the batches that no write has taken yet wait for.
    commit: Commit,
    /// Their size.
    waiting_bytes: usize,
    /// The newest journal entry that must be durable before the log's files are written.
    journalled: Commit,
    is_leaving: bool,
    /// Signalled when there is work for the log's task, and when that task ends.
    changed: Rc<Notify>,
}

impl Route {
    fn with_direct<T>(&self, use_it: impl FnOnce(&mut Direct) -> T) -> T {
        use_it(self.direct.borrow_mut().as_mut().expect("only its task ends a direct route"))
    }

    /// Whether new batches skip the journal.
    pub fn is_direct(&self) -> bool {
        self.direct.borrow().is_some()
    }

    /// The usual size of the log's share of a commit.
    pub fn commit_bytes(&self) -> usize {
        self.commit_bytes.get()
    }

    /// Adds one commit to that average.
    pub fn observe_commit(&self, bytes: usize) {
        self.commit_bytes.update(|average| (average * 3 + bytes) / 4);
    }

    /// The index of the log's note in the open journal frame. It is stale if the frame has none.
    pub fn frame_slot(&self) -> &Cell<usize> {
        &self.frame_slot
    }

    /// Says whether a task is flushing the log ahead of the next round. Gives what was the case.
    pub fn set_flushing_early(&self, is_flushing: bool) -> bool {
        self.is_flushing_early.replace(is_flushing)
    }

    /// Starts the direct route. No file may be written until `journalled` is durable.
    pub fn enter_direct(&self, journalled: Commit) {
        let (staged, commit, changed) = Default::default();
        let direct =
            Direct { staged, commit, waiting_bytes: 0, journalled, is_leaving: false, changed };
        assert!(self.direct.replace(Some(Box::new(direct))).is_none(), "a log went direct twice");
    }

    /// Ends it, once nothing is staged.
    pub fn end_direct(&self) {
        let direct = self.direct.take().expect("only its task ends a direct route");
        assert!(direct.staged.is_empty(), "{} staged batches were dropped", direct.staged.len());
        self.commit_bytes.set(0);
        direct.changed.notify();
    }

    /// Asks a direct log to go back to the journal. It does so after the write in flight.
    pub fn request_journal(&self) {
        if let Some(direct) = &mut *self.direct.borrow_mut() {
            direct.is_leaving = true;
            direct.changed.notify();
        }
    }

    /// Likewise, and waits for that. The caller must keep the log from going direct again.
    pub async fn leave_direct(&self) {
        self.request_journal();
        if self.is_direct() {
            let changed = self.with_direct(|direct| direct.changed.clone());
            changed.until(|| !self.is_direct()).await;
        }
    }

    /// Whether a direct log has been asked to go back.
    pub fn is_leaving(&self) -> bool {
        self.with_direct(|direct| direct.is_leaving)
    }

    /// Whether a direct log's task has anything to do.
    pub fn has_work(&self) -> bool {
        self.with_direct(|direct| direct.is_leaving || !direct.staged.is_empty())
    }

    /// Resolves when it has.
    pub async fn until_work(&self) {
        let changed = self.with_direct(|direct| direct.changed.clone());
        changed.until(|| self.has_work()).await;
    }

    /// Holds a batch for the next direct write, and gives that write's commit.
    pub fn stage(&self, batch: Batch, rolls: bool) -> Commit {
        self.with_direct(|direct| {
            direct.waiting_bytes += batch.header.size();
            direct.staged.push_back((batch, rolls));
            direct.changed.notify();
            direct.commit.clone()
        })
    }

    /// The commit of what is staged now. Later batches get another.
    pub fn take_commit(&self) -> Commit {
        self.with_direct(|direct| {
            direct.waiting_bytes = 0;
            std::mem::take(&mut direct.commit)
        })
    }

    /// The size of what has been staged since.
    pub fn waiting_bytes(&self) -> usize {
        self.with_direct(|direct| direct.waiting_bytes)
    }

    /// Wakes `waker` when that grows.
    pub fn watch(&self, waker: &Waker) {
        self.with_direct(|direct| direct.changed.register(waker));
    }

    /// What must be durable before the next direct write.
    pub fn journalled(&self) -> Commit {
        self.with_direct(|direct| direct.journalled.clone())
    }

    /// Makes the next direct write wait for this commit of the journal.
    pub fn set_journalled(&self, commit: Commit) {
        self.with_direct(|direct| direct.journalled = commit);
    }

    /// How many batches are staged. They are the log's newest.
    pub fn staged_count(&self) -> usize {
        self.direct.borrow().as_ref().map_or(0, |direct| direct.staged.len())
    }

    /// Takes the oldest staged batch, which there must be.
    pub fn pop_staged(&self) -> Staged {
        self.with_direct(|direct| direct.staged.pop_front()).expect("its extent says it is staged")
    }

    /// The staged batch that is so many from the end, counting from 1.
    pub fn staged_from_end(&self, from_end: usize) -> Option<Batch> {
        let direct = self.direct.borrow();
        let staged = &direct.as_ref()?.staged;
        Some(staged[staged.len() - from_end].0.clone())
    }

    /// Adds the bytes of some staged batches to `out`. The oldest has the index 0.
    pub fn copy_staged(&self, indexes: Range<usize>, out: &mut BytesMut) {
        if let Some(direct) = &*self.direct.borrow() {
            direct.staged.range(indexes).for_each(|(batch, _)| batch.write_to(out));
        }
    }

    /// Panics unless the staged batches are the newest of `log`. Gives their size.
    pub(super) fn check_invariants(&self, log: &Log) -> usize {
        let (direct, state) = (self.direct.borrow(), log.state());
        let Some(direct) = &*direct else { return 0 };
        assert!(direct.staged.len() <= state.unwritten, "{log} has staged what is written");
        for ((batch, _), extent) in direct.staged.iter().rev().zip(state.extents.iter().rev()) {
            let expected = (batch.header.base_offset, Address::STAGED);
            assert_eq!((extent.base_offset, extent.address), expected, "in {log}");
        }
        direct.staged.iter().map(|(batch, _)| batch.header.size()).sum()
    }
}

//! One partition's offsets, segments, epochs and producers, in memory.
//!
//! Nothing here does I/O or knows how a batch reaches the disk.

mod availability;
mod faults;
mod format;
mod marks;
mod segment;
mod state;
#[cfg(test)]
mod tests;
mod totals;
mod watch;

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use self::availability::{Availability, Presence};
use self::marks::Marks;
pub use self::marks::Transient;
pub use self::segment::{AbortFile, Peak, Segment};
pub use self::state::{Change, LogState};
pub use self::totals::Totals;
pub use self::watch::{URGENT, Watcher, Watchers};
use super::commit::Commit;
use super::dir::{Status, Traffic};
use super::format::address::Address;
use super::format::layout::LogId;
use crate::config::{Durability, TopicConfig};
use crate::protocol::Str;
use crate::record::{BatchHeader, Marker};

/// A partition's log on its owning core: the [`LogState`] that survives a restart, and the marks,
/// flags and watchers that do not.
pub struct Log {
    id: LogId,
    topic: Str,
    config: RefCell<Arc<TopicConfig>>,
    state: RefCell<LogState>,
    /// The store's, which this log's state is part of.
    totals: Rc<Cell<Totals>>,
    marks: RefCell<Marks>,
    availability: Availability,
    files_version: Cell<u64>,
    rewrites: Cell<u32>,
    traffic: Cell<Traffic>,
    watchers: Watchers,
    /// Whether the state is as [`Log::check_invariants`] last saw it.
    is_state_checked: Cell<bool>,
}

/// Where an appended batch has been put.
pub struct Placement {
    /// Whether it starts a segment.
    pub rolls: bool,
    pub address: Address,
    /// What will make it durable.
    pub commit: Commit,
}

impl Log {
    /// A log with a state that is durable. The state is added to `totals`.
    pub(super) fn new(
        (id, topic): (LogId, Str),
        config: Arc<TopicConfig>,
        mut state: LogState,
        (status, totals): (Rc<Status>, Rc<Cell<Totals>>),
    ) -> Self {
        state.high_watermark = state.end;
        totals.update(|totals| totals.moved(Totals::default(), Totals::of(&state)));
        Self {
            id,
            topic,
            config: RefCell::new(config),
            marks: RefCell::new(Marks::at(state.end)),
            state: RefCell::new(state),
            totals,
            availability: Availability::new(&status),
            files_version: Cell::new(0),
            rewrites: Cell::new(0),
            traffic: Cell::default(),
            watchers: Watchers::default(),
            is_state_checked: Cell::new(false),
        }
    }

    /// The topic's id and the partition.
    pub fn id(&self) -> LogId {
        self.id
    }

    /// The topic's name.
    pub fn topic(&self) -> &Str {
        &self.topic
    }

    /// The topic's settings. The borrow must end before the next await.
    pub fn config(&self) -> Ref<'_, Arc<TopicConfig>> {
        self.config.borrow()
    }

    /// Follows the metadata.
    pub fn set_config(&self, config: Arc<TopicConfig>) {
        self.config.replace(config);
    }

    /// Whether batches are acknowledged and served before they are durable.
    pub(super) fn is_relaxed(&self) -> bool {
        self.config().durability == Durability::Relaxed
    }

    /// What a checkpoint would record now. The borrow must end before the next await.
    pub fn state(&self) -> Ref<'_, LogState> {
        self.state.borrow()
    }

    /// Whether the log is paused, deleted or moving.
    pub fn availability(&self) -> &Availability {
        &self.availability
    }

    /// Those who are told when it changes.
    pub fn watchers(&self) -> &Watchers {
        &self.watchers
    }

    /// Every change to the state goes through here, which keeps the store's totals true. It changes
    /// only memory.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut LogState) -> T) -> T {
        let state = &mut *self.state.borrow_mut();
        let before = Totals::of(state);
        let result = change(state);
        self.totals.update(|totals| totals.moved(before, Totals::of(state)));
        self.is_state_checked.set(false);
        result
    }

    /// Puts a batch at the end. It is not durable until [`Log::note_durable`] says so.
    pub(super) fn append(
        &self,
        (header, marker): (&BatchHeader, Option<Marker>),
        placement: Placement,
        now_ms: i64,
    ) {
        let (Placement { rolls, address, commit }, end) = (placement, self.state().end);
        assert!(header.base_offset >= end, "{self} ends at {end}, and was given {header:?}");
        self.update(|state| state.append((header, marker), rolls, address, now_ms));
        self.traffic.update(|traffic| Traffic {
            appended_bytes: traffic.appended_bytes + header.size() as u64,
            appended_records: traffic.appended_records + header.record_count as u64,
            ..traffic
        });
        self.note_appended(header, commit, self.is_relaxed());
    }

    /// Goes up whenever a file is dropped or replaced, so that a read can tell it was overtaken.
    pub(super) fn files_version(&self) -> u64 {
        self.files_version.get()
    }

    /// Makes every read of the log's files that is under way start again.
    pub(super) fn note_files_changed(&self) {
        self.files_version.update(|version| version + 1);
    }

    /// Goes up whenever bytes that a segment had may have changed, so that a copy starts again.
    pub(super) fn rewrites(&self) -> u32 {
        self.rewrites.get()
    }

    /// Makes every copy of the log's files that is under way start again.
    pub(super) fn note_rewrite(&self) {
        self.rewrites.update(|count| count.wrapping_add(1));
    }

    /// What has gone in and out since the broker started.
    pub fn traffic(&self) -> Traffic {
        self.traffic.get()
    }

    /// Adds to the bytes that consumers have been given.
    pub fn count_fetched(&self, bytes: usize) {
        let add = |it: Traffic| Traffic { fetched_bytes: it.fetched_bytes + bytes as u64, ..it };
        self.traffic.update(add);
    }

    /// Panics unless the offsets are in order and the parts of the state agree. It takes time in
    /// step with the state, unless that has not changed since the last call.
    pub fn check_invariants(&self) {
        let (state, durable) = (self.state(), self.durable_end());
        // A fenced state is whatever the disk gave, and a deleted one may be gone in part.
        if state.damage.is_some() || self.availability.is_deleted() {
            return;
        }
        let (start, mark, end) = (state.start, state.high_watermark, state.end);
        let acknowledgeable = self.acknowledgeable_end();
        assert!(
            start <= mark && mark <= acknowledgeable && durable <= end,
            "{self}: start {start}, high watermark {mark}, durable {durable}, end {end}"
        );
        if !self.is_state_checked.replace(true) {
            let bytes: u64 = state.unwritten_extents().map(|extent| u64::from(extent.len)).sum();
            assert_eq!(state.unwritten_bytes, bytes, "{self} has miscounted its unwritten bytes");
            assert!(state.is_coherent(), "{self} does not add up: {state:?}");
        }
    }
}

impl std::fmt::Display for Log {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}-{}", self.topic, self.id.partition)
    }
}

//! One partition's log on its owning core: the state that survives a restart, and what does not.

mod format;
mod marks;
mod state;
mod watch;

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::Traffic;
use super::commit::Commit;
use super::direct::Direct;
use super::segment::Indexer;
use crate::config::TopicConfig;
use crate::io::sync::{Budget, Permit};
use crate::protocol::Str;
use crate::record::Offset;

pub use state::{AbortFile, Change, Extent, LogId, LogState, Peak, Segment};
pub use watch::{URGENT, Watcher};

pub struct Log {
    pub id: LogId,
    pub topic: Str,
    pub(super) state: RefCell<LogState>,
    pub(super) live: RefCell<Live>,
    /// Where the open journal frame keeps its note on this log, if it has one.
    pub(super) touch: Cell<usize>,
    /// Held to write or rearrange the log's files. Appends and reads go on beside it.
    lock: Rc<Budget>,
    watchers: RefCell<watch::Watchers>,
}

/// What the metadata says of a log's place on its drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Home,
    /// It is the replica still, and is being copied to another drive.
    Leaving,
    /// It is that copy.
    Arriving,
    /// It is about to be removed, and the partition lives on elsewhere.
    Departed,
}

pub(super) struct Live {
    pub config: Arc<TopicConfig>,
    /// Every batch below this would survive a power cut.
    pub durable_end: Offset,
    /// The end of the last batch that was appended while the topic was relaxed.
    pub relaxed_end: Offset,
    /// How far other replicas let the high watermark go. A log with none has no such limit.
    pub ceiling: Option<Offset>,
    /// Every other replica is known to have what is before this.
    pub copied_end: Offset,

    /// What has been made durable since the high watermark last moved.
    pub unpublished_bytes: usize,
    /// The commit that holds the newest batch.
    pub last_commit: Option<Commit>,
    pub direct: Option<Box<Direct>>,
    /// A moving average of the bytes in this log's commits.
    pub commit_bytes: usize,
    /// The partial block at the end of the file, kept for as long as the log stays busy.
    pub tail_block: Option<(Bytes, Permit)>,
    pub indexer: Indexer,
    /// Goes up whenever a file is dropped or replaced, so that a read can tell it was overtaken.
    pub layout: u64,
    /// How far the newest file has been preallocated.
    pub allocated: u64,
    /// Whether the newest file has been written since it was last synced.
    pub unsynced: bool,
    /// Whether the names of the log's directory and files are known to be durable.
    pub names_synced: bool,
    /// Whether the log is in the store's list for the next drain.
    pub listed: bool,
    /// Whether a task is on its way to write the log's large backlog.
    pub draining: bool,
    /// Whether the newest file needs trimming and indexing at a clean stop.
    pub open_ended: bool,
    /// Whether the log takes no appends just now, because its end is being moved.
    pub paused: bool,
    pub deleted: bool,
    pub presence: Presence,
    /// Goes up whenever bytes that a segment had may have changed, so that a copy starts again.
    pub rewrites: u32,
    /// About how much a move under way has copied to it.
    pub arrived_bytes: u64,
    pub traffic: Traffic,
}

impl Live {
    /// Forgets what was known of the file that the log was writing to.
    pub fn leave_file(&mut self) {
        (self.indexer, self.tail_block, self.allocated) = (Indexer::resume(None), None, 0);
    }
}

impl Log {
    pub(super) fn new(
        id: LogId,
        topic: Str,
        config: Arc<TopicConfig>,
        mut state: LogState,
    ) -> Rc<Self> {
        state.high_watermark = state.end;
        let live = Live {
            config,
            durable_end: state.end,
            relaxed_end: Offset(0),
            ceiling: None,
            copied_end: Offset(0),
            unpublished_bytes: 0,
            last_commit: None,
            direct: None,
            commit_bytes: 0,
            tail_block: None,
            indexer: Indexer::resume(state.segments.last()),
            layout: 0,
            allocated: 0,
            unsynced: false,
            names_synced: false,
            listed: false,
            draining: false,
            open_ended: false,
            paused: false,
            deleted: false,
            presence: Presence::Home,
            rewrites: 0,
            arrived_bytes: 0,
            traffic: Traffic::default(),
        };
        Rc::new(Self {
            id,
            topic,
            state: RefCell::new(state),
            live: RefCell::new(live),
            touch: Cell::new(0),
            lock: Budget::new(1),
            watchers: RefCell::default(),
        })
    }

    pub fn state(&self) -> Ref<'_, LogState> {
        self.state.borrow()
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.live.borrow().config.clone()
    }

    pub fn set_config(&self, config: Arc<TopicConfig>) {
        self.live.borrow_mut().config = config;
    }

    pub fn presence(&self) -> Presence {
        self.live.borrow().presence
    }

    pub fn set_presence(&self, presence: Presence) {
        self.live.borrow_mut().presence = presence;
    }

    /// Its size in bytes and its end. A copy has no end until it is whole.
    pub fn reach(&self) -> (u64, i64) {
        let (size, arrived) = (self.state().size(), self.live.borrow().arrived_bytes);
        (if size == 0 { arrived } else { size }, self.state().end.0)
    }

    /// Brings what does not survive a restart in line with the state that it has adopted.
    pub(super) fn take_after(&self, source: &Self) {
        let (mut live, theirs, state) =
            (self.live.borrow_mut(), source.live.borrow(), self.state());
        live.leave_file();
        live.indexer = Indexer::resume(state.segments.last());
        (live.durable_end, live.relaxed_end, live.last_commit) = (state.end, Offset(0), None);
        (live.ceiling, live.copied_end, live.traffic) =
            (theirs.ceiling, theirs.copied_end, theirs.traffic);
        live.layout += 1;
    }

    pub fn traffic(&self) -> Traffic {
        self.live.borrow().traffic
    }

    pub fn count_fetched(&self, bytes: usize) {
        self.live.borrow_mut().traffic.fetched_bytes += bytes as u64;
    }

    pub(super) async fn lock(&self) -> Permit {
        self.lock.reserve(1).await
    }
}

impl std::fmt::Display for Log {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}-{}", self.topic, self.id.partition)
    }
}

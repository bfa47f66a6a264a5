//! One core's way to the records that are in the object store.
//!
//! | Module | Job |
//! |---|---|
//! | `client` | makes the calls, each with a time limit, and counts them |
//! | `catalog` | finds the chunk that has an offset or a time, through manifests and indexes |
//! | `cache` | the chunks that have been read, or are being read |
//! | `reader` | serves fetches from those, and reads ahead |
//! | `committer` | has the controller commit a leader's changes |

mod cache;
mod catalog;
mod client;
mod committer;
mod reader;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

pub use self::catalog::Catalog;
pub use self::client::{Backoff, RemoteClient, RemoteCounters};
pub use self::committer::RemoteCommitter;
pub use self::reader::RemoteReader;
use super::context::CoreContext;
use super::controller::ControllerChannel;
use crate::protocol::remote::{RemoteLog, Tiers};
use crate::record::Offset;
use crate::storage::{LocalLog, LogId};

/// The parts that reach the object store.
pub struct RemoteStorage {
    /// Makes the calls.
    pub client: Rc<RemoteClient>,
    /// Reads manifests, pages and indexes.
    pub catalog: Rc<Catalog>,
    /// For fetches and lookups.
    pub reader: Rc<RemoteReader>,
    /// For changes to a remote log.
    pub committer: RemoteCommitter,
    /// The partitions whose uploads are not up to date.
    pub lags: UploadLags,
    core: Rc<CoreContext>,
}

impl RemoteStorage {
    pub(super) fn new(core: &Rc<CoreContext>, controller: Rc<ControllerChannel>) -> Rc<Self> {
        let client = RemoteClient::new(core.clone());
        let catalog = Catalog::new(client.clone(), core.memory.remote_reads.limit() / 8);
        Rc::new(Self {
            reader: RemoteReader::new(core.clone(), client.clone(), catalog.clone()),
            committer: RemoteCommitter::new(core.clone(), controller),
            lags: UploadLags { core: core.clone(), by_log: RefCell::default() },
            client,
            catalog,
            core: core.clone(),
        })
    }

    /// As [`CoreContext::remote_log`].
    pub fn log(&self, log: &LocalLog) -> Option<Arc<RemoteLog>> {
        self.core.remote_log(log)
    }

    /// As [`CoreContext::log_start`].
    pub fn log_start(&self, log: &LocalLog) -> Offset {
        self.core.log_start(log)
    }
}

/// Since when each partition has had something to upload, and why it last failed to.
pub struct UploadLags {
    core: Rc<CoreContext>,
    by_log: RefCell<FxHashMap<LogId, (Duration, Option<String>)>>,
}

impl UploadLags {
    /// It has work that is due.
    pub fn note_due(&self, id: LogId) {
        self.by_log.borrow_mut().entry(id).or_insert((self.core.runtime.now(), None));
    }

    /// That work has failed.
    pub fn note_failure(&self, id: LogId, cause: String) {
        self.by_log.borrow_mut().entry(id).or_insert((self.core.runtime.now(), None)).1 =
            Some(cause);
    }

    /// Forgets those that are up to date, or are no longer led here.
    pub fn retain(&self, is_behind: impl Fn(LogId) -> bool) {
        self.by_log.borrow_mut().retain(|id, _| is_behind(*id));
    }

    /// It has moved on.
    pub fn note_success(&self, id: LogId) {
        self.by_log.borrow_mut().remove(&id);
    }

    /// Where a log's bytes are. `None` unless its topic is tiered.
    pub fn tiers(&self, log: &LocalLog) -> Option<Tiers> {
        log.config().remote_storage.then_some(())?;
        let (remote, state) = (self.core.remote_log(log).unwrap_or_default(), log.state());
        let (since, error) = self.by_log.borrow().get(&log.id()).cloned().unzip();
        Some(Tiers {
            local_start: state.start.0,
            local_bytes: state.size(),
            remote_bytes: remote.bytes,
            pending_bytes: state.bytes_from(Offset(remote.floor())),
            lag_ms: since.map_or(0, |since| (self.core.runtime.now() - since).as_millis() as u64),
            error: error.flatten().map(Into::into),
        })
    }
}

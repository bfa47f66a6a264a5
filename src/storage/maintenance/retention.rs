//! Retention by age and by size. It reads no file: the state has each segment's size and time.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};

use crate::config::TopicConfig;
use crate::protocol::remote::RemoteLog;
use crate::record::Offset;
use crate::storage::dir::LogDir;
use crate::storage::edit::{LogEditor, Tails};
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::log::{Change, LogState, Presence};

/// Where a log would start under these limits of age and size, if segments up to `ceiling` may go.
/// The newest segment expires like any other, so an idle log empties.
fn start_within(
    state: &LogState,
    (limit_ms, limit_bytes): (i64, i64),
    ceiling: Offset,
    now_ms: i64,
) -> Option<Offset> {
    let mut size = state.size();
    let expired = state.segments.iter().enumerate().take_while(|(index, segment)| {
        size -= u64::from(segment.size);
        let old = limit_ms >= 0 && now_ms.saturating_sub(segment.newest_ms()) > limit_ms;
        let surplus = u64::try_from(limit_bytes).is_ok_and(|limit| size >= limit);
        (old || surplus) && state.segment_end(*index) <= ceiling
    });
    expired.last().map(|(index, _)| state.segment_end(index))
}

/// Where the log should start now, if that is later than where it does. While the object store has
/// any of a partition, a segment goes only once it is there too.
fn new_start(
    state: &LogState,
    config: &TopicConfig,
    remote: Option<&RemoteLog>,
    now_ms: i64,
) -> Option<Offset> {
    let (whole, committed) = ((config.retention_ms, config.retention_bytes), state.high_watermark);
    let expired = |limits, ceiling| {
        config.cleanup_delete.then(|| start_within(state, limits, ceiling, now_ms))?
    };
    let Some(remote) = remote.filter(|_| config.remote_storage) else {
        return expired(whole, committed);
    };
    let or_whole = |local, whole| if local == -2 { whole } else { local };
    let local = (
        or_whole(config.local_retention_ms, whole.0),
        or_whole(config.local_retention_bytes, whole.1),
    );
    let uploaded = start_within(state, local, committed.min(Offset(remote.end)), now_ms);
    let deleted = Some(committed.min(Offset(remote.start))).filter(|start| *start > state.start);
    uploaded.max(deleted).max(expired(whole, committed).filter(|_| remote.start >= remote.end))
}

/// Deletes expired segments.
pub struct Retention {
    dir: Rc<LogDir>,
    logs: Rc<LogTable>,
    editor: Rc<LogEditor>,
}

impl Retention {
    /// For the logs of one store.
    pub(in crate::storage) fn new(
        dir: &Rc<LogDir>,
        logs: &Rc<LogTable>,
        editor: &Rc<LogEditor>,
    ) -> Self {
        Self { dir: dir.clone(), logs: logs.clone(), editor: editor.clone() }
    }

    /// Goes through every log once. Each new start is durable on return.
    #[cfg(any(test, feature = "unstable-internals"))]
    pub async fn enforce(&self) {
        self.enforce_beside(&|_| None).await;
    }

    /// The same, where `remote_of` gives what the metadata says that the object store has of a log.
    pub async fn enforce_beside(&self, remote_of: &dyn Fn(&LocalLog) -> Option<Arc<RemoteLog>>) {
        let (mut due, mut pacer) = (Vec::new(), self.dir.pacer());
        let start_of = |log: &LocalLog| {
            // A copy must stay as its source was when it was paused for the switch.
            if log.availability().presence() != Presence::Home {
                log.check_appendable().ok()?;
            }
            new_start(
                &log.state(),
                &log.config(),
                remote_of(log).as_deref(),
                self.dir.runtime().wall_ms(),
            )
        };
        for log in self.logs.all() {
            if log.check().is_ok() && start_of(&log).is_some() {
                due.push(log);
            }
            pacer.breathe().await;
        }
        let expire = |log: Rc<LocalLog>| async move {
            // Decided under the lock, or a cut could give the same offsets to fresh records.
            let writer = log.lock().await;
            let Some(start) = start_of(&log).filter(|start| *start > log.state().start) else {
                return;
            };
            match self.editor.apply(&log, &writer, Change::Start(start), Tails::Keep).await {
                Ok(()) => tracing::debug!(partition = %log, %start, "expired segments"),
                Err(error) => tracing::debug!(partition = %log, "retention stopped: {error}"),
            }
        };
        stream::iter(due)
            .for_each_concurrent(self.dir.limits().concurrent_writes.min(8), expire)
            .await;
    }
}

//! Retention by age and by size. It reads no file: the state has each segment's size and time.

use std::rc::Rc;

use futures_util::stream::{self, StreamExt};

use crate::config::TopicConfig;
use crate::record::Offset;
use crate::storage::dir::LogDir;
use crate::storage::edit::{LogEditor, Tails};
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::log::{Change, LogState, Presence};

/// Where the log should start now, if that is later than where it does. The newest segment
/// expires like any other, so an idle log empties.
fn new_start(
    state: &LogState,
    config: &TopicConfig,
    high_watermark: Offset,
    now_ms: i64,
) -> Option<Offset> {
    if !config.cleanup_delete {
        return None;
    }
    let mut size = state.size();
    let expired = state.segments.iter().enumerate().take_while(|(index, segment)| {
        size -= u64::from(segment.size);
        let old = config.retention_ms >= 0
            && now_ms.saturating_sub(segment.newest_ms()) > config.retention_ms;
        let surplus = u64::try_from(config.retention_bytes).is_ok_and(|limit| size >= limit);
        (old || surplus) && state.segment_end(*index) <= high_watermark
    });
    expired.last().map(|(index, _)| state.segment_end(index))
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
    pub async fn enforce(&self) {
        let (mut due, mut pacer) = (Vec::new(), self.dir.pacer());
        let start_of = |log: &LocalLog| {
            // A copy must stay as its source was when it was paused for the switch.
            if log.availability().presence() != Presence::Home {
                log.check_appendable().ok()?;
            }
            new_start(
                &log.state(),
                &log.config(),
                log.high_watermark(),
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

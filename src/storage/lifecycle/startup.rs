//! Takes over recovered logs, and finishes what the last run left undone.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};

use super::tail::TailRecovery;
use crate::config::TopicConfig;
use crate::storage::checkpoint::add_needed_files;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::edit::{LogEditor, Tails};
use crate::storage::error::{Error, Result};
use crate::storage::flush::{Backlog, Checkpointer};
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::recorder::Recorder;
use crate::storage::recovery::Recovered;

/// The steps of a start that concern one store's logs.
pub struct Startup {
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    logs: Rc<LogTable>,
    backlog: Rc<Backlog>,
    checkpointer: Rc<Checkpointer>,
    editor: Rc<LogEditor>,
    tails: TailRecovery,
}

impl Startup {
    /// For a store that has no logs yet.
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        logs: &Rc<LogTable>,
        backlog: &Rc<Backlog>,
        checkpointer: &Rc<Checkpointer>,
        editor: &Rc<LogEditor>,
    ) -> Self {
        let tails = TailRecovery::new(dir, recorder, editor);
        Self {
            space: space.clone(),
            recorder: recorder.clone(),
            logs: logs.clone(),
            backlog: backlog.clone(),
            checkpointer: checkpointer.clone(),
            editor: editor.clone(),
            tails,
        }
    }

    /// Makes the journal's first file, and a checkpoint that holds `logs`. Both are durable on return.
    pub async fn load(&self, logs: Vec<Recovered>) -> Result<()> {
        let (mut inherited, unused) = (BTreeSet::new(), Arc::new(TopicConfig::default()));
        for Recovered { id, state, config, is_replicated } in logs {
            let (committed, is_deleted) = (state.high_watermark, config.is_none());
            add_needed_files(&state, &mut inherited);
            let config = config.unwrap_or_else(|| unused.clone());
            let log = self.logs.insert((id, state.topic.clone()), config, state);
            if is_deleted {
                log.availability().mark_deleted();
            }
            // Before the first checkpoint, or the next start would take the tail for committed.
            if is_replicated {
                log.restore_high_watermark(committed);
            }
            if log.state().unwritten > 0 {
                self.logs.mark_dirty(&log);
            }
        }
        if !inherited.is_empty() {
            self.backlog.request_round();
        }
        self.recorder.journal().files().create(inherited).await?;
        self.checkpointer.checkpoint(false).await
    }

    /// The logs that were loaded only to be deleted.
    pub fn deleted_logs(&self) -> Vec<Rc<LocalLog>> {
        self.logs.all().into_iter().filter(|log| log.availability().is_deleted()).collect()
    }

    /// Recovers direct tails and finishes interrupted changes, durably. The journal must be running.
    pub async fn finish_logs(&self) -> Result<()> {
        let unfinished = self.logs.all().into_iter().filter(|log| {
            let state = log.state();
            if let Some(damage) = &state.damage {
                tracing::error!(partition = %log, end = %state.end, "fenced: {}", Error::Damaged(damage.clone()));
            }
            state.damage.is_none() && (state.direct || state.untidy)
        });
        stream::iter(unfinished).for_each_concurrent(8, |log| self.finish_log(log)).await;
        self.recorder.journal().sync().await
    }

    async fn finish_log(&self, log: Rc<LocalLog>) {
        let writer = log.lock().await;
        log.availability().set_paused(true);
        let was_direct = log.state().direct;
        let finished = match was_direct {
            true => self.space.outlast_shortage(|| self.tails.recover(&log, &writer)).await,
            false => self.editor.tidy(&log, &writer, Tails::Cut).await,
        };
        if let Err(error) = finished {
            log.on_write_error(&error);
        }
        log.availability().set_paused(false);
    }
}

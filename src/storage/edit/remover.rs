//! Deletes whole logs.

use std::rc::Rc;

use crate::record::Offset;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::error::{Action, Doing, Result};
use crate::storage::flush::Backlog;
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::log::{Change, URGENT};
use crate::storage::recorder::Recorder;

/// Removes logs whose topics are gone, or whose replicas have moved away.
pub struct LogRemover {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    logs: Rc<LogTable>,
    backlog: Rc<Backlog>,
}

impl LogRemover {
    /// For the logs of one store.
    pub(in crate::storage) fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        logs: &Rc<LogTable>,
        backlog: &Rc<Backlog>,
    ) -> Self {
        Self {
            dir: dir.clone(),
            space: space.clone(),
            recorder: recorder.clone(),
            logs: logs.clone(),
            backlog: backlog.clone(),
        }
    }

    /// The logs' directories are durably gone on return, so the names can be used again.
    pub async fn delete(&self, logs: &[Rc<LocalLog>]) -> Result<()> {
        for log in logs {
            log.availability().mark_deleted();
            log.watchers().signal(URGENT);
        }
        let removed = self.space.outlast_shortage(|| self.remove_directories(logs)).await;
        removed.inspect_err(|error| self.dir.status().fail(error))?;
        for log in logs {
            if !log.state().topic.is_empty() {
                self.recorder.record(log, Change::Delete);
            }
            self.logs.remove(log.id());
        }
        if self.space.is_full() || self.backlog.pinned_bytes() > 0 {
            self.backlog.request_round();
        }
        self.recorder.journal().sync().await
    }

    async fn remove_directories(&self, logs: &[Rc<LocalLog>]) -> Result<()> {
        let stored: Vec<_> = logs.iter().filter(|log| !log.state().topic.is_empty()).collect();
        for log in &stored {
            log.route().leave_direct().await;
            let (_writer, files) = (log.lock().await, log.files());
            log.note_files_changed();
            log.state().segments.iter().for_each(|segment| files.forget(segment.base));
            log.state().producers.files().iter().for_each(|it| files.forget(Offset(it.number)));
            let directory = files.directory();
            self.dir.disk().discard(&directory).await.doing(Action::Remove, || directory)?;
        }
        match stored.is_empty() {
            true => Ok(()),
            false => self.dir.sync_directory(self.dir.layout().segments()).await,
        }
    }
}

//! A clean stop.

use std::rc::Rc;

use futures_util::stream::{self, StreamExt};

use crate::storage::dir::LogDir;
use crate::storage::edit::{LogEditor, Tails};
use crate::storage::error::Result;
use crate::storage::flush::{Checkpointer, FlushScheduler};
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::recorder::LogJournal;

/// Brings one store to rest.
pub struct Shutdown {
    dir: Rc<LogDir>,
    journal: Rc<LogJournal>,
    logs: Rc<LogTable>,
    scheduler: Rc<FlushScheduler>,
    checkpointer: Rc<Checkpointer>,
    editor: Rc<LogEditor>,
}

impl Shutdown {
    /// It does nothing until it is run.
    pub fn new(
        dir: &Rc<LogDir>,
        journal: &Rc<LogJournal>,
        logs: &Rc<LogTable>,
        scheduler: &Rc<FlushScheduler>,
        checkpointer: &Rc<Checkpointer>,
        editor: &Rc<LogEditor>,
    ) -> Self {
        Self {
            dir: dir.clone(),
            journal: journal.clone(),
            logs: logs.clone(),
            scheduler: scheduler.clone(),
            checkpointer: checkpointer.clone(),
            editor: editor.clone(),
        }
    }

    /// On return every batch is durable in its segment, and a checkpoint says so.
    pub async fn run(&self) -> Result<()> {
        self.dir.status().begin_stop();
        for log in self.logs.all() {
            log.route().leave_direct().await;
        }
        self.journal.sync().await?;
        self.scheduler.flush_rest().await?;
        let at_once = self.dir.limits().concurrent_writes;
        stream::iter(self.logs.all()).for_each_concurrent(at_once, |log| self.close(log)).await;
        self.checkpointer.checkpoint(true).await
    }

    async fn close(&self, log: Rc<LocalLog>) {
        // Waits out any retention or compaction; none can start once the store is stopping.
        let writer = log.lock().await;
        if log.state().untidy && log.check().is_ok() {
            // An error has been dealt with, and the next start tries again.
            let _ = self.editor.tidy(&log, &writer, Tails::Keep).await;
        }
        writer.txn_indexes().write_due(true).await;
        if writer.is_open_ended() && log.check().is_ok() {
            let newest = log.state().newest_written().filter(|it| it.written == it.size);
            if let Some(segment) = newest
                && let Err(error) = writer.close(&segment).await
            {
                log.on_write_error(&error);
            }
            log.writer_lock().set_unsynced(true);
        }
    }
}

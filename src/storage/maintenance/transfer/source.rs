//! The side of a move that is read from.

use std::cell::Cell;
use std::rc::Rc;

use crate::io::{File, Mode};
use crate::record::Offset;
use crate::storage::dir::{LogDir, Open};
use crate::storage::edit::Truncator;
use crate::storage::error::Result;
use crate::storage::flush::Flusher;
use crate::storage::format::layout::Part;
use crate::storage::local::LocalLog;
use crate::storage::recorder::Recorder;

/// The log that is leaving, with the parts of its store that a move needs.
pub struct Source {
    log: Rc<LocalLog>,
    dir: Rc<LogDir>,
    recorder: Rc<Recorder>,
    flusher: Rc<Flusher>,
    truncator: Rc<Truncator>,
    is_paused: Cell<bool>,
}

impl Source {
    /// The log takes appends until it is paused.
    pub fn new(
        log: Rc<LocalLog>,
        dir: &Rc<LogDir>,
        recorder: &Rc<Recorder>,
        flusher: &Rc<Flusher>,
        truncator: &Rc<Truncator>,
    ) -> Self {
        Self {
            log,
            dir: dir.clone(),
            recorder: recorder.clone(),
            flusher: flusher.clone(),
            truncator: truncator.clone(),
            is_paused: Cell::new(false),
        }
    }

    /// The log itself.
    pub(super) fn log(&self) -> &Rc<LocalLog> {
        &self.log
    }

    /// Its data directory.
    pub(super) fn dir(&self) -> &LogDir {
        &self.dir
    }

    /// On return its segments have every batch that was appended before the call.
    pub(super) async fn flush(&self) -> Result<()> {
        self.flusher.flush_to_end(&self.log).await
    }

    /// Refuses appends, and leaves every batch in a closed segment, unless `check` fails.
    pub(super) async fn pause(&self, check: impl FnOnce() -> Result<()>) -> Result<()> {
        let writer = self.truncator.pause(&self.log).await;
        self.is_paused.set(true);
        self.recorder.journal().sync().await?;
        check()?;
        let written = async {
            self.flusher.flush_locked(&self.log, &writer).await?;
            let newest = self.log.state().newest_written().filter(|_| writer.is_open_ended());
            match newest {
                Some(newest) => writer.close(&newest).await.map(drop),
                None => Ok(()),
            }
        };
        written.await.inspect_err(|error| self.log.on_write_error(error))
    }

    /// Whether this move has paused the log.
    pub(super) fn is_paused(&self) -> bool {
        self.is_paused.get()
    }

    /// Undoes that.
    pub(super) fn resume(&self) {
        if self.is_paused.take() {
            self.truncator.resume(&self.log);
        }
    }

    /// One of the log's smaller files, if it can be opened.
    pub(super) async fn open(&self, base: Offset, part: Part) -> Option<Rc<dyn File>> {
        self.log.files().open((base, part), Mode::Buffered, Open::Existing).await.ok()
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.resume();
    }
}

//! Changes which files of producers a log has.

use std::rc::Rc;

use super::file::{Draft, Reader, remove_file};
use super::registry::FileRegistry;
use crate::partition::{ProducerFile, Refiling};
use crate::record::Offset;
use crate::storage::dir::LogDir;
use crate::storage::error::{Action, Error, Result};
use crate::storage::local::LocalLog;
use crate::storage::log::Change;
use crate::storage::recorder::Recorder;
use crate::storage::segment::SegmentWriter;

/// The steps that an eviction, a merge and a rebuild share.
pub struct Refiler {
    dir: Rc<LogDir>,
    recorder: Rc<Recorder>,
    registry: Rc<FileRegistry>,
}

impl Refiler {
    /// For the logs of one store.
    pub fn new(dir: &Rc<LogDir>, recorder: &Rc<Recorder>, registry: &Rc<FileRegistry>) -> Rc<Self> {
        Rc::new(Self { dir: dir.clone(), recorder: recorder.clone(), registry: registry.clone() })
    }

    /// Opens one of the log's files.
    pub(super) async fn open(&self, log: &LocalLog, file: ProducerFile) -> Result<Reader> {
        Reader::open(&self.registry, log, file).await
    }

    /// Starts a file for at most `entries` producers as they stood when the log ended at `end`. On
    /// return the journal durably says that the directory may have a stray.
    pub(super) async fn begin<'a>(
        &'a self,
        (log, _writer): (&'a LocalLog, &SegmentWriter<'_>),
        entries: usize,
        end: Offset,
    ) -> Result<Draft<'a>> {
        log.check_appendable()?;
        if !log.state().untidy {
            self.recorder.record(log, Change::Untidy).durable().await?;
        }
        Draft::create((&self.dir, &self.registry), log, entries, end).await
    }

    /// Puts finished drafts in the place of `replaced`, durably, and removes those files.
    ///
    /// `evicted` is asked at the moment of the change. False means that the log no longer has the
    /// files as they were read.
    pub(super) async fn refile(
        &self,
        (log, writer): (&Rc<LocalLog>, &SegmentWriter<'_>),
        (replaced, drafts): (&[ProducerFile], &mut [Draft<'_>]),
        evicted: impl FnOnce() -> Vec<i64>,
    ) -> Result<bool> {
        let files: Vec<_> = drafts.iter().filter_map(Draft::summary).collect();
        if !files.is_empty() {
            log.check()?;
            writer.sync_new_names().await?;
        }
        // A move between drives relies on a paused log's files to stay as they are.
        log.check_appendable()?;
        if !replaced.iter().all(|file| log.state().producers.files().contains(file)) {
            return Ok(false);
        }
        // Replay must see the log as this core does when the change is applied.
        self.recorder.journal_staged(log, writer);
        let (numbers, evicted) = (replaced.iter().map(|file| file.number).collect(), evicted());
        self.dir.stats().producers_evicted += evicted.len() as u64;
        let refiling = Refiling { replaced: numbers, files, evicted };
        let commit = self.recorder.record(log, Change::Refile(Box::new(refiling)));
        drafts.iter_mut().for_each(Draft::keep);
        replaced.iter().for_each(|file| self.registry.filters().remove(file.number));
        self.dir.status().room().notify();
        commit.durable().await?;
        for file in replaced {
            remove_file(&self.dir, log, file.number).await;
        }
        Ok(true)
    }

    /// A failed write takes the drive offline. Anything else only puts the work off.
    pub(super) fn on_error(&self, log: &LocalLog, error: &Error) {
        match error {
            Error::Io { action: Action::Write | Action::Sync, .. } if !error.is_shortage() => {
                self.dir.status().fail(error)
            }
            Error::Io { .. } => {
                tracing::warn!(partition = %log, "producers are not filed: {error}")
            }
            _ => {}
        }
    }
}

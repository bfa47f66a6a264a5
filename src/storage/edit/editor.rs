//! Every change that drops part of a log goes the same way: journal the change, wait until it is
//! durable, make the directory match the state, and journal that. A start finishes any that a crash
//! cut short.

use std::rc::Rc;

use crate::record::Offset;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::error::{Action, Doing, Result};
use crate::storage::format::layout::Part;
use crate::storage::local::LocalLog;
use crate::storage::log::{Change, URGENT};
use crate::storage::producers::FileRegistry;
use crate::storage::recorder::Recorder;
use crate::storage::segment::SegmentWriter;

/// Whether tidying also cuts from the files whatever is past their written lengths.
#[derive(Clone, Copy, PartialEq)]
pub enum Tails {
    Keep,
    Cut,
}

/// Changes a log's state and its directory together.
pub struct LogEditor {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    producer_files: Rc<FileRegistry>,
}

impl LogEditor {
    /// For the logs of one store.
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        producer_files: &Rc<FileRegistry>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dir: dir.clone(),
            space: space.clone(),
            recorder: recorder.clone(),
            producer_files: producer_files.clone(),
        })
    }

    /// Makes the change, and removes the files that it drops. Both are durable on return.
    pub async fn apply(
        &self,
        log: &Rc<LocalLog>,
        writer: &SegmentWriter<'_>,
        change: Change,
        tails: Tails,
    ) -> Result<()> {
        log.check_running()?;
        // Replay must see the log as this core does when the change is applied.
        self.recorder.journal_staged(log, writer);
        let newest = log.state().newest_written();
        if !matches!(change, Change::Start(_)) {
            log.note_rewrite();
        }
        let commit = self.recorder.record(log, change);
        log.note_files_changed();
        if log.availability().is_paused() && tails == Tails::Cut {
            log.note_end_moved();
        }
        if log.state().newest_written() != newest {
            writer.leave_file(None);
        }
        log.watchers().signal(URGENT);
        commit.durable().await?;
        if log.state().untidy {
            self.tidy(log, writer, tails).await?;
        }
        Ok(())
    }

    /// Makes the directory match the state, durably.
    pub async fn tidy(
        &self,
        log: &LocalLog,
        writer: &SegmentWriter<'_>,
        tails: Tails,
    ) -> Result<()> {
        // Asked first, since a file that is spared here may be given up before the end.
        let is_writing = self.producer_files.is_writing_for(log);
        let tidied = self.space.outlast_shortage(|| self.match_directory(log, writer, tails)).await;
        log.note_files_changed();
        tidied.inspect_err(|error| log.on_write_error(error))?;
        // Until this is durable, replay would take the next `.cleaned` file for the last one.
        let change = if is_writing { Change::PartlyTidied } else { Change::Tidied };
        self.recorder.record(log, change).durable().await
    }

    async fn match_directory(
        &self,
        log: &LocalLog,
        writer: &SegmentWriter<'_>,
        tails: Tails,
    ) -> Result<()> {
        let (disk, files, directory) = (self.dir.disk(), log.files(), log.files().directory());
        let names = match disk.list(&directory).await.doing(Action::List, || directory.clone()) {
            Err(error) if error.is_not_found() => return Ok(()),
            names => names?,
        };
        let (swap, mut is_swapping) = (log.state().swap, false);
        for (base, part) in names.iter().filter_map(|name| Part::parse(name)) {
            if part == Part::Cleaned && swap == Some(base) {
                is_swapping = true;
            } else if !self.is_needed(log, (base, part), swap) {
                files.forget(base);
                let path = files.path(base, part);
                disk.discard(&path).await.doing(Action::Remove, || path)?;
                forget_replaced(log, base);
            }
        }
        if let Some(base) = swap.filter(|_| is_swapping) {
            let (from, to) = (files.path(base, Part::Cleaned), files.path(base, Part::Log));
            files.forget(base);
            // Or else the rename would free the old segment, with the log locked.
            disk.discard(&to).await.doing(Action::Remove, || to.clone())?;
            disk.rename(&from, &to).await.doing(Action::Rename, || from)?;
            forget_replaced(log, base);
        }
        if tails == Tails::Cut {
            writer.cut_tail().await?;
        }
        self.dir.sync_directory(directory).await
    }

    /// Whether the state has a use for a file. The segment at `swap` gets new indexes.
    fn is_needed(
        &self,
        log: &LocalLog,
        (base, part): (Offset, Part),
        swap: Option<Offset>,
    ) -> bool {
        let state = log.state();
        let segment = state.segments.get(state.segment_of(base));
        let is_written = segment.is_some_and(|segment| segment.base == base && segment.written > 0);
        match part {
            Part::Log => is_written,
            Part::Index | Part::TimeIndex => is_written && swap != Some(base),
            Part::TxnIndex => state.abort_files.iter().any(|file| file.base == base),
            Part::Producers => self.producer_files.needs(log, base.0),
            Part::Cleaned => false,
        }
    }
}

/// A read may have opened the old file while its name was going, or be opening it still.
fn forget_replaced(log: &LocalLog, base: Offset) {
    log.note_files_changed();
    log.files().forget(base);
}

//! Gives a log to another core's store on the same drive. No file is copied.
//!
//! The log is brought to rest with its files durable. The new core's journal then takes its state,
//! and only after that does the old one forget it. So a crash finds it in one journal or in both.

use std::rc::Rc;
use std::sync::Arc;

use super::source::Source;
use crate::config::TopicConfig;
use crate::record::Offset;
use crate::storage::error::{Error, Result};
use crate::storage::format::layout::LogId;
use crate::storage::local::LogTable;
use crate::storage::log::{Change, LogState, Presence, Transient, URGENT};
use crate::storage::recorder::Recorder;

/// A log on its way between two cores.
pub struct DetachedLog {
    id: LogId,
    config: Arc<TopicConfig>,
    state: Box<LogState>,
    transient: Transient,
}

impl DetachedLog {
    /// Adds the log to a store. It is durable there on return.
    pub(super) async fn attach(self, logs: &LogTable, recorder: &Recorder) -> Result<()> {
        let Self { id, config, state, transient } = self;
        assert!(logs.find(id).is_none(), "{id:?} is on two cores");
        let log = logs.insert((id, state.topic.clone()), config, LogState::default());
        let commit = recorder.record(&log, Change::Adopt(state));
        log.take_after(transient);
        commit.durable().await
    }
}

/// The old core's side of one such move. Dropped, it lets the log take appends again.
pub struct Handover {
    source: Source,
    logs: Rc<LogTable>,
    recorder: Rc<Recorder>,
}

impl Handover {
    /// It does nothing yet.
    pub(super) fn new(source: Source, logs: &Rc<LogTable>, recorder: &Rc<Recorder>) -> Self {
        Self { source, logs: logs.clone(), recorder: recorder.clone() }
    }

    /// Does beside appends what would otherwise lengthen the pause.
    pub async fn prepare(&self) -> Result<()> {
        let log = self.source.log();
        self.source.flush().await?;
        let writer = log.lock().await;
        self.check()?;
        writer.sync().await.inspect_err(|error| log.on_write_error(error))
    }

    /// Refuses appends from now on. On return every batch is durable, and in its segment.
    pub async fn pause(&self) -> Result<()> {
        self.source.pause(|| self.check()).await
    }

    /// Gives the paused log to `attach`, which must make it durable on the other core, and forgets
    /// it, durably. An error before that call changes nothing. A later one takes the drive offline.
    pub async fn finish(self, attach: impl AsyncFnOnce(DetachedLog) -> Result<()>) -> Result<()> {
        let (log, status) = (self.source.log(), self.source.dir().status());
        let writer = log.lock().await;
        self.check()?;
        // A sync of the whole file system clears the flag before it is done.
        log.writer_lock().set_unsynced(true);
        writer.sync().await.inspect_err(|error| log.on_write_error(error))?;
        self.check()?;
        let detached = self.detach()?;
        let moved = async {
            attach(detached).await?;
            let commit = self.recorder.record(log, Change::Delete);
            self.logs.remove(log.id());
            commit.durable().await
        };
        moved.await.inspect_err(|error| status.fail(error))
    }

    fn check(&self) -> Result<()> {
        let log = self.source.log();
        log.check_running()?;
        (log.availability().presence() == Presence::Home).then_some(()).ok_or(Error::Deleted)
    }

    fn detach(&self) -> Result<DetachedLog> {
        let log = self.source.log();
        let mut state = Box::new(log.state().clone());
        assert_eq!((state.unwritten, state.direct), (0, false), "{log} is not at rest");
        // If a journal loses frames, only its directory shows that the log may have been in it.
        if state.newest_written().is_none() || state.swap.is_some() {
            return Err(Error::OutOfRange);
        }
        (state.extents, state.handovers) = (Default::default(), state.handovers.saturating_add(1));
        log.availability().set_presence(Presence::Departed);
        log.availability().mark_deleted();
        log.note_files_changed();
        state.segments.iter().for_each(|segment| log.files().forget(segment.base));
        state.producers.files().iter().for_each(|it| log.files().forget(Offset(it.number)));
        log.watchers().signal(URGENT);
        Ok(DetachedLog {
            id: log.id(),
            config: log.config().clone(),
            state,
            transient: log.transient(),
        })
    }
}

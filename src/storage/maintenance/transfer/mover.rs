//! What a move needs of each of its two stores.

use std::rc::Rc;

use super::Transfer;
use super::handover::{DetachedLog, Handover};
use super::source::Source;
use super::target::Target;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::edit::{LogEditor, Truncator};
use crate::storage::error::Result;
use crate::storage::flush::Flusher;
use crate::storage::local::{LocalLog, LogTable};
use crate::storage::recorder::Recorder;

/// Starts moves from one store to another: of the same core, or of the same drive.
pub struct Mover {
    dir: Rc<LogDir>,
    logs: Rc<LogTable>,
    space: Rc<SpaceAccount>,
    recorder: Rc<Recorder>,
    flusher: Rc<Flusher>,
    editor: Rc<LogEditor>,
    truncator: Rc<Truncator>,
}

impl Mover {
    /// For the logs of one store.
    pub(in crate::storage) fn new(
        dir: &Rc<LogDir>,
        logs: &Rc<LogTable>,
        space: &Rc<SpaceAccount>,
        recorder: &Rc<Recorder>,
        flusher: &Rc<Flusher>,
        editor: &Rc<LogEditor>,
        truncator: &Rc<Truncator>,
    ) -> Self {
        Self {
            dir: dir.clone(),
            logs: logs.clone(),
            space: space.clone(),
            recorder: recorder.clone(),
            flusher: flusher.clone(),
            editor: editor.clone(),
            truncator: truncator.clone(),
        }
    }

    /// A move of this store's `log` to `copy`, which the metadata of `metadata_version` names. It
    /// copies nothing yet.
    pub fn transfer(
        &self,
        log: Rc<LocalLog>,
        (target, copy): (&Self, Rc<LocalLog>),
        metadata_version: u64,
    ) -> Transfer {
        let source = Source::new(log, &self.dir, &self.recorder, &self.flusher, &self.truncator);
        let Self { dir, space, recorder, editor, truncator, .. } = target;
        let target = Target::new(copy, metadata_version, dir, space, recorder, editor, truncator);
        Transfer::new(source, target)
    }

    /// A move of this store's `log` to another core.
    pub fn hand_over(&self, log: Rc<LocalLog>) -> Handover {
        let source = Source::new(log, &self.dir, &self.recorder, &self.flusher, &self.truncator);
        Handover::new(source, &self.logs, &self.recorder)
    }

    /// Takes on a log from another core. It is durable here on return.
    pub async fn take_over(&self, log: DetachedLog) -> Result<()> {
        log.attach(&self.logs, &self.recorder).await
    }
}

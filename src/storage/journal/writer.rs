//! The journal's writes in flight.

use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use smallvec::SmallVec;

use super::builder::Sealed;
use super::file::{JournalFile, Way};
use crate::storage::dir::LogDir;
use crate::storage::error::{Action, Doing, Result};
use crate::storage::pipeline::{Pipeline, Step};

/// How many writes a journal has in flight.
const WRITES_MAX: usize = 3;

/// Frames that are written together, to one file.
pub struct JournalWrite<N> {
    pub frames: Vec<Sealed<N>>,
    pub started: Duration,
    file: (u64, Rc<JournalFile>),
    /// Where it ends, with any zeros that it takes along.
    end: usize,
    has_zeros: bool,
}

/// Writes sealed frames, and gives them back once they and all before them are durable.
pub struct JournalWriter<N> {
    dir: Rc<LogDir>,
    pipeline: Pipeline<'static, JournalWrite<N>>,
}

impl<N> JournalWriter<N> {
    /// Nothing is in flight.
    pub fn new(dir: &Rc<LogDir>) -> Self {
        Self { dir: dir.clone(), pipeline: Pipeline::default() }
    }

    /// Whether nothing is.
    pub fn is_idle(&self) -> bool {
        self.pipeline.is_empty()
    }

    /// The file that the writes in flight go to, if another may follow them there.
    pub fn open_file(&self) -> Option<(u64, Rc<JournalFile>)> {
        let newest = self.pipeline.newest().filter(|_| self.pipeline.items().len() < WRITES_MAX)?;
        (!newest.has_zeros).then(|| newest.file.clone())
    }

    /// Adds a write of the next frames, which are all in `file`. It starts with the next poll.
    pub fn push(&mut self, (id, file): (u64, Rc<JournalFile>), frames: Vec<Sealed<N>>) {
        let span = (frames[0].address.position(), frames[frames.len() - 1].end());
        let way = file.way(frames.len(), span, self.is_idle());
        let zeros_bytes = if let Way::Sync { zeros_bytes } = way { zeros_bytes } else { 0 };
        let mut stats = self.dir.stats();
        stats.journal_bytes += zeros_bytes as u64;
        stats.syncs += u64::from(way == Way::DurableWrite);
        stats.pipelined_writes += u64::from(!self.is_idle());

        let pieces = frames.iter().map(|it| (it.address.position(), it.bytes.clone())).collect();
        let (dir, target) = (self.dir.clone(), file.clone());
        let step = Box::pin(async move {
            target.write(pieces, way).await.doing(Action::Write, || dir.layout().journal_file(id))
        });
        let (started, end) = (self.dir.runtime().now(), span.1 + zeros_bytes);
        let write =
            JournalWrite { frames, started, file: (id, file), end, has_zeros: zeros_bytes > 0 };
        match way {
            Way::DurableWrite => self.pipeline.push_durable(step, write),
            Way::Sync { .. } => self.pipeline.push(step, write),
        }
    }

    /// The oldest writes, once they are durable.
    pub fn poll_durable(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Result<SmallVec<[JournalWrite<N>; 1]>>> {
        let sync = |newest: &JournalWrite<N>| -> Step<'static> {
            let (dir, (id, file), end) = (self.dir.clone(), newest.file.clone(), newest.end);
            dir.stats().syncs += 1;
            Box::pin(async move {
                file.sync(end).await.doing(Action::Sync, || dir.layout().journal_file(id))
            })
        };
        self.pipeline.poll_durable(context, sync)
    }

    /// After an error: tells those who wait for its frames that they will never be durable.
    pub fn fail(&mut self) {
        let pipeline = std::mem::take(&mut self.pipeline);
        pipeline.items().flat_map(|write| &write.frames).for_each(|it| it.waiters.finish(false));
    }
}

//! Keeps a log's files of producers few, and removes those that have expired.

use std::rc::Rc;

use super::backlog::ProducerBacklog;
use super::file::{Draft, PAGE_BYTES};
use super::policy;
use super::rebuild::Rebuilder;
use super::refile::Refiler;
use crate::io::Priority;
use crate::partition::ProducerFile;
use crate::storage::dir::{LogDir, SpaceAccount};
use crate::storage::error::{Error, Result};
use crate::storage::local::LocalLog;

/// The task that merges files of producers.
pub struct Merger {
    dir: Rc<LogDir>,
    space: Rc<SpaceAccount>,
    backlog: Rc<ProducerBacklog>,
    refiler: Rc<Refiler>,
    rebuilder: Rc<Rebuilder>,
}

impl Merger {
    /// It does nothing until it is started.
    pub fn new(
        dir: &Rc<LogDir>,
        space: &Rc<SpaceAccount>,
        backlog: &Rc<ProducerBacklog>,
        refiler: &Rc<Refiler>,
        rebuilder: &Rc<Rebuilder>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dir: dir.clone(),
            space: space.clone(),
            backlog: backlog.clone(),
            refiler: refiler.clone(),
            rebuilder: rebuilder.clone(),
        })
    }

    /// Starts the task in the background queue. It ends when the store does.
    pub fn start(self: &Rc<Self>) {
        self.dir.runtime().spawn(Priority::Background, Box::pin(self.clone().run()));
    }

    async fn run(self: Rc<Self>) {
        let mut pacer = self.dir.pacer();
        while !self.dir.status().has_ended() {
            for log in self.backlog.next_to_merge().await {
                match self.step(&log).await {
                    Ok(true) => self.backlog.list_for_merge(&log),
                    Ok(false) => {}
                    Err(Error::Damaged(damage)) => _ = self.rebuilder.rebuild(&log, damage).await,
                    Err(error) => self.refiler.on_error(&log, &error),
                }
                pacer.breathe().await;
            }
        }
    }

    /// Whether it changed anything.
    async fn step(&self, log: &Rc<LocalLog>) -> Result<bool> {
        let (mut files, expired_ms) = (
            log.state().producers.files().to_vec(),
            self.dir.limits().producers_expired_ms(self.dir.runtime().wall_ms()),
        );
        if files.iter().any(|file| file.active_ms < expired_ms) {
            files.retain(|file| file.active_ms < expired_ms);
            return self
                .refiler
                .refile((log, &log.lock().await), (&files, &mut []), Vec::new)
                .await;
        }
        let Some(run) = policy::next_merge(&files).map(|run| &files[run]) else { return Ok(false) };
        let bytes: u64 = run.iter().map(|file| u64::from(file.pages) * PAGE_BYTES as u64).sum();
        if bytes > self.space.background_bytes() {
            return Ok(false);
        }
        let entries = run.iter().map(|file| file.entries as usize).sum();
        let end = run.iter().map(ProducerFile::uncut_end).fold(run[0].uncut_end(), Ord::max);
        let mut drafts = [self.refiler.begin((log, &log.lock().await), entries, end).await?];
        let merged = async {
            self.merge(log, run, &mut drafts[0]).await?;
            self.refiler.refile((log, &log.lock().await), (run, &mut drafts), Vec::new).await
        };
        let merged = merged.await;
        let [draft] = drafts;
        draft.close().await;
        merged
    }

    async fn merge(
        &self,
        log: &LocalLog,
        run: &[ProducerFile],
        draft: &mut Draft<'_>,
    ) -> Result<()> {
        let (mut readers, mut pacer) = (Vec::new(), self.dir.pacer());
        for file in run.iter().rev() {
            readers.push(self.refiler.open(log, *file).await?);
        }
        let expired_ms = self.dir.limits().producers_expired_ms(self.dir.runtime().wall_ms());
        loop {
            let mut least = None;
            for reader in &mut readers {
                least = least.into_iter().chain(reader.peek().await?).min();
            }
            let Some(id) = least else { return draft.finish().await };
            let entries = readers.iter_mut().filter_map(|reader| reader.take(id));
            let joined = policy::join(entries, &log.state().epochs, expired_ms);
            if let Some(producer) = joined {
                draft.push(&producer).await?;
            }
            pacer.breathe().await;
        }
    }
}

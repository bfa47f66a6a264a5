//! Makes a damaged file of producers again, from the batches that the log still has.

use std::rc::Rc;

use super::backlog::ProducerBacklog;
use super::file::Draft;
use super::policy;
use super::refile::Refiler;
use crate::io::Mode;
use crate::partition::{ProducerFile, Producers};
use crate::record::Offset;
use crate::storage::dir::LogDir;
use crate::storage::error::{Damage, Error, Result};
use crate::storage::flush::Flusher;
use crate::storage::format::layout::Part;
use crate::storage::local::LocalLog;
use crate::storage::segment::SegmentWriter;

/// Replaces files of producers that fail their checks.
pub struct Rebuilder {
    dir: Rc<LogDir>,
    flusher: Rc<Flusher>,
    backlog: Rc<ProducerBacklog>,
    refiler: Rc<Refiler>,
}

impl Rebuilder {
    /// For the logs of one store.
    pub fn new(
        dir: &Rc<LogDir>,
        flusher: &Rc<Flusher>,
        backlog: &Rc<ProducerBacklog>,
        refiler: &Rc<Refiler>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dir: dir.clone(),
            flusher: flusher.clone(),
            backlog: backlog.clone(),
            refiler: refiler.clone(),
        })
    }

    /// Replaces the damaged file, durably, unless the log no longer has it. It takes the log's lock.
    pub(super) async fn rebuild(&self, log: &Rc<LocalLog>, damage: Box<Damage>) -> Result<()> {
        let number = damage.file.file_name().and_then(|name| Part::parse(name.to_str()?));
        let find = || {
            let is_named =
                |file: &&ProducerFile| number == Some((Offset(file.number), Part::Producers));
            log.state().producers.files().iter().find(is_named).copied()
        };
        if find().is_none() {
            return log.check();
        }
        self.flusher.flush_to_end(log).await?;
        let writer = log.lock().await;
        let Some(old) = find() else { return Ok(()) };
        log.check_appendable()?;
        tracing::error!(partition = %log, "{damage}; its producers are read from the log again");
        self.dir.stats().damage_found += 1;
        let mut drafts = Vec::new();
        let rebuilt = async {
            self.scan((log, &writer), &old, &mut drafts).await?;
            self.refiler.refile((log, &writer), (&[old], &mut drafts), Vec::new).await
        };
        let rebuilt = rebuilt.await.inspect_err(|error| self.refiler.on_error(log, error));
        for draft in drafts {
            draft.close().await;
        }
        self.backlog.list_for_merge(log);
        rebuilt.map(drop)
    }

    async fn scan<'a>(
        &'a self,
        (log, writer): (&'a LocalLog, &SegmentWriter<'_>),
        old: &ProducerFile,
        drafts: &mut Vec<Draft<'a>>,
    ) -> Result<()> {
        let mut file = async |producers: Producers, end| {
            drafts.push(self.refiler.begin((log, writer), producers.entries().len(), end).await?);
            let draft = drafts.last_mut().expect("it was just pushed");
            for producer in producers.iter() {
                draft.push(producer).await?;
            }
            draft.finish().await
        };
        let (end, mut pacer) = (old.uncut_end(), self.dir.pacer());
        let mut producers = Producers::default();
        let segments = log.state().segments_within(old.start, end);
        for segment in segments {
            let scanned = async {
                let mut cursor = log.files().cursor(segment, Mode::Buffered).await?;
                while let Some(batch) = cursor.verified_batch(log).await? {
                    let header = &batch.header;
                    if (old.start..end).contains(&header.base_offset) {
                        let epochs = &log.state().epochs;
                        producers.observe((header, batch.marker()), epochs, old.active_ms);
                    } else if header.base_offset >= end {
                        break;
                    }
                    if producers.entries().len() == policy::EVICTED_MAX {
                        file(std::mem::take(&mut producers), header.next_offset()).await?;
                    }
                    pacer.breathe().await;
                }
                Ok(())
            };
            match scanned.await {
                Err(damage @ Error::Damaged(_)) => drop(log.on_read_error(damage)),
                scanned => scanned?,
            }
        }
        file(producers, end).await
    }
}

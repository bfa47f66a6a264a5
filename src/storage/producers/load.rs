//! Brings a producer back from the files, before its batch or its marker is judged.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::backlog::ProducerBacklog;
use super::file::Reader;
use super::policy;
use super::rebuild::Rebuilder;
use super::registry::FileRegistry;
use crate::io::sync::Notify;
use crate::partition::{Producer, ProducerFile};
use crate::record::BatchHeader;
use crate::storage::dir::LogDir;
use crate::storage::error::{Error, Result};
use crate::storage::format::layout::LogId;
use crate::storage::local::LocalLog;

/// A drive that spoils every file is not asked for ever.
const REBUILDS_MAX: u32 = 32;

type Files = SmallVec<[ProducerFile; 2]>;

/// The writes that wait for a load, by log and producer.
type Queues = RefCell<FxHashMap<(LogId, i64), Rc<Queue>>>;

#[derive(Default)]
struct Queue {
    joined: Cell<u64>,
    served: Cell<u64>,
    moved: Notify,
}

/// The producer's later writes to the log wait until this is dropped.
pub struct Turn {
    loader: Rc<ProducerLoader>,
    key: (LogId, i64),
    queue: Rc<Queue>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.queue.served.update(|served| served + 1);
        self.queue.moved.notify();
        if self.queue.served == self.queue.joined {
            self.loader.queues.borrow_mut().remove(&self.key);
        }
    }
}

/// Finds producers that have left memory. It changes a log's files only to rebuild a damaged one.
pub struct ProducerLoader {
    dir: Rc<LogDir>,
    registry: Rc<FileRegistry>,
    backlog: Rc<ProducerBacklog>,
    rebuilder: Rc<Rebuilder>,
    queues: Queues,
}

impl ProducerLoader {
    /// For the logs of one store.
    pub(in crate::storage) fn new(
        dir: &Rc<LogDir>,
        registry: &Rc<FileRegistry>,
        backlog: &Rc<ProducerBacklog>,
        rebuilder: &Rc<Rebuilder>,
    ) -> Rc<Self> {
        Rc::new(Self {
            dir: dir.clone(),
            registry: registry.clone(),
            backlog: backlog.clone(),
            rebuilder: rebuilder.clone(),
            queues: Queues::default(),
        })
    }

    fn candidates(&self, log: &LocalLog, id: i64) -> Files {
        let (state, filters) = (log.state(), self.registry.filters());
        state
            .producers
            .files_to_recall(id)
            .filter(|it| filters.may_have(it.number, id))
            .copied()
            .collect()
    }

    async fn search(&self, log: &LocalLog, files: &Files, id: i64) -> Result<Option<Producer>> {
        self.dir.stats().producer_searches += 1;
        let mut entries = Vec::new();
        for file in files.iter().rev() {
            entries.extend(Reader::open(&self.registry, log, *file).await?.search(id).await?);
        }
        Ok(policy::join(
            entries.into_iter(),
            &log.state().epochs,
            self.dir.limits().producers_expired_ms(self.dir.runtime().wall_ms()),
        ))
    }

    /// Whether a retry of this batch would be recognised. In doubt it says so.
    pub(in crate::storage) async fn remembers(&self, log: &LocalLog, batch: &BatchHeader) -> bool {
        let id = batch.producer_id;
        let (resident, files) = (log.state().producers.get(id).cloned(), self.candidates(log, id));
        if files.is_empty() {
            return resident.is_some_and(|producer| producer.remembers(batch));
        }
        let Ok(filed) = Box::pin(self.search(log, &files, id)).await else { return true };
        policy::join(resident.into_iter().chain(filed), &log.state().epochs, i64::MIN)
            .is_some_and(|it| it.remembers(batch))
    }

    /// The log's recent producers as of `end`, for [`Truncator::restart_with`](crate::storage::edit::Truncator::restart_with).
    pub async fn snapshot(&self, log: &Rc<LocalLog>, end: crate::record::Offset) -> bytes::Bytes {
        super::snapshot::encode(self.list(log, super::snapshot::SNAPSHOT_PRODUCERS_MAX).await, end)
    }

    /// The log's producers in order of id: those in memory, and up to `filed_max` more from its
    /// newest files. It is for an operator to read, so a file that cannot be read is left out.
    pub async fn list(&self, log: &LocalLog, filed_max: usize) -> Vec<Producer> {
        let by_id = |producer: &Producer| (producer.id, producer.clone());
        let mut found: BTreeMap<_, _> = log.state().producers.iter().map(by_id).collect();
        let (files, most) = (log.state().producers.files().to_vec(), found.len() + filed_max);
        let (expired_ms, mut pacer) = (
            self.dir.limits().producers_expired_ms(self.dir.runtime().wall_ms()),
            self.dir.pacer(),
        );
        for file in files.into_iter().rev() {
            let Ok(mut reader) = Reader::open(&self.registry, log, file).await else { continue };
            while found.len() < most
                && let Ok(Some(id)) = reader.peek().await
                && let Some(filed) = reader.take(id)
            {
                match found.get_mut(&id) {
                    Some(later) => later.inherit(&filed, &log.state().epochs),
                    None if filed.active_ms >= expired_ms => drop(found.insert(id, filed)),
                    None => {}
                }
                pacer.breathe().await;
            }
        }
        found.into_values().collect()
    }

    /// Whether a write of this producer must first take [`ProducerLoader::load_in_turn`].
    #[inline]
    pub fn must_load(&self, log: &LocalLog, producer_id: i64) -> bool {
        let queues = self.queues.borrow();
        (!queues.is_empty() && queues.contains_key(&(log.id(), producer_id)))
            || (!log.state().producers.files().is_empty()
                && !self.candidates(log, producer_id).is_empty())
    }

    /// Like [`ProducerLoader::load`], in the order of the calls. The future must be run to its end.
    pub fn load_in_turn(
        self: &Rc<Self>,
        log: &Rc<LocalLog>,
        producer_id: i64,
    ) -> impl Future<Output = Result<Turn>> + use<> {
        let (key, log) = ((log.id(), producer_id), log.clone());
        let queue = self.queues.borrow_mut().entry(key).or_default().clone();
        let place = queue.joined.replace(queue.joined.get() + 1);
        let turn = Turn { loader: self.clone(), key, queue };
        async move {
            turn.queue.moved.until(|| turn.queue.served.get() == place).await;
            turn.loader.load(&log, producer_id).await?;
            Ok(turn)
        }
    }

    /// On return, and until the next await, memory has all that the log knows of the producer.
    pub async fn load(&self, log: &Rc<LocalLog>, producer_id: i64) -> Result<()> {
        let mut rebuilds = 0;
        loop {
            let files = self.candidates(log, producer_id);
            if files.is_empty() {
                return Ok(());
            }
            let found = self.search(log, &files, producer_id).await;
            log.check_present()?;
            match found {
                _ if self.candidates(log, producer_id) != files => {}
                Ok(filed) => {
                    let now_ms = self.dir.runtime().wall_ms();
                    log.update(|state| {
                        state.producers.recall(producer_id, filed, &state.epochs, now_ms)
                    });
                    self.backlog.note_growth(log);
                }
                Err(Error::Damaged(damage)) if rebuilds < REBUILDS_MAX => {
                    rebuilds += 1;
                    let (rebuilder, log) = (self.rebuilder.clone(), log.clone());
                    self.dir.detach(async move { rebuilder.rebuild(&log, damage).await }).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

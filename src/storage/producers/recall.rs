//! Brings a producer back from the files, before its batch or its marker is judged.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::file::Reader;
use super::{expired_ms, merge, rebuild};
use crate::io::Pacer;
use crate::io::sync::Notify;
use crate::partition::{Producer, ProducerFile};
use crate::record::BatchHeader;
use crate::storage::error::{Error, Result};
use crate::storage::{Log, LogId, Store};

/// A drive that spoils every file is not asked for ever.
const REBUILDS_MAX: u32 = 32;

type Files = SmallVec<[ProducerFile; 2]>;

/// The writes that wait for a recall, by log and producer.
pub type Queues = RefCell<FxHashMap<(LogId, i64), Rc<Queue>>>;

#[derive(Default)]
pub struct Queue {
    joined: Cell<u64>,
    served: Cell<u64>,
    moved: Notify,
}

/// The producer's later writes to the log wait until this is dropped.
pub struct Turn {
    store: Rc<Store>,
    key: (LogId, i64),
    queue: Rc<Queue>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.queue.served.update(|served| served + 1);
        self.queue.moved.notify();
        if self.queue.served == self.queue.joined {
            self.store.archive.queues.borrow_mut().remove(&self.key);
        }
    }
}

fn candidates(store: &Store, log: &Log, id: i64) -> Files {
    let (state, filters) = (log.state(), store.archive.filters.borrow());
    state
        .producers
        .files_to_recall(id)
        .filter(|it| filters.may_have(it.number, id))
        .copied()
        .collect()
}

async fn search(store: &Store, log: &Log, files: &Files, id: i64) -> Result<Option<Producer>> {
    store.stats.borrow_mut().producer_searches += 1;
    let mut entries = Vec::new();
    for file in files.iter().rev() {
        entries.extend(Reader::open(store, log, *file).await?.search(id).await?);
    }
    Ok(merge::join(entries.into_iter(), expired_ms(store)))
}

/// Whether a retry of this batch would be recognised. In doubt it says so.
pub async fn remembers(store: &Store, log: &Log, batch: &BatchHeader) -> bool {
    let id = batch.producer_id;
    let (resident, files) = (log.state().producers.get(id).cloned(), candidates(store, log, id));
    if files.is_empty() {
        return resident.is_some_and(|producer| producer.remembers(batch));
    }
    let Ok(filed) = Box::pin(search(store, log, &files, id)).await else { return true };
    merge::join(resident.into_iter().chain(filed), i64::MIN).is_some_and(|it| it.remembers(batch))
}

impl Store {
    /// The log's producers in order of id: those in memory, and up to `filed_max` more from its
    /// newest files. It is for an operator to read, so a file that cannot be read is left out.
    pub async fn list_producers(&self, log: &Log, filed_max: usize) -> Vec<Producer> {
        let by_id = |producer: &Producer| (producer.id, producer.clone());
        let mut found: BTreeMap<_, _> = log.state().producers.iter().map(by_id).collect();
        let (files, most) = (log.state().producers.files().to_vec(), found.len() + filed_max);
        let (expired_ms, mut pacer) = (expired_ms(self), Pacer::new(&*self.runtime));
        for file in files.into_iter().rev() {
            let Ok(mut reader) = Reader::open(self, log, file).await else { continue };
            while found.len() < most
                && let Ok(Some(id)) = reader.peek().await
                && let Some(filed) = reader.take(id)
            {
                match found.get_mut(&id) {
                    Some(later) => later.inherit(&filed),
                    None if filed.active_ms >= expired_ms => drop(found.insert(id, filed)),
                    None => {}
                }
                pacer.breathe().await;
            }
        }
        found.into_values().collect()
    }

    /// Whether a write of this producer must first take [`Store::recall_in_turn`].
    #[inline]
    pub fn must_recall(&self, log: &Log, producer_id: i64) -> bool {
        let queues = self.archive.queues.borrow();
        (!queues.is_empty() && queues.contains_key(&(log.id, producer_id)))
            || (!log.state().producers.files().is_empty()
                && !candidates(self, log, producer_id).is_empty())
    }

    /// Like [`Store::recall`], in the order of the calls. The future must be run to its end.
    pub fn recall_in_turn(
        self: &Rc<Self>,
        log: &Rc<Log>,
        producer_id: i64,
    ) -> impl Future<Output = Result<Turn>> + use<> {
        let (key, log) = ((log.id, producer_id), log.clone());
        let queue = self.archive.queues.borrow_mut().entry(key).or_default().clone();
        let place = queue.joined.replace(queue.joined.get() + 1);
        let turn = Turn { store: self.clone(), key, queue };
        async move {
            turn.queue.moved.until(|| turn.queue.served.get() == place).await;
            turn.store.recall(&log, producer_id).await?;
            Ok(turn)
        }
    }

    /// On return, and until the next await, memory has all that the log knows of the producer.
    pub async fn recall(&self, log: &Rc<Log>, producer_id: i64) -> Result<()> {
        let mut rebuilds = 0;
        loop {
            let files = candidates(self, log, producer_id);
            if files.is_empty() {
                return Ok(());
            }
            let found = search(self, log, &files, producer_id).await;
            self.check_present(log)?;
            match found {
                _ if candidates(self, log, producer_id) != files => {}
                Ok(filed) => {
                    let now_ms = self.runtime.wall_ms();
                    self.update(log, |state| state.producers.recall(producer_id, filed, now_ms));
                    self.archive.note_growth(self, log);
                }
                Err(Error::Damaged(damage)) if rebuilds < REBUILDS_MAX => {
                    rebuilds += 1;
                    let rebuild = async move |store: &Self, log: &Rc<Log>| {
                        rebuild::run(store, log, damage).await
                    };
                    self.detach(log, rebuild).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

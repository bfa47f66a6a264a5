//! Keeps a log's files of producers few, and removes those that have expired.

use std::rc::Rc;

use super::file::{Draft, PAGE_BYTES, Reader};
use super::{expired_ms, policy, rebuild, refile, settle};
use crate::io::Pacer;
use crate::partition::{Producer, ProducerFile};
use crate::storage::error::{Error, Result};
use crate::storage::{Log, Store};

pub async fn run(store: Rc<Store>) {
    let (archive, mut pacer) = (&store.archive, Pacer::new(&*store.runtime));
    while !store.has_ended() {
        archive.wake.until(|| !archive.unmerged.borrow().is_empty() || store.has_ended()).await;
        for log in archive.unmerged.take().into_values() {
            match step(&store, &log).await {
                Ok(true) => archive.list_for_merge(&log),
                Ok(false) => {}
                Err(Error::Damaged(damage)) => _ = rebuild::run(&store, &log, damage).await,
                Err(error) => settle(&store, &log, &error),
            }
            pacer.breathe().await;
        }
    }
}

/// Whether it changed anything.
async fn step(store: &Store, log: &Rc<Log>) -> Result<bool> {
    let (mut files, expired_ms) = (log.state().producers.files().to_vec(), expired_ms(store));
    if files.iter().any(|file| file.active_ms < expired_ms) {
        files.retain(|file| file.active_ms < expired_ms);
        return refile(store, (log, &log.lock().await), (&files, &mut []), Vec::new).await;
    }
    let Some(run) = policy::next_merge(&files).map(|run| &files[run]) else { return Ok(false) };
    let bytes: u64 = run.iter().map(|file| u64::from(file.pages) * PAGE_BYTES as u64).sum();
    if bytes > store.spare_bytes() {
        return Ok(false);
    }
    let entries = run.iter().map(|file| file.entries as usize).sum();
    let end = run.iter().map(ProducerFile::uncut_end).fold(run[0].uncut_end(), Ord::max);
    let mut drafts = [Draft::begin(store, (log, &log.lock().await), entries, end).await?];
    let merged = async {
        merge(store, log, run, &mut drafts[0]).await?;
        refile(store, (log, &log.lock().await), (run, &mut drafts), Vec::new).await
    };
    let merged = merged.await;
    let [draft] = drafts;
    draft.close().await;
    merged
}

async fn merge(
    store: &Store,
    log: &Log,
    run: &[ProducerFile],
    draft: &mut Draft<'_>,
) -> Result<()> {
    let (mut readers, mut pacer) = (Vec::new(), Pacer::new(&*store.runtime));
    for file in run.iter().rev() {
        readers.push(Reader::open(store, log, *file).await?);
    }
    let expired_ms = expired_ms(store);
    loop {
        let mut least = None;
        for reader in &mut readers {
            least = least.into_iter().chain(reader.peek().await?).min();
        }
        let Some(id) = least else { return draft.finish().await };
        let entries = readers.iter_mut().filter_map(|reader| reader.take(id));
        if let Some(producer) = join(entries, expired_ms) {
            draft.push(&producer).await?;
        }
        pacer.breathe().await;
    }
}

/// One entry for all of a producer's, which come newest first, unless it has expired.
pub fn join(entries: impl Iterator<Item = Producer>, expired_ms: i64) -> Option<Producer> {
    let joined = entries.reduce(|mut later, earlier| {
        later.inherit(&earlier);
        later
    });
    joined.filter(|producer| producer.active_ms >= expired_ms)
}

//! Makes a damaged file of producers again, from the batches that the log still has.

use std::rc::Rc;

use super::file::Draft;
use super::{policy, refile, settle};
use crate::io::Pacer;
use crate::io::sync::Permit;
use crate::partition::{ProducerFile, Producers};
use crate::record::Offset;
use crate::storage::error::{Damage, Error, Result};
use crate::storage::layout::Part;
use crate::storage::{Log, Store};

/// It does nothing if the log no longer has the file. It takes the log's lock.
pub async fn run(store: &Store, log: &Rc<Log>, damage: Box<Damage>) -> Result<()> {
    let number = damage.file.file_name().and_then(|name| Part::parse(name.to_str()?));
    let find = || {
        let is_named =
            |file: &&ProducerFile| number == Some((Offset(file.number), Part::Producers));
        log.state().producers.files().iter().find(is_named).copied()
    };
    if find().is_none() {
        return store.check(log);
    }
    store.write_through(log).await?;
    let lock = log.lock().await;
    let Some(old) = find() else { return Ok(()) };
    store.check_appendable(log)?;
    tracing::error!(partition = %log, "{damage}; its producers are read from the log again");
    store.stats.borrow_mut().damage_found += 1;
    let mut drafts = Vec::new();
    let rebuilt = async {
        scan(store, (log, &lock), &old, &mut drafts).await?;
        refile(store, (log, &lock), (&[old], &mut drafts), Vec::new).await
    };
    let rebuilt = rebuilt.await.inspect_err(|error| settle(store, log, error));
    for draft in drafts {
        draft.close().await;
    }
    store.archive.list_for_merge(log);
    rebuilt.map(drop)
}

async fn scan<'a>(
    store: &'a Store,
    (log, lock): (&'a Log, &Permit),
    old: &ProducerFile,
    drafts: &mut Vec<Draft<'a>>,
) -> Result<()> {
    let mut file = async |producers: Producers, end| {
        drafts.push(Draft::begin(store, (log, lock), producers.entries().len(), end).await?);
        let draft = drafts.last_mut().expect("it was just pushed");
        for producer in producers.iter() {
            draft.push(producer).await?;
        }
        draft.finish().await
    };
    let (end, mut pacer) = (old.uncut_end(), Pacer::new(&*store.runtime));
    let mut producers = Producers::default();
    for segment in store.segments_within(log, old.start, end) {
        let scanned = async {
            let mut walk = store.walk(log, segment).await?;
            while let Some(batch) = walk.verified_batch(log).await? {
                let header = &batch.header;
                if (old.start..end).contains(&header.base_offset) {
                    producers.observe(header, batch.marker(), old.active_ms);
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
            Err(damage @ Error::Damaged(_)) => drop(store.report(log, damage)),
            scanned => scanned?,
        }
    }
    file(producers, end).await
}

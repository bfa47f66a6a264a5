//! `corelog inspect` on an object store.

use std::io;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::{Output, counted, escape};
use crate::record::Batches;
use crate::remote::Store;
use crate::remote::layout::Kind;
use crate::remote::survey::{StoredPartition, Survey};
use crate::storage::inspect::Dumped;

fn name(partition: &StoredPartition) -> String {
    format!("{}-{}", partition.manifest.topic, partition.home.partition)
}

/// Gives `dump` each batch of the partition named `TOPIC-N`.
pub fn dump(
    store: &(dyn Store + 'static),
    survey: &Survey,
    wanted: &str,
    dump: &mut dyn FnMut(Dumped<'_>) -> io::Result<()>,
) -> Result<()> {
    let found = Vec::from_iter(survey.partitions.iter().filter(|it| name(it) == wanted));
    ensure!(!found.is_empty(), "the store has no partition {wanted}; --list shows what it has");
    ensure!(
        found.len() == 1,
        "several clusters have a partition {wanted}; choose one with --cluster"
    );
    let (partition, topic) = (found[0], &*found[0].manifest.topic);
    for segment in &partition.segments {
        let (key, mut position) = (partition.home.key(segment.id, Kind::Log), 0);
        for batch in Batches::new(partition.read(store, segment)?.0) {
            let batch = &batch?;
            dump(Dumped {
                topic,
                partition: partition.home.partition,
                file: Path::new(&key),
                position,
                batch,
            })?;
            position += batch.header.size() as u64;
        }
    }
    Ok(())
}

/// With `only_lists`, it reads no segment.
pub fn report(
    store: &(dyn Store + 'static),
    survey: &Survey,
    only_lists: bool,
    json: bool,
) -> Result<()> {
    let mut problems = Vec::from_iter(survey.unreadable.iter().map(|(_, cause)| cause.clone()));
    for partition in survey.partitions.iter().filter(|_| !only_lists) {
        let failures = partition.segments.iter().filter_map(|it| partition.read(store, it).err());
        problems.extend(failures.map(|error| error.to_string()));
    }
    let (mut output, partitions) = (Output::new(), &survey.partitions);
    if json {
        let describe = |it: &StoredPartition| {
            json!({
                "cluster": it.home.cluster.to_string(), "topic": &*it.manifest.topic, "partition": it.home.partition,
                "start": it.manifest.start, "end": it.manifest.end, "segments": it.segments.len(), "bytes": it.manifest.bytes,
            })
        };
        output.json(&json!({ "partitions": Vec::from_iter(partitions.iter().map(describe)), "problems": problems }))?;
    } else {
        let rows = partitions.iter().map(|it| {
            let (manifest, segments) = (&it.manifest, it.segments.len().to_string());
            [
                it.home.cluster.to_string(),
                name(it),
                manifest.start.to_string(),
                manifest.end.to_string(),
                segments,
                manifest.bytes.to_string(),
            ]
        });
        output.table(["CLUSTER", "PARTITION", "START", "END", "SEGMENTS", "BYTES"], rows)?;
        problems.iter().try_for_each(|problem| output.line(escape(problem)))?;
        let checked = if only_lists { "listed" } else { "verified" };
        output.line(format!(
            "{} {checked}, {}",
            counted(partitions.len() as u64, "partition"),
            counted(problems.len() as u64, "problem")
        ))?;
    }
    output.flush()?;
    ensure!(
        problems.is_empty(),
        "the store has damage; bring those objects back from its own versions or backups"
    );
    Ok(())
}

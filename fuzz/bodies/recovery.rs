//! Journal and segment recovery: the real engine starts on an edited directory, serves and stops.
//!
//! No input may make it panic or hang. After a single edit that leaves checksums alone, it must
//! also report the damage or have lost nothing, and a repair must account for every record.

use std::path::Path;
use std::sync::LazyLock;

use corelog::io::sim::{Drive, Sim};
use corelog::quorum::log::MetadataLog;
use corelog::record::Offset;
use corelog::storage::inspect::{self, Task};
use corelog::storage::{self, ReadLimit, Reader, Store};

use super::directory::{self, Files, PARTITIONS, ROOT, SALT};
use super::reseal;

/// What to do, to which file, where (two bytes), and with what (four bytes).
const EDIT_BYTES: usize = 8;
const EDITS_MAX: usize = 16;
const SPAN_BYTES: usize = 64;

static ORIGINAL: LazyLock<(Files, Vec<Offset>)> = LazyLock::new(directory::original);

/// Edits journal files, checkpoints and the manifest.
pub fn journal(input: &[u8]) {
    run("journal", input);
}

/// Edits segments, their indexes and a direct tail.
pub fn segment(input: &[u8]) {
    run("segments", input);
}

/// The first byte says whether checksums are made right afterwards, whether a repair follows, and
/// when that is interrupted. The rest are edits.
fn run(part: &str, input: &[u8]) {
    let [flags, edits @ ..] = input else { return };
    let (resealed, edits) = (flags & 1 == 1, edits.as_chunks::<EDIT_BYTES>().0);
    let (part, mut files) = (Path::new(ROOT).join(part), ORIGINAL.0.clone());
    edits.iter().take(EDITS_MAX).for_each(|edit| apply(&mut files, &part, *edit));
    if resealed {
        files.iter_mut().filter(|(path, _)| path.starts_with(&part)).for_each(reseal_file);
    }
    let sim = Sim::new((*flags).into());
    let (drive, honest) = (directory::restore(&sim, files), !resealed && edits.len() <= 1);
    if flags & 2 == 0 {
        serve(&sim, &drive, honest);
    } else {
        repair(&sim, &drive, (flags >> 2).into(), honest);
    }
}

/// Repairs the directory, after a first attempt that a power cut ends at `interruption`.
fn repair(sim: &Sim, drive: &Drive, interruption: u64, honest: bool) {
    let (runtime, drives) = (sim.runtime(), [(drive.disk(), ROOT.into())]);
    let run = |task| sim.run(inspect::inspect::<MetadataLog>(&runtime, &drives, task));
    let before = sim.operations();
    let Ok(found) = run(Task::Verify).expect("it ends") else { return assert!(!honest) };
    if interruption > 0 {
        sim.halt_after(sim.operations() - before + 3 * interruption);
        let _ = run(Task::Repair);
        sim.power_cut();
    }
    let repaired = run(Task::Repair).expect("it ends");
    if !honest {
        return serve(sim, drive, false);
    }
    repaired.unwrap();
    let after = run(Task::Verify).expect("it ends").unwrap();
    assert_eq!(after[0].problems, [], "after a repair of {found:#?}");
    sim.block_on(async {
        let store = directory::start(sim, drive, true).await.unwrap();
        for (partition, report) in (0..PARTITIONS).zip(&found[0].partitions) {
            let (end, mut offsets) = contents(&store, partition).await.unwrap();
            assert_eq!(end.0, report.end_offset);
            offsets.extend(report.lost.iter().flat_map(|lost| lost.first..=lost.last));
            offsets.sort_unstable();
            assert_complete(partition, (end, offsets), report.end_known);
            directory::append(sim, &store, partition).await.unwrap();
        }
    });
}

fn assert_complete(partition: i32, (end, offsets): (Offset, Vec<i64>), end_known: bool) {
    assert!(!end_known || end == ORIGINAL.1[partition as usize], "the log now ends at {end}");
    // Below these, retention and compaction have been at work.
    let first = [40, 0, 32][partition as usize];
    assert!(offsets.ends_with(&Vec::from_iter(first..end.0)), "{partition} has {offsets:?}");
}

fn apply(files: &mut Files, part: &Path, edit: [u8; EDIT_BYTES]) {
    let [action, file, high, low, value @ ..] = edit;
    let paths: Vec<_> = files.keys().filter(|path| path.starts_with(part)).cloned().collect();
    let Some(path) = paths.get(usize::from(file) % paths.len().max(1)) else { return };
    let bytes = files.get_mut(path).expect("it was just listed");
    // Most of a journal is padding, where an edit would be wasted.
    let spans = bytes.chunks(SPAN_BYTES).enumerate().filter(|(_, span)| *span != [0; SPAN_BYTES]);
    let spans: Vec<_> = spans.map(|(index, _)| index * SPAN_BYTES).collect();
    let place = usize::from(u16::from_be_bytes([high, low]));
    let span = spans.get(place / SPAN_BYTES % spans.len().max(1)).unwrap_or(&0);
    let at = (span + place % SPAN_BYTES).min(bytes.len());
    let rest = bytes[at..].iter_mut();
    match action % 16 {
        0 => drop(files.remove(path)),
        1 => bytes.truncate(at),
        2 => rest.take(value[0].into()).for_each(|byte| *byte = 0),
        3 => rest.take(1).for_each(|byte| *byte ^= 1 << (value[0] % 8)),
        4 => rest.zip(i64::MAX.to_be_bytes()).for_each(|(byte, new)| *byte = new),
        5 => rest.zip(i64::MIN.to_be_bytes()).for_each(|(byte, new)| *byte = new),
        6..=9 => rest.take(1).for_each(|byte| *byte = value[0]),
        _ => rest.zip(value).for_each(|(byte, new)| *byte = new),
    }
}

fn reseal_file((path, bytes): (&std::path::PathBuf, &mut Vec<u8>)) {
    let name = path.file_name().and_then(|name| name.to_str()).expect("the names are ours");
    if let Some(number) = name.strip_suffix(".journal") {
        reseal::journal(bytes, SALT, number.parse().expect("the names are ours"));
    } else if name.ends_with(".log") {
        reseal::segment(bytes);
    } else if name.starts_with("manifest") || name.starts_with("checkpoint") {
        reseal::mirrored(bytes);
    }
}

fn serve(sim: &Sim, drive: &Drive, honest: bool) {
    sim.block_on(async {
        let Ok(store) = directory::start(sim, drive, true).await else { return };
        for partition in 0..PARTITIONS {
            if let Ok(found) = contents(&store, partition).await
                && honest
            {
                assert_complete(partition, found, true);
            }
            fetch(&store, partition).await;
            let _ = directory::append(sim, &store, partition).await;
        }
        store.scrubber().scrub(u64::MAX).await;
        store.cleaner().compact().await;
        store.retention().enforce().await;
        let _ = store.stop().await;
    });
    sim.kill();
}

/// The log's end, and the offset that each of its records was first written at.
async fn contents(store: &Store, partition: i32) -> storage::Result<(Offset, Vec<i64>)> {
    let (log, mut offsets) = (directory::log(store, partition), Vec::new());
    let note = |_: &corelog::record::Batch, _: &[u8], value: Option<&[u8]>| {
        offsets.extend(value.and_then(|value| str::from_utf8(value).ok()?.parse::<i64>().ok()));
        Ok(())
    };
    store.replay_records(&log, note).await?;
    Ok((log.high_watermark(), offsets))
}

async fn fetch(store: &Store, partition: i32) {
    let log = directory::log(store, partition);
    let limit = ReadLimit {
        max_bytes: 1000,
        at_least_one: true,
        reader: Reader::Consumer { may_lend: false },
    };
    for offset in (0..90).step_by(11) {
        let _ = store.reader().read(&log, Offset(offset), limit).await;
    }
    let _ = store.find_latest_time(&log).await;
}

//! Reads batches back from the journal once memory no longer holds them.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};

use crate::io::{File, Mode};
use crate::record;
use crate::storage::cache::Spans;
use crate::storage::dir::{FileKey, LogDir, Open};
use crate::storage::error::{Action, Damage, Doing, Result};
use crate::storage::format::address::Extent;

/// Batches this close together come in one read: the bytes between cost less than another read.
const GAP_BYTES: usize = 16 << 10;
const READ_BYTES: usize = 512 << 10;
const READS_IN_FLIGHT: usize = 16;

/// Reads the files of any journal of the drive, of this generation or an earlier one.
pub struct JournalReader {
    dir: Rc<LogDir>,
}

impl JournalReader {
    /// It keeps nothing between reads.
    pub fn new(dir: &Rc<LogDir>) -> Self {
        Self { dir: dir.clone() }
    }

    async fn open(&self, id: u64) -> Result<Rc<dyn File>> {
        let (files, key) = (self.dir.files(), FileKey::Journal(id));
        if let Some(file) = files.get(key) {
            return Ok(file);
        }
        let file =
            files.open(self.dir.layout().journal_file(id), Mode::Direct, Open::Existing).await?;
        files.keep(key, file.clone());
        Ok(file)
    }

    /// The batches that could be read and are whole, and the first problem with any other.
    /// The extents must be durable, and may come in any order.
    pub async fn read(&self, mut extents: Vec<Extent>) -> (Spans, Result<()>) {
        extents.sort_unstable_by_key(|extent| extent.address);
        let (mut runs, mut rest) = (Vec::new(), &extents[..]);
        while let Some(first) = rest.first() {
            let near = rest.windows(2).take_while(|pair| {
                let distance = |from: &Extent| pair[1].address.since(from.address).unwrap_or(0);
                distance(&pair[0]) <= pair[0].len as usize + GAP_BYTES
                    && distance(first) < READ_BYTES
                    && pair[1].address.file() == first.address.file()
            });
            let run;
            (run, rest) = rest.split_at(near.count() + 1);
            runs.push(run);
        }
        let read = |run| async move { (run, self.read_run(run).await) };
        let mut reads = stream::iter(runs).map(read).buffered(READS_IN_FLIGHT);
        let (mut spans, mut outcome) = (Spans::default(), Ok(()));
        while let Some((run, result)) = reads.next().await {
            let kept = result.and_then(|bytes| self.keep_run(run, &bytes, &mut spans));
            outcome = outcome.and(kept);
        }
        (spans, outcome)
    }

    /// The bytes from the start of the run's first batch.
    async fn read_run(&self, run: &[Extent]) -> Result<Bytes> {
        let (first, last, block) =
            (run[0].address, &run[run.len() - 1], self.dir.disk().block_size());
        let at = || self.dir.layout().journal_file(first.file());
        let file = match self.open(first.file()).await {
            Err(error) if error.is_not_found() => Err(Damage::new(at(), 0, "it is missing"))?,
            file => file?,
        };
        let start = first.position() / block * block;
        let end = (last.address.position() + last.len as usize).next_multiple_of(block);
        let bytes = file.read(start as u64, end - start).await.doing(Action::Read, at)?;
        Ok(bytes.slice((first.position() - start).min(bytes.len())..))
    }

    fn keep_run(&self, run: &[Extent], bytes: &Bytes, spans: &mut Spans) -> Result<()> {
        // A small slice must not keep a large read alive.
        let sparse = run.iter().map(|extent| extent.len as usize).sum::<usize>() * 3 < bytes.len();
        let mut outcome = Ok(());
        for extent in run {
            let at = extent.address.position() - run[0].address.position();
            let batch = bytes.get(at..at + extent.len as usize).filter(|batch| {
                record::verify(batch).is_ok_and(|header| {
                    header.base_offset == extent.base_offset && header.size() == batch.len()
                })
            });
            match batch {
                Some(batch) if sparse => {
                    spans.push(extent.address, Bytes::copy_from_slice(batch), 0)
                }
                Some(batch) => spans.push(extent.address, bytes.slice_ref(batch), 0),
                None => {
                    let file = self.dir.layout().journal_file(extent.address.file());
                    let offsets = (extent.base_offset, extent.next_offset() - 1);
                    let damage = Damage::of_batch(file, extent.address.position() as u64, offsets);
                    outcome = outcome.and(Err(damage.into()));
                }
            }
        }
        outcome
    }
}

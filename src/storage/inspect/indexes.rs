//! Holds a segment's indexes against its batches. An index may lack entries, but none may be wrong.

use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};

use super::reader::Reader;
use super::report::Problem;
use crate::io::Disk;
use crate::record::{BatchHeader, Offset};
use crate::storage::error::Result;
use crate::storage::format::layout::Part;

struct Index {
    path: PathBuf,
    size: usize,
    /// The entries that no batch has matched yet.
    rest: Bytes,
}

/// Compares a segment's offset and time indexes with its batches.
pub struct Indexes {
    base: Offset,
    offsets: Index,
    times: Index,
}

impl Indexes {
    /// Reads the indexes of the segment at `base`.
    pub async fn open(disk: &dyn Disk, segment: &Path, base: Offset) -> Result<Self> {
        let open = async |part: Part| {
            let path = segment.with_file_name(part.file_name(base));
            let rest = Reader::open(disk, &path).await?.read(0, i32::MAX as u64).await?;
            Result::Ok(Index { path, size: rest.len(), rest })
        };
        Ok(Self { base, offsets: open(Part::Index).await?, times: open(Part::TimeIndex).await? })
    }

    /// Takes the segment's next batch.
    pub fn observe(&mut self, position: u64, batch: &BatchHeader) {
        let delta = ((batch.last_offset() - self.base) as u32).to_be_bytes();
        let (position, time) = ((position as u32).to_be_bytes(), batch.max_timestamp.to_be_bytes());
        for (index, [first, second]) in
            [(&mut self.offsets, [&delta[..], &position]), (&mut self.times, [&time[..], &delta])]
        {
            if index.rest.strip_prefix(first).is_some_and(|rest| rest.starts_with(second)) {
                index.rest.advance(first.len() + second.len());
            }
        }
    }

    /// Entries from offset `rewritten_from` on may be of batches that are written again after a crash.
    pub fn problems(self, rewritten_from: Option<Offset>) -> impl Iterator<Item = Problem> {
        [(self.offsets, 0), (self.times, 8)].into_iter().filter_map(move |(index, delta_at)| {
            let delta = index.rest.get(delta_at..).and_then(|mut rest| rest.try_get_u32().ok());
            let ahead = delta.zip(rewritten_from).is_some_and(|(delta, rewritten_from)| {
                i64::from(delta) >= rewritten_from - self.base
            });
            let (position, len) = ((index.size - index.rest.len()) as u64, index.rest.len() as u64);
            let cause = "an entry does not match the segment; an index can be rebuilt without loss";
            (len > 0 && !ahead).then(|| Problem::new(index.path, position, len, cause))
        })
    }
}

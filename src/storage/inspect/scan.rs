//! Finds every whole batch in a segment file, going on past damage.

use super::reader::{Reader, WINDOW_BYTES};
use super::report::Problem;
use crate::record::{Batch, BatchError, BatchHeader, HEADER_BYTES, Offset};
use crate::storage::error::Result;

const HEADER: u64 = HEADER_BYTES as u64;

type Parsed<T> = std::result::Result<T, BatchError>;

/// What to make of the bytes after those that are vouched for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beyond {
    /// They are leftovers of writes that the journal also has.
    Ignore,
    /// They are a direct tail, which ends without fault at its first break.
    Tail,
    /// Nothing says how long the file should be, so all but trailing zeros counts.
    Salvage,
}

/// Finds the whole batches of a segment file, also those after damage.
pub struct Scan {
    reader: Reader,
    vouched: u64,
    beyond: Beyond,
    /// The exclusive end of the offsets that the file may hold, and where they should end.
    limit: Offset,
    expected_end: Option<Offset>,
    position: u64,
    floor: Offset,
    /// What was passed over or put right, since the caller last took it.
    pub problems: Vec<Problem>,
}

impl Scan {
    /// Starts at the front of a file whose first `vouched` bytes must be sound.
    pub fn new(
        reader: Reader,
        (vouched, beyond): (u32, Beyond),
        (floor, limit, expected_end): (Offset, Offset, Option<Offset>),
    ) -> Self {
        let (vouched, problems) = (vouched.into(), Vec::new());
        Self { reader, vouched, beyond, limit, expected_end, position: 0, floor, problems }
    }

    fn stop(&self) -> u64 {
        match self.beyond {
            Beyond::Ignore => self.vouched,
            _ => self.vouched.max(self.reader.size.min(i32::MAX as u64)),
        }
    }

    fn note(&mut self, position: u64, bytes: u64, cause: impl std::fmt::Display) {
        self.problems.push(Problem::new(self.reader.path.clone(), position, bytes, cause));
    }

    /// The next whole batch, at its true offset, and its position.
    pub async fn next(&mut self) -> Result<Option<(u64, Batch)>> {
        while self.position < self.stop() {
            let position = self.position;
            // After damage that is vouched for, the tail cannot be expected to join up.
            let in_tail =
                position >= self.vouched && self.beyond == Beyond::Tail && self.problems.is_empty();
            match self.batch_at(position).await? {
                Ok(batch) if !in_tail || batch.header.base_offset == self.floor => {
                    self.position += batch.header.size() as u64;
                    if let Some(batch) = self.place(position, batch).await? {
                        self.floor = batch.header.next_offset();
                        return Ok(Some((position, batch)));
                    }
                }
                Err(error) if !in_tail => self.pass_damage(error).await?,
                _ => self.position = u64::MAX,
            }
        }
        Ok(None)
    }

    async fn header_at(&mut self, position: u64) -> Result<Parsed<BatchHeader>> {
        let room = self.stop().saturating_sub(position);
        Ok(BatchHeader::parse(&self.reader.read(position, HEADER.min(room)).await?))
    }

    async fn batch_at(&mut self, position: u64) -> Result<Parsed<Batch>> {
        let needed = match self.header_at(position).await? {
            Ok(header) => header.size(),
            Err(error) => return Ok(Err(error)),
        };
        let available = (self.stop().min(self.reader.size) - position) as usize;
        if needed > available {
            return Ok(Err(BatchError::Truncated { needed, available }));
        }
        Ok(Batch::from_bytes(self.reader.read(position, needed as u64).await?))
    }

    /// No checksum covers a base offset, so it is held against the batch's neighbours. A wrong one
    /// is put right if the batch fits exactly between them.
    async fn place(&mut self, position: u64, mut batch: Batch) -> Result<Option<Batch>> {
        let BatchHeader { base_offset, .. } = batch.header;
        let (next, size) = (batch.header.next_offset(), batch.header.size() as u64);
        if base_offset == self.floor && next <= self.limit {
            return Ok(Some(batch));
        }
        let earliest_next = Offset(self.floor.0.saturating_add(next - base_offset));
        let following = match self.header_at(self.position).await? {
            Ok(header) => Some(header.base_offset),
            Err(_) => self.expected_end,
        };
        let following = following.filter(|it| (earliest_next..=self.limit).contains(it));
        if base_offset > self.floor && next <= following.unwrap_or(self.limit) {
            return Ok(Some(batch));
        }
        self.note(position, size, format_args!("a batch claims offset {base_offset}"));
        batch.header.base_offset = self.floor;
        Ok((following == Some(earliest_next)).then_some(batch))
    }

    async fn pass_damage(&mut self, error: BatchError) -> Result<()> {
        let (start, size) = (self.position, self.reader.size);
        let (next, blank) = self.resynchronise().await?;
        self.position = next.unwrap_or(u64::MAX);
        let bytes = self.position.min(self.stop()).min(size).saturating_sub(start);
        if self.reader.is_missing() {
            self.note(0, 0, "it is missing");
        } else if next.is_none() && size < self.vouched {
            let cause = format!("it has been cut to {size} of its {} bytes", self.vouched);
            self.note(start, bytes, cause);
        } else if next.is_some() || !blank || start < self.vouched {
            self.note(start, bytes, error);
        }
        Ok(())
    }

    /// The next whole batch after a damaged one, and whether there were only zeros before it.
    async fn resynchronise(&mut self) -> Result<(Option<u64>, bool)> {
        let (start, stop) = (self.position, self.stop().min(self.reader.size));
        // Its length is tried first, because its records may hold anything, even a batch.
        if let Ok(header) = self.header_at(start).await? {
            let next = start + header.size() as u64;
            let after = self.header_at(next).await?;
            if after.is_ok_and(|after| after.base_offset == header.next_offset()) {
                return Ok((Some(next), false));
            }
        }
        let (mut from, mut blank) = (start, true);
        while from < stop {
            let window = self.reader.read(from, (WINDOW_BYTES + HEADER).min(stop - from)).await?;
            blank &= window.iter().all(|byte| *byte == 0);
            for (at, bytes) in (from..).zip(window.windows(HEADER_BYTES)).filter(|it| it.0 > start)
            {
                if let Ok(header) = BatchHeader::parse(bytes)
                    && self.is_plausible(at, &header).await?
                    && self.batch_at(at).await?.is_ok()
                {
                    return Ok((Some(at), blank));
                }
            }
            from += WINDOW_BYTES;
        }
        Ok((None, blank))
    }

    /// A batch inside a record is followed by the rest of that record, and not by a header,
    /// padding or the end of the file.
    async fn is_plausible(&mut self, position: u64, header: &BatchHeader) -> Result<bool> {
        if header.base_offset < self.floor || header.next_offset() > self.limit {
            return Ok(false);
        }
        let next = position + header.size() as u64;
        let after = self.reader.read(next, HEADER.min(self.stop().saturating_sub(next))).await?;
        Ok(match BatchHeader::parse(&after) {
            Ok(_) | Err(BatchError::Truncated { .. }) => true,
            Err(_) => after.iter().all(|byte| *byte == 0),
        })
    }
}

//! One file of a journal, and the way that a commit is made durable in it.
//!
//! One `RWF_DSYNC` write is the quickest commit, but it is safe only over blocks that have been
//! written and synced before. Any other commit ends in `fdatasync`. A small one takes zeros along
//! for the blocks after it, so that the next hundred or so are of the quick kind.

use std::cell::Cell;
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::try_join_all;
use smallvec::SmallVec;

use crate::io::{File, buffer};

/// Beside a larger write than this, a separate sync costs too little to be worth any zeros.
const SMALL_COMMIT_BYTES: usize = 32 << 10;
const ZEROS_BYTES: usize = 512 << 10;

/// How a commit is made durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    DurableWrite,
    /// Write the frames and this many zeros after them, and sync.
    Sync {
        zeros_bytes: usize,
    },
}

/// For a commit of `frames` frames in `start..end`, in a file that was given `size` bytes of
/// which the first `written` have been written.
fn choose(frames: usize, (start, end): (usize, usize), written: usize, size: usize) -> Way {
    match frames == 1 {
        true if end <= written => Way::DurableWrite,
        true if end - start <= SMALL_COMMIT_BYTES => {
            Way::Sync { zeros_bytes: size.saturating_sub(end).min(ZEROS_BYTES) }
        }
        _ => Way::Sync { zeros_bytes: 0 },
    }
}

/// A journal file that is open for commits.
pub struct JournalFile {
    file: Rc<dyn File>,
    size: usize,
    /// Every block before this has been written and synced, in this use of the file or an earlier.
    written: Cell<usize>,
}

impl JournalFile {
    /// A file that was given `size` bytes, of which the first `written` have been written.
    pub fn new(file: Rc<dyn File>, size: usize, written: usize) -> Self {
        Self { file, size, written: Cell::new(written) }
    }

    /// How much of it has ever been written and synced.
    pub fn written(&self) -> usize {
        self.written.get()
    }

    /// Allocates up to `end`, for an entry larger than the file. That is not durable on return.
    pub async fn stretch(&self, end: usize) -> io::Result<()> {
        self.file.allocate(0, end as u64).await
    }

    /// How to commit `frames` frames in `start..end`. `is_alone` says that no write is in flight.
    pub fn way(&self, frames: usize, span: (usize, usize), is_alone: bool) -> Way {
        let alone = is_alone.then(|| choose(frames, span, self.written(), self.size));
        alone.unwrap_or(Way::Sync { zeros_bytes: 0 })
    }

    /// Writes frames that follow each other and the last commit's. They are durable on return only
    /// if `way` says so.
    pub async fn write(
        &self,
        mut frames: SmallVec<[(usize, Bytes); 2]>,
        way: Way,
    ) -> io::Result<()> {
        let (position, last) = frames.last().cloned().expect("a commit has a frame");
        let Way::Sync { zeros_bytes } = way else {
            return self.file.write_durably(position as u64, last).await;
        };
        if zeros_bytes > 0 {
            let mut zeros = buffer::aligned(zeros_bytes);
            zeros.resize(zeros_bytes, 0);
            frames.push((position + last.len(), zeros.freeze()));
        }
        let write = |(position, bytes)| self.file.write(position as u64, bytes);
        try_join_all(frames.into_iter().map(write)).await.map(drop)
    }

    /// The writes that have completed, which reach `end`, are durable on return.
    pub async fn sync(&self, end: usize) -> io::Result<()> {
        self.file.sync().await?;
        self.written.update(|written| written.max(end));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_small_commit_into_new_blocks_takes_zeros_along() {
        const K: usize = 1 << 10;
        let sync = |zeros_bytes| Way::Sync { zeros_bytes };
        for (frames, range, written, expected) in [
            (1, (0, 4 * K), 4 * K, Way::DurableWrite),
            (1, (0, 900 * K), 1024 * K, Way::DurableWrite),
            (1, (0, 8 * K), 4 * K, sync(ZEROS_BYTES)),
            (1, (1000 * K, 1004 * K), 1000 * K, sync(20 * K)),
            (1, (0, 100 * K), 0, sync(0)),
            (2, (0, 8 * K), 1024 * K, sync(0)),
        ] {
            assert_eq!(choose(frames, range, written, 1024 * K), expected, "{range:?}");
        }
    }
}

//! What a read asks for, and what it gets.

use crate::io::Chunk;
use crate::partition::Aborted;
use crate::record::Offset;
use crate::storage::log::Log;

/// The most that one read copies from a disk into memory, beyond its first batch.
pub const COPY_MAX_BYTES: usize = 1 << 20;

/// How much a read may give, and to whom.
#[derive(Clone, Copy)]
pub struct ReadLimit {
    /// The most to give.
    pub max_bytes: usize,
    /// Whether the first batch is given whole even if it is larger.
    pub at_least_one: bool,
    /// Who is reading.
    pub reader: Reader,
}

/// Who is reading, which says where the read ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// It reads below the high watermark.
    Consumer {
        /// Whether the answer may be a range of a file.
        may_lend: bool,
    },
    /// A consumer of committed records.
    Committed {
        /// Whether the answer may be a range of a file.
        may_lend: bool,
        /// It reads below this, which the last stable offset has been.
        stable: Offset,
    },
    /// It reads to the log's end, in whole batches that have been checked. It gets copies, because
    /// a cut could change a file's pages on their way to a socket.
    Follower,
}

/// Batches from the one that holds the wanted offset. The last may be cut short.
#[derive(Debug, Default)]
pub struct Read {
    /// The batches, in order.
    pub chunks: Vec<Chunk>,
    /// Their size.
    pub bytes: usize,
    /// The size of the first, even if it did not fit.
    pub first_batch_bytes: usize,
    /// Whether the reader could have had more.
    pub more: bool,
    /// For a follower, where to read next. For others, no batch reaches past it.
    pub next_offset: Option<Offset>,
    /// For a reader of committed records, the transactions that it must skip.
    pub aborted: Vec<Aborted>,
}

impl Read {
    /// Adds bytes at the end.
    pub(super) fn push(&mut self, chunk: Chunk) {
        self.bytes += chunk.len();
        self.chunks.push(chunk);
    }
}

impl ReadLimit {
    /// The offset that the read stops before.
    pub(super) fn end(&self, log: &Log) -> Offset {
        match self.reader {
            Reader::Consumer { .. } => log.high_watermark(),
            Reader::Committed { stable, .. } => log.high_watermark().min(stable),
            Reader::Follower => log.state().end,
        }
    }

    /// Whether the answer may have to name aborted transactions.
    pub(super) fn must_filter(&self, log: &Log, offset: Offset) -> bool {
        matches!(self.reader, Reader::Committed { .. }) && log.state().has_aborted_from(offset)
    }

    /// Whether a batch of `len` bytes still fits.
    pub(super) fn allows(&self, bytes_so_far: usize, len: u32) -> bool {
        bytes_so_far + len as usize <= self.max_bytes || (self.at_least_one && bytes_so_far == 0)
    }
}

//! One write to a segment.
//!
//! Batches are not aligned, so each write starts with the partial block at the end of the file.
//! That block is rewritten with the same prefix, which no torn write can harm. If the write before
//! is still in flight, only that one block waits for it.

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::join;

use crate::io::File;
use crate::record::Offset;
use crate::storage::commit::Commit;

/// Batches that have been gathered for one place in a segment, and are not in the log's state yet.
#[derive(Clone)]
pub struct SegmentWrite {
    pub(super) file: Rc<dyn File>,
    pub(super) base: Offset,
    /// Where the buffer goes. It is a multiple of the block size, and so is the buffer's length.
    pub(super) position: u64,
    pub(super) buffer: Bytes,
    /// The part of the buffer that is new. What is before it is the end of the write before.
    pub(super) added: std::ops::Range<usize>,
    pub(super) batches: usize,
    /// The offset after its last batch.
    pub(super) end: Offset,
    /// Finished when the write has ended, well or not.
    pub(super) ended: Commit,
}

impl SegmentWrite {
    /// The blocks that it writes.
    pub fn buffer(&self) -> &Bytes {
        &self.buffer
    }

    /// How many batches it adds to the file.
    pub fn batches(&self) -> usize {
        self.batches
    }

    /// The offset after the last of them.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// The partial block that it leaves at the end of the file.
    pub(super) fn last_block(&self, block: usize) -> &[u8] {
        &self.buffer[self.added.end / block * block..self.added.end]
    }

    /// Gives the buffer to the file. It is not durable on return.
    pub(super) async fn perform(&self, block: usize, previous: Option<Commit>) -> io::Result<()> {
        let outcome = match previous.filter(|it| self.added.start > 0 && !it.is_finished()) {
            None => self.file.write(self.position, self.buffer.clone()).await,
            Some(previous) => {
                let first = async {
                    let _ = previous.durable().await;
                    self.file.write(self.position, self.buffer.slice(..block)).await
                };
                let rest =
                    self.file.write(self.position + block as u64, self.buffer.slice(block..));
                match join(first, rest).await {
                    (Err(error), _) if error.kind() != io::ErrorKind::StorageFull => Err(error),
                    (first, rest) => rest.and(first),
                }
            }
        };
        self.ended.finish(true);
        outcome
    }
}

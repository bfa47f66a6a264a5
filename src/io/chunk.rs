//! Pieces of a reply: bytes in memory, or a range of a file for `sendfile(2)`.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;

use super::recheck::Recheck;

/// A range of an open file. It holds the descriptor, so it outlives a rename or an unlink.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<OwnedFd>,
    pub position: u64,
    pub len: usize,
    /// If the range has been verified, the means to do that again.
    pub recheck: Option<Arc<Recheck>>,
}

impl PartialEq for FileRange {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.file, &other.file)
            && (self.position, self.len) == (other.position, other.len)
    }
}

/// Bytes on their way to a socket. A chunk may cross cores.
#[derive(Clone, Debug, PartialEq)]
pub enum Chunk {
    Memory(Bytes),
    File(FileRange),
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Chunk::Memory(bytes) => bytes.len(),
            Chunk::File(range) => range.len,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

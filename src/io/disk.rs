//! The file system as the storage engine sees it.
//!
//! Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], a name by
//! [`Disk::sync_dir`] on its parent, or both by [`Disk::sync_all`]. An operation starts no later
//! than its first poll, operations in flight complete in any order, and dropping one does not
//! stop it.

use std::io;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;

use super::recheck::Verify;
use super::{Chunk, LocalFuture};

/// An operation in flight.
pub type Op<T> = LocalFuture<io::Result<T>>;

/// How a file is opened. Every file can be read and written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Past the page cache: positions and lengths are multiples of [`Disk::block_size`], and
    /// buffers come from [`super::buffer::aligned`].
    Direct,
    /// Through the page cache, at any position. The kernel reads nothing ahead.
    Buffered,
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total: u64,
    pub available: u64,
}

/// One core's handle on one drive.
pub trait Disk {
    /// The unit of direct I/O: a power of two, 4 KiB at least.
    fn block_size(&self) -> usize;
    /// False if the file system makes [`Mode::Direct`] go through the page cache after all.
    fn bypasses_cache(&self) -> bool;
    /// Opens a file that exists.
    fn open(&self, path: &Path, mode: Mode) -> Op<Rc<dyn File>>;
    /// Opens a file, making an empty one if there is none. It never truncates.
    fn create(&self, path: &Path, mode: Mode) -> Op<Rc<dyn File>>;
    /// Makes one directory. It is no error if it exists.
    fn create_dir(&self, path: &Path) -> Op<()>;
    /// Removes a file's name. It is no error if there is none, and open handles keep working.
    fn remove_file(&self, path: &Path) -> Op<()>;
    /// Likewise for a file, or a directory and all that it holds, whose space may come back a little later.
    fn discard(&self, path: &Path) -> Op<()>;
    /// Renames a file within its directory, replacing `to` atomically.
    fn rename(&self, from: &Path, to: &Path) -> Op<()>;
    /// The names in a directory, sorted.
    fn list(&self, path: &Path) -> Op<Vec<String>>;
    /// Makes the directory's entries durable.
    fn sync_dir(&self, path: &Path) -> Op<()>;
    /// Makes every completed operation on the drive durable. Its error may be that of another
    /// program's file.
    fn sync_all(&self) -> Op<()>;
    fn space(&self) -> Op<Space>;
}

/// An open file. Dropping the last handle closes it.
pub trait File {
    /// Reads `len` bytes, or fewer if the file ends first.
    fn read(&self, position: u64, len: usize) -> Op<Bytes>;
    /// Writes all of `bytes`. After an error, any part of them may have been written.
    fn write(&self, position: u64, bytes: Bytes) -> Op<()>;
    /// Like [`File::write`], and the bytes are durable on return. Earlier writes may not be.
    ///
    /// The blocks must have been written and synced before. Over blocks that are only allocated,
    /// Linux 6.15 to 6.16.3 return before the file system has durably marked them as written.
    fn write_durably(&self, position: u64, bytes: Bytes) -> Op<()>;
    /// Makes completed writes and the length durable.
    fn sync(&self) -> Op<()>;
    fn size(&self) -> Op<u64>;
    /// Cuts the file, or extends it with zeros.
    fn set_size(&self, size: u64) -> Op<()>;
    /// Reserves disk space for a range, extending the file with zeros to cover it.
    fn allocate(&self, position: u64, len: u64) -> Op<()>;
    /// Brings a range of a buffered file into the page cache.
    fn prefetch(&self, position: u64, len: usize) -> Op<()>;
    /// Starts to bring it there, and does not wait for the drive.
    fn read_ahead(&self, position: u64, len: usize) -> Op<()>;
    /// Whether the page cache has all of a range of a buffered file.
    fn is_cached(&self, position: u64, len: usize) -> bool;
    /// Goes up whenever a read or a prefetch finds that the page cache lacks part of its range.
    fn cache_misses(&self) -> u64;
    /// Drops the file's pages from the page cache.
    fn evict(&self) -> Op<()>;
    /// A range of a buffered file, in a form that a socket can send from any core. The socket has
    /// `verify` look at whatever may have left the page cache meanwhile.
    fn lend(&self, position: u64, len: usize, verify: Verify) -> Chunk;
}

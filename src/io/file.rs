//! Real files: reads, writes and syncs go through the core's ring.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Bytes, BytesMut};
use io_uring::{opcode, types};

use super::recheck::{Recheck, Verify};
use super::ring::Ring;
use super::{Chunk, File, FileRange, Mode, Op, blocking, buffer, check, residency};

/// The most that one read or write asks of the kernel.
const TRANSFER_MAX_BYTES: usize = 1 << 30;

/// An open file on a real drive.
#[derive(Clone)]
pub struct RingFile {
    pub(super) ring: Ring,
    pub(super) fd: Arc<OwnedFd>,
    pub(super) mode: Mode,
    pub(super) cache_misses: Arc<AtomicU64>,
}

impl RingFile {
    fn target(&self) -> types::Fd {
        types::Fd(self.fd.as_raw_fd())
    }

    fn range(&self, position: u64, len: usize) -> FileRange {
        FileRange { file: self.fd.clone(), position, len, recheck: None }
    }

    /// Fills as much of `buffer` as the page cache can without waiting.
    fn read_cached(&self, buffer: &mut BytesMut, position: u64, len: usize) {
        let vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: len };
        let (fd, position) = (self.fd.as_raw_fd(), position as i64);
        // SAFETY: the buffer is empty with room for `len` bytes; the kernel says how many it set.
        let read = unsafe {
            let read = check(libc::preadv2(fd, &vector, 1, position, libc::RWF_NOWAIT));
            buffer.set_len(*read.as_ref().unwrap_or(&0));
            read
        };
        let is_unsupported = read.is_err_and(|it| it.raw_os_error() == Some(libc::EOPNOTSUPP));
        // Some kernels also stop at a cached page from which they would read ahead.
        let range = || self.range(position as u64, len);
        if buffer.len() < len && !is_unsupported && !residency::is_resident(&range()) {
            self.cache_misses.fetch_add(1, Relaxed);
        }
    }

    async fn read_all(self, position: u64, len: usize) -> io::Result<Bytes> {
        let mut buffer = match self.mode {
            Mode::Direct => buffer::aligned(len),
            Mode::Buffered => buffer::plain(len),
        };
        if self.mode == Mode::Buffered {
            self.read_cached(&mut buffer, position, len);
        }
        while buffer.len() < len {
            let want = (len - buffer.len()).min(TRANSFER_MAX_BYTES);
            let target = buffer.spare_capacity_mut().as_mut_ptr().cast();
            let entry = opcode::Read::new(self.target(), target, want as u32)
                .offset(position + buffer.len() as u64);
            // SAFETY: the operation owns the descriptor and the heap buffer, which has the room.
            let (read, resources) =
                unsafe { self.ring.submit(entry.build(), (self.fd.clone(), buffer)) }.await;
            buffer = resources.1;
            let read = read?;
            // SAFETY: the kernel has set that many more bytes.
            unsafe { buffer.set_len(buffer.len() + read) };
            if read == 0 || (self.mode == Mode::Direct && read % buffer::PAGE != 0) {
                break;
            }
        }
        Ok(buffer.freeze())
    }

    async fn write_all(self, mut position: u64, mut bytes: Bytes, flags: i32) -> io::Result<()> {
        while !bytes.is_empty() {
            let len = bytes.len().min(TRANSFER_MAX_BYTES) as u32;
            let entry = opcode::Write::new(self.target(), bytes.as_ptr(), len).offset(position);
            let entry = entry.rw_flags(flags);
            // SAFETY: the operation owns the descriptor and the bytes.
            let (written, resources) =
                unsafe { self.ring.submit(entry.build(), (self.fd.clone(), bytes)) }.await;
            let written = written?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            position += written as u64;
            bytes = resources.1.slice(written..);
        }
        Ok(())
    }

    /// Runs an operation that names nothing but this file.
    fn run(&self, entry: io_uring::squeue::Entry) -> Op<()> {
        // SAFETY: the operation owns the descriptor, and callers pass no buffer.
        let submitted = unsafe { self.ring.submit(entry, self.fd.clone()) };
        Box::pin(async move { submitted.await.0.map(drop) })
    }

    /// Syncs the file with all its metadata, as a directory needs.
    pub(super) fn sync_fully(&self) -> Op<()> {
        self.run(opcode::Fsync::new(self.target()).build())
    }
}

impl File for RingFile {
    fn read(&self, position: u64, len: usize) -> Op<Bytes> {
        Box::pin(self.clone().read_all(position, len))
    }

    fn write(&self, position: u64, bytes: Bytes) -> Op<()> {
        Box::pin(self.clone().write_all(position, bytes, 0))
    }

    fn write_durably(&self, position: u64, bytes: Bytes) -> Op<()> {
        Box::pin(self.clone().write_all(position, bytes, libc::RWF_DSYNC))
    }

    fn sync(&self) -> Op<()> {
        self.run(opcode::Fsync::new(self.target()).flags(types::FsyncFlags::DATASYNC).build())
    }

    fn size(&self) -> Op<u64> {
        // SAFETY: a seek touches no memory, and nothing uses the descriptor's own position.
        let size = check(unsafe { libc::lseek(self.fd.as_raw_fd(), 0, libc::SEEK_END) } as isize);
        Box::pin(std::future::ready(size.map(|size| size as u64)))
    }

    fn set_size(&self, size: u64) -> Op<()> {
        let fd = self.fd.clone();
        blocking(move || {
            // SAFETY: the closure owns the descriptor.
            check(unsafe { libc::ftruncate(fd.as_raw_fd(), size as i64) } as isize).map(drop)
        })
    }

    fn allocate(&self, position: u64, len: u64) -> Op<()> {
        let this = self.clone();
        Box::pin(async move {
            let entry = opcode::Fallocate::new(this.target(), len).offset(position);
            match this.run(entry.build()).await {
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                    this.set_size(this.size().await?.max(position + len)).await
                }
                result => result,
            }
        })
    }

    fn prefetch(&self, position: u64, len: usize) -> Op<()> {
        let range = self.range(position, len);
        if residency::is_resident(&range) {
            return Box::pin(std::future::ready(Ok(())));
        }
        self.cache_misses.fetch_add(1, Relaxed);
        Box::pin(async move { residency::read_in(range).await.map(drop) })
    }

    fn read_ahead(&self, position: u64, len: usize) -> Op<()> {
        if self.is_cached(position, len) {
            return Box::pin(std::future::ready(Ok(())));
        }
        self.cache_misses.fetch_add(1, Relaxed);
        let range = self.range(position, len);
        blocking(move || {
            residency::start_reading(&range);
            Ok(())
        })
    }

    fn is_cached(&self, position: u64, len: usize) -> bool {
        residency::is_resident(&self.range(position, len))
    }

    fn cache_misses(&self) -> u64 {
        self.cache_misses.load(Relaxed)
    }

    fn evict(&self) -> Op<()> {
        self.cache_misses.fetch_add(1, Relaxed);
        self.run(opcode::Fadvise::new(self.target(), 0, libc::POSIX_FADV_DONTNEED).build())
    }

    fn lend(&self, position: u64, len: usize, verify: Verify) -> Chunk {
        let recheck = Some(Recheck::new(verify, self.cache_misses.clone()));
        Chunk::File(FileRange { recheck, ..self.range(position, len) })
    }
}

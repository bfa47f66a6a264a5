//! The page cache under `sendfile(2)`: whether a range is in it, and reading it in off the core.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use super::{FileRange, Op, blocking, check};

pub fn send_file(target: RawFd, range: &FileRange) -> io::Result<usize> {
    let mut position = range.position as i64;
    // SAFETY: the range holds its descriptor open, and the position is a live integer.
    let sent = unsafe { libc::sendfile(target, range.file.as_raw_fd(), &mut position, range.len) };
    moved(sent)
}

/// The first bytes of the range, at most `limit`, for a socket that cannot send from a file.
pub fn copy(range: &FileRange, limit: usize) -> io::Result<Vec<u8>> {
    let (fd, len, position) = (range.file.as_raw_fd(), range.len.min(limit), range.position as i64);
    let mut bytes = Vec::<u8>::with_capacity(len);
    // SAFETY: the range holds its descriptor open, the buffer has room for `len` bytes, and only
    // those that the kernel has set are counted in.
    unsafe {
        let read = moved(libc::pread(fd, bytes.as_mut_ptr().cast(), len, position))?;
        bytes.set_len(read);
    }
    Ok(bytes)
}

fn moved(result: isize) -> io::Result<usize> {
    match check(result)? {
        0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a segment is shorter than its log")),
        sent => Ok(sent),
    }
}

/// Whether every page of the range is in memory and up to date.
pub fn is_resident(range: &FileRange) -> bool {
    // SAFETY: `sysconf` takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let lead = range.position as usize % page;
    let (start, len) = (range.position as i64 - lead as i64, range.len + lead);
    let mut pages = vec![0u8; len.div_ceil(page)];
    let fd = range.file.as_raw_fd();
    // SAFETY: the mapping is never read and is gone on return; `pages` has a byte for each page.
    unsafe {
        let map =
            libc::mmap(std::ptr::null_mut(), len, libc::PROT_READ, libc::MAP_SHARED, fd, start);
        if map == libc::MAP_FAILED {
            return false;
        }
        let result = libc::mincore(map, len, pages.as_mut_ptr());
        libc::munmap(map, len);
        result == 0 && pages.iter().all(|page| page & 1 == 1)
    }
}

/// Brings the range into the page cache on a blocking thread, and gives its length.
///
/// Sending to `/dev/null` waits for the pages without copying them, and drives the kernel's
/// read-ahead just as the real send would.
pub fn read_in(mut range: FileRange) -> Op<usize> {
    blocking(move || {
        let (sink, len) = (std::fs::File::options().write(true).open("/dev/null")?, range.len);
        // This doubles the read-ahead, which keeps the drive busy while the range is sent.
        // SAFETY: the range holds its descriptor open, and the call takes no pointer.
        unsafe { libc::posix_fadvise(range.file.as_raw_fd(), 0, 0, libc::POSIX_FADV_SEQUENTIAL) };
        while range.len > 0 {
            let sent = send_file(sink.as_raw_fd(), &range)?;
            range.position += sent as u64;
            range.len -= sent;
        }
        Ok(len)
    })
}

//! The page cache under `sendfile(2)`: whether a range is in it, and reading it in off the core.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use super::{FileRange, Op, blocking, check};

const SYS_CACHESTAT: libc::c_long = 451;
/// The kernel cuts advice short at the device's limits, which are hardly ever less.
const ADVICE_BYTES: usize = 128 << 10;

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

/// Whether every page of the range is in memory, or on its way there.
pub fn is_resident(range: &FileRange) -> bool {
    // SAFETY: `sysconf` takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let lead = range.position as usize % page;
    let (start, len) = (range.position as i64 - lead as i64, range.len + lead);
    let (span, mut counts) = ([start as u64, len as u64], [0_u64; 5]);
    // SAFETY: the call reads two live integers and writes five, the first of them the cached pages.
    if unsafe { libc::syscall(SYS_CACHESTAT, range.file.as_raw_fd(), &span, &mut counts, 0) } == 0 {
        return counts[0] >= len.div_ceil(page) as u64;
    }
    // Before Linux 6.5, the range must be mapped to ask.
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

/// Asks the drive for the range, without waiting for it. It may block.
pub fn start_reading(range: &FileRange) {
    for skipped in (0..range.len).step_by(ADVICE_BYTES) {
        let (position, len) =
            (range.position + skipped as u64, ADVICE_BYTES.min(range.len - skipped));
        let (fd, advice) = (range.file.as_raw_fd(), libc::POSIX_FADV_WILLNEED);
        // SAFETY: the range holds its descriptor open, and the call takes no pointer.
        unsafe { libc::posix_fadvise(fd, position as i64, len as i64, advice) };
    }
}

/// Brings the range into the page cache on a blocking thread, and gives its length.
pub fn read_in(mut range: FileRange) -> Op<usize> {
    blocking(move || {
        // Sending to this waits for the pages without copying them.
        let (sink, len) = (std::fs::File::options().write(true).open("/dev/null")?, range.len);
        start_reading(&range);
        while range.len > 0 {
            let sent = send_file(sink.as_raw_fd(), &range)?;
            range.position += sent as u64;
            range.len -= sent;
        }
        Ok(len)
    })
}

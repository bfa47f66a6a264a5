//! Gives back the memory that glommio locks.
//!
//! Each executor registers a buffer of 64 KiB with its three rings, and has no setting against it.
//! We never use that buffer, and with more than 32 cores it would leave nothing of the usual limit of
//! 8 MiB for the rings themselves.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

const UNREGISTER_BUFFERS: libc::c_uint = 1;
/// How far the rings' descriptors may be from the one that was next before they were made.
const DESCRIPTORS_NEAR: RawFd = 16;

/// The number that the next descriptor will most likely get.
pub fn next_descriptor() -> io::Result<RawFd> {
    Ok(std::fs::File::open("/")?.as_raw_fd())
}

/// Call it within an executor that was made just after `first` was the next descriptor. glommio does
/// not tell its rings, so they are known by the buffer's address. One that is missed stays as it is.
pub fn unpin_glommio_buffer(first: RawFd) {
    let address = glommio::allocate_dma_buffer(1).as_ptr().addr();
    for fd in first..first + DESCRIPTORS_NEAR {
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap_or_default();
        if first_buffer(&info).is_some_and(|buffer| buffer.contains(&address)) {
            // SAFETY: this operation takes no pointer, and nothing has named the buffer to the ring.
            unsafe {
                libc::syscall(libc::SYS_io_uring_register, fd, UNREGISTER_BUFFERS, 0_usize, 0)
            };
        }
    }
}

/// From the line `0: 0xADDRESS/LENGTH` after `UserBufs`.
fn first_buffer(info: &str) -> Option<std::ops::Range<usize>> {
    let line = info.split_once("UserBufs:")?.1.lines().nth(1)?;
    let (start, len) = line.split_once("0x")?.1.split_once('/')?;
    let start = usize::from_str_radix(start, 16).ok()?;
    Some(start..start + len.trim().parse::<usize>().ok()?)
}

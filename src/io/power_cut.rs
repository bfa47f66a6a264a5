//! Stops a file system as a power cut would, for tests. It acts only on a loop device.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::check;

const LOOP_MAJOR: u32 = 7;
/// The shutdown request that ext4 and XFS share, and its flag for flushing nothing first.
const SHUTDOWN: u32 = 0x8004_587d;
const NO_FLUSH: u32 = 2;

/// Drops all that is unsynced on the file system at `mount`, and fails every later operation on it.
///
/// On any other path the request would stop the machine's own disk. So it is refused unless the
/// very descriptor that it goes to is on `device`, and that is a loop device.
pub fn cut_power(mount: &Path, device: &Path) -> io::Result<()> {
    let (directory, number) = (File::open(mount)?, device.metadata()?.rdev());
    if libc::major(number) != LOOP_MAJOR || directory.metadata()?.dev() != number {
        let (mount, device) = (mount.display(), device.display());
        return Err(io::Error::other(format!("{mount} is not on the loop device {device}")));
    }
    // SAFETY: the descriptor is open, and the request reads one live `u32`.
    check(unsafe { libc::ioctl(directory.as_raw_fd(), SHUTDOWN as _, &NO_FLUSH) } as isize)
        .map(drop)
}

//! What `doctor` asks of a directory, without leaving a trace in it.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::{Space, buffer, check, drive, system};

/// A file with no name, which the kernel removes however the process ends.
pub struct Unnamed {
    pub file: File,
    /// Whether it bypasses the page cache.
    pub direct: bool,
    pub block_size: usize,
}

impl Unnamed {
    pub fn create(directory: &Path) -> io::Result<Self> {
        let anonymous =
            OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).open(directory);
        let file = anonymous.or_else(|_| {
            let path = directory.join(format!(".corelog-doctor-{:016x}", system::entropy()?));
            let file = File::create_new(&path)?;
            fs::remove_file(path).map(|()| file)
        })?;
        let block_size = drive::direct_alignment(&file).max(buffer::PAGE).next_power_of_two();
        let mut block = buffer::aligned(block_size);
        block.resize(block_size, 0);
        // SAFETY: the descriptor is open, and the call takes no pointer.
        let set_flags = |flags: i32| unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, flags) };
        let probe = check(set_flags(libc::O_DIRECT) as isize);
        let direct = match probe.and_then(|_| file.write_all_at(&block, 0)) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                check(set_flags(0) as isize).map(|_| false)?
            }
            written => written.map(|()| true)?,
        };
        Ok(Self { file, direct, block_size })
    }

    /// Reserves space as the broker does for its files, where the file system can.
    pub fn allocate(&self, bytes: u64) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the call takes no pointer.
        match check(unsafe { libc::fallocate(self.file.as_raw_fd(), 0, 0, bytes as i64) } as isize)
        {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Ok(()),
            result => result.map(drop),
        }
    }

    pub fn space(&self) -> io::Result<Space> {
        drive::space_of(&self.file)
    }

    /// The major and minor numbers of the device that holds it.
    pub fn device(&self) -> io::Result<(u32, u32)> {
        let device = self.file.metadata()?.dev();
        Ok((libc::major(device), libc::minor(device)))
    }
}

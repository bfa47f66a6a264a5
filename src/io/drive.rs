//! A real data directory: its lock, what its file system can do, and each core's handle on it.

use std::ffi::CString;
use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use io_uring::{opcode, types};

use super::file::RingFile;
use super::privacy::{self, DIRECTORY_MODE, FILE_MODE};
use super::ring::Ring;
use super::trash::Trash;
use super::{Disk, File, Mode, Op, Space, blocking, buffer, check};

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DriveError {
    #[error(
        "the data directory {0} is locked by another corelog; stop that one, or choose another \
         directory with --data-dir"
    )]
    Locked(PathBuf),
    #[error(
        "the data directory {0} still has writes of a broker that has ended, or another program \
         has locked it; check the drive with dmesg, and start again"
    )]
    Busy(PathBuf),
    #[error(
        "the data directory {0} is not writable: {1}; fix its owner and permissions, or choose \
         another directory with --data-dir"
    )]
    Unwritable(PathBuf, io::Error),
    #[error("the data directory {0} cannot be read: {1}; check its name and its permissions")]
    Unreadable(PathBuf, io::Error),
}

/// A data directory that this process has locked.
#[derive(Debug)]
pub struct Drive {
    pub path: PathBuf,
    /// Whether the file system takes O_DIRECT. Without it, writes go through the page cache.
    pub direct: bool,
    block_size: usize,
    /// A directory that is only read has none.
    trash: Option<Arc<Trash>>,
    lock: fs::File,
    /// The directory itself, under a second lock that lasts until every write has ended.
    pub(super) fence: Option<fs::File>,
}

/// Closing would not do, because the rings may keep the descriptor for a moment longer.
impl Drop for Drive {
    fn drop(&mut self) {
        self.fence.iter().for_each(|fence| drop(fence.unlock()));
    }
}

impl Drive {
    /// Makes the directory if need be, makes it private, and locks it until the value is dropped.
    pub fn lock(path: &Path) -> Result<Self, DriveError> {
        let unwritable = |error| DriveError::Unwritable(path.to_owned(), error);
        create_durably(path).map_err(unwritable)?;
        let path = fs::canonicalize(path).map_err(unwritable)?;
        let lock_path = path.join(".lock");
        let mut options = OpenOptions::new();
        let lock = options.read(true).write(true).create(true).mode(FILE_MODE).open(&lock_path);
        let lock = lock.map_err(unwritable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(DriveError::Locked(path)),
            Err(TryLockError::Error(error)) => return Err(unwritable(error)),
        }
        let fence = Some(outwait_writes(&path)?);
        privacy::restrict(&path);
        let block_size = direct_alignment(&lock).max(buffer::PAGE).next_power_of_two();
        let mut block = buffer::aligned(block_size);
        block.resize(block_size, 0);
        let probe = options.custom_flags(libc::O_DIRECT).open(&lock_path);
        let direct = !matches!(
            probe.and_then(|file| file.write_all_at(&block, 0)),
            Err(error) if error.raw_os_error() == Some(libc::EINVAL)
        );
        let trash = Some(Arc::new(Trash::open(&path)));
        Ok(Self { path, direct, block_size, trash, lock, fence })
    }

    /// Locks a directory without changing it. Its files are opened for reading only.
    pub fn lock_to_read(path: &Path) -> Result<Self, DriveError> {
        let unreadable = |error| DriveError::Unreadable(path.to_owned(), error);
        let path = fs::canonicalize(path).map_err(unreadable)?;
        // A directory with no lock file has no broker.
        let lock_path = Some(path.join(".lock")).filter(|it| it.exists()).unwrap_or(path.clone());
        let lock = fs::File::open(&lock_path).map_err(unreadable)?;
        match lock.try_lock_shared() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(DriveError::Locked(path)),
            Err(TryLockError::Error(error)) => return Err(unreadable(error)),
        }
        let block_size = direct_alignment(&lock).max(buffer::PAGE).next_power_of_two();
        let probe = OpenOptions::new().read(true).custom_flags(libc::O_DIRECT).open(&lock_path);
        Ok(Self { path, direct: probe.is_ok(), block_size, trash: None, lock, fence: None })
    }

    pub fn space(&self) -> io::Result<Space> {
        space_of(&self.lock)
    }
}

/// A killed process gives up its lock while its direct writes may still be with the device, and one
/// that landed late would overwrite newer records. Its rings hold the fence until they are done.
fn outwait_writes(path: &Path) -> Result<fs::File, DriveError> {
    const PATIENCE: Duration = Duration::from_secs(120);
    let unwritable = |error| DriveError::Unwritable(path.to_owned(), error);
    let (fence, began) = (fs::File::open(path).map_err(unwritable)?, Instant::now());
    if fence.try_lock().is_err() {
        tracing::info!(drive = %path.display(), "waiting for the last broker's writes to end");
    }
    loop {
        match fence.try_lock() {
            Ok(()) => return Ok(fence),
            Err(TryLockError::WouldBlock) if began.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(1))
            }
            Err(TryLockError::WouldBlock) => return Err(DriveError::Busy(path.to_owned())),
            Err(TryLockError::Error(error)) => return Err(unwritable(error)),
        }
    }
}

pub(super) fn space_of(file: &fs::File) -> io::Result<Space> {
    // SAFETY: all zeros is a valid `statvfs`, which the call then fills.
    let (result, stat) = unsafe {
        let mut stat: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &mut stat), stat)
    };
    check(result as isize)?;
    Ok(Space { total: stat.f_blocks * stat.f_frsize, available: stat.f_bavail * stat.f_frsize })
}

/// Makes a directory and its parents, and syncs the parent of each that it made.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing: Vec<_> = path.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(&path)?;
    let mut parents = missing.iter().filter_map(|made| made.parent());
    parents.try_for_each(|parent| fs::File::open(parent)?.sync_all())
}

/// What the device asks of direct I/O, or zero where the kernel does not say.
pub(super) fn direct_alignment(file: &fs::File) -> usize {
    // SAFETY: all zeros is a valid `statx`, which the call fills or leaves as it is.
    unsafe {
        let mut stat: libc::statx = std::mem::zeroed();
        let (empty, mask) = (libc::AT_EMPTY_PATH, libc::STATX_DIOALIGN);
        libc::statx(file.as_raw_fd(), c"".as_ptr(), empty, mask, &mut stat);
        stat.stx_dio_offset_align as usize
    }
}

/// One core's handle on a [`Drive`].
pub struct RingDisk {
    ring: Ring,
    drive: Arc<Drive>,
    /// This core's own, and open from the start: syncfs reports a write-back error once to each
    /// descriptor that was open when it happened.
    directory: Arc<fs::File>,
}

impl RingDisk {
    pub(super) fn new(ring: Ring, drive: Arc<Drive>) -> io::Result<Self> {
        Ok(Self { ring, directory: Arc::new(fs::File::open(&drive.path)?), drive })
    }

    fn open_with(&self, path: &Path, mode: Mode, flags: i32) -> Op<RingFile> {
        let direct = if mode == Mode::Direct && self.drive.direct { libc::O_DIRECT } else { 0 };
        let (ring, path) = (self.ring.clone(), CString::new(path.as_os_str().as_bytes()));
        Box::pin(async move {
            let path = path?;
            let entry = opcode::OpenAt::new(types::Fd(libc::AT_FDCWD), path.as_ptr())
                .flags(flags | direct | libc::O_CLOEXEC)
                .mode(FILE_MODE);
            // SAFETY: the operation owns the path.
            let fd = unsafe { ring.submit(entry.build(), path) }.await.0?;
            // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
            let fd = Arc::new(unsafe { OwnedFd::from_raw_fd(fd as i32) });
            Ok(RingFile { ring, fd, mode, cache_misses: Arc::default() })
        })
    }

    fn open_file(&self, path: &Path, mode: Mode, flags: i32) -> Op<Rc<dyn File>> {
        let flags = if self.drive.fence.is_some() { libc::O_RDWR | flags } else { libc::O_RDONLY };
        let file = self.open_with(path, mode, flags);
        Box::pin(async move {
            let file = file.await?;
            if mode == Mode::Buffered {
                // The kernel's read-ahead would run on the core, within `sendfile`.
                // SAFETY: the descriptor is open, and the call takes no pointer.
                unsafe { libc::posix_fadvise(file.fd.as_raw_fd(), 0, 0, libc::POSIX_FADV_RANDOM) };
            }
            Ok(Rc::new(file) as Rc<dyn File>)
        })
    }
}

fn allow(result: io::Result<()>, kind: io::ErrorKind) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

impl Disk for RingDisk {
    fn block_size(&self) -> usize {
        self.drive.block_size
    }

    fn bypasses_cache(&self) -> bool {
        self.drive.direct
    }

    fn open(&self, path: &Path, mode: Mode) -> Op<Rc<dyn File>> {
        self.open_file(path, mode, 0)
    }

    fn create(&self, path: &Path, mode: Mode) -> Op<Rc<dyn File>> {
        self.open_file(path, mode, libc::O_CREAT)
    }

    fn create_dir(&self, path: &Path) -> Op<()> {
        let path = path.to_owned();
        let create = move || fs::DirBuilder::new().mode(DIRECTORY_MODE).create(path);
        blocking(move || allow(create(), io::ErrorKind::AlreadyExists))
    }

    fn remove_file(&self, path: &Path) -> Op<()> {
        let path = path.to_owned();
        blocking(move || allow(fs::remove_file(path), io::ErrorKind::NotFound))
    }

    fn discard(&self, path: &Path) -> Op<()> {
        let (path, trash) = (path.to_owned(), self.drive.trash.clone());
        let take = move || trash.ok_or(io::ErrorKind::ReadOnlyFilesystem)?.take(&path);
        blocking(move || allow(take(), io::ErrorKind::NotFound))
    }

    fn rename(&self, from: &Path, to: &Path) -> Op<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        blocking(move || fs::rename(from, to))
    }

    fn list(&self, path: &Path) -> Op<Vec<String>> {
        let path = path.to_owned();
        blocking(move || {
            let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
            let names = fs::read_dir(path)?.map(|entry| entry.map(name));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort_unstable();
            Ok(names)
        })
    }

    fn sync_dir(&self, path: &Path) -> Op<()> {
        let directory = self.open_with(path, Mode::Buffered, libc::O_RDONLY | libc::O_DIRECTORY);
        Box::pin(async move { directory.await?.sync_fully().await })
    }

    fn sync_all(&self) -> Op<()> {
        let directory = self.directory.clone();
        blocking(move || {
            // SAFETY: the descriptor is open for the length of the call.
            check(unsafe { libc::syncfs(directory.as_raw_fd()) } as isize)?;
            // Without a file system journal, syncfs flushes the device before its last writes.
            directory.sync_all()
        })
    }

    fn space(&self) -> Op<Space> {
        Box::pin(std::future::ready(self.drive.space()))
    }
}

//! Frees deleted segments on a thread of its own, a step at a time.
//!
//! Freeing a large file can take a second, and falls to whoever unlinks or closes it last. So a file
//! is only renamed into a directory of the drive's, and is freed from there once nobody has it open.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::privacy::DIRECTORY_MODE;
use super::{check, drive, system};

const DIRECTORY: &str = ".corelog-deleted";
/// A smaller file is freed quickly enough wherever that happens.
const LARGE_BYTES: u64 = 1 << 20;
/// In memory that goes for larger ones too. Their pages are then used again while the core has them.
const LARGE_IN_MEMORY_BYTES: u64 = 32 << 20;
/// A cut within a folio of the page cache would zero the rest of it, which a socket may still be
/// sending. No folio has more pages than this.
const STEP_PAGES: u64 = 2048;
/// After each step the thread rests this many times as long as the step took.
const REST_FACTOR: u32 = 4;
/// After working for this long it no longer rests, nor waits for a file's readers.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const ERROR_INTERVAL: Duration = Duration::from_secs(5);
const F_SETSIG: libc::c_int = 10;

/// One drive's deleted files. What is left of them at a stop is freed after the next start.
#[derive(Debug)]
pub struct Trash {
    directory: PathBuf,
    thread: Mutex<Option<(SyncSender<()>, JoinHandle<()>)>>,
}

impl Trash {
    /// Starts on whatever the last run left in `root`.
    pub fn open(root: &Path) -> Self {
        let trash = Self { directory: root.join(DIRECTORY), thread: Mutex::new(None) };
        // A link there would lead to files that are not ours.
        if fs::symlink_metadata(&trash.directory).is_ok_and(|it| it.is_symlink()) {
            let _ = fs::remove_file(&trash.directory);
        }
        if fs::read_dir(&trash.directory).is_ok_and(|mut entries| entries.next().is_some()) {
            // If it fails, the next deletion tries again.
            let _ = trash.wake();
        }
        trash
    }

    /// Takes a file or a directory away from its name. It may block.
    pub fn take(&self, path: &Path) -> io::Result<()> {
        let metadata = fs::symlink_metadata(path)?;
        let is_slow =
            metadata.is_dir() || (is_large(&metadata) && !is_quick_to_free(path, &metadata));
        // A full disk may have no room for one more name.
        if is_slow && self.move_in(path).is_ok() {
            return self.wake();
        }
        if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
    }

    fn move_in(&self, path: &Path) -> io::Result<()> {
        self.wake()?;
        fs::DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(&self.directory)?;
        fs::rename(path, self.directory.join(format!("{:016x}", system::entropy()?)))
    }

    fn wake(&self) -> io::Result<()> {
        let mut thread = self.thread.lock().expect("nothing panics under it");
        let (wakes, _) = match &mut *thread {
            Some(running) => running,
            idle => {
                let ((wakes, woken), directory) = (mpsc::sync_channel(1), self.directory.clone());
                let builder = std::thread::Builder::new().name("trash".into());
                idle.insert((wakes, builder.spawn(move || run(&directory, &woken))?))
            }
        };
        // If that is full, the thread will look again anyway.
        let _ = wakes.try_send(());
        Ok(())
    }
}

impl Drop for Trash {
    fn drop(&mut self) {
        if let Ok(Some((wakes, thread))) = self.thread.get_mut().map(Option::take) {
            drop(wakes);
            let _ = thread.join();
        }
    }
}

fn is_large(metadata: &fs::Metadata) -> bool {
    metadata.is_file() && metadata.blocks() * 512 >= LARGE_BYTES
}

/// Whether it is in memory and not very large, and nobody else would be left to free it.
fn is_quick_to_free(path: &Path, metadata: &fs::Metadata) -> bool {
    let is_in_memory = |file: &File| {
        // SAFETY: all zeros are a `statfs`, and the call fills it in for an open descriptor.
        unsafe {
            let mut system: libc::statfs = std::mem::zeroed();
            libc::fstatfs(file.as_raw_fd(), &mut system) == 0 && system.f_type == libc::TMPFS_MAGIC
        }
    };
    metadata.blocks() * 512 < LARGE_IN_MEMORY_BYTES
        && File::open(path)
            .is_ok_and(|file| is_in_memory(&file) && check_sole_holder(&file).is_ok())
}

fn run(directory: &Path, woken: &Receiver<()>) {
    while woken.recv().is_ok() {
        let (mut pass, mut has_warned) =
            (Pass { woken, began: Instant::now(), must_repeat: false }, false);
        loop {
            let pause = match unless_gone(pass.empty(directory)) {
                Ok(true) if std::mem::take(&mut pass.must_repeat) => Duration::ZERO,
                Ok(true) => break,
                Ok(false) => RETRY_INTERVAL,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => return,
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        let directory = directory.display();
                        tracing::warn!(
                            "cannot free {directory}: {error}; all that it holds may be removed by hand"
                        );
                    }
                    ERROR_INTERVAL
                }
            };
            if woken.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                return;
            }
        }
    }
}

/// What somebody else has removed is as good as freed.
fn unless_gone(outcome: io::Result<bool>) -> io::Result<bool> {
    outcome.or_else(
        |error| if error.kind() == io::ErrorKind::NotFound { Ok(true) } else { Err(error) },
    )
}

/// The work from one wake until the directory is empty.
struct Pass<'a> {
    woken: &'a Receiver<()>,
    began: Instant,
    must_repeat: bool,
}

impl Pass<'_> {
    /// False if something is still open elsewhere, and has been left. One failure keeps no other
    /// entry from being freed.
    fn empty(&mut self, directory: &Path) -> io::Result<bool> {
        let mut outcome = Ok(true);
        for entry in fs::read_dir(directory)? {
            self.check_running()?;
            let freed = entry.and_then(|entry| self.free(&entry.path(), &entry.metadata()?));
            outcome = outcome.and_then(|all| Ok(all & unless_gone(freed)?));
        }
        outcome
    }

    fn free(&mut self, path: &Path, metadata: &fs::Metadata) -> io::Result<bool> {
        if metadata.is_dir() {
            return Ok(self.empty(path)? && fs::remove_dir(path).map(|()| true)?);
        }
        // Another name may be a backup's.
        if is_large(metadata) && metadata.nlink() == 1 {
            let file = File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(path);
            match file.and_then(|file| check_sole_holder(&file).map(|()| file)) {
                Ok(file) => self.shrink(&file, metadata.len())?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && self.is_patient() => {
                    return Ok(false);
                }
                Err(_) => {}
            }
        }
        fs::remove_file(path).map(|()| true)
    }

    fn shrink(&mut self, file: &File, mut size: u64) -> io::Result<()> {
        // SAFETY: `sysconf` takes no pointer.
        let step = STEP_PAGES * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        while size > 0 {
            self.check_running()?;
            let began = Instant::now();
            size = (size - 1) / step * step;
            if file.set_len(size).is_err() {
                break;
            }
            let has_room = drive::space_of(file).is_ok_and(|it| it.available > it.total / 10);
            if has_room && self.is_patient() {
                std::thread::sleep((began.elapsed() * REST_FACTOR).min(RETRY_INTERVAL));
            }
        }
        Ok(())
    }

    fn is_patient(&self) -> bool {
        self.began.elapsed() < PATIENCE
    }

    fn check_running(&mut self) -> io::Result<()> {
        match self.woken.try_recv() {
            Err(TryRecvError::Disconnected) => return Err(io::ErrorKind::Interrupted.into()),
            woken => self.must_repeat |= woken.is_ok(),
        }
        Ok(())
    }
}

/// Fails with `WouldBlock` if any other descriptor has the file open. A lease is given only if none has.
fn check_sole_holder(file: &File) -> io::Result<()> {
    let control = |command, value: libc::c_int| {
        // SAFETY: the descriptor is open, and none of these commands takes a pointer.
        check(unsafe { libc::fcntl(file.as_raw_fd(), command, value) } as isize)
    };
    // An open during the lease sends a signal. This one is ignored, and SIGIO would end the process.
    control(F_SETSIG, libc::SIGURG)?;
    control(libc::F_SETLEASE, libc::F_WRLCK)?;
    control(libc::F_SETLEASE, libc::F_UNLCK).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTENT_BYTES: usize = 9 << 20;

    fn until_count(root: &Path, count: usize) {
        let deadline = Instant::now() + PATIENCE / 2;
        while fs::read_dir(root.join(DIRECTORY)).unwrap().count() != count {
            assert!(Instant::now() < deadline, "the trash does not come to {count} entries");
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    #[test]
    fn a_file_is_freed_but_never_under_a_reader_or_another_name() {
        let root = tempfile::tempdir().unwrap();
        let (trash, path) = (Trash::open(root.path()), |name| root.path().join(name));
        fs::create_dir(path("partition")).unwrap();
        for name in ["open", "linked", "partition/plain"] {
            fs::write(path(name), vec![7; CONTENT_BYTES]).unwrap();
        }
        let reader = File::open(path("open")).unwrap();
        fs::hard_link(path("linked"), path("backup")).unwrap();
        for name in ["open", "linked", "partition"] {
            trash.take(&path(name)).unwrap();
            assert!(!path(name).exists());
        }
        until_count(root.path(), 1);
        assert_eq!(reader.metadata().unwrap().len(), CONTENT_BYTES as u64);
        assert_eq!(fs::read(path("backup")).unwrap().len(), CONTENT_BYTES);
        drop(reader);
        until_count(root.path(), 0);
    }

    #[test]
    fn a_start_frees_what_the_last_run_left_and_follows_no_link() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (left, kept) = (root.path().join(DIRECTORY).join("1"), outside.path().join("kept"));
        fs::create_dir_all(&left).unwrap();
        fs::write(&kept, vec![7; CONTENT_BYTES]).unwrap();
        std::os::unix::fs::symlink(outside.path(), left.join("directory")).unwrap();
        std::os::unix::fs::symlink(&kept, left.join("file")).unwrap();
        let _trash = Trash::open(root.path());
        until_count(root.path(), 0);
        assert_eq!(fs::read(kept).unwrap().len(), CONTENT_BYTES);
    }
}

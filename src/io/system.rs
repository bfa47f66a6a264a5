//! What the kernel allows this process: io_uring, locked memory, descriptors, memory and signals.

use std::fs;
use std::io;
use std::path::Path;

use io_uring::{IoUring, Probe, opcode};

use super::check;

/// glommio refuses to start with less.
const MEMLOCK_MIN_BYTES: u64 = 512 << 10;

/// Why the kernel does not let the broker run.
#[derive(Debug, thiserror::Error)]
pub enum SystemError {
    #[error(
        "io_uring is not available: {0}; corelog needs Linux 5.15 or later with the sysctl \
         kernel.io_uring_disabled at 0, and in a container a seccomp profile that allows \
         io_uring_setup, io_uring_enter and io_uring_register (Docker's default does not: add \
         --security-opt seccomp=seccomp.json, with that file of corelog's release)"
    )]
    IoUring(io::Error),
    #[error(
        "the memlock limit of {} KiB is too low for io_uring; raise it with `ulimit -l 8192`, \
         LimitMEMLOCK=8M under systemd (for a pod, in the container runtime's unit) or \
         --ulimit memlock=8388608 under Docker",
        .0 >> 10
    )]
    Memlock(u64),
}

/// Checks what the executors need, because glommio panics without it.
pub fn check_io_uring() -> Result<(), SystemError> {
    let memlock = raise_limit(libc::RLIMIT_MEMLOCK);
    if memlock < MEMLOCK_MIN_BYTES {
        return Err(SystemError::Memlock(memlock));
    }
    let mut probe = Probe::new();
    let probed = IoUring::new(2).and_then(|ring| {
        ring.submitter().register_probe(&mut probe)?;
        ring.submit_and_wait(0)
    });
    match probed {
        Err(error) => Err(explain(error)),
        // Not used, but it marks the oldest kernel whose workers are threads of the process.
        Ok(_) if !probe.is_supported(opcode::MkDirAt::CODE) => {
            Err(SystemError::IoUring(io::Error::other("the kernel is too old")))
        }
        Ok(_) => Ok(()),
    }
}

/// The remedy for a ring that could not be made.
pub fn explain(error: io::Error) -> SystemError {
    match error.raw_os_error() {
        Some(libc::ENOMEM) => SystemError::Memlock(raise_limit(libc::RLIMIT_MEMLOCK)),
        _ => SystemError::IoUring(error),
    }
}

/// Raises the soft limit on descriptors to the hard one, and returns it.
pub fn descriptor_limit() -> u64 {
    raise_limit(libc::RLIMIT_NOFILE)
}

/// Grows the kernel's table of descriptors now. Call it before there is a second thread: from then
/// on, whoever opens the descriptor that makes it double waits 10 to 20 ms.
pub fn reserve_descriptor_table() {
    const DESCRIPTORS_MAX: u64 = 1 << 18;
    let last = descriptor_limit().clamp(1, DESCRIPTORS_MAX) as libc::c_int - 1;
    // SAFETY: neither call takes a pointer, and nothing else owns the copy. A failure gives -1.
    unsafe { libc::close(libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, last)) };
}

fn raise_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call reads or writes one live `rlimit`.
    unsafe {
        libc::getrlimit(resource, &mut limit);
        libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        libc::getrlimit(resource, &mut limit);
    }
    limit.rlim_cur
}

/// Whether an operation failed because the process or the system has no descriptor left.
pub fn out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Whether a read failed because the device, or a checksum of the file system, refused the bytes.
pub fn is_bad_sector(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::ENODATA | libc::EBADMSG | libc::EILSEQ))
}

/// The machine's memory, or the tightest limit of a cgroup above this process.
pub fn memory_bytes() -> u64 {
    // SAFETY: `sysconf` takes no pointer.
    let (pages, page) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let machine = pages as u64 * page as u64;
    cgroup_limit(Path::new("/sys/fs/cgroup"), &groups).map_or(machine, |limit| limit.min(machine))
}

/// `groups` is as in `/proc/self/cgroup`. Past `memory.high` the kernel stalls the process, so that
/// is a limit too.
fn cgroup_limit(root: &Path, groups: &str) -> Option<u64> {
    let groups = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    let groups = groups.flat_map(|group| Path::new(group.trim_start_matches('/')).ancestors());
    let files = groups.flat_map(|group| {
        let (unified, legacy) = (root.join(group), root.join("memory").join(group));
        [
            unified.join("memory.max"),
            unified.join("memory.high"),
            legacy.join("memory.limit_in_bytes"),
        ]
    });
    files.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
}

pub fn host_name() -> io::Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim().to_owned())
}

/// The columns and lines of the terminal on standard output.
pub fn terminal_size() -> Option<(usize, usize)> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the call writes one live `winsize`, or nothing.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size) };
    (size.ws_col > 0 && size.ws_row > 0).then(|| (size.ws_col.into(), size.ws_row.into()))
}

pub fn entropy() -> io::Result<u64> {
    let mut bytes = [0; 8];
    // SAFETY: the kernel writes at most the eight bytes that it is given.
    check(unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) })?;
    Ok(u64::from_le_bytes(bytes))
}

/// Bytes that nobody can guess.
pub fn secret() -> io::Result<[u8; 24]> {
    let mut bytes = [0; 24];
    let filled = ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes);
    filled.map(|()| bytes).map_err(|_| io::Error::other("the system has no random numbers"))
}

/// Whether a process holds a POSIX lock on the file, as a Java program's `FileLock` is.
pub fn is_locked(file: &std::fs::File) -> bool {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let mut lock = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the descriptor is open, and the call reads and writes one live `flock`.
    let result =
        unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), libc::F_GETLK, &mut lock) };
    result == 0 && i32::from(lock.l_type) != libc::F_UNLCK
}

/// SIGTERM and SIGINT, held back so that one thread can wait for them.
pub struct StopSignals(libc::sigset_t);

impl StopSignals {
    /// Call this before starting any thread: threads inherit the mask.
    pub fn block() -> Self {
        // SAFETY: the set is initialised by `sigemptyset` before any other use.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGTERM);
            libc::sigaddset(&mut set, libc::SIGINT);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            Self(set)
        }
    }

    /// Waits for one of them. A second then ends the process at once, as it would by default.
    pub fn wait(self) {
        // SAFETY: the set is initialised, and the signal's number is written to a live integer.
        unsafe {
            libc::sigwait(&self.0, &mut 0);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &self.0, std::ptr::null_mut());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_any_cgroup_above_the_process_holds() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("slice/a:b")).unwrap();
        let limit_after = |file: &str, text: &str| {
            fs::write(root.path().join(file), text).unwrap();
            cgroup_limit(root.path(), "0::/slice/a:b\n")
        };
        assert_eq!(limit_after("slice/a:b/memory.max", "max\n"), None);
        assert_eq!(limit_after("slice/memory.max", "900\n"), Some(900));
        assert_eq!(limit_after("slice/a:b/memory.high", "800\n"), Some(800));
        assert_eq!(limit_after("slice/memory.high", "700\n"), Some(700));
    }
}

//! What the commands need of the kernel: a precise timer, CPU clocks, and a tethered child.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::ptr;
use std::time::Duration;

use super::{check, cpu};

/// A descriptor that becomes readable at a set time. A poll's own timeout is whole milliseconds.
pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = libc::TFD_NONBLOCK | libc::TFD_CLOEXEC;
        // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it makes.
        unsafe {
            let descriptor = check(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags) as isize)?;
            Ok(Self(OwnedFd::from_raw_fd(descriptor as RawFd)))
        }
    }

    /// Replaces the earlier setting, and clears it if it has rung.
    pub fn set(&self, after: Duration) -> io::Result<()> {
        // Zero would switch the timer off.
        let after = after.max(Duration::from_nanos(1));
        let setting = libc::itimerspec {
            it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
            it_value: libc::timespec {
                tv_sec: after.as_secs() as _,
                tv_nsec: after.subsec_nanos().into(),
            },
        };
        // SAFETY: the setting is live, and the old one is not asked for.
        let result =
            unsafe { libc::timerfd_settime(self.as_raw_fd(), 0, &setting, ptr::null_mut()) };
        check(result as isize).map(drop)
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// The CPU time of the calling thread.
pub fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default()
}

/// The CPU time of all the threads that a process has had, io_uring's workers included.
pub fn cpu_time(pid: u32) -> io::Result<Duration> {
    let mut clock = 0;
    // SAFETY: the clock's id is written to a live integer.
    match unsafe { libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) } {
        0 => read_clock(clock),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

fn read_clock(clock: libc::clockid_t) -> io::Result<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the time is written to a live `timespec`.
    check(unsafe { libc::clock_gettime(clock, &mut time) } as isize)?;
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Confines the child to `cpus`, if any are given, keeps the terminal's signals from it, and has it
/// killed when the thread that starts it ends.
pub fn tether(command: &mut Command, cpus: &[usize]) {
    let mut sets = cpus.iter().filter_map(|&id| Some((id, cpu::set_of(id)?)));
    let set = sets.next().map(|(_, mut set)| {
        // SAFETY: `set_of` has found each index to be within a set.
        sets.for_each(|(id, _)| unsafe { libc::CPU_SET(id, &mut set) });
        set
    });
    // SAFETY: between fork and exec the closure makes only system calls, on memory that it owns.
    unsafe {
        command.process_group(0).pre_exec(move || {
            if let Some(set) = &set {
                check(libc::sched_setaffinity(0, size_of_val(set), set) as isize)?;
            }
            check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) as isize).map(drop)
        });
    }
}

/// Sends SIGTERM to a child that is still running.
pub fn terminate(child: &mut Child) {
    if matches!(child.try_wait(), Ok(None)) {
        // SAFETY: the call takes no pointer, and the id is the child's until it has been waited for.
        unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
    }
}

/// The bytes that an ordinary user can still write to the filesystem that holds `file`.
pub fn available_bytes(file: &std::fs::File) -> io::Result<u64> {
    // SAFETY: all zeros is a valid `statvfs`, and the call fills it.
    unsafe {
        let mut status: libc::statvfs = std::mem::zeroed();
        check(libc::fstatvfs(file.as_raw_fd(), &mut status) as isize)?;
        Ok(status.f_bavail * status.f_frsize)
    }
}

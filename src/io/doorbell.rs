//! How another thread tells a core that there is work. It makes a system call only if the core sleeps.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::check;

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

/// A flag that the core looks at on each turn, and an eventfd that ends its sleep.
pub struct Doorbell {
    state: AtomicU8,
    event: OwnedFd,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it makes.
        let event = unsafe {
            let fd = check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) as isize)?;
            OwnedFd::from_raw_fd(fd as i32)
        };
        Ok(Self { state: AtomicU8::new(AWAKE), event })
    }

    /// Whatever the caller has done before is seen by the core that answers.
    pub fn ring(&self) {
        if self.state.swap(RUNG, AcqRel) == ASLEEP {
            // SAFETY: the descriptor is open, and the call takes no pointer.
            unsafe { libc::eventfd_write(self.event.as_raw_fd(), 1) };
        }
    }

    /// Whether it has been rung since the last call. It also says that the core is awake.
    pub fn answer(&self) -> bool {
        self.state.load(Relaxed) != AWAKE && self.state.swap(AWAKE, AcqRel) == RUNG
    }

    /// Says that the core is about to sleep. False means that it has been rung, and must not.
    pub fn prepare_to_sleep(&self) -> bool {
        self.state.compare_exchange(AWAKE, ASLEEP, AcqRel, Acquire).is_ok()
    }

    /// Makes the descriptor unreadable again.
    pub fn clear_event(&self) {
        // SAFETY: the descriptor is open, and the count is written to a live `u64`.
        unsafe { libc::eventfd_read(self.event.as_raw_fd(), &mut 0) };
    }
}

impl AsRawFd for Doorbell {
    fn as_raw_fd(&self) -> RawFd {
        self.event.as_raw_fd()
    }
}

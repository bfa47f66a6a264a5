//! Disks, sockets, clocks and executors: the only home of glommio, libc and `unsafe`.
//!
//! Storage, shard and connection code is written against [`Disk`], [`Runtime`], [`Network`] and
//! [`ByteStream`], so that the same code runs on a real machine and on a simulated one.

#![allow(unsafe_code)]

pub mod buffer;
pub mod chunk;
pub mod cpu;
pub mod disk;
mod distribution;
mod doorbell;
pub mod drive;
mod executor;
mod file;
pub mod handshakes;
pub mod heap;
pub mod mailbox;
mod memlock;
pub mod net;
pub mod network;
mod pool;
#[cfg(feature = "unstable-internals")]
pub mod power_cut;
mod privacy;
pub mod probe;
pub mod process;
mod reactor;
pub mod recheck;
mod residency;
mod ring;
pub mod runtime;
mod secret;
pub mod shared_port;
#[cfg(any(test, feature = "unstable-internals"))]
pub mod sim;
mod stalls;
mod stream;
pub mod sync;
pub mod system;
pub mod tcp;
pub mod text;
mod threads;
mod timers;
pub mod tls;
mod trash;

pub use chunk::{Chunk, FileRange};
pub use disk::{Disk, File, Mode, Op, Space};
pub use distribution::Distribution;
pub use executor::Core;
pub use network::{Link, Network};
pub use runtime::{LocalFuture, Pacer, Priority, Runtime};
pub use secret::Secret;
pub use stream::{Accepted, Acceptor, ByteStream};

/// Turns a system call's return value into a result.
fn check(result: isize) -> std::io::Result<usize> {
    usize::try_from(result).map_err(|_| std::io::Error::last_os_error())
}

pub use threads::BlockingThreads;

/// Runs a call that may block on one of the core's blocking threads. A simulation has no
/// threads, and makes the call itself after a seeded delay.
pub fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Op<T> {
    Box::pin(async move {
        #[cfg(any(test, feature = "unstable-internals"))]
        if let Some(delay) = sim::blocking_delay() {
            delay.await;
            return call();
        }
        threads::BlockingThreads::current().run(call).await
    })
}

/// The times that this thread's core has gone without polling, in microseconds.
pub fn poll_gaps() -> Distribution {
    reactor::Reactor::current().poll_gaps()
}

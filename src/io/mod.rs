//! Disks, sockets, clocks and executors: the only home of glommio, libc and `unsafe`.
//!
//! Storage and shard code is written against the traits in [`disk`] and [`runtime`], so that the
//! same code runs on a real drive and on a simulated one.

#![allow(unsafe_code)]

pub mod buffer;
pub mod chunk;
pub mod disk;
pub mod runtime;
#[cfg(any(test, feature = "unstable-internals"))]
pub mod sim;

pub use chunk::{Chunk, FileRange};
pub use disk::{Disk, File, Mode, Op, Space};
pub use runtime::{LocalFuture, Priority, Runtime};

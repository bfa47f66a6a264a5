//! Decides which of a drive's operations go wrong.

use std::path::Path;

use fastrand::Rng;

/// A method of [`Disk`](crate::io::Disk) or [`File`](crate::io::File).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OpKind {
    Open,
    Create,
    CreateDir,
    RemoveFile,
    RemoveDir,
    Rename,
    List,
    SyncDir,
    SyncAll,
    Space,
    Read,
    Write,
    Sync,
    Size,
    SetSize,
    Allocate,
}

impl OpKind {
    pub fn is_sync(self) -> bool {
        matches!(self, Self::Sync | Self::SyncDir | Self::SyncAll)
    }

    pub(super) fn is_read_only(self) -> bool {
        matches!(self, Self::Open | Self::List | Self::Space | Self::Read | Self::Size)
    }

    pub(super) fn is_on_open_file(self) -> bool {
        use OpKind::{Allocate, Read, SetSize, Size, Sync, Write};
        matches!(self, Read | Write | Sync | Size | SetSize | Allocate)
    }
}

/// Whether a simulated drive works, and if not, how it fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Working,
    /// Every operation gives EIO.
    Failed,
    /// Every path gives ENOENT, and every open file EIO.
    Missing,
}

/// What becomes of one operation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Succeed,
    /// A sync reports success and does nothing.
    Skip,
    /// It gives EIO, perhaps after doing some harm.
    Fail,
    /// It gives this error number and does nothing.
    Refuse(i32),
    /// The process died while it was in flight, and a write got only so far.
    Interrupt(super::Loss),
}

/// Picks the operations that a fault applies to.
pub(super) type Predicate = Box<dyn FnMut(OpKind, &Path) -> bool>;

/// What a test has told a drive to get wrong.
#[derive(Default)]
pub(super) struct Faults {
    pub health: Health,
    pub failure_rate: f64,
    pub fail: Option<Predicate>,
    pub skip_sync: Option<Predicate>,
    pub slow: Option<Predicate>,
}

impl Faults {
    /// How many times its usual time an operation takes.
    pub fn slowdown(&mut self, kind: OpKind, path: &Path) -> u32 {
        if self.slow.as_mut().is_some_and(|picks| picks(kind, path)) { 1000 } else { 1 }
    }

    pub fn decide(&mut self, kind: OpKind, path: &Path, rng: &mut Rng) -> Fate {
        let picks = |predicate: &mut Option<Predicate>| {
            predicate.as_mut().is_some_and(|predicate| predicate(kind, path))
        };
        match self.health {
            Health::Missing if !kind.is_on_open_file() => Fate::Refuse(libc::ENOENT),
            Health::Missing | Health::Failed => Fate::Refuse(libc::EIO),
            _ if picks(&mut self.fail) || rng.f64() < self.failure_rate => Fate::Fail,
            _ if kind.is_sync() && picks(&mut self.skip_sync) => Fate::Skip,
            _ => Fate::Succeed,
        }
    }
}

//! What can go wrong in storage, told apart by what must happen next.

use std::path::PathBuf;
use std::{fmt, io};

use crate::io::system;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{Batch, BatchError};

pub type Result<T> = std::result::Result<T, Error>;

/// Bytes that were vouched for and are no longer what was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: PathBuf,
    pub position: u64,
    pub cause: String,
}

impl Damage {
    pub fn new(file: PathBuf, position: u64, cause: impl fmt::Display) -> Self {
        Self { file, position, cause: cause.to_string() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} is damaged at byte {}: {}", self.file.display(), self.position, self.cause)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{0}; stop the broker and run `corelog inspect` on the data directory")]
    Damaged(Box<Damage>),
    #[error("the drive is offline after an I/O error; see the broker's log, and restart it")]
    Offline,
    #[error("the disk is nearly full; free some space, and writes resume by themselves")]
    Full,
    #[error("the topic has been deleted")]
    Deleted,
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("{}", .0.message)]
    Refused(ApiError),
}

impl Error {
    /// Whether the kernel turned the operation down for want of space or descriptors. Unlike a
    /// failure that leaves the drive in doubt, it is safe to do such an operation over. A sync is
    /// never safe to do over: the kernel may have dropped the pages that it could not write.
    pub(super) fn is_shortage(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { action, source, .. } if *action != "sync"
            && (matches!(source.kind(), StorageFull | QuotaExceeded)
                || system::out_of_descriptors(source)))
    }

    pub(super) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Self {
        Self::Damaged(Box::new(damage))
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Refused(refusal) => return refusal,
            Error::Deleted => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Error::OutOfRange => ErrorCode::OFFSET_OUT_OF_RANGE,
            _ => ErrorCode::KAFKA_STORAGE_ERROR,
        };
        ApiError::new(code, error.to_string())
    }
}

/// Adds what was being done, and to which file.
pub(super) trait Doing<T> {
    fn doing(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path(), source })
    }
}

/// A batch whose checksum is right and whose records cannot be had, as when the limit on
/// decompressed size has been lowered since it was written.
pub(super) fn unreadable(batch: &Batch, error: BatchError) -> Error {
    let message =
        format!("The batch at offset {} cannot be read: {error}", batch.header.base_offset);
    Error::Refused(ApiError::new(ErrorCode::CORRUPT_MESSAGE, message))
}

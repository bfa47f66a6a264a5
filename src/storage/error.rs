//! What can go wrong in storage, told apart by what must happen next.

use std::path::PathBuf;
use std::{fmt, io};

use crate::io::system;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{Batch, BatchError, Offset};

/// The outcome of a storage operation.
pub type Result<T> = std::result::Result<T, Error>;

/// What was being done to a file when the system refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Reserving blocks.
    Allocate,
    /// Making a file or a directory.
    Create,
    /// Reading a directory.
    List,
    /// Asking for a size.
    Measure,
    /// Opening a file or a directory.
    Open,
    /// Showing a file's batches.
    Print,
    /// Reading bytes.
    Read,
    /// Unlinking.
    Remove,
    /// Giving a file another name.
    Rename,
    /// Making bytes or names durable.
    Sync,
    /// Setting a file's length.
    Trim,
    /// Writing bytes.
    Write,
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Bytes that were vouched for and are no longer what was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The file that holds them.
    pub file: PathBuf,
    /// The first byte in doubt.
    pub position: u64,
    /// What is wrong, for an operator to read.
    pub cause: String,
}

/// Checkpoints keep a cause as text alone, so this ending is part of the stored format.
const BATCH_CHECKSUM_CAUSE: &str = "fails its checksum";

impl Damage {
    /// Damage to the records of one batch in a journal file, whose frame is sound.
    pub(super) fn of_batch(file: PathBuf, position: u64, (first, last): (Offset, Offset)) -> Self {
        let cause = format!("the batch of offsets {first} to {last} {BATCH_CHECKSUM_CAUSE}");
        Self { file, position, cause }
    }

    /// Whether [`Damage::of_batch`] made it, in this run or an earlier one.
    pub(super) fn is_of_batch(&self) -> bool {
        self.cause.ends_with(BATCH_CHECKSUM_CAUSE)
    }

    /// Damage to `file` from `position` on.
    pub fn new(file: PathBuf, position: u64, cause: impl fmt::Display) -> Self {
        Self { file, position, cause: cause.to_string() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} is damaged at byte {}: {}", self.file.display(), self.position, self.cause)
    }
}

/// Why a storage operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused an operation.
    #[error("could not {action} {}: {source}", path.display())]
    Io {
        /// The operation.
        action: Action,
        /// What it was done to.
        path: PathBuf,
        /// The system's answer.
        source: io::Error,
    },
    /// A file no longer holds what was written to it.
    #[error("{0}; stop the broker and run `corelog inspect` on the data directory")]
    Damaged(Box<Damage>),
    /// An earlier write or sync failed, or the store is stopping.
    #[error("the drive is offline after an I/O error; see the broker's log, and restart it")]
    Offline,
    /// The free space is down to the reserve.
    #[error("the disk is nearly full; free some space, and writes resume by themselves")]
    Full,
    /// The log has been removed, or is being removed.
    #[error("the topic has been deleted")]
    Deleted,
    /// The offset is before the start or past the end.
    #[error("the offset is outside the log")]
    OutOfRange,
    /// The request breaks a rule, and this is what its client is told.
    #[error("{}", .0.message)]
    Refused(ApiError),
}

impl Error {
    /// Whether the kernel turned the operation down for want of space or descriptors. Unlike a
    /// failure that leaves the drive in doubt, it is safe to do such an operation over. A sync is
    /// never safe to do over: the kernel may have dropped the pages that it could not write.
    pub(super) fn is_shortage(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { action, source, .. } if *action != Action::Sync
            && (matches!(source.kind(), StorageFull | QuotaExceeded)
                || system::out_of_descriptors(source)))
    }

    /// Whether the file or directory does not exist.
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
    fn doing(self, action: Action, path: impl FnOnce() -> PathBuf) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: Action, path: impl FnOnce() -> PathBuf) -> Result<T> {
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

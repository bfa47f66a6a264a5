//! The checks that come before each use of a log, and what becomes of it after an error.

use super::{Log, URGENT};
use crate::protocol::{ApiError, ErrorCode};
use crate::storage::error::{Damage, Error, Result};
use crate::storage::format::layout::Part;

impl Log {
    /// Fails if the drive is offline, or the log is deleted or fenced.
    pub fn check(&self) -> Result<()> {
        self.availability.check_exists()?;
        self.state().damage.clone().map_or(Ok(()), |damage| Err(Error::Damaged(damage)))
    }

    /// Like [`Log::check`], for long work, which gives up when the store stops.
    pub(in crate::storage) fn check_running(&self) -> Result<()> {
        if self.availability.status().is_stopping() { Err(Error::Offline) } else { self.check() }
    }

    /// Whether a client may be told what the log holds. One that has moved may be emptied under a
    /// request that began before, whose client must not take that for the partition's state.
    pub(in crate::storage) fn check_present(&self) -> Result<()> {
        self.availability.check_replica()?;
        self.check()
    }

    /// Whether the log takes appends just now.
    pub(in crate::storage) fn check_appendable(&self) -> Result<()> {
        self.check_present()?;
        self.availability.check_writable()
    }

    /// Deals with an error from writing the log's files: damage fences the log, a shortage is
    /// waited out by the caller, and anything else takes the drive offline.
    pub(in crate::storage) fn on_write_error(&self, error: &Error) {
        match error {
            Error::Damaged(damage) if self.state().damage.is_none() => self.fence(damage.clone()),
            Error::Io { .. } if !error.is_shortage() => self.availability.status().fail(error),
            _ => {}
        }
    }

    /// Takes the log out of service until it is repaired. Nothing of it is cut or freed.
    fn fence(&self, damage: Box<Damage>) {
        let (start, end) = (self.state().start, self.state().end);
        tracing::error!(partition = %self, %start, %end, "fenced: {}", Error::Damaged(damage.clone()));
        self.availability.status().stats().damage_found += 1;
        self.update(|state| state.damage = Some(damage));
        self.watchers.signal(URGENT);
    }

    /// Deals with an error from reading, and gives the one for the client. Damage to a segment
    /// fences the rest of that segment alone.
    pub(in crate::storage) fn on_read_error(&self, error: Error) -> Error {
        let Error::Damaged(damage) = &error else {
            if matches!(error, Error::Io { .. }) {
                tracing::warn!(partition = %self, "{error}");
            }
            return error;
        };
        let name = damage.file.file_name().and_then(|name| name.to_str());
        let Some((base, _)) = name.and_then(Part::parse) else {
            self.on_write_error(&error);
            return error;
        };
        let position = damage.position.min(u32::MAX.into()) as u32;
        self.update(|state| {
            let index = state.segment_of(base);
            let end = state.segment_end(index);
            if let Some(segment) = state.segments.get_mut(index)
                && segment.base == base
                && segment.damaged_from.is_none_or(|known| position < known)
            {
                segment.damaged_from = Some(position);
                self.availability.status().stats().damage_found += 1;
                tracing::error!(partition = %self, %base, %end, "the rest of a segment is fenced: {error}");
            }
        });
        self.watchers.signal(URGENT);
        Error::Refused(ApiError::new(ErrorCode::CORRUPT_MESSAGE, error.to_string()))
    }
}

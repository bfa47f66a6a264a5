//! Reads a whole log for a state machine that is built from its records.

use std::rc::Rc;

use crate::io::Mode;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{Batch, Records};
use crate::storage::decompressor::Decompressor;
use crate::storage::dir::LogDir;
use crate::storage::error::{Error, Result, unreadable};
use crate::storage::local::LocalLog;

/// Goes through every keyed record of a log's segments.
pub struct RecordScanner {
    dir: Rc<LogDir>,
    decompressor: Rc<Decompressor>,
}

impl RecordScanner {
    /// For the logs of one store.
    pub fn new(dir: &Rc<LogDir>, decompressor: &Rc<Decompressor>) -> Self {
        Self { dir: dir.clone(), decompressor: decompressor.clone() }
    }

    /// Gives `apply` the batch, key and value of each, in order. The log must have been flushed to
    /// its end. It takes the log's lock.
    pub async fn scan(
        &self,
        log: &Rc<LocalLog>,
        mut apply: impl FnMut(&Batch, &[u8], Option<&[u8]>) -> std::result::Result<(), String>,
    ) -> Result<()> {
        // With the lock, no tombstone can be compacted away between its key's value and itself.
        let _lock = log.lock().await;
        log.check()?;
        let (segments, start) = (log.state().segments.clone(), log.state().start);
        let mut pacer = self.dir.pacer();
        for segment in segments {
            let mut cursor = log
                .files()
                .cursor(segment, Mode::Buffered)
                .await
                .map_err(|error| log.on_read_error(error))?;
            while let Some(batch) =
                cursor.verified_batch(log).await.map_err(|error| log.on_read_error(error))?
            {
                let plain = self.decompressor.decompress(&batch).await?;
                for record in Records::new(&batch.header, &plain) {
                    let record = record.map_err(|error| unreadable(&batch, error))?;
                    let Some(key) = record.key.filter(|_| record.offset >= start) else { continue };
                    apply(&batch, key, record.value).map_err(|cause| {
                        let message =
                            format!("the record at offset {} is malformed: {cause}", record.offset);
                        Error::Refused(ApiError::new(ErrorCode::CORRUPT_MESSAGE, message))
                    })?;
                }
                pacer.breathe().await;
            }
        }
        Ok(())
    }
}

//! Reads a whole log for a state machine that is built from its records.

use std::rc::Rc;

use super::Store;
use super::error::{Error, Result, unreadable};
use super::log::Log;
use crate::io::Pacer;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{Batch, Records};

impl Store {
    /// Gives `apply` the batch, key and value of every record appended so far, in order. Compaction may
    /// run beside it, and nothing else may append.
    pub async fn replay_records(
        &self,
        log: &Rc<Log>,
        mut apply: impl FnMut(&Batch, &[u8], Option<&[u8]>) -> std::result::Result<(), String>,
    ) -> Result<()> {
        self.write_through(log).await?;
        // With the lock, no tombstone can be compacted away between its key's value and itself.
        let _lock = log.lock().await;
        self.check(log)?;
        let (segments, start) = (log.state().segments.clone(), log.state().start);
        let mut pacer = Pacer::new(&*self.runtime);
        for segment in segments {
            let mut walk =
                self.walk(log, segment).await.map_err(|error| self.report(log, error))?;
            while let Some(batch) =
                walk.verified_batch(log).await.map_err(|error| self.report(log, error))?
            {
                let plain =
                    self.expander.decompress(&batch, self.limits.decompressed_bytes.get()).await?;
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

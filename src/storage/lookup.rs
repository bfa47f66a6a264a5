//! Finds a record by its time.

use std::rc::Rc;

use bytes::Bytes;

use super::Store;
use super::error::Result;
use super::log::Log;
use super::segment::Walk;
use crate::io::Pacer;
use crate::record::{Batch, LeaderEpoch, Offset, Records};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub epoch: LeaderEpoch,
}

impl Store {
    /// The first record below the high watermark whose time is `timestamp` or later.
    pub async fn find_time(&self, log: &Rc<Log>, timestamp: i64) -> Result<Option<Found>> {
        let start = log.state().start;
        self.find_time_from(log, start, timestamp).await
    }

    async fn find_time_from(
        &self,
        log: &Rc<Log>,
        start: Offset,
        timestamp: i64,
    ) -> Result<Option<Found>> {
        let end = log.high_watermark();
        let reaches = |index: usize| log.state().segments[index].peak.timestamp >= timestamp;
        if (0..log.state().segments.len()).any(reaches) {
            self.write_through(log).await?;
        }
        let search = || async {
            let mut segments = log.state().segments.clone();
            segments.retain(|segment| segment.peak.timestamp >= timestamp && segment.written > 0);
            for segment in segments {
                let mut walk = self.walk_near(log, segment, segment.base, Some(timestamp)).await?;
                if let Some(found) = self.first_reaching(log, &mut walk, start, timestamp).await? {
                    return Ok(Some(Some(found).filter(|found| found.offset < end)));
                }
            }
            Ok(Some(None))
        };
        self.undisturbed(log, search).await
    }

    /// The first record with the largest timestamp. As in Kafka, it may be before the log's start,
    /// in a segment that has not gone yet.
    pub async fn find_latest_time(&self, log: &Rc<Log>) -> Result<Option<Found>> {
        let peak = log.state().segments.iter().map(|segment| segment.peak.timestamp).max();
        match peak.filter(|peak| *peak >= 0) {
            Some(peak) => self.find_time_from(log, Offset(0), peak).await,
            None => Ok(None),
        }
    }

    async fn first_reaching(
        &self,
        log: &Log,
        walk: &mut Walk,
        start: Offset,
        timestamp: i64,
    ) -> Result<Option<Found>> {
        let mut pacer = Pacer::new(&*self.runtime);
        // Whole batches, because only a batch's checksum vouches for its timestamp.
        while let Some(batch) = walk.verified_batch(log).await? {
            pacer.breathe().await;
            if batch.header.max_timestamp < timestamp || batch.header.last_offset() < start {
                continue;
            }
            let search = move |batch: &Batch, plain: Bytes| {
                let mut records = Records::new(&batch.header, &plain).map_while(|it| it.ok());
                let found = records.find(|it| it.timestamp >= timestamp && it.offset >= start)?;
                let epoch = batch.header.leader_epoch;
                Some(Found { offset: found.offset, timestamp: found.timestamp, epoch })
            };
            let limit = self.limits.decompressed_bytes.get();
            if let Some(found) = self.expander.examine(&batch, limit, search).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

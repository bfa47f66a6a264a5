//! Finds a record by its time.

use std::rc::Rc;

use bytes::Bytes;

use super::seek::{Target, cursor_near, undisturbed};
use crate::record::{Batch, LeaderEpoch, Offset, Records};
use crate::storage::decompressor::Decompressor;
use crate::storage::dir::LogDir;
use crate::storage::error::Result;
use crate::storage::local::LocalLog;
use crate::storage::log::Log;
use crate::storage::segment::SegmentCursor;

/// The record that a lookup has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// Its offset.
    pub offset: Offset,
    /// Its own time, which may be later than the one asked for.
    pub timestamp: i64,
    /// The leader epoch of its batch.
    pub epoch: LeaderEpoch,
}

impl Found {
    /// The first of a batch's records, given decompressed, that reaches both `start` and `timestamp`.
    pub fn within(batch: &Batch, plain: &Bytes, start: Offset, timestamp: i64) -> Option<Self> {
        let mut records = Records::new(&batch.header, plain).map_while(|it| it.ok());
        let found = records.find(|it| it.timestamp >= timestamp && it.offset >= start)?;
        Some(Self {
            offset: found.offset,
            timestamp: found.timestamp,
            epoch: batch.header.leader_epoch,
        })
    }
}

/// Asks for the first record of `start..end` whose time is `timestamp` or later.
#[derive(Clone, Copy)]
pub struct TimeQuery {
    start: Offset,
    end: Offset,
    timestamp: i64,
}

impl TimeQuery {
    /// Among the records that consumers can read now.
    pub fn at(log: &Log, timestamp: i64) -> Self {
        Self { start: log.state().start, end: log.high_watermark(), timestamp }
    }

    /// For the largest timestamp, if any record has one. As in Kafka, it may be before the log's
    /// start, in a segment that has not gone yet.
    pub fn latest(log: &Log) -> Option<Self> {
        let peak = log.state().segments.iter().map(|segment| segment.peak.timestamp).max();
        let timestamp = peak.filter(|peak| *peak >= 0)?;
        Some(Self { start: Offset(0), end: log.high_watermark(), timestamp })
    }

    /// Whether any segment reaches the time.
    pub fn may_match(&self, log: &Log) -> bool {
        log.state().segments.iter().any(|segment| segment.peak.timestamp >= self.timestamp)
    }
}

/// Answers a [`TimeQuery`] from a log's segments.
pub struct TimeLookup {
    dir: Rc<LogDir>,
    decompressor: Rc<Decompressor>,
}

impl TimeLookup {
    /// For the logs of one store.
    pub fn new(dir: &Rc<LogDir>, decompressor: &Rc<Decompressor>) -> Self {
        Self { dir: dir.clone(), decompressor: decompressor.clone() }
    }

    /// It sees only batches that have been flushed. Any other call may run beside it.
    pub async fn find(&self, log: &Rc<LocalLog>, query: TimeQuery) -> Result<Option<Found>> {
        let TimeQuery { start, end, timestamp } = query;
        let search = || async {
            let mut segments = log.state().segments.clone();
            segments.retain(|segment| segment.peak.timestamp >= timestamp && segment.written > 0);
            for segment in segments {
                let mut cursor =
                    cursor_near(&self.dir, log, segment, Target::Timestamp(timestamp)).await?;
                if let Some(found) = self.first_reaching(log, &mut cursor, start, timestamp).await?
                {
                    return Ok(Some(Some(found).filter(|found| found.offset < end)));
                }
            }
            Ok(Some(None))
        };
        undisturbed(log, search).await
    }

    async fn first_reaching(
        &self,
        log: &LocalLog,
        cursor: &mut SegmentCursor,
        start: Offset,
        timestamp: i64,
    ) -> Result<Option<Found>> {
        let mut pacer = self.dir.pacer();
        // Whole batches, because only a batch's checksum vouches for its timestamp.
        while let Some(batch) = cursor.verified_batch(log).await? {
            pacer.breathe().await;
            if batch.header.max_timestamp < timestamp || batch.header.last_offset() < start {
                continue;
            }
            let search =
                move |batch: &Batch, plain: Bytes| Found::within(batch, &plain, start, timestamp);
            if let Some(found) = self.decompressor.examine(&batch, search).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

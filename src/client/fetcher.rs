//! Fetches the batches of one topic's partitions from their leaders, and hides what is not data.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::{ClientError, Cluster, Isolation, Offsets, Result, check};
use crate::io::Chunk;
use crate::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use crate::protocol::{ErrorCode, Str};
use crate::record::{Batch, BatchHeader, Batches, Record, Records, decompress};

/// How long a round over all the leaders waits for data.
const ROUND_WAIT: Duration = Duration::from_millis(250);
const FETCH_BYTES_MAX: i32 = 16 << 20;
const PARTITION_BYTES_MAX: i32 = 1 << 20;
const PLAIN_BATCH_BYTES_MAX: usize = 512 << 20;

/// One batch of one partition.
pub struct Fetched {
    pub partition: i32,
    /// A batch may begin before the offset that was asked for.
    first_wanted: i64,
    header: BatchHeader,
    /// `None` for a transaction's marker or its aborted records.
    plain: Option<Bytes>,
}

impl Fetched {
    pub fn records(&self) -> impl Iterator<Item = Result<Record<'_>>> {
        let (partition, offset) = (self.partition, self.first_wanted);
        let records = self.plain.iter().flat_map(|plain| Records::new(&self.header, plain));
        records
            .filter(move |record| !record.as_ref().is_ok_and(|record| record.offset.0 < offset))
            .map(move |record| {
                record.map_err(|cause| ClientError::Batch { partition, offset, cause })
            })
    }

    pub fn next_offset(&self) -> i64 {
        self.header.next_offset().0
    }
}

struct Queued {
    partition: i32,
    first_wanted: i64,
    batch: Batch,
    is_hidden: bool,
}

/// A consumer's position in each partition, and the batches that it has yet to hand out.
pub(super) struct Fetcher {
    pub topic: Str,
    pub isolation: Isolation,
    /// Where each partition's next fetch starts.
    pub positions: Offsets,
    /// Partitions whose position their leader does not hold.
    pub out_of_range: Vec<i32>,
    queue: VecDeque<Queued>,
    rounds: usize,
    is_idle: bool,
}

impl Fetcher {
    pub fn new(topic: Str, isolation: Isolation, positions: Offsets) -> Self {
        let (out_of_range, queue) = Default::default();
        Self { topic, isolation, positions, out_of_range, queue, rounds: 0, is_idle: false }
    }

    /// The next batch that has been fetched. Only now is it decompressed, to bound memory.
    pub fn pop(&mut self) -> Result<Option<Fetched>> {
        let Some(Queued { partition, first_wanted, batch, is_hidden }) = self.queue.pop_front()
        else {
            return Ok(None);
        };
        let plain = (!is_hidden).then(|| decompress(&batch, PLAIN_BATCH_BYTES_MAX)).transpose();
        let plain =
            plain.map_err(|cause| ClientError::Batch { partition, offset: first_wanted, cause })?;
        Ok(Some(Fetched { partition, first_wanted, header: batch.header, plain }))
    }

    /// Asks each leader once, waiting briefly if the last round found nothing.
    pub fn fetch(&mut self, cluster: &mut Cluster) -> Result<()> {
        if self.positions.is_empty() {
            return cluster.pause(ROUND_WAIT);
        }
        cluster.retry(|cluster| match self.round(cluster) {
            // What arrived is handed over first; a lasting fault shows again in the next round.
            Err(_) if !self.queue.is_empty() => Ok(()),
            outcome => outcome,
        })?;
        self.is_idle = self.queue.is_empty();
        Ok(())
    }

    fn round(&mut self, cluster: &mut Cluster) -> Result<()> {
        self.out_of_range.clear();
        // A reply fills up in request order, so each partition gets a turn at the front.
        let mut order: Vec<i32> = self.positions.keys().copied().collect();
        order.rotate_left(self.rounds % self.positions.len());
        self.rounds += 1;
        let leaders = cluster.cached_topic(&self.topic)?.by_leader(order)?;
        let wait = if self.is_idle { ROUND_WAIT / leaders.len() as u32 } else { Duration::ZERO };
        for (leader, led) in leaders {
            let reply = cluster.call_parked(leader, &self.request(&led, wait), wait)?;
            check(reply.error_code, None)?;
            for data in reply.responses.into_iter().flat_map(|topic| topic.partitions) {
                self.accept(data)?;
            }
        }
        Ok(())
    }

    fn request(&self, partitions: &[i32], wait: Duration) -> FetchRequest {
        let partitions = partitions.iter().map(|&partition| FetchPartition {
            partition,
            fetch_offset: self.positions[&partition],
            partition_max_bytes: PARTITION_BYTES_MAX,
            ..Default::default()
        });
        let (topic, partitions) = (self.topic.clone(), partitions.collect());
        FetchRequest {
            max_wait_ms: wait.as_millis() as i32,
            min_bytes: 1,
            max_bytes: FETCH_BYTES_MAX,
            isolation_level: self.isolation as i8,
            topics: vec![FetchTopic { topic, partitions, ..Default::default() }],
            ..Default::default()
        }
    }

    pub fn accept(&mut self, data: PartitionData) -> Result<()> {
        let partition = data.partition_index;
        let Some(position) = self.positions.get_mut(&partition) else { return Ok(()) };
        if data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE {
            self.out_of_range.push(partition);
            return Ok(());
        }
        check(data.error_code, None)?;
        let Some(Chunk::Memory(bytes)) = data.records.0.into_iter().next() else { return Ok(()) };
        let mut upcoming = data.aborted_transactions.unwrap_or_default();
        upcoming.sort_by_key(|aborted| std::cmp::Reverse(aborted.first_offset));
        let mut aborting = HashSet::new();
        for batch in Batches::new(bytes) {
            let first_wanted = *position;
            let batch = batch.map_err(|cause| ClientError::Batch {
                partition,
                offset: first_wanted,
                cause,
            })?;
            let header = batch.header;
            while let Some(begun) = upcoming.pop_if(|it| it.first_offset <= header.last_offset().0)
            {
                aborting.insert(begun.producer_id);
            }
            if header.is_control() {
                // A producer has one transaction at a time, so its next marker ends the aborted one.
                aborting.remove(&header.producer_id);
            }
            let is_aborted = header.is_transactional() && aborting.contains(&header.producer_id);
            if header.next_offset().0 > first_wanted {
                *position = header.next_offset().0;
                let is_hidden = header.is_control() || is_aborted;
                self.queue.push_back(Queued { partition, first_wanted, batch, is_hidden });
            }
        }
        Ok(())
    }
}

//! What the front of each value says about its record, and the bytes behind it.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, ensure};
use bytes::Buf;

use crate::bench::Workload;

pub const STAMP_BYTES: usize = 20;
/// Small enough to stay in a core's cache.
const POOL_BYTES_MIN: usize = 128 << 10;

/// The front of a value: who sent the record, in what order, and when it was due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Tells this run's records from others in the topic.
    pub run: u32,
    pub producer: u32,
    /// Counts the producer's records in one partition, and wraps.
    pub sequence: u32,
    pub scheduled_ns: u64,
}

impl Stamp {
    /// A value that is too short gets as much as fits.
    #[inline]
    pub fn write(self, value: &mut [u8]) {
        let mut bytes = [0; STAMP_BYTES];
        bytes[..4].copy_from_slice(&self.run.to_be_bytes());
        bytes[4..8].copy_from_slice(&self.producer.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.sequence.to_be_bytes());
        bytes[12..].copy_from_slice(&self.scheduled_ns.to_be_bytes());
        match value.first_chunk_mut() {
            Some(front) => *front = bytes,
            None => value.copy_from_slice(&bytes[..value.len()]),
        }
    }

    #[inline]
    pub fn read(value: &[u8]) -> Option<Self> {
        let mut bytes = value.get(..STAMP_BYTES)?;
        let (run, producer, sequence) = (bytes.get_u32(), bytes.get_u32(), bytes.get_u32());
        Some(Self { run, producer, sequence, scheduled_ns: bytes.get_u64() })
    }
}

/// Values made ahead of time. Generated ones never repeat within a batch, which would compress.
pub struct Payloads {
    pool: Vec<u8>,
    record_bytes: usize,
    position: usize,
}

impl Payloads {
    pub fn new(workload: &Workload, random: &mut fastrand::Rng) -> anyhow::Result<Self> {
        let record_bytes = workload.record_bytes;
        let mut pool = Vec::new();
        if let Some(path) = &workload.payload_file {
            File::open(path)
                .and_then(|file| file.take(record_bytes as u64 + 1).read_to_end(&mut pool))
                .with_context(|| {
                    format!(
                        "cannot read the payload file {} (--compressibility 0 does without it)",
                        path.display()
                    )
                })?;
            ensure!(
                pool.len() == record_bytes,
                "the payload file {} must be as long as a record, {record_bytes} bytes",
                path.display()
            );
        } else {
            let count = workload.records_per_batch().max(POOL_BYTES_MIN / record_bytes);
            let zeros = (record_bytes as f64 * workload.compressibility).round() as usize;
            pool.resize(count * record_bytes, 0);
            for value in pool.chunks_mut(record_bytes) {
                random.fill(&mut value[..record_bytes - zeros]);
            }
        }
        Ok(Self { pool, record_bytes, position: 0 })
    }

    #[inline]
    pub fn append(&mut self, stamp: Stamp, output: &mut Vec<u8>) {
        if self.position == self.pool.len() {
            self.position = 0;
        }
        let start = output.len();
        output.extend_from_slice(&self.pool[self.position..][..self.record_bytes]);
        self.position += self.record_bytes;
        stamp.write(&mut output[start..]);
    }
}

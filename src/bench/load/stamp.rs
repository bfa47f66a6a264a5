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

/// The bytes of the workload's payload file, if it has one.
pub fn read_payload(workload: &Workload) -> anyhow::Result<Option<Vec<u8>>> {
    let Some(path) = &workload.payload_file else { return Ok(None) };
    let (record_bytes, mut payload, name) = (workload.record_bytes, Vec::new(), path.display());
    File::open(path)
        .and_then(|file| file.take(record_bytes as u64 + 1).read_to_end(&mut payload))
        .with_context(|| {
            format!("cannot read the payload file {name} (--compressibility 0 does without it)")
        })?;
    ensure!(
        payload.len() == record_bytes,
        "the payload file {name} must be as long as a record, {record_bytes} bytes"
    );
    Ok(Some(payload))
}

/// Bytes for values, made ahead of time. Random ones never repeat within a batch, which would
/// compress.
pub struct Payloads {
    pool: Vec<u8>,
    /// The share of each value that is zeros instead.
    zeros: f64,
    position: usize,
}

impl Payloads {
    pub fn new(workload: &Workload, given: Option<&[u8]>, random: &mut fastrand::Rng) -> Self {
        let largest = workload.largest_record_bytes();
        if let Some(given) = given.filter(|given| given.len() == largest) {
            return Self { pool: given.to_vec(), zeros: 0.0, position: 0 };
        }
        let mut pool =
            vec![0; largest * workload.records_per_batch().max(POOL_BYTES_MIN / largest)];
        random.fill(&mut pool);
        Self { pool, zeros: workload.compressibility, position: 0 }
    }

    #[inline]
    pub fn append(&mut self, stamp: Stamp, bytes: usize, output: &mut Vec<u8>) {
        let taken = bytes - (bytes as f64 * self.zeros + 0.5) as usize;
        if self.position + taken > self.pool.len() {
            self.position = 0;
        }
        let start = output.len();
        output.extend_from_slice(&self.pool[self.position..][..taken]);
        output.resize(start + bytes, 0);
        self.position += taken;
        stamp.write(&mut output[start..]);
    }
}

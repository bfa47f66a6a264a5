//! Measures the most that a drive takes, with plain O_DIRECT writes to a file that has no name.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::io::buffer;
use crate::io::probe::Unnamed;

const LARGE_BYTES: u64 = 1 << 20;
const WRITES_IN_FLIGHT: u64 = 4;
const SECTOR_BYTES: usize = 512;

/// How long each measurement of a drive may take, and how much it may write.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// For each of the three measurements.
    pub duration: Duration,
    /// The file never takes more than this, nor more than a quarter of the free space.
    pub max_bytes: u64,
}

/// A megabyte is 1,000,000 bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ceilings {
    /// Writes of 1 MiB, four at a time, and one sync at the end.
    pub sequential_mb_per_s: f64,
    /// Writes of 1 MiB, each followed by a sync.
    pub synced_mb_per_s: f64,
    /// Writes of one block, each followed by a sync.
    pub syncs_per_s: f64,
    pub sync_latency_us: SyncLatency,
    pub file_bytes: u64,
}

/// How long a drive takes over a small synced write, in microseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncLatency {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

/// It takes three times `bounds.duration`, and leaves nothing in `directory`.
pub fn measure_ceilings(directory: &Path, bounds: Bounds) -> io::Result<Ceilings> {
    let scratch = Unnamed::create(directory)?;
    let pieces = bounds.max_bytes.min(scratch.space()?.available / 4) / LARGE_BYTES;
    if pieces < WRITES_IN_FLIGHT {
        return Err(io::Error::other("it needs 4 MiB for its file, and 16 MiB free"));
    }
    scratch.allocate(pieces * LARGE_BYTES)?;
    let (count, seconds) = sequential(&scratch, pieces, bounds.duration)?;
    // Over written blocks, as in a journal that has wrapped.
    let span_bytes = count.min(pieces) * LARGE_BYTES;
    let (large, _) = synced(&scratch, LARGE_BYTES as usize, span_bytes, bounds.duration)?;
    let (small, micros) = synced(&scratch, scratch.block_size, span_bytes, bounds.duration)?;
    let (p50, p99) = (micros.value_at_quantile(0.5), micros.value_at_quantile(0.99));
    Ok(Ceilings {
        sequential_mb_per_s: (count * LARGE_BYTES) as f64 / seconds / 1e6,
        synced_mb_per_s: large * LARGE_BYTES as f64 / 1e6,
        syncs_per_s: small,
        sync_latency_us: SyncLatency { p50, p99, max: micros.max() },
        file_bytes: pieces * LARGE_BYTES,
    })
}

/// Random, and different in each sector of each write, so that no layer can compress or share it.
struct Payload(BytesMut);

impl Payload {
    fn new(len: usize) -> Self {
        let mut bytes = buffer::aligned(len);
        bytes.resize(len, 0);
        fastrand::fill(&mut bytes);
        Self(bytes)
    }

    fn write(&mut self, scratch: &Unnamed, position: u64) -> io::Result<()> {
        let stamp = fastrand::u64(..).to_le_bytes();
        for sector in self.0.chunks_mut(SECTOR_BYTES) {
            *sector.first_chunk_mut().expect("a sector is longer than a stamp") = stamp;
        }
        scratch.file.write_all_at(&self.0, position)
    }
}

/// How many large writes were made, and in how many seconds.
fn sequential(scratch: &Unnamed, pieces: u64, duration: Duration) -> io::Result<(u64, f64)> {
    let payloads: Vec<_> =
        (0..WRITES_IN_FLIGHT).map(|_| Payload::new(LARGE_BYTES as usize)).collect();
    let (next, started) = (AtomicU64::new(0), Instant::now());
    let write = |mut payload: Payload| -> io::Result<()> {
        loop {
            payload.write(scratch, next.fetch_add(1, Ordering::Relaxed) % pieces * LARGE_BYTES)?;
            if started.elapsed() >= duration {
                return Ok(());
            }
        }
    };
    std::thread::scope(|scope| {
        let writers: Vec<_> =
            payloads.into_iter().map(|payload| scope.spawn(move || write(payload))).collect();
        writers.into_iter().try_for_each(|writer| writer.join().expect("a writer cannot panic"))
    })?;
    scratch.file.sync_data()?;
    Ok((next.into_inner(), started.elapsed().as_secs_f64()))
}

/// The rounds of a write and a sync in each second, and how many microseconds each took.
fn synced(
    scratch: &Unnamed,
    len: usize,
    span_bytes: u64,
    duration: Duration,
) -> io::Result<(f64, Histogram<u64>)> {
    let mut micros = Histogram::new_with_max(1 << 32, 3).expect("the bounds are valid");
    let (mut payload, started) = (Payload::new(len), Instant::now());
    while micros.is_empty() || started.elapsed() < duration {
        let round = Instant::now();
        payload.write(scratch, micros.len() * len as u64 % span_bytes)?;
        scratch.file.sync_data()?;
        micros.saturating_record(round.elapsed().as_micros() as u64);
    }
    Ok((micros.len() as f64 / started.elapsed().as_secs_f64(), micros))
}

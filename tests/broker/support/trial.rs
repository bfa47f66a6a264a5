//! A load that is cut off and then checked.
//!
//! Each partition has one writer, which notes every record before sending it and so knows the
//! offset that it must get. After a restart a partition must hold a prefix of those notes, one that
//! covers all that was acknowledged or that a consumer was shown.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::records::Record;

use super::batch::{self, Batch};
use super::{Broker, Client, Launch, Topic, Totals, seeded_random, wait_for};

const WRITERS: usize = 4;
const REQUESTS_IN_FLIGHT: usize = 4;

/// Settings and a load under which a few dozen requests reach the engine's rarer paths.
#[derive(Clone, Copy, Debug)]
pub enum Pressure {
    /// Few partitions and small files: segments roll, the journal wraps, checkpoints are frequent.
    SmallFiles,
    /// So many partitions that the journal outgrows memory, and batches are read back from it.
    SmallMemory,
}

impl Pressure {
    fn partitions(self) -> usize {
        match self {
            Self::SmallFiles => 40,
            Self::SmallMemory => 800,
        }
    }

    /// How many requests from each writer are enough to reach those paths.
    fn requests(self) -> usize {
        match self {
            Self::SmallFiles => 30,
            Self::SmallMemory => 10,
        }
    }

    pub fn apply(self, launch: &Launch) -> Launch {
        let launch =
            launch.clone().set("journal.direct.bytes", "64KiB").set("tail.cache.bytes", "512KiB");
        match self {
            Self::SmallFiles => launch
                .set("journal.max.bytes", "4MiB")
                .set("checkpoint.interval.ms", "300")
                .set("segment.bytes", "256KiB"),
            Self::SmallMemory => launch.set("journal.max.bytes", "256MiB").set("memory", "32MiB"),
        }
    }
}

/// Enough to tell a record from any other that was ever sent for its offset.
#[derive(Clone, Copy)]
struct Note {
    tag: u64,
    bytes: usize,
}

impl Note {
    fn value(self) -> Bytes {
        self.tag.to_be_bytes().repeat(self.bytes / 8).into()
    }
}

fn key(partition: i32, offset: i64) -> Option<Bytes> {
    Some(format!("{partition} {offset}").into())
}

struct Partition {
    index: i32,
    sent: Vec<Note>,
    /// How many records the broker has promised to keep.
    promised: usize,
}

impl Partition {
    /// Notes a new batch, and returns its offsets and its bytes.
    fn next_batch(&mut self, random: &mut Rng) -> (std::ops::Range<usize>, Bytes) {
        // The first partitions switch between the direct route and the journal.
        let is_large = (self.index as usize) < WRITERS && random.u8(..4) > 0;
        let (counts, sizes) = if is_large { (4..7, 17_000..25_000) } else { (1..3, 8..4000) };
        let start = self.sent.len();
        for _ in 0..random.usize(counts) {
            self.sent.push(Note { tag: random.u64(1..), bytes: random.usize(sizes.clone()) });
        }
        let mut batch = Batch::of(self.sent[start..].iter().map(|note| note.value()));
        for record in &mut batch.records {
            record.key = key(self.index, start as i64 + record.offset);
        }
        (start..self.sent.len(), batch.encode())
    }

    /// Compares what a restarted broker holds with the notes, and forgets what it did not keep.
    fn verify(&mut self, stored: &[Record]) {
        let (index, allowed) = (self.index, self.promised..=self.sent.len());
        assert!(
            allowed.contains(&stored.len()),
            "partition {index} has {} records, not {allowed:?}",
            stored.len()
        );
        for (record, note) in stored.iter().zip(&self.sent) {
            assert_eq!(record.key, key(index, record.offset));
            assert!(record.value == Some(note.value()), "partition {index} at {}", record.offset);
        }
        self.sent.truncate(stored.len());
        self.promised = stored.len();
    }
}

/// A broker that is stopping turns requests away for a moment before it hangs up.
fn unless_stopping(error_code: i16) -> io::Result<()> {
    match ResponseError::try_from_code(error_code) {
        Some(error @ ResponseError::NotLeaderOrFollower) => Err(io::Error::other(error)),
        _ => Ok(()),
    }
}

/// Writes until the connection breaks.
fn write(
    mut client: Client,
    topic: &Topic,
    mut partitions: Vec<&mut Partition>,
    mut random: Rng,
    acknowledged: &AtomicUsize,
) -> io::Result<()> {
    let mut in_flight = VecDeque::new();
    loop {
        let (offsets, batches): (Vec<_>, Vec<_>) =
            partitions.iter_mut().map(|partition| partition.next_batch(&mut random)).unzip();
        let request = topic.produce(partitions.iter().map(|each| each.index).zip(batches));
        let acks = if random.bool() { 1 } else { -1 };
        in_flight.push_back((client.send(&request.with_acks(acks))?, offsets));
        if in_flight.len() < REQUESTS_IN_FLIGHT {
            continue;
        }
        let (pending, offsets) = in_flight.pop_front().unwrap();
        let responses = client.receive(pending)?.responses.remove(0).partition_responses;
        assert_eq!(responses.len(), partitions.len());
        for ((partition, offsets), response) in partitions.iter_mut().zip(offsets).zip(responses) {
            unless_stopping(response.error_code)?;
            let answer = (response.index, response.error_code, response.base_offset);
            assert_eq!(answer, (partition.index, 0, offsets.start as i64));
            partition.promised = offsets.end;
        }
        acknowledged.fetch_add(1, Relaxed);
    }
}

/// Reads at, behind and far behind the ends until the connection breaks, noting how far it saw.
fn read(mut client: Client, topic: &Topic, ends: &mut [usize], mut random: Rng) -> io::Result<()> {
    loop {
        let partition = random.usize(..ends.len());
        let lag = random.choice([0, 1, 10, 50, ends[partition]]).unwrap();
        let offset = ends[partition].saturating_sub(lag) as i64;
        let mut request = topic.fetch([(partition as i32, offset)]);
        request.topics[0].partitions[0].partition_max_bytes = 32 << 10;
        let pending = client.send(&request)?;
        let fetched = client.receive(pending)?.responses[0].partitions.remove(0);
        unless_stopping(fetched.error_code)?;
        assert_eq!(fetched.error_code, 0, "partition {partition} at {offset}");
        for record in batch::records(&fetched.records) {
            assert_eq!(record.key, key(partition as i32, record.offset));
        }
        assert!(fetched.high_watermark as usize >= ends[partition], "the high watermark fell");
        ends[partition] = fetched.high_watermark as usize;
    }
}

pub struct Trial {
    pub launch: Launch,
    topic: Topic,
    partitions: Vec<Partition>,
    pub random: Rng,
}

impl Trial {
    pub fn new(launch: Launch) -> Self {
        let count = Pressure::SmallMemory.partitions() as i32;
        let broker = launch.start();
        let topic = broker.client().create_topic("crash", count, &[]);
        broker.kill();
        let partition = |index| Partition { index, sent: Vec::new(), promised: 0 };
        Self {
            launch,
            topic,
            partitions: (0..count).map(partition).collect(),
            random: seeded_random(),
        }
    }

    pub fn restart(&mut self, cores: usize, pressure: Pressure) -> Broker {
        println!("restarting on {cores} cores with {pressure:?}");
        let broker = pressure.apply(&self.launch).cores(cores).start();
        let stored = broker.client().read_partitions(&self.topic, 0..self.partitions.len() as i32);
        for (partition, records) in self.partitions.iter_mut().zip(stored) {
            partition.verify(&records);
        }
        broker
    }

    /// Restarts the broker, loads it until each writer has had `requests` acknowledged, and ends
    /// it while they go on.
    pub fn round<T>(
        &mut self,
        cores: usize,
        pressure: Pressure,
        requests: usize,
        end: impl FnOnce(Broker) -> T,
    ) -> T {
        let broker = self.restart(cores, pressure);
        let Self { topic, partitions, random, .. } = self;
        let partitions = &mut partitions[..pressure.partitions()];
        let mut seen: Vec<_> = partitions.iter().map(|partition| partition.promised).collect();
        let mut shares = [(); WRITERS].map(|()| Vec::new());
        for (index, partition) in partitions.iter_mut().enumerate() {
            shares[index % WRITERS].push(partition);
        }
        let acknowledged = [(); WRITERS].map(|()| AtomicUsize::new(0));
        let outcome = thread::scope(|scope| {
            // Owned here, so that a panic kills it and the threads can be joined.
            let (broker, topic, seen) = (broker, &*topic, &mut seen);
            let (client, forked) = (broker.client(), random.fork());
            let mut threads = vec![scope.spawn(move || read(client, topic, seen, forked))];
            for (share, count) in shares.into_iter().zip(&acknowledged) {
                let (client, forked) = (broker.client(), random.fork());
                threads.push(scope.spawn(move || write(client, topic, share, forked, count)));
            }
            wait_for("the load", || {
                assert!(!threads.iter().any(|thread| thread.is_finished()), "a client failed");
                acknowledged.iter().all(|count| count.load(Relaxed) >= requests).then_some(())
            });
            end(broker)
        });
        for (partition, seen) in partitions.iter_mut().zip(seen) {
            partition.promised = partition.promised.max(seen);
        }
        outcome
    }

    /// Kills the broker once on each core count, and now and then again while it recovers.
    pub fn kill_repeatedly(&mut self, core_counts: &[usize], pressure: Pressure) {
        for &cores in core_counts {
            if self.random.bool() {
                let recovering = pressure.apply(&self.launch).cores(cores).spawn();
                // The pause picks the moment; nothing depends on how far the broker gets.
                thread::sleep(Duration::from_millis(self.random.u64(..200)));
                recovering.kill();
            }
            let requests = self.random.usize(1..=pressure.requests());
            self.round(cores, pressure, requests, Broker::kill);
        }
    }

    /// A killed broker logs no totals, so this runs the same load and ends it with SIGTERM.
    fn assert_routes(&mut self, cores: usize, pressure: Pressure, routes: &[&str]) -> Totals {
        let totals = self.round(cores, pressure, pressure.requests(), Broker::stop);
        for route in routes {
            assert!(totals.get(route) > 0, "{pressure:?} did not cause {route}: {totals:?}");
        }
        totals
    }

    /// Each list of core counts starts with the one on which the routes are counted.
    pub fn run(mut self, with_small_files: &[usize], with_small_memory: &[usize]) {
        let routes = ["journal_batches", "direct_batches", "memory_reads", "segment_reads"];
        let totals = self.assert_routes(with_small_files[0], Pressure::SmallFiles, &routes);
        // Stopping accounts for one on each core.
        assert!(totals.get("checkpoints") > with_small_files[0] as u64, "{totals:?}");
        self.kill_repeatedly(&with_small_files[1..], Pressure::SmallFiles);

        self.assert_routes(with_small_memory[0], Pressure::SmallMemory, &["journal_reads"]);
        self.kill_repeatedly(&with_small_memory[1..], Pressure::SmallMemory);
        self.restart(with_small_files[0], Pressure::SmallFiles).stop();
    }
}

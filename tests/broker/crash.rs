//! `kill -9` under load. It keeps the page cache, so it tests recovery and not syncing: the
//! simulated disk does that.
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
use kafka_protocol::records::Record;

use crate::support::batch::{self, Batch};
use crate::support::{Broker, Client, Launch, Topic, Totals, seeded_random, wait_for};

/// The first partitions get batches large enough to be written directly, most of the time.
const HOT_PARTITIONS: usize = 2;
const PARTITIONS: usize = HOT_PARTITIONS + 40;
const REQUESTS_IN_FLIGHT: usize = 4;

const ROUTES: [&str; 6] = [
    "journal_batches",
    "direct_batches",
    "memory_reads",
    "journal_reads",
    "segment_reads",
    "checkpoints",
];

/// Limits so small that a few megabytes take every route, roll segments and wrap the journal.
fn cramped(launch: Launch) -> Launch {
    launch
        .set("journal.max.bytes", "4MiB")
        .set("journal.direct.bytes", "64KiB")
        .set("tail.cache.bytes", "64KiB")
        .set("checkpoint.interval.ms", "300")
        .set("segment.bytes", "256KiB")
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
        let is_large = (self.index as usize) < HOT_PARTITIONS && random.u8(..4) > 0;
        let (counts, sizes) = if is_large { (4..7, 17_000..25_000) } else { (1..3, 8..2000) };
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

/// Writes until the connection breaks.
fn write(
    mut client: Client,
    topic: &Topic,
    partitions: &mut [Partition],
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
        assert_eq!(fetched.error_code, 0, "partition {partition} at {offset}");
        for record in batch::records(&fetched.records) {
            assert_eq!(record.key, key(partition as i32, record.offset));
        }
        assert!(fetched.high_watermark as usize >= ends[partition], "the high watermark fell");
        ends[partition] = fetched.high_watermark as usize;
    }
}

struct Trial {
    launch: Launch,
    topic: Topic,
    partitions: Vec<Partition>,
    random: Rng,
}

impl Trial {
    fn new(launch: Launch) -> Self {
        let broker = launch.start();
        let topic = broker.client().create_topic("crash", PARTITIONS as i32, &[]);
        broker.kill();
        let partition = |index| Partition { index, sent: Vec::new(), promised: 0 };
        let partitions = (0..PARTITIONS as i32).map(partition).collect();
        Self { launch, topic, partitions, random: seeded_random() }
    }

    fn restart(&mut self, cores: usize) -> Broker {
        println!("restarting on {cores} cores");
        let broker = self.launch.clone().cores(cores).start();
        let mut client = broker.client();
        for partition in &mut self.partitions {
            partition.verify(&client.read_all(&self.topic, partition.index));
        }
        broker
    }

    /// Runs the load until each writer has had some acknowledgements, then ends the broker under it.
    fn load<T>(&mut self, broker: Broker, requests: usize, end: fn(Broker) -> T) -> T {
        let Self { topic, partitions, random, .. } = self;
        let mut seen: Vec<_> = partitions.iter().map(|partition| partition.promised).collect();
        let (hot, cold) = partitions.split_at_mut(HOT_PARTITIONS);
        let shares: Vec<_> = hot.chunks_mut(1).chain(cold.chunks_mut(20)).collect();
        let acknowledged: Vec<_> = shares.iter().map(|_| AtomicUsize::new(0)).collect();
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

    fn kill_under_load(&mut self, cores: usize) {
        let broker = self.restart(cores);
        let requests = self.random.usize(1..30);
        self.load(broker, requests, Broker::kill);
    }

    fn kill_during_recovery(&mut self, cores: usize) {
        let broker = self.launch.clone().cores(cores).spawn();
        // The pause picks the moment; nothing depends on how far the broker gets.
        thread::sleep(Duration::from_millis(self.random.u64(..150)));
        broker.kill();
    }

    /// A killed broker logs no totals, so this runs the same load and ends it with SIGTERM.
    fn stop_under_load(&mut self, cores: usize) -> Totals {
        let broker = self.restart(cores);
        self.load(broker, 30, Broker::stop)
    }

    fn run(mut self, core_counts: &[usize]) {
        for pair in core_counts.windows(2) {
            self.kill_under_load(pair[0]);
            if self.random.bool() {
                self.kill_during_recovery(pair[1]);
            }
        }
        let totals = self.stop_under_load(*core_counts.last().unwrap());
        self.restart(core_counts[0]).stop();
        for route in ROUTES {
            assert!(totals.get(route) > 0, "the load did not cause {route}: {totals:?}");
        }
    }
}

#[test]
fn acknowledged_records_survive_kills_and_changes_of_core_count() {
    Trial::new(cramped(Launch::new())).run(&[1, 2, 3, 1, 4, 2]);
}

#[test]
fn they_survive_on_32_oversubscribed_shards_without_root() {
    Trial::new(cramped(Launch::unprivileged())).run(&[32, 5, 32]);
}

#[test]
fn they_survive_on_two_drives_in_the_least_memory() {
    let launch = cramped(Launch::new()).flag("--data-dir", "second").set("memory", "32MiB");
    Trial::new(launch).run(&[2, 3, 1, 2]);
}

#[test]
fn a_retry_is_recognised_after_a_kill_or_a_stop() {
    let launch = cramped(Launch::new());
    let mut broker = launch.start();
    let topic = broker.client().create_topic("retried", 2, &[]);
    let id = broker.client().new_producer_id();
    let mut ids = vec![id];
    // Partition 0 goes through the journal and partition 1 goes direct.
    let append = |broker: &Broker, sequence: i32| {
        for (partition, bytes) in [(0, 10), (1, 100_000)] {
            let batch = Batch::of([vec![1; bytes]]).by_producer(id, 0, sequence).encode();
            assert_eq!(broker.client().append(&topic, partition, batch), i64::from(sequence));
        }
    };
    for (round, (cores, is_killed)) in (1..).zip([(1, true), (3, true), (2, false), (1, true)]) {
        let end = 3 * round;
        (end - 3..end).for_each(|sequence| append(&broker, sequence));
        match is_killed {
            true => broker.kill(),
            false => drop(broker.stop()),
        }
        broker = launch.clone().cores(cores).start();

        (0.max(end - 5)..end).for_each(|sequence| append(&broker, sequence));
        let mut client = broker.client();
        assert_eq!([0, 1].map(|index| client.end_offset(&topic, index)), [i64::from(end); 2]);
        let fresh = client.new_producer_id();
        assert!(!ids.contains(&fresh), "producer id {fresh} was given out twice");
        ids.push(fresh);
    }
}

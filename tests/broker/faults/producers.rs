//! More idempotent producers than memory holds: none is refused, and no retry is doubled.

use std::collections::VecDeque;
use std::fs;
use std::time::Instant;

use bytes::Bytes;

use crate::support::batch::Batch;
use crate::support::{Client, Launch, Topic, assert_error, wait_for};

fn batch(id: i64, sequence: i32) -> Bytes {
    Batch::of(["x"]).by_producer(id, 0, sequence).encode()
}

/// Sends each (producer, sequence) without waiting for the last, and gives their offsets.
fn send_all(client: &mut Client, topic: &Topic, all: impl Iterator<Item = (i64, i32)>) -> Vec<i64> {
    let (mut in_flight, mut offsets, mut all) = (VecDeque::new(), Vec::new(), all.fuse());
    loop {
        for (id, sequence) in all.by_ref().take(200 - in_flight.len()) {
            in_flight.push_back(client.send(&topic.produce([(0, batch(id, sequence))])).unwrap());
        }
        let Some(pending) = in_flight.pop_front() else { return offsets };
        let answer = client.receive(pending).unwrap().responses[0].partition_responses.remove(0);
        assert_eq!(answer.error_code, 0, "after {}: {answer:?}", offsets.len());
        offsets.push(answer.base_offset);
    }
}

fn come_and_go(count: i64, retried_every: usize) {
    let launch = Launch::new().set("memory", "128MiB");
    let (mut broker, began) = (launch.start(), Instant::now());
    let (topic, other) =
        (broker.client().create_topic("t", 1, &[]), broker.client().create_topic("other", 2, &[]));
    let offsets = send_all(&mut broker.client(), &topic, (0..count).map(|id| (id, 0)));
    assert!(offsets.into_iter().eq(0..count));
    (0..2).for_each(|partition| _ = broker.client().append(&other, partition, batch(count, 0)));
    let peak_bytes = broker.peak_memory_bytes();
    println!("{count} producers in {:.1?}, peak {} MiB", began.elapsed(), peak_bytes >> 20);
    assert!(peak_bytes < 128 << 20);

    let retried = || (0..count).step_by(retried_every);
    for ending in 0..3 {
        let offsets = send_all(&mut broker.client(), &topic, retried().map(|id| (id, 0)));
        assert!(offsets.into_iter().eq(retried()), "a retry was doubled");
        match ending {
            0 => broker.kill(),
            _ => drop(broker.stop()),
        }
        broker = launch.start();
    }
    assert_eq!(broker.client().end_offset(&topic, 0), count);
    for entry in fs::read_dir(launch.data_directory().join("journal")).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("checkpoint") {
            assert!(entry.metadata().unwrap().len() < 1 << 20, "{entry:?} has every producer");
        }
    }
}

#[test]
fn short_lived_producers_are_all_served_and_remembered() {
    come_and_go(30_000, 37);
}

#[test]
#[ignore = "it takes minutes"]
fn a_million_short_lived_producers_are_all_served_and_remembered() {
    come_and_go(1_000_000, 101);
}

#[test]
fn a_producer_that_comes_back_keeps_its_order_and_its_sequence() {
    let launch = Launch::new().set("max.producers.per.partition", "1");
    let broker = launch.start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[]);
    send_all(&mut client, &topic, (0..100).map(|id| (id, 0)));
    wait_for("a file of producers", || {
        let files = fs::read_dir(launch.data_directory().join("segments/t-0")).ok()?;
        files.flatten().find(|it| it.path().extension().is_some_and(|it| it == "producers"))
    });
    broker.stop();

    let broker = launch.start();
    let mut client = broker.client();
    assert_error!(client.try_append(&topic, 0, batch(1, 2)).error_code, OutOfOrderSequenceNumber);
    let offsets = send_all(&mut client, &topic, (0..5).map(|sequence| (0, sequence)));
    assert_eq!(offsets, [0, 100, 101, 102, 103]);
}

//! Clients that would take all of the broker's memory or descriptors if it let them.
//!
//! Each asks for many times the budget. The cap allows for the program itself and for the
//! allocator's slack, so it catches a missing bound and is no target.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use crate::support::{Broker, Client, Launch, Topic, batch, metadata_request, wait_for};

const BUDGET: &str = "64MiB";
const CAP_BYTES: u64 = 192 << 20;

fn start(launch: Launch) -> (Broker, Topic) {
    let broker = launch.set("memory", BUDGET).start();
    let topic = broker.client().create_topic("polite", 2, &[]);
    (broker, topic)
}

/// A new client writes and reads, with a small request and with a large one.
fn assert_serves(broker: &Broker, topic: &Topic) {
    let mut client = broker.client();
    for (partition, bytes) in [(0, 100), (1, 500_000)] {
        let offset = client.append(topic, partition, batch::of([vec![3; bytes]]));
        let records = batch::records(&client.fetch(topic, partition, offset).records);
        assert_eq!(records[0].value.as_ref().unwrap().len(), bytes);
    }
    let peak = broker.peak_memory_bytes();
    assert!(peak < CAP_BYTES, "the broker has held {} MiB", peak >> 20);
}

#[test]
fn ten_thousand_idle_connections() {
    let limit = corelog::io::system::descriptor_limit() as usize;
    let (broker, topic) = start(Launch::new());
    let connect = |_| {
        let mut client = broker.client();
        client.call(&metadata_request(&[]));
        client
    };
    let mut idle: Vec<_> = (0..10_000.min(limit / 2)).map(connect).collect();
    assert_serves(&broker, &topic);
    assert_eq!(idle[0].describe("polite").error_code, 0);
}

/// Sends what the socket takes without waiting.
fn offer(address: &str, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_nonblocking(true).unwrap();
    let _ = stream.write_all(bytes);
    stream
}

#[test]
fn clients_that_send_half_a_frame() {
    let (broker, topic) = start(Launch::new());
    let stall = |(claimed, sent): (i32, usize)| {
        offer(broker.address(), &[&claimed.to_be_bytes()[..], &vec![0; sent]].concat())
    };
    let sizes = [(100_000_000, 200_000), (1_000_000, 100_000), (1000, 500)];
    let _stalled: Vec<_> = sizes.into_iter().cycle().take(600).map(stall).collect();
    assert_serves(&broker, &topic);
}

#[test]
fn a_client_that_sends_a_byte_at_a_time_is_answered_and_one_that_stops_is_dropped() {
    let (broker, topic) = start(Launch::new());
    let mut slow = broker.client();
    let (bytes, pending) = slow.encode(12, &topic.produce([(0, batch::of(["slowly"]))]));
    for (index, byte) in bytes.iter().enumerate() {
        slow.write(&[*byte]).unwrap();
        if index % 32 == 0 {
            assert_serves(&broker, &topic);
        }
    }
    assert_eq!(slow.receive(pending).unwrap().responses[0].partition_responses[0].error_code, 0);

    let (broker, _) = start(Launch::new().set("socket.request.timeout.ms", "200"));
    let mut stopped = broker.client();
    stopped.write(&bytes[..bytes.len() / 2]).unwrap();
    assert!(stopped.is_closed_by_broker());
}

#[test]
fn clients_that_never_read() {
    let (broker, topic) = start(Launch::new().set("socket.request.timeout.ms", "3000"));
    let mut client = broker.client();
    let wide = client.create_topic("wide", 5000, &[]);
    for partition in 0..4 {
        client.append(&wide, partition, batch::of([vec![5; 900_000]]));
    }
    let fetch = client.encode(12, &wide.fetch((0..4).map(|partition| (partition, 0)))).0;
    let describe = client.encode(12, &metadata_request(&["wide"])).0;
    let requests = [fetch.repeat(50), describe.repeat(200)];
    let _deaf: Vec<_> =
        requests.iter().cycle().take(40).map(|bytes| offer(broker.address(), bytes)).collect();
    wait_for("the broker to drop one", || {
        broker.log().contains("too slow to take a reply").then_some(())
    });
    assert_serves(&broker, &topic);
}

#[test]
fn producers_that_outrun_the_disk() {
    const PRODUCERS: i32 = 8;
    const REQUESTS: i64 = 100;
    let (broker, topic) = start(Launch::new().set("journal.max.bytes", "8MiB"));
    let flooded =
        broker.client().create_topic("flooded", 10 * PRODUCERS, &[("durability", "relaxed")]);
    let flood = |mut client: Client, producer: i32| {
        let batches = (0..10).map(|index| (10 * producer + index, batch::of([vec![9; 60_000]])));
        let (bytes, _) = client.encode(12, &flooded.produce(batches).with_acks(0));
        (0..REQUESTS).for_each(|_| client.write(&bytes).unwrap());
        assert_eq!(client.end_offset(&flooded, 10 * producer), REQUESTS);
    };
    thread::scope(|scope| {
        for producer in 0..PRODUCERS {
            let client = broker.client();
            scope.spawn(move || flood(client, producer));
        }
        assert_serves(&broker, &topic);
    });
    assert_serves(&broker, &topic);
}

#[test]
fn more_connections_than_descriptors() {
    let launch = Launch::new().ulimit("-n 128").set("checkpoint.interval.ms", "50");
    let (broker, topic) = start(launch);
    let mut client = broker.client();
    let wide = client.create_topic("wide", 200, &[]);
    let mut crowd: Vec<_> = (0..300).map(|_| broker.client()).collect();
    assert!(crowd.last_mut().unwrap().is_closed_by_broker());
    assert!(broker.log().contains("raise max.connections and `ulimit -n`"));
    for round in 0..3 {
        (0..200).for_each(|partition| {
            assert_eq!(client.append(&wide, partition, batch::of(["x"])), round)
        });
    }
    (0..200).for_each(|partition| assert_eq!(client.read_values(&wide, partition).len(), 3));

    drop(crowd);
    wait_for("room for a connection", || {
        let mut client = broker.client();
        client.send(&metadata_request(&[])).and_then(|pending| client.receive(pending)).ok()
    });
    assert_serves(&broker, &topic);
    broker.stop();
}

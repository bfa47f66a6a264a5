//! Clients that take their replies, or send their requests, a little at a time.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{FetchResponse, ProduceResponse};
use kafka_protocol::protocol::Decodable;
use socket2::{Domain, Socket, Type};

use crate::metrics::Port;
use crate::support::{Broker, Launch, PATIENCE, batch, metadata_request, wait_for};

const STEP_BYTES: usize = 16 << 10;
const STEP_TIME: Duration = Duration::from_millis(100);

/// Its buffers are small, so that the kernel hides little of its pace.
fn narrow_connection(broker: &Broker) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(STEP_BYTES).unwrap();
    socket.set_tcp_mss(1400).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&broker.address().parse::<SocketAddr>().unwrap().into()).unwrap();
    socket.into()
}

/// Reads a reply without its correlation id, slowly for as long as `dawdles` says.
fn read_reply(stream: &mut TcpStream, mut dawdles: impl FnMut() -> bool) -> Bytes {
    let mut length = [0; 4];
    stream.read_exact(&mut length).expect("the broker hung up");
    let mut reply = vec![0; u32::from_be_bytes(length) as usize];
    for step in reply.chunks_mut(STEP_BYTES) {
        stream.read_exact(step).expect("the broker hung up");
        if dawdles() {
            thread::sleep(STEP_TIME);
        }
    }
    Bytes::from(reply).slice(4..)
}

fn launch() -> Launch {
    Launch::new().cores(1).set("memory", "64MiB").flag("--metrics", "127.0.0.1:0")
}

/// A batch that the journal alone has, so that a reply holds it in memory.
fn large_value(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|index| (index % 251) as u8).collect()
}

#[test]
fn slow_readers_get_their_replies_whole_and_keep_nobody_waiting() {
    let broker = launch().start();
    let (mut client, port) = (broker.client(), Port::of(&broker));
    let topic = client.create_topic("t", 1, &[("max.message.bytes", "9000000")]);
    let value = large_value(2_000_000);
    client.append(&topic, 0, batch::of([value.clone()]));
    let fetch = client.encode(11, &topic.fetch([(0, 0)])).0;
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let readers = Vec::from_iter((0..6).map(|_| {
            let mut stream = narrow_connection(&broker);
            stream.write_all(&fetch).unwrap();
            let (watched, is_over) = (stream.try_clone().unwrap(), &is_over);
            let reader = scope.spawn(move || read_reply(&mut stream, || !is_over.load(Relaxed)));
            watched.peek(&mut [0]).unwrap();
            reader
        }));
        // Together they have been given several times the replies' share, and it is free again.
        wait_for("the replies' memory", || {
            (port.page("").sum("memory_used_bytes", "\"replies\"") < 1.4e6).then_some(())
        });
        assert_eq!(client.call(&metadata_request(&["t"])).topics.len(), 1);
        assert_eq!(batch::offsets(&client.fetch(&topic, 0, 0).records), [0]);
        assert!(!readers[5].is_finished(), "others waited for the slow readers");
        is_over.store(true, Relaxed);
        for reader in readers {
            let reply = FetchResponse::decode(&mut reader.join().unwrap(), 11).unwrap();
            let records = batch::records(&reply.responses[0].partitions[0].records);
            assert!(records[0].value.as_deref() == Some(&value));
        }
    });
}

#[test]
fn with_no_file_to_spill_to_a_stopped_reader_makes_way_for_others() {
    let launch = launch().set("max.open.files", "16").set("socket.request.timeout.ms", "600000");
    let broker = launch.start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("max.message.bytes", "9000000")]);
    client.append(&topic, 0, batch::of([large_value(3_500_000)]));
    // There are files for two.
    let _stopped = [(); 3].map(|()| {
        let mut stream = narrow_connection(&broker);
        stream.write_all(&client.encode(11, &topic.fetch([(0, 0)])).0).unwrap();
        stream.peek(&mut [0]).unwrap();
        stream
    });
    assert_eq!(client.call(&metadata_request(&["t"])).topics.len(), 1);
    assert_eq!(broker.log().matches("too slow to take a reply").count(), 1);
}

#[test]
fn the_request_timeout_ends_only_a_reader_that_has_stopped() {
    let broker = Launch::new().set("socket.request.timeout.ms", "2000").start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &[("max.message.bytes", "9000000")]);
    client.append(&topic, 0, batch::of([large_value(8_000_000)]));
    let fetch = client.encode(11, &topic.fetch([(0, 0)])).0;

    // A fast start grows the broker's send buffer, which then takes many timeouts to drain.
    let (mut stream, mut steps) = (TcpStream::connect(broker.address()).unwrap(), 0..);
    socket2::SockRef::from(&stream).set_recv_buffer_size(4 * STEP_BYTES).unwrap();
    stream.write_all(&fetch).unwrap();
    read_reply(&mut stream, || (60..110).contains(&steps.next().unwrap()));

    stream.write_all(&fetch).unwrap();
    wait_for("the end", || broker.log().contains("too slow to take a reply").then_some(()));
}

#[test]
fn slow_senders_outlast_the_request_timeout_and_keep_nobody_waiting() {
    let broker = launch().set("socket.request.timeout.ms", "2000").start();
    let mut client = broker.client();
    let topic = client.create_topic("t", 2, &[("max.message.bytes", "9000000")]);
    let value = large_value(6_000_000);
    let produce = client.encode(8, &topic.produce([(0, batch::of([value.clone()]))])).0;
    let (first, rest) = produce.split_at(3_000_000);
    let mut slow = narrow_connection(&broker);
    slow.write_all(&client.encode(1, &metadata_request(&[])).0).unwrap();
    read_reply(&mut slow, || false);
    slow.write_all(first).unwrap();
    thread::scope(|scope| {
        let other = scope.spawn(|| client.append(&topic, 1, batch::of([value.clone()])));
        let mut steps = rest.chunks(1000);
        for (count, step) in steps.by_ref().enumerate() {
            slow.write_all(step).expect("the broker hung up");
            thread::sleep(STEP_TIME);
            if count > 40 && other.is_finished() {
                break;
            }
            assert!(count < 600, "the other request waited for the slow one");
        }
        steps.for_each(|step| slow.write_all(step).expect("the broker hung up"));
    });
    let reply = ProduceResponse::decode(&mut read_reply(&mut slow, || false), 8).unwrap();
    assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
    assert!(client.read_values(&topic, 0) == [value]);
}

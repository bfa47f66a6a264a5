//! `corelog bench` behind a proxy that poses as two brokers, and that loses, doubles or reorders a
//! produce request, or moves the leaders. It passes one request at a time on each connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use corelog::protocol::metadata::{MetadataRequest, MetadataResponseBroker};
use corelog::protocol::produce::{
    PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceResponse,
};
use corelog::protocol::{
    ApiKey, Encoder, ErrorCode, Request, RequestHeader, decode_request, decode_response,
    encode_response, split_request,
};
use serde_json::{Value, json};

use crate::bench::{clean, command, parse, result};
use crate::support::{Broker, Launch, frame};

/// The produce request, counted from 0, at which the fault strikes.
const STRIKE: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Lose,
    Double,
    Reorder,
    MoveLeaders,
}

struct Proxy {
    broker: Broker,
    fault: Fault,
    /// Of nodes 1 and 2.
    ports: [u16; 2],
    produces: AtomicUsize,
}

impl Proxy {
    /// Gives the address of node 1. The broker stops when the proxy is dropped.
    fn start(fault: Fault) -> (Arc<Self>, String) {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.each_ref().map(|listener| listener.local_addr().unwrap().port());
        let proxy =
            Arc::new(Self { broker: Launch::new().start(), fault, ports, produces: 0.into() });
        for (node, listener) in (1..).zip(listeners) {
            let proxy = Arc::downgrade(&proxy);
            std::thread::spawn(move || {
                for client in listener.incoming() {
                    let Some(proxy) = proxy.upgrade() else { return };
                    std::thread::spawn(move || proxy.serve(node, client?));
                }
            });
        }
        (proxy, format!("127.0.0.1:{}", ports[0]))
    }

    fn leader(&self, partition: i32) -> i32 {
        let has_moved =
            self.fault == Fault::MoveLeaders && self.produces.load(Ordering::SeqCst) > STRIKE;
        1 + (partition + i32::from(has_moved)) % 2
    }

    fn serve(&self, node: i32, mut client: TcpStream) -> io::Result<()> {
        let mut broker = TcpStream::connect(self.broker.address())?;
        let mut forward = |request: &Bytes| {
            broker.write_all(&frame(request))?;
            read_frame(&mut broker)
        };
        let mut held = None;
        loop {
            let request = read_frame(&mut client)?;
            let (header, body) = split_request(request.clone()).unwrap();
            let reply = if header.api_key == ApiKey::Metadata as i16 {
                self.pose(&header, forward(&request)?)
            } else if header.api_key == ApiKey::Produce as i16 {
                let produce: ProduceRequest = decode_request(body, header.version).unwrap();
                let strikes = self.produces.fetch_add(1, Ordering::SeqCst) == STRIKE;
                let mut partitions = produce.topic_data[0].partition_data.iter();
                if partitions.any(|partition| self.leader(partition.index) != node) {
                    answer(&header, &produce, ErrorCode::NOT_LEADER_OR_FOLLOWER)
                } else if strikes && matches!(self.fault, Fault::Lose | Fault::Reorder) {
                    held = (self.fault == Fault::Reorder).then_some(request);
                    answer(&header, &produce, ErrorCode::NONE)
                } else {
                    let reply = forward(&request)?;
                    held.take()
                        .or(strikes.then_some(request))
                        .as_ref()
                        .map(&mut forward)
                        .transpose()?;
                    frame(&reply).into()
                }
            } else {
                frame(&forward(&request)?).into()
            };
            client.write_all(&reply)?;
        }
    }

    fn pose(&self, header: &RequestHeader, reply: Bytes) -> Bytes {
        let (_, mut metadata) = decode_response::<MetadataRequest>(reply, header.version).unwrap();
        let node = |(node_id, port): (i32, u16)| MetadataResponseBroker {
            node_id,
            host: "127.0.0.1".into(),
            port: port.into(),
            rack: None,
        };
        metadata.brokers = (1..).zip(self.ports).map(node).collect();
        for partition in metadata.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            partition.leader_id = self.leader(partition.partition_index);
        }
        encode::<MetadataRequest>(header, &metadata)
    }
}

/// A reply that the broker never gave.
fn answer(header: &RequestHeader, request: &ProduceRequest, error_code: ErrorCode) -> Bytes {
    let topic = &request.topic_data[0];
    let partitions = topic.partition_data.iter().map(|partition| PartitionProduceResponse {
        index: partition.index,
        error_code,
        ..Default::default()
    });
    let (name, partition_responses) = (topic.name.clone(), partitions.collect());
    let responses = vec![TopicProduceResponse { name, partition_responses, ..Default::default() }];
    encode::<ProduceRequest>(header, &ProduceResponse { responses, ..Default::default() })
}

fn encode<R: Request>(header: &RequestHeader, response: &R::Response) -> Bytes {
    let mut encoder = Encoder::new();
    encode_response::<R>(&mut encoder, header.correlation_id, header.version, response);
    encoder.into_bytes()
}

pub fn read_frame(stream: &mut TcpStream) -> io::Result<Bytes> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut payload = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut payload).map(|()| payload.into())
}

/// What the checker says of twenty requests of ten records each.
fn check_under(fault: Fault) -> Value {
    let (_proxy, address) = Proxy::start(fault);
    let load = "--partitions 1 --producers 1 --consumers 1 --records 200 --batch-size 10KiB --json";
    let output = command(&format!("--bootstrap {address} {load}")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    parse(&output)["check"].take()
}

#[test]
fn the_checker_catches_loss() {
    let expected = json!({"lost": 10, "duplicated": 0, "reordered": 0, "expired": 0});
    assert_eq!(check_under(Fault::Lose), expected);
}

#[test]
fn the_checker_catches_duplication() {
    let expected = json!({"lost": 0, "duplicated": 10, "reordered": 0, "expired": 0});
    assert_eq!(check_under(Fault::Double), expected);
}

#[test]
fn the_checker_catches_reordering() {
    let expected = json!({"lost": 0, "duplicated": 0, "reordered": 10, "expired": 0});
    assert_eq!(check_under(Fault::Reorder), expected);
}

#[test]
fn producers_follow_leaders_from_one_broker_to_another_and_keep_their_order() {
    let (_proxy, address) = Proxy::start(Fault::MoveLeaders);
    let load = "--partitions 4 --partitions-per-request 3 --batch-size 2KiB --records 600";
    let result = result(&address, &format!("{load} --consumers 1 --producers 2 --idempotent"));
    assert_eq!(
        (&result["records_acked"], &result["log_growth_records"]),
        (&json!(600), &json!(600))
    );
    assert_eq!((&result["check"], &result["broker"]["brokers"]), (&clean(), &json!(2)));
    assert!(result["errors"]["NOT_LEADER_OR_FOLLOWER"].is_u64(), "{}", result["errors"]);
}

//! The client's pure parts, and its conduct with scripted brokers that a real one cannot imitate.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bytes::{Bytes, BytesMut};

use super::fetcher::Fetcher;
use super::*;
use crate::config::Address;
use crate::io::Chunk;
use crate::protocol::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::protocol::fetch::{AbortedTransaction, PartitionData};
use crate::protocol::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use crate::protocol::metadata::{
    MetadataRequest, MetadataResponse, MetadataResponseBroker, MetadataResponseTopic,
};
use crate::protocol::produce::{ProduceRequest, ProduceResponse, TopicProduceResponse};
use crate::protocol::{
    ApiKey, Encoder, ErrorCode, Records, Request, RequestHeader, Str, decode_request,
    encode_response, split_request,
};
use crate::record::{BatchBuilder, Compression, Offset};

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn keys_go_where_the_real_clients_put_them() {
    let keys = ["", "a", "ab", "abc", "abcd", "user-12345", "ключ"];
    let of = |client: Partitioner| keys.map(|key| client.partition(Some(key.as_bytes()), 1000));
    // From Kafka 4.4's BuiltInPartitioner and kafka-go 0.4.51's Hash. tests/broker runs librdkafka.
    assert_eq!(of(Partitioner::Java), [681, 524, 434, 107, 100, 595, 24].map(Some));
    assert_eq!(of(Partitioner::KafkaGo), [35, 76, 946, 331, 763, 176, 183].map(Some));
    assert_eq!(of(Partitioner::Librdkafka)[0], None);
}

#[test]
fn each_topic_is_shared_in_runs_among_its_own_subscribers() {
    let subscriptions = [("a", vec!["x"]), ("b", vec!["x", "y"]), ("c", vec!["x", "y", "absent"])];
    let subscriptions = subscriptions
        .map(|(member, topics)| (Str::from(member), topics.into_iter().map(Str::from).collect()));
    let counts = [("x", 7), ("y", 1), ("absent", 0)].map(|(name, count)| (name.into(), count));
    let shares = assignor::assign(&subscriptions.into(), &counts.into()).into_values();
    let runs = shares.map(|share| share.assigned_partitions.into_iter().map(|it| it.partitions));
    let expected = [vec![vec![0, 1, 2]], vec![vec![3, 4], vec![0]], vec![vec![5, 6]]];
    assert_eq!(runs.map(Vec::from_iter).collect::<Vec<_>>(), expected);
}

#[test]
fn markers_and_aborted_records_are_hidden_but_passed() {
    let (data, marker) = (0x10, 0x30);
    let mut log = BytesMut::new();
    let batches = [(7, data), (8, data), (7, data), (7, marker), (7, data), (7, marker)];
    for (offset, (producer, attributes)) in (0..).zip(batches) {
        let mut builder = BatchBuilder::new(Compression::None).producer(producer, 0, 0);
        builder.push(0, None, Some(b"value"), &[]);
        let mut batch = builder.finish();
        (batch.header.base_offset, batch.header.attributes) = (Offset(offset), attributes);
        let checked = crc32c::crc32c(&batch.header.to_bytes()[21..]);
        batch.header.crc = crc32c::crc32c_append(checked, &batch.body);
        batch.write_to(&mut log);
    }
    let mut fetcher = Fetcher::new("t".into(), Isolation::ReadCommitted, BTreeMap::from([(0, 0)]));
    let aborted_transactions = Some(vec![AbortedTransaction { producer_id: 7, first_offset: 0 }]);
    let records = Records(vec![Chunk::Memory(log.freeze())]);
    fetcher.accept(PartitionData { aborted_transactions, records, ..Default::default() }).unwrap();
    let mut shown = Vec::new();
    while let Some(batch) = fetcher.pop().unwrap() {
        shown.extend(batch.records().map(|record| record.unwrap().offset.0));
    }
    assert_eq!((shown, fetcher.positions[&0]), (vec![1, 4], 6));
}

/// Serves each request with what `answer` gives, or closes the connection if it gives nothing.
fn scripted(
    answer: impl Fn(u16, &RequestHeader, Bytes) -> Option<Bytes> + Send + Sync + 'static,
) -> Address {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = Arc::new(answer);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || -> Option<()> {
                loop {
                    let mut prefix = [0; 4];
                    stream.read_exact(&mut prefix).ok()?;
                    let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
                    stream.read_exact(&mut frame).ok()?;
                    let (header, body) = split_request(frame.into()).unwrap();
                    stream.write_all(&answer(port, &header, body)?).ok()?;
                }
            });
        }
    });
    Address { host: "127.0.0.1".to_owned(), port }
}

fn reply<R: Request>(header: &RequestHeader, version: i16, response: R::Response) -> Option<Bytes> {
    let mut encoder = Encoder::new();
    encode_response::<R>(&mut encoder, header.correlation_id, version, &response);
    Some(encoder.into_bytes())
}

/// Answers as Kafka 0.11 would, for a cluster with one topic of one partition.
fn old_broker(cluster: &str, advertised_port: u16, header: &RequestHeader) -> Option<Bytes> {
    match ApiKey::from_i16(header.api_key)? {
        ApiKey::ApiVersions if header.version > 1 => {
            let error_code = ErrorCode::UNSUPPORTED_VERSION;
            let refusal = ApiVersionsResponse { error_code, ..Default::default() };
            reply::<ApiVersionsRequest>(header, 0, refusal)
        }
        ApiKey::ApiVersions => {
            let api = |(api_key, max_version)| ApiVersion { api_key, min_version: 0, max_version };
            let api_keys = [(0, 3), (3, 4), (18, 1), (22, 0)].map(api).into();
            let versions = ApiVersionsResponse { api_keys, ..Default::default() };
            reply::<ApiVersionsRequest>(header, header.version, versions)
        }
        ApiKey::Metadata => {
            let (host, port) = ("127.0.0.1".into(), advertised_port.into());
            let (name, partitions) = (Some("t".into()), vec![Default::default()]);
            let metadata = MetadataResponse {
                brokers: vec![MetadataResponseBroker { host, port, ..Default::default() }],
                cluster_id: Some(cluster.into()),
                topics: vec![MetadataResponseTopic { name, partitions, ..Default::default() }],
                ..Default::default()
            };
            reply::<MetadataRequest>(header, 4, metadata)
        }
        _ => {
            let identity = InitProducerIdResponse { producer_id: 5, ..Default::default() };
            reply::<InitProducerIdRequest>(header, 0, identity)
        }
    }
}

#[test]
fn an_old_broker_that_loses_a_reply_is_sent_the_same_batch_again() {
    let received = Arc::new(Mutex::new(Vec::new()));
    let log = received.clone();
    let address = scripted(move |port, header, body| {
        if header.api_key != ApiKey::Produce as i16 {
            return old_broker("one", port, header);
        }
        let mut request: ProduceRequest = decode_request(body, 3).unwrap();
        let mut log = log.lock().unwrap();
        log.push(request.topic_data[0].partition_data.remove(0).records.unwrap());
        let partition_responses = vec![Default::default()];
        let responses = vec![TopicProduceResponse { partition_responses, ..Default::default() }];
        let response = ProduceResponse { responses, ..Default::default() };
        reply::<ProduceRequest>(header, 3, response).filter(|_| log.len() != 2)
    });
    let mut cluster = Cluster::connect(&[address], &Security::default(), PATIENCE).unwrap();
    let topic = cluster.topic("t").unwrap();
    let mut producer = Producer::new(cluster, &topic, Partitioner::Java).unwrap();
    for tag in 0..3 {
        let (key, value, partition) = (None, None, None);
        let record = NewRecord { tag, partition, timestamp_ms: 0, key, value, headers: &[] };
        producer.send(&record).and_then(|()| producer.flush()).unwrap();
    }
    let received = received.lock().unwrap();
    let headers = received.iter().map(|batch| crate::record::verify(batch).unwrap());
    let sequences: Vec<_> = headers.map(|it| (it.producer_id, it.base_sequence)).collect();
    assert_eq!(sequences, [(5, 0), (5, 1), (5, 1), (5, 2)]);
    assert_eq!(producer.acknowledged(), 3);
}

#[test]
fn an_advertised_address_that_leads_to_another_cluster_is_not_used() {
    let other = scripted(|port, header, _| old_broker("other", port, header));
    let address = scripted(move |_, header, _| old_broker("one", other.port, header));
    let error =
        Cluster::connect(&[address], &Security::default(), PATIENCE).unwrap().open(0).unwrap_err();
    assert!(error.to_string().contains("another cluster answers there"), "{error}");
}

#[test]
fn a_server_that_is_no_broker_or_is_silent_is_reported() {
    for (answer, timeout, complaint) in [
        ("HTTP/1.1 400 Bad Request\r\n\r\n", PATIENCE, "starts \"HTTP\""),
        ("", Duration::from_millis(10), "no reply came in time"),
    ] {
        let address = scripted(move |_, _, _| Some(answer.into()));
        let error = Connection::open(&address, &Security::default(), timeout, Interrupt::default())
            .unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

//! The codec's hot paths: a one-record Produce and its reply, and large Fetch and Metadata replies.

use std::collections::VecDeque;
use std::hint::black_box;

use bytes::Bytes;
use corelog::io::Chunk;
use corelog::protocol::fetch::{
    FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use corelog::protocol::metadata::{
    MetadataRequest, MetadataResponse, MetadataResponsePartition, MetadataResponseTopic,
};
use corelog::protocol::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceData, TopicProduceResponse,
};
use corelog::protocol::{
    Encoder, Nodes, Records, Request, decode_request, encode_request, encode_response,
    split_request,
};
use criterion::{Criterion, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A batch that holds one record of 100 bytes.
const SMALL_BATCH_BYTES: usize = 170;

fn decode_produce(criterion: &mut Criterion) {
    let records = Some(Bytes::from(vec![0; SMALL_BATCH_BYTES]));
    let partition_data = vec![PartitionProduceData { index: 0, records }];
    let topic = TopicProduceData { name: "orders".into(), partition_data, ..Default::default() };
    let request = ProduceRequest { topic_data: vec![topic], ..Default::default() };
    let mut encoder = Encoder::new();
    encode_request(&mut encoder, 1, Some("producer-1"), 12, &request);
    let frame = encoder.into_bytes().slice(4..);

    criterion.bench_function("decode produce, 1 record", |bencher| {
        bencher.iter(|| {
            let (header, body) = split_request(black_box(frame.clone())).unwrap();
            decode_request::<ProduceRequest>(body, header.version).unwrap()
        });
    });
}

/// Encodes and drains as a connection does, with one encoder and one queue throughout.
fn bench_response<R: Request>(criterion: &mut Criterion, name: &str, response: &R::Response) {
    let (mut encoder, mut chunks) = (Encoder::new(), VecDeque::new());
    criterion.bench_function(name, |bencher| {
        bencher.iter(|| {
            encode_response::<R>(&mut encoder, 1, black_box(12), black_box(response));
            encoder.drain_into(&mut chunks);
            black_box(&mut chunks).clear();
        });
    });
}

fn encode_produce(criterion: &mut Criterion) {
    let responses = vec![TopicProduceResponse {
        name: "orders".into(),
        partition_responses: vec![PartitionProduceResponse::default()],
        ..Default::default()
    }];
    let response = ProduceResponse { responses, ..Default::default() };
    bench_response::<ProduceRequest>(criterion, "encode produce, 1 partition", &response);
}

fn encode_fetch(criterion: &mut Criterion) {
    let records = Records(vec![Chunk::Memory(vec![0; 16 << 10].into())]);
    let responses = vec![FetchableTopicResponse {
        topic: "orders".into(),
        partitions: vec![PartitionData { records, ..Default::default() }; 64],
        ..Default::default()
    }];
    let response = FetchResponse { responses, ..Default::default() };
    bench_response::<FetchRequest>(criterion, "encode fetch, 64 partitions of 16 KiB", &response);
}

fn encode_metadata(criterion: &mut Criterion) {
    let partition = MetadataResponsePartition {
        replica_nodes: Nodes::from_slice(&[1, 2, 3]),
        isr_nodes: Nodes::from_slice(&[1, 2, 3]),
        ..Default::default()
    };
    let topic = MetadataResponseTopic {
        name: Some("orders".into()),
        partitions: vec![partition; 1000],
        ..Default::default()
    };
    let response = MetadataResponse { topics: vec![topic; 100], ..Default::default() };
    bench_response::<MetadataRequest>(criterion, "encode metadata, 100,000 partitions", &response);
}

criterion_group!(benches, decode_produce, encode_produce, encode_fetch, encode_metadata);
criterion_main!(benches);

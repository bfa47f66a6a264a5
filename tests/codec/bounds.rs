//! Damaged and oversized input gives errors, and memory stays within its bounds.

use std::collections::VecDeque;
use std::fmt::Debug;

use allocation_counter::measure;
use bytes::{BufMut, Bytes};
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use corelog::protocol::heartbeat::HeartbeatRequest;
use corelog::protocol::list_groups::ListGroupsRequest;
use corelog::protocol::metadata::{
    MetadataRequest, MetadataResponse, MetadataResponsePartition, MetadataResponseTopic,
};
use corelog::protocol::produce::{
    PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData,
};
use corelog::protocol::{
    self, DECODE_BUDGET_BYTES, DecodeError, Encoder, Field, Nodes, Request, decode_request,
    decode_response, encode_response,
};
use fastrand::Rng;

use crate::support::{
    CORRELATION_ID, for_each_seed, hex, read_request, request_frame, response_frame, with_every_api,
};

/// Every cut of a good frame must be refused. Changed and random bytes may be read or refused,
/// but in memory that is in proportion to their size.
fn damage(frame: &Bytes, rng: &mut Rng, decodes: &dyn Fn(Bytes) -> bool) {
    for len in (0..frame.len()).step_by(frame.len() / 64 + 1).chain([frame.len() - 1]) {
        assert!(!decodes(frame.slice(..len)), "read {len} bytes of {} as whole", frame.len());
    }
    for round in 0..64 {
        let mut bytes = frame.to_vec();
        let start = rng.usize(..bytes.len());
        match round % 4 {
            0 => rng.fill(&mut bytes[start..]),
            1 => bytes[start..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
            2 => bytes[start] = 0x7f,
            _ => bytes[start] = rng.u8(..),
        }
        let bytes = Bytes::from(bytes);
        let peak_bytes = measure(|| _ = decodes(bytes)).bytes_max as usize;
        assert!(peak_bytes <= 8192 + 64 * frame.len(), "{} became {peak_bytes}", frame.len());
    }
}

fn survives_damage<R: Request<Response: Debug + PartialEq> + Debug + PartialEq>() {
    for version in R::KEY.versions() {
        for_each_seed(version, 2, &|rng| {
            let request = R::random(rng, R::KEY.version(version));
            let frame = request_frame(&request, version);
            assert_eq!(read_request(frame.clone()), Ok(request));
            damage(&frame, rng, &|frame| read_request::<R>(frame).is_ok());

            let response = R::Response::random(rng, R::KEY.version(version));
            let frame = response_frame::<R>(&response, version);
            assert_eq!(
                decode_response::<R>(frame.clone(), version),
                Ok((CORRELATION_ID, response))
            );
            damage(&frame, rng, &|frame| decode_response::<R>(frame, version).is_ok());
        });
    }
}

macro_rules! tests {
    ($($module:ident::$request:ident)*) => {$(
        #[test]
        fn $module() {
            survives_damage::<protocol::$module::$request>();
        }
    )*};
}
with_every_api!(tests);

#[test]
fn a_count_beyond_the_bytes_left_is_refused_without_allocating() {
    for (version, body, count) in [(1, "7fffffff 00", 0x7fff_ffff), (9, "ffffffff0f 00", !1)] {
        let body = hex(body);
        let allocations = measure(|| {
            let error = DecodeError::CountTooLarge { count, bytes_left: 1 };
            assert_eq!(decode_request::<MetadataRequest>(body, version), Err(error));
        });
        assert_eq!(allocations.count_total, 0);
    }
}

#[test]
fn a_count_reserves_nothing_for_elements_that_are_not_there() {
    let mut body = 100_000i32.to_be_bytes().to_vec();
    body.put_bytes(0xff, 100_000);
    let allocations = measure(|| {
        let result = decode_request::<MetadataRequest>(body.into(), 1);
        assert_eq!(result, Err(DecodeError::UnexpectedNull));
    });
    assert!(allocations.bytes_total < 4096, "{allocations:?}");
}

#[test]
fn millions_of_one_byte_elements_are_over_the_budget() {
    // Two arrays of 2^21 + 1 empty strings: either fits alone.
    let mut array = hex("82808001").to_vec();
    array.put_bytes(1, (1 << 21) + 1);
    let body = Bytes::from([&array[..], &array, &[0]].concat());
    let allocations = measure(|| {
        let error = decode_request::<ListGroupsRequest>(body, 5).err();
        assert_eq!(error, Some(DecodeError::OverBudget));
    });
    assert!(allocations.bytes_max as usize <= DECODE_BUDGET_BYTES, "{allocations:?}");
}

#[test]
fn a_million_partitions_fit_in_a_request_and_in_a_response() {
    let partitions = vec![FetchPartition::default(); 1_000_000];
    let topics = vec![FetchTopic { partitions, ..Default::default() }];
    let frame = request_frame(&FetchRequest { topics, ..Default::default() }, 4);
    let request = read_request::<FetchRequest>(frame).unwrap();
    assert_eq!(request.topics[0].partitions.len(), 1_000_000);
    drop(request);

    let replica_nodes = Nodes::from_slice(&[1, 2, 3]);
    let partition = MetadataResponsePartition { replica_nodes, ..Default::default() };
    let partitions = vec![partition; 1_000_000];
    let topics = vec![MetadataResponseTopic { partitions, ..Default::default() }];
    let response = MetadataResponse { topics, ..Default::default() };
    let frame = response_frame::<MetadataRequest>(&response, 0);
    drop(response);
    let (_, response) = decode_response::<MetadataRequest>(frame, 0).unwrap();
    assert_eq!(response.topics[0].partitions.len(), 1_000_000);
}

#[test]
fn lengths_that_kafka_refuses_are_refused() {
    let heartbeat = |body: Bytes| decode_request::<HeartbeatRequest>(body, 4).err();
    assert_eq!(heartbeat(hex("818002")), Some(DecodeError::StringTooLong));
    assert_eq!(heartbeat(hex("ffffffff1f")), Some(DecodeError::VarintTooLong));
    assert_eq!(heartbeat(hex("808080808000")), Some(DecodeError::VarintTooLong));
    assert_eq!(heartbeat(hex("00")), Some(DecodeError::UnexpectedNull));
}

#[test]
fn a_produce_allocates_only_its_two_arrays() {
    let records = Some(Bytes::from(vec![7; 170]));
    let partition_data = vec![PartitionProduceData { index: 0, records }];
    let topic = TopicProduceData { name: "orders".into(), partition_data, ..Default::default() };
    let frame = request_frame(&ProduceRequest { topic_data: vec![topic], ..Default::default() }, 9);
    let (mut encoder, mut chunks) = (Encoder::new(), VecDeque::new());
    let mut serve = || {
        let request = read_request::<ProduceRequest>(frame.clone()).unwrap();
        let records = request.topic_data[0].partition_data[0].records.as_ref().unwrap();
        assert!(frame.as_ptr_range().contains(&records.as_ptr()));
        encode_response::<ProduceRequest>(&mut encoder, 1, 9, &ProduceResponse::default());
        encoder.drain_into(&mut chunks);
        chunks.clear();
    };
    serve();
    assert_eq!(measure(|| (0..1000).for_each(|_| serve())).count_total, 2 * 1000);
}

#[test]
fn an_encoder_does_not_keep_the_memory_of_a_large_reply() {
    let partitions = vec![MetadataResponsePartition::default(); 10_000];
    let topics = vec![MetadataResponseTopic { partitions, ..Default::default() }];
    let response = MetadataResponse { topics, ..Default::default() };
    let mut encoder = Encoder::new();
    let allocations = measure(|| {
        encode_response::<MetadataRequest>(&mut encoder, 1, 12, &response);
        encoder.drain_into(&mut VecDeque::new());
    });
    assert_eq!(allocations.bytes_current, 0);
}

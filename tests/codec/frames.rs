//! Headers, the encoder's rope, and values that a version cannot carry.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use corelog::io::{Chunk, FileRange};
use corelog::protocol::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use corelog::protocol::consumer::ConsumerProtocolSubscription;
use corelog::protocol::fetch::{
    FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use corelog::protocol::heartbeat::HeartbeatRequest;
use corelog::protocol::join_group::{JoinGroupRequest, JoinGroupResponse};
use corelog::protocol::{
    DecodeError, Encoder, ErrorCode, Message, Records, RequestHeader, Version, decode_request,
    decode_response, encode_response, split_request,
};

use crate::support::{CORRELATION_ID, hex, read_request, request_frame, response_frame};

fn fetch_response(chunks: Vec<Chunk>) -> FetchResponse {
    let partitions = vec![PartitionData { records: Records(chunks), ..Default::default() }];
    let responses = vec![FetchableTopicResponse { partitions, ..Default::default() }];
    FetchResponse { responses, ..Default::default() }
}

fn read_chunk(chunk: &Chunk) -> Vec<u8> {
    match chunk {
        Chunk::Memory(bytes) => bytes.to_vec(),
        Chunk::File(range) => {
            let mut bytes = vec![0; range.len];
            let file = File::from(range.file.try_clone().unwrap());
            file.read_exact_at(&mut bytes, range.position).unwrap();
            bytes
        }
    }
}

#[test]
fn several_frames_share_large_bytes_and_file_ranges_in_order() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"..from the file..").unwrap();
    let range = FileRange { file: Arc::new(file.into()), position: 2, len: 13, recheck: None };
    let large = Bytes::from(vec![b'x'; 4096]);
    let pieces = vec![
        Chunk::Memory("small".into()),
        Chunk::Memory(large.clone()),
        Chunk::File(FileRange { len: 0, ..range.clone() }),
        Chunk::File(range.clone()),
    ];
    let flat = Chunk::Memory(pieces.iter().flat_map(read_chunk).collect());
    let (rope, flat) = (fetch_response(pieces), fetch_response(vec![flat]));

    let (mut encoder, mut expected) = (Encoder::new(), Encoder::new());
    for version in [11, 12] {
        encode_response::<FetchRequest>(&mut encoder, 1, version, &rope);
        encode_response::<FetchRequest>(&mut expected, 1, version, &flat);
    }
    assert_eq!(encoder.len(), expected.len());
    let mut chunks = VecDeque::new();
    encoder.drain_into(&mut chunks);

    assert!(encoder.is_empty());
    assert_eq!(chunks.iter().flat_map(read_chunk).collect::<Bytes>(), expected.into_bytes());
    assert_eq!(chunks.len(), 7);
    assert!(matches!(&chunks[1], Chunk::Memory(bytes) if bytes.as_ptr() == large.as_ptr()));
    assert_eq!(chunks[2], Chunk::File(range));
}

#[test]
fn a_frame_of_two_gibibytes_gets_a_length_that_no_peer_accepts() {
    let file = Arc::new(tempfile::tempfile().unwrap().into());
    let response = fetch_response(vec![Chunk::File(FileRange {
        file,
        position: 0,
        len: 5 << 30,
        recheck: None,
    })]);
    let (mut encoder, mut chunks) = (Encoder::new(), VecDeque::new());
    encode_response::<FetchRequest>(&mut encoder, 1, 12, &response);
    encoder.drain_into(&mut chunks);
    assert_eq!(read_chunk(&chunks[0])[..4], (-1i32).to_be_bytes());
}

#[test]
fn records_are_never_null() {
    let frame = response_frame::<FetchRequest>(&fetch_response(Vec::new()), 11);
    let (start, records_len) = frame.split_at(frame.len() - 4);
    assert_eq!(records_len, [0; 4]);
    let null = [start, &[0xff; 4]].concat().into();
    assert_eq!(decode_response::<FetchRequest>(null, 11).unwrap().1, fetch_response(Vec::new()));
}

#[test]
fn an_api_versions_from_the_future_is_refused_in_version_zero() {
    let (header, body) = split_request(hex("0012 0063 00000007 0001 63 ffff")).unwrap();
    let client_id = Some("c".into());
    assert_eq!(header, RequestHeader { api_key: 18, version: 99, correlation_id: 7, client_id });
    let request = decode_request::<ApiVersionsRequest>(body, 99);
    assert_eq!(request, Err(DecodeError::UnsupportedVersion(99)));

    let refusal = ApiVersionsResponse {
        error_code: ErrorCode::UNSUPPORTED_VERSION,
        api_keys: vec![ApiVersion { api_key: 18, min_version: 0, max_version: 2 }],
        ..Default::default()
    };
    let frame = response_frame::<ApiVersionsRequest>(&refusal, 0);
    assert_eq!(frame, hex("01020304 0023 00000001 0012 0000 0002"));
    assert_eq!(decode_response::<ApiVersionsRequest>(frame, 4), Ok((CORRELATION_ID, refusal)));
}

#[test]
fn the_header_of_an_unknown_api_can_be_read() {
    let (header, _) = split_request(hex("7000 0001 00000007 ffff")).unwrap();
    let expected =
        RequestHeader { api_key: 0x7000, version: 1, correlation_id: 7, client_id: None };
    assert_eq!(header, expected);
}

#[test]
fn trailing_bytes_are_ignored() {
    let request = HeartbeatRequest { generation_id: 3, ..Default::default() };
    let frame = [&request_frame(&request, 4)[..], b"more"].concat();
    assert_eq!(read_request(frame.into()), Ok(request));
}

#[test]
fn invalid_utf8_is_replaced() {
    let request = decode_request::<HeartbeatRequest>(hex("0003 61ff62 00000000 0000"), 0).unwrap();
    assert_eq!(request.group_id, "a\u{fffd}b");
}

#[test]
fn an_overlong_string_is_cut_between_characters() {
    let group_id = "é".repeat(20_000).into();
    let request = HeartbeatRequest { group_id, generation_id: 3, ..Default::default() };
    for version in [0, 4] {
        let read: HeartbeatRequest = read_request(request_frame(&request, version)).unwrap();
        assert_eq!((read.group_id, read.generation_id), ("é".repeat(16_383).into(), 3));
    }
}

#[test]
fn none_is_sent_as_empty_where_null_is_not_allowed() {
    let response = JoinGroupResponse { protocol_name: None, ..Default::default() };
    for (version, expected) in [(6, Some("")), (7, None)] {
        let frame = response_frame::<JoinGroupRequest>(&response, version);
        let (_, read) = decode_response::<JoinGroupRequest>(frame, version).unwrap();
        assert_eq!(read.protocol_name.as_deref(), expected);
    }
}

#[test]
fn a_subscription_of_a_newer_version_is_read_as_far_as_it_is_known() {
    let subscription = ConsumerProtocolSubscription {
        topics: vec!["orders".into()],
        rack_id: Some("east".into()),
        ..Default::default()
    };
    let newer = [&[0, 9], &subscription.to_bytes(Version::classic(3))[..], b"more"].concat();
    assert_eq!(ConsumerProtocolSubscription::parse(&newer.into()), Ok(subscription));
    let negative = ConsumerProtocolSubscription::parse(&hex("ffff"));
    assert_eq!(negative, Err(DecodeError::UnsupportedVersion(-1)));
}

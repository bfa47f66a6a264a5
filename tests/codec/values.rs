//! Strings, ids, error codes and API keys.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use corelog::protocol::{ApiError, ApiKey, ErrorCode, Str, Uuid};

#[test]
fn a_string_is_found_by_str_in_sets() {
    let names = ["b", "é", "a", ""].map(Str::from);
    assert!(HashSet::from(names.clone()).contains("é"));
    assert!(BTreeSet::from(names).iter().map(Str::as_str).eq(["", "a", "b", "é"]));
}

#[test]
fn a_detached_string_lets_go_of_its_frame() {
    let frame = Bytes::from(b"..orders..".to_vec());
    let name = Str::try_from(frame.slice(2..8)).unwrap();
    assert!(!frame.is_unique());
    let detached = name.detached();
    drop(name);
    assert!(frame.is_unique());
    assert_eq!(detached, "orders");
}

#[test]
fn an_id_is_printed_and_parsed_as_kafka_does() {
    let one = Uuid(1u128.to_be_bytes());
    assert_eq!(one.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
    assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse(), Ok(one));
    assert_eq!(Uuid([0xff; 16]).to_string(), "_____________________w");
    for text in ["", "AAAA", "AAAAAAAAAAAAAAAAAAAAAQAA", "/////////////////////w"] {
        assert!(text.parse::<Uuid>().unwrap_err().to_string().contains("22 base64url characters"));
    }
}

#[test]
fn a_random_id_is_never_reserved_and_never_looks_like_a_flag() {
    for first_byte in 0..=255 {
        let id = Uuid::from_random(first_byte << 56, 0);
        assert_ne!(id.0[..8], [0; 8]);
        assert!(!id.to_string().starts_with('-'), "{id}");
    }
}

#[test]
fn errors_are_shown_by_name() {
    let error = ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, "the name is empty");
    assert_eq!(error.to_string(), "INVALID_TOPIC_EXCEPTION: the name is empty");
    assert_eq!(ErrorCode(9999).to_string(), "error code 9999");
    assert!(ErrorCode::default().is_ok() && !error.code.is_ok());
}

#[test]
fn api_keys_come_back_from_their_numbers() {
    let found: Vec<_> = (i16::MIN..=i16::MAX).filter_map(ApiKey::from_i16).collect();
    assert_eq!(found, ApiKey::ALL);
    assert_eq!(ApiKey::from_i16(3).map(ApiKey::name), Some("Metadata"));
}

#[test]
fn only_passing_errors_are_retriable() {
    assert!(ErrorCode::NOT_LEADER_OR_FOLLOWER.is_retriable());
    assert!(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS.is_retriable());
    for code in [ErrorCode::NONE, ErrorCode::INVALID_RECORD, ErrorCode(9999)] {
        assert!(!code.is_retriable(), "{code}");
    }
}

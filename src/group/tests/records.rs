//! The stored formats. The expected bytes and partitions were produced by Kafka 4.4's classes.

use bytes::Bytes;

use super::host::*;
use crate::group::records::Change;
use crate::group::{Record, ReplayError, partition_for};
use crate::protocol::ErrorCode;
use crate::protocol::offset_commit::OffsetCommitRequest;

const OFFSET_KEY: &str = "0001 000762696c6c696e67 00066f7264657273 00000000";
const OFFSET_V1: &str = "0001 0000000000000005 0000 0000018bcfe56800 0000018bcfe56801";
const OFFSET_V4: &str = "0004 0000000000000005 ffffffff 01 0000018bcfe56800
    01 0010 01010101010101010101010101010101";
const GROUP_KEY: &str = "0002 000762696c6c696e67";
const GROUP_V3: &str = "0003 0008636f6e73756d6572 00000007 000572616e6765 00016d 0000018bcfe56800
    00000001 00016d 000169 0003617070 00022f68 00007530 00002710 0000000101 0000000102";

pub fn hex(text: &str) -> Bytes {
    let digits: String = text.split_whitespace().collect();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

pub fn record(key: &str, value: &str) -> Record {
    Record { key: hex(key), value: Some(hex(value)) }
}

#[test]
fn groups_hash_to_kafkas_partitions() {
    // Java's hash of the fourth is the one integer that has no absolute value.
    let groups = ["", "billing", "console-consumer-12345", "polygenelubricants", "grüppe-😀"];
    assert_eq!(groups.map(|group| partition_for(group, 50)), [0, 9, 6, 0, 14]);
}

#[test]
fn a_commit_is_written_as_kafka_writes_it() {
    let mut host = Host::new();
    let request = commit_request("", -1, "orders", 5);
    host.commit_all(&request, 8);
    host.commit_all(&OffsetCommitRequest { retention_time_ms: 1, ..request }, 2);
    // Kafka reads this value too, and skips its second tag.
    let expiring = OFFSET_V4.replace("01 0010", "02 0010") + "904e08 0000018bcfe56801";
    assert_eq!(host.log, [record(OFFSET_KEY, OFFSET_V4), record(OFFSET_KEY, &expiring)]);
}

#[test]
fn kafkas_group_record_loads_and_is_written_back_unchanged() {
    let stored = record(GROUP_KEY, GROUP_V3);
    let change = Change::decode(&stored.key, stored.value.as_ref()).unwrap().unwrap();
    assert_eq!(change.encode(), stored);
    let mut host = Host::new();
    host.log.push(stored);
    host.restart();
    assert_eq!(host.heartbeat(&"m".into(), 7), ErrorCode::NONE);
    assert_eq!(host.sync_now(&sync_request("m", 7, &[])).assignment, hex("02"));
}

#[test]
fn an_old_offset_record_loads_with_its_expiry() {
    let mut host = Host::new();
    host.log.push(record(OFFSET_KEY, OFFSET_V1));
    host.restart();
    assert_eq!(host.offset("orders"), 5);
    host.advance(600_000);
    assert_eq!(host.offset("orders"), -1);
}

#[test]
fn unknown_types_are_skipped_and_malformed_records_are_errors() {
    let mut host = Host::new();
    let mut replay = |key: Bytes, value: Bytes| host.coordinator.replay(&key, Some(&value));
    replay(hex("0063 ff"), hex("ff")).unwrap();
    assert!(matches!(replay(hex(GROUP_KEY), hex("0005")), Err(ReplayError::UnknownVersion(5))));
    for (key, value) in [(hex(OFFSET_KEY), hex(OFFSET_V4)), (hex(GROUP_KEY), hex(GROUP_V3))] {
        assert!((0..key.len()).all(|end| replay(key.slice(..end), value.clone()).is_err()));
        assert!((0..value.len()).all(|end| replay(key.clone(), value.slice(..end)).is_err()));
    }
    assert_eq!(host.budget.used_bytes(), 0);
}

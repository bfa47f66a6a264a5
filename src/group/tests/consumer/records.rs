//! The stored formats. The values were produced by Kafka 4.4's classes.

use super::super::records::{hex, record};
use super::*;
use crate::group::records::Change;
use crate::group::{Record, ReplayError};

const GROUP_ID: &str = "000762696c6c696e67";
const TOPIC: &str = "01010101010101010101010101010101";
const PROFILE: &str = "0000 0269 00 04617070 032f68 02076f7264657273 01 00007530 0672616e6765";

/// A group at epoch 7 whose member `m` is at epoch 6, keeps partitions 0 and 1, and revokes 2.
fn kafkas_records(classic_tag: &str) -> Vec<Record> {
    let of_group = |kind, value: &str| record(&format!("{kind} {GROUP_ID}"), value);
    let of_member = |kind, value: &str| record(&format!("{kind} {GROUP_ID} 00016d"), value);
    let assigned = format!("02 {TOPIC} 03 00000000 00000001 01 0009 03 00000004 00000006");
    let revoking = format!("02 {TOPIC} 02 00000002 01 0005 02 00000004");
    vec![
        of_group("0003", "0000 00000007 01 0008 0000000000000009"),
        of_member("0005", &format!("{PROFILE} {classic_tag}")),
        of_member("0007", &format!("0000 02 {TOPIC} 03 00000000 00000001 00 00")),
        of_group("0006", "0000 00000007 01 0008 0000018bcfe56800"),
        of_member("0008", &format!("0000 00000006 00000005 01 {assigned} {revoking} 00")),
    ]
}

#[test]
fn kafkas_records_load_and_are_written_back_unchanged() {
    let classic = "01 0010 01 00002710 02 0672616e6765 0201 00 00";
    for (tag, member_type) in [("01 0001 00", 1), (classic, 0)] {
        let mut host = Host::prompt();
        host.log = kafkas_records(tag);
        for stored in &host.log {
            let change = Change::decode(&stored.key, stored.value.as_ref()).unwrap().unwrap();
            assert_eq!(change.encode(), *stored);
        }
        host.restart();
        let group = host.consumer_group();
        assert_eq!((group.group_epoch, &*group.assignor_name), (7, "range"));
        assert_eq!((group.members[0].member_epoch, group.members[0].member_type), (6, member_type));
        assert_eq!(group.members[0].assignment.topic_partitions[0].partitions, [0, 1, 2]);
        let mut commit = |epoch| host.commit_all(&commit_request("m", epoch, "orders", 1), 9)[0];
        assert!(commit(4).is_ok() && !commit(3).is_ok());
    }
}

#[test]
fn malformed_records_are_errors() {
    let mut host = Host::prompt();
    for Record { key, value } in kafkas_records("01 0001 00") {
        let value = value.unwrap();
        let mut replay = |key, value| host.coordinator.replay(&key, Some(&value));
        assert!((0..key.len()).all(|end| replay(key.slice(..end), value.clone()).is_err()));
        assert!((0..value.len()).all(|end| replay(key.clone(), value.slice(..end)).is_err()));
        assert!(matches!(replay(key, hex("0001")), Err(ReplayError::UnknownVersion(1))));
    }
    assert_eq!(host.budget.used_bytes(), 0);
}

#[test]
fn a_group_that_lacks_any_of_its_records_still_serves() {
    for missing in 0..5 {
        let mut host = Host::prompt();
        host.log = kafkas_records("01 0001 00");
        host.log.remove(missing);
        host.restart();
        assert_eq!(host.told(&joining("m")).1, Some(vec![0, 1, 2]), "{missing}");
    }
}

#[test]
fn only_a_deleted_offset_may_end_a_batch() {
    let mut host = Host::pair();
    host.commit_all(&commit_request("a", 3, "orders", 1), 9);
    ["a", "b"].iter().for_each(|member| _ = host.told(&beat(member, -1)));
    host.coordinator.handle_delete_group(&GROUP);
    host.drain();
    let ends: Vec<_> = host.log.iter().filter(|record| record.may_end_batch()).collect();
    let key = hex(&format!("0001 {GROUP_ID} 00066f7264657273 00000000"));
    assert_eq!(ends, [&Record { key, value: None }]);
}

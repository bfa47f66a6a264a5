//! Committing, fetching, deleting and expiring offsets.

use super::host::*;
use crate::group::{Budget, Settings, refuse_offset_fetch};
use crate::protocol::join_group::JoinGroupRequest;
use crate::protocol::offset_commit::{OffsetCommitRequest, OffsetCommitRequestPartition};
use crate::protocol::offset_delete::*;
use crate::protocol::offset_fetch::*;
use crate::protocol::{ErrorCode, Uuid};

const OK: ErrorCode = ErrorCode::NONE;

/// The group's error, or else that of partition 0.
fn delete_offset(host: &mut Host, topic: &str) -> ErrorCode {
    let partitions = vec![OffsetDeleteRequestPartition { partition_index: 0 }];
    let topics = vec![OffsetDeleteRequestTopic { name: topic.into(), partitions }];
    let request = OffsetDeleteRequest { group_id: GROUP, topics };
    let reply = host.coordinator.handle_offset_delete(&request, host.topics.context(0));
    reply.topics.first().map_or(reply.error_code, |topic| topic.partitions[0].error_code)
}

#[test]
fn commits_pass_while_joins_are_collected_but_not_before_the_sync() {
    let (mut host, ids) = Host::stable(2);
    host.join(&join_request(&ids[0]), 3);
    assert_eq!(host.commit(&ids[1], 1, "orders", 5), OK);
    host.join(&join_request(&ids[1]), 3);
    assert_eq!(host.commit(&ids[1], 2, "orders", 6), ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(host.commit(&ids[1], 1, "orders", 7), ErrorCode::ILLEGAL_GENERATION);
    assert_eq!(host.offset("orders"), 5);
}

#[test]
fn a_commit_counts_as_a_heartbeat() {
    let (mut host, ids) = Host::stable(1);
    for offset in 0..5 {
        host.advance(SESSION_MS - 1);
        assert_eq!(host.commit(&ids[0], 1, "orders", offset), OK);
    }
}

#[test]
fn a_commit_from_outside_needs_an_empty_or_absent_group() {
    let mut host = Host::new();
    let from_member = commit_request("ghost", 1, "orders", 1);
    assert_eq!(host.commit_all(&from_member, 8), [ErrorCode::ILLEGAL_GENERATION]);
    assert_eq!(host.commit_all(&from_member, 9), [ErrorCode::GROUP_ID_NOT_FOUND]);
    assert_eq!(host.commit("", -1, "orders", 2), OK);
    assert_eq!((&*host.state(), &*host.describe().protocol_type), ("Empty", ""));
    let ids = host.form(&[join_request("")]);
    assert_eq!(host.commit("", -1, "orders", 3), ErrorCode::UNKNOWN_MEMBER_ID);
    host.leave(&ids[0], None);
    assert_eq!(host.commit("", -1, "orders", 4), OK);
}

#[test]
fn each_partition_of_a_commit_is_judged_alone_and_survives_a_restart() {
    let mut host = Host::new();
    let partition = |partition_index, metadata: Option<String>| OffsetCommitRequestPartition {
        partition_index,
        committed_offset: 9,
        committed_leader_epoch: 4,
        committed_metadata: metadata.map(Into::into),
        ..Default::default()
    };
    let mut request = commit_request("", -1, "orders", 0);
    request.topics[0].partitions = vec![
        partition(2, None),
        partition(3, None),
        partition(-1, None),
        partition(1, Some("x".repeat(4097))),
        partition(0, Some("é".repeat(4096))),
    ];
    let unknown = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
    let too_large = ErrorCode::OFFSET_METADATA_TOO_LARGE;
    assert_eq!(host.commit_all(&request, 8), [OK, unknown, unknown, too_large, OK]);
    assert_eq!(host.commit("", -1, "absent", 1), unknown);
    host.restart();
    let stored = host.fetch_all(8).remove(0).partitions.into_iter().map(|it| {
        (
            it.partition_index,
            it.committed_offset,
            it.committed_leader_epoch,
            it.metadata.unwrap().len(),
        )
    });
    assert_eq!(stored.collect::<Vec<_>>(), [(0, 9, 4, 8192), (2, 9, 4, 0)]);
}

#[test]
fn nothing_stored_is_no_error() {
    let mut host = Host::new();
    let nothing = OffsetFetchResponsePartition { committed_offset: -1, ..Default::default() };
    assert_eq!((nothing.committed_leader_epoch, nothing.metadata.as_deref()), (-1, Some("")));
    assert_eq!(host.fetch("orders"), nothing);
    assert_eq!(host.fetch_all(8), []);
    host.commit("", -1, "refunds", 1);
    assert_eq!((host.fetch("orders"), host.fetch("absent")), (nothing.clone(), nothing));
}

#[test]
fn version_1_of_a_refused_fetch_has_the_error_on_each_partition() {
    let topic = OffsetFetchRequestTopic { name: "orders".into(), partition_indexes: vec![0, 1] };
    let request = OffsetFetchRequest { topics: Some(vec![topic]), ..Default::default() };
    let code = ErrorCode::NOT_COORDINATOR;
    assert_eq!(refuse_offset_fetch(&request, 1, code).topics[0].partitions[1].error_code, code);
    let later = refuse_offset_fetch(&request, 2, code);
    assert_eq!((later.error_code, later.topics.len()), (code, 0));
}

#[test]
fn version_10_names_topics_by_id() {
    let mut host = Host::new();
    for (id, code, offset) in [(2, OK, 8), (7, ErrorCode::UNKNOWN_TOPIC_ID, -1)] {
        let topic_id = Uuid([id; 16]);
        let mut commit = commit_request("", -1, "", 8);
        commit.topics[0].topic_id = topic_id;
        assert_eq!(host.commit_all(&commit, 10), [code]);
        let topic =
            OffsetFetchRequestTopics { topic_id, partition_indexes: vec![0], name: "".into() };
        let topics = Some(vec![topic]);
        let fetch = OffsetFetchRequestGroup { group_id: GROUP, topics, ..Default::default() };
        let reply = host.coordinator.handle_offset_fetch_group(&fetch, host.topics.context(10));
        let found = &reply.topics[0].partitions[0];
        assert_eq!((found.error_code, found.committed_offset), (code, offset));
    }
    assert_eq!((host.offset("refunds"), host.fetch_all(10)[0].topic_id), (8, Uuid([2; 16])));
}

#[test]
fn deleting_a_topic_deletes_its_offsets() {
    let mut host = Host::new();
    host.commit("", -1, "orders", 1);
    host.commit("", -1, "refunds", 2);
    host.topics.0.remove("orders");
    host.coordinator.forget_deleted_topics(&host.topics);
    host.restart();
    assert_eq!((host.offset("orders"), host.offset("refunds")), (-1, 2));
}

#[test]
fn a_recreated_topic_inherits_nothing_though_a_crash_lost_the_tombstones() {
    for retention_time_ms in [-1, DAY_MS as i64] {
        let mut host = Host::new();
        let request =
            OffsetCommitRequest { retention_time_ms, ..commit_request("", -1, "orders", 5) };
        assert_eq!(host.commit_all(&request, 2), [OK]);
        host.topics.create("orders", 9);
        host.restart();
        assert_eq!((host.offset("orders"), host.fetch_all(8)), (-1, vec![]));
        host.coordinator.forget_deleted_topics(&host.topics);
        assert_eq!(host.coordinator.drain().records[0].value, None);
    }
}

#[test]
fn offsets_outlive_the_last_member_by_the_retention_and_then_the_group_goes() {
    let (mut host, ids) = Host::stable(1);
    host.commit(&ids[0], 1, "orders", 5);
    host.now.unix_ms += 30 * DAY_MS as i64;
    host.leave(&ids[0], None);
    host.restart();
    host.advance(7 * DAY_MS - 1);
    assert_eq!(host.offset("orders"), 5);
    host.advance(600_000);
    assert_eq!((host.offset("orders"), &*host.state()), (-1, "Dead"));
    assert_eq!((host.coordinator.next_deadline(), host.budget.used_bytes()), (None, 0));
    host.restart();
    assert_eq!(host.state(), "Dead");
}

#[test]
fn a_fresh_commit_to_a_long_empty_group_gets_the_whole_retention() {
    let (mut host, ids) = Host::stable(1);
    host.commit(&ids[0], 1, "orders", 5);
    host.leave(&ids[0], None);
    host.advance(6 * DAY_MS);
    host.commit("", -1, "refunds", 6);
    host.advance(2 * DAY_MS);
    assert_eq!((host.offset("orders"), host.offset("refunds")), (-1, 6));
}

#[test]
fn a_live_group_loses_only_the_offsets_of_topics_that_it_does_not_read() {
    for (protocol_type, unread) in [("consumer", -1), ("connect", 6)] {
        let settings = Settings { offsets_retention_ms: 60_000, ..settings() };
        let mut host = Host::with(settings, Budget::new(1 << 20, 1));
        let protocol_type = protocol_type.into();
        let ids = host.form(&[JoinGroupRequest { protocol_type, ..join_request("") }]);
        host.commit(&ids[0], 1, "orders", 5);
        host.commit(&ids[0], 1, "refunds", 6);
        host.advance_beating(600_000, &ids, 1);
        assert_eq!((host.offset("orders"), host.offset("refunds")), (5, unread));
    }
}

#[test]
fn a_commit_may_set_its_own_retention() {
    let mut host = Host::new();
    let retention_time_ms = DAY_MS as i64;
    host.commit_all(
        &OffsetCommitRequest { retention_time_ms, ..commit_request("", -1, "orders", 5) },
        2,
    );
    host.restart();
    host.advance(DAY_MS - 1);
    assert_eq!(host.offset("orders"), 5);
    host.advance(1);
    assert_eq!(host.offset("orders"), -1);
}

#[test]
fn only_offsets_that_are_not_in_use_can_be_deleted() {
    assert_eq!(delete_offset(&mut Host::new(), "orders"), ErrorCode::GROUP_ID_NOT_FOUND);
    let (mut host, ids) = Host::stable(1);
    host.commit(&ids[0], 1, "orders", 5);
    host.commit(&ids[0], 1, "refunds", 6);
    assert_eq!(delete_offset(&mut host, "orders"), ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC);
    assert_eq!(delete_offset(&mut host, "absent"), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(delete_offset(&mut host, "refunds"), OK);
    host.restart();
    assert_eq!((host.offset("orders"), host.offset("refunds")), (5, -1));

    let mut host = Host::new();
    host.form(&[JoinGroupRequest { protocol_type: "connect".into(), ..join_request("") }]);
    assert_eq!(delete_offset(&mut host, "refunds"), ErrorCode::NON_EMPTY_GROUP);
}

#[test]
fn only_an_empty_group_can_be_deleted() {
    let (mut host, ids) = Host::stable(1);
    let delete = |host: &mut Host| host.coordinator.handle_delete_group(&GROUP).error_code;
    host.commit(&ids[0], 1, "orders", 5);
    assert_eq!(delete(&mut host), ErrorCode::NON_EMPTY_GROUP);
    host.leave(&ids[0], None);
    host.join_now(&join_request(""), 4);
    assert_eq!(delete(&mut host), OK);
    assert_eq!(host.coordinator.next_deadline(), None);
    host.restart();
    assert_eq!((delete(&mut host), host.offset("orders")), (ErrorCode::GROUP_ID_NOT_FOUND, -1));
}

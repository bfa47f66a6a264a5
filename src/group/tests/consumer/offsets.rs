//! Who may commit, fetch and delete offsets, and when they expire.

use super::*;
use crate::protocol::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use crate::protocol::offset_fetch::OffsetFetchRequestGroup;

fn commit(host: &mut Host, member: &str, epoch: i32, topic: &str, partition: i32) -> ErrorCode {
    let mut request = commit_request(member, epoch, topic, 5);
    request.topics[0].partitions[0].partition_index = partition;
    host.commit_all(&request, 9)[0]
}

#[test]
fn an_old_epoch_may_commit_only_what_it_has_held_ever_since() {
    let mut host = Host::pair();
    host.told(&beat("b", -1));
    assert_eq!(host.told(&beat("a", 3)), (4, Some(vec![0, 1, 2])));
    host.restart();
    let (ok, stale) = (ErrorCode::NONE, ErrorCode::STALE_MEMBER_EPOCH);
    for (epoch, partition, code) in
        [(4, 2, ok), (2, 0, ok), (2, 2, stale), (1, 0, stale), (5, 0, stale)]
    {
        assert_eq!(commit(&mut host, "a", epoch, "orders", partition), code, "{epoch} {partition}");
    }
    assert_eq!(commit(&mut host, "b", 3, "orders", 2), ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(commit(&mut host, "", -1, "orders", 0), ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(host.commit("a", 4, "orders", 5), ErrorCode::UNSUPPORTED_VERSION);
    host.told(&beat("a", -1));
    assert_eq!(commit(&mut host, "", -1, "orders", 0), ok);
}

#[test]
fn a_fetch_that_names_a_member_needs_its_epoch() {
    let host = Host::pair();
    let fetch = |member_id: Option<&str>, member_epoch| {
        let member_id = member_id.map(Str::from);
        let request =
            OffsetFetchRequestGroup { group_id: GROUP, member_id, member_epoch, topics: None };
        host.coordinator.handle_offset_fetch_group(&request, host.topics.context(9)).error_code
    };
    assert_eq!([fetch(None, -1), fetch(Some("a"), 3)], [ErrorCode::NONE; 2]);
    assert_eq!(fetch(Some("a"), 2), ErrorCode::STALE_MEMBER_EPOCH);
    assert_eq!(fetch(Some("z"), 3), ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn only_what_no_member_needs_can_be_deleted() {
    let mut host = Host::prompt();
    host.told(&by_regex("a", "ord.*"));
    let topics = ["orders", "refunds"].map(|name| {
        assert_eq!(commit(&mut host, "a", 2, name, 0), ErrorCode::NONE);
        let partitions = vec![OffsetDeleteRequestPartition::default()];
        OffsetDeleteRequestTopic { name: name.into(), partitions }
    });
    let request = OffsetDeleteRequest { group_id: GROUP, topics: topics.into() };
    let reply = host.coordinator.handle_offset_delete(&request, host.topics.context(0));
    assert_eq!(reply.topics[0].partitions[0].error_code, ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC);
    assert_eq!([host.offset("orders"), host.offset("refunds")], [5, -1]);

    assert_eq!(host.coordinator.handle_delete_group(&GROUP).error_code, ErrorCode::NON_EMPTY_GROUP);
    host.told(&beat("a", -1));
    assert_eq!(host.coordinator.handle_delete_group(&GROUP).error_code, ErrorCode::NONE);
    host.restart();
    assert_eq!((host.compacted_log(host.log.len()), host.budget.used_bytes()), (vec![], 0));
}

#[test]
fn offsets_expire_when_unsubscribed_or_long_after_the_last_member_has_left() {
    let settings =
        Settings { offsets_retention_ms: 20_000, retention_check_interval_ms: 1_000, ..prompt() };
    let mut host = Host::with(settings, Budget::new(1 << 30, 1));
    host.told(&by_regex("a", "ord.*"));
    for topic in ["orders", "refunds"] {
        commit(&mut host, "a", 2, topic, 0);
    }
    host.restart();
    host.advance(30_000);
    assert_eq!([host.offset("orders"), host.offset("refunds")], [5, -1]);
    host.told(&beat("a", -1));
    host.restart();
    host.advance(19_000);
    assert_eq!((host.offset("orders"), host.listed()), (5, "consumer Empty".into()));
    host.advance(1_000);
    assert_eq!((host.compacted_log(host.log.len()), host.budget.used_bytes()), (vec![], 0));
}

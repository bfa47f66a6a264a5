//! Moving a running group from the classic protocol to the consumer protocol, and back.

use bytes::Bytes;

use super::*;
use crate::protocol::consumer::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use crate::protocol::join_group::JoinGroupRequest;
use crate::protocol::sync_group::SyncGroupRequestAssignment;

fn orders(partitions: &[i32]) -> Vec<TopicPartition> {
    vec![TopicPartition { topic: "orders".into(), partitions: partitions.to_vec() }]
}

fn share(partitions: &[i32]) -> ConsumerProtocolAssignment {
    ConsumerProtocolAssignment { assigned_partitions: orders(partitions), user_data: None }
}

fn classic_join(member_id: &str, owned: &[i32]) -> JoinGroupRequest {
    let (topics, owned_partitions) = (vec!["orders".into()], orders(owned));
    let mut request = join_request(member_id);
    request.protocols[0].metadata =
        ConsumerProtocolSubscription { topics, owned_partitions, ..Default::default() }.serialize();
    request
}

/// A classic group in generation 1, with one member.
fn lone(settings: Settings, request: &JoinGroupRequest, assignment: Bytes) -> (Host, Str) {
    let mut host = Host::with(settings, Budget::new(1 << 30, 1));
    let token = host.join(request, 3);
    host.advance(3_000);
    let member_id = host.joined(token).member_id;
    let mut sync = sync_request(&member_id, 1, &[]);
    sync.assignments.push(SyncGroupRequestAssignment { member_id: member_id.clone(), assignment });
    assert_eq!(host.sync_now(&sync).error_code, ErrorCode::NONE);
    (host, member_id)
}

fn lone_owner(settings: Settings) -> (Host, Str) {
    lone(settings, &classic_join("", &[]), share(&[0, 1, 2]).serialize())
}

/// Joins and syncs, and gives the generation and the partitions.
fn rejoin(host: &mut Host, member_id: &str, owned: &[i32]) -> (i32, Vec<i32>) {
    let joined = host.join_now(&classic_join(member_id, owned), 9);
    assert_eq!((joined.error_code, &*joined.leader), (ErrorCode::NONE, ""));
    let synced = host.sync_now(&sync_request(member_id, joined.generation_id, &[]));
    let topics = ConsumerProtocolAssignment::parse(&synced.assignment).unwrap().assigned_partitions;
    (joined.generation_id, topics.into_iter().flat_map(|topic| topic.partitions).collect())
}

#[test]
fn a_classic_member_keeps_working_through_a_conversion_and_its_reversal() {
    let (mut host, old) = lone_owner(prompt());
    assert_eq!(host.told(&joining("new")), (2, Some(vec![])));
    host.restart();
    assert_eq!(host.listed(), "consumer Reconciling");
    assert_eq!(host.commit(&old, 1, "orders", 5), ErrorCode::NONE);
    assert_eq!(host.heartbeat(&old, 1), ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(rejoin(&mut host, &old, &[0, 1, 2]), (1, vec![0, 1]));
    assert_eq!(host.told(&beat("new", 2)), (2, None));
    assert_eq!(rejoin(&mut host, &old, &[0, 1]), (2, vec![0, 1]));
    assert_eq!(host.told(&beat("new", 2)), (2, Some(vec![2])));
    assert_eq!(host.heartbeat(&old, 2), ErrorCode::NONE);

    host.told(&beat("new", -1));
    host.restart();
    assert_eq!(host.listed(), "classic PreparingRebalance");
    assert_eq!(host.commit(&old, 2, "orders", 6), ErrorCode::NONE);
    let joined = host.join_now(&classic_join(&old, &[0, 1]), 9);
    assert_eq!((joined.generation_id, joined.leader), (3, old));
}

#[test]
fn a_classic_member_that_is_an_epoch_behind_keeps_its_partitions_when_the_group_goes_back() {
    let (mut host, old) = lone_owner(prompt());
    assert_eq!(host.told(&joining("new")).0, 2);
    host.told(&beat("new", -1));
    assert_eq!(host.listed(), "classic PreparingRebalance");
    assert_eq!(host.heartbeat(&old, 1), ErrorCode::REBALANCE_IN_PROGRESS);
    let synced = host.sync_now(&sync_request(&old, 1, &[]));
    assert_eq!(synced.error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(host.commit(&old, 1, "orders", 5), ErrorCode::NONE);
    assert_eq!(host.commit(&old, 0, "orders", 5), ErrorCode::ILLEGAL_GENERATION);

    assert_eq!(host.join_now(&classic_join(&old, &[0, 1, 2]), 9).generation_id, 3);
    assert_eq!(host.heartbeat(&old, 1), ErrorCode::ILLEGAL_GENERATION);
}

#[test]
fn a_partition_that_a_cooperative_member_is_still_revoking_is_not_handed_out() {
    let (mut host, old) = lone(prompt(), &classic_join("", &[0, 1, 2]), share(&[0, 1]).serialize());
    assert_eq!(host.told(&joining("new")), (2, Some(vec![])));
    assert_eq!(rejoin(&mut host, &old, &[0, 1]), (2, vec![0, 1]));
    assert_eq!(host.told(&beat("new", 2)), (2, Some(vec![2])));
}

#[test]
fn joins_that_wait_during_a_conversion_are_told_to_join_again() {
    let (mut host, _) = lone_owner(prompt());
    let token = host.join(&classic_join("", &[]), 3);
    host.told(&joining("new"));
    assert_eq!(host.joined(token).error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    let offered = host.join_now(&classic_join("", &[]), 9);
    assert_eq!(offered.error_code, ErrorCode::MEMBER_ID_REQUIRED);
    assert_eq!(rejoin(&mut host, &offered.member_id, &[]), (3, vec![]));
    assert_eq!(host.consumer_ids().len(), 3);
}

#[test]
fn a_static_member_changes_protocol_and_keeps_its_partitions() {
    let request =
        JoinGroupRequest { group_instance_id: Some("instance".into()), ..classic_join("", &[]) };
    let (mut host, _) = lone(prompt(), &request, share(&[0, 1, 2]).serialize());
    assert_eq!(host.told(&as_static(joining("new"))).1, Some(vec![0, 1, 2]));
    host.told(&as_static(beat("new", -2)));
    let back = host.join_now(&request, 9).member_id;
    assert_eq!(
        (host.listed(), host.member_ids()),
        ("classic PreparingRebalance".into(), vec![back])
    );
}

#[test]
fn a_classic_member_that_only_heartbeats_is_removed_at_its_rebalance_timeout() {
    let (mut host, old) = lone_owner(prompt());
    host.told(&joining("new"));
    host.advance_beating(REBALANCE_MS, &[old], 1);
    assert_eq!(host.told(&beat("new", 2)), (3, Some(vec![0, 1, 2])));
}

#[test]
fn a_group_that_cannot_be_converted_is_left_as_it_was() {
    let mut forbidding = prompt();
    forbidding.consumer.may_upgrade = false;
    let with_data = ConsumerProtocolAssignment { user_data: Some("state".into()), ..share(&[0]) };
    let connect = JoinGroupRequest { protocol_type: "connect".into(), ..join_request("") };
    let cases = [
        (lone_owner(forbidding), joining("new"), "migration.policy"),
        (
            lone(prompt(), &join_request(""), with_data.serialize()),
            joining("new"),
            "data of its own",
        ),
        (lone(prompt(), &join_request(""), "junk".into()), joining("new"), "cannot be read"),
        (lone(prompt(), &connect, Bytes::new()), joining("new"), "not consumers"),
        (lone_owner(prompt()), by_regex("new", "("), "regular expression"),
    ];
    for ((mut host, old), request, reason) in cases {
        let before = (host.log.len(), host.budget.used_bytes());
        assert!(host.answer(&request).error_message.unwrap().contains(reason), "{reason}");
        assert_eq!((host.log.len(), host.budget.used_bytes()), before);
        assert_eq!(host.heartbeat(&old, 1), ErrorCode::NONE);
    }
}

#[test]
fn a_group_that_may_not_go_back_goes_on_assigning_for_its_classic_members() {
    let mut settings = prompt();
    settings.consumer.may_downgrade = false;
    let (mut host, old) = lone_owner(settings);
    host.told(&joining("new"));
    host.told(&beat("new", -1));
    assert_eq!(rejoin(&mut host, &old, &[]), (3, vec![0, 1, 2]));
    host.resize("orders", 4);
    assert_eq!(host.heartbeat(&old, 3), ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(rejoin(&mut host, &old, &[]), (4, vec![0, 1, 2, 3]));
}

#[test]
fn with_migration_disabled_only_an_empty_group_changes_protocol() {
    let mut settings = prompt();
    (settings.consumer.may_upgrade, settings.consumer.may_downgrade) = (false, false);
    let (mut host, old) = lone_owner(settings);
    host.commit(&old, 1, "orders", 5);
    host.leave(&old, None);
    host.told(&joining("new"));
    let refused = host.join_now(&join_request(""), 3);
    assert_eq!(refused.error_code, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    host.told(&beat("new", -1));
    host.form(&[join_request("")]);
    host.restart();
    assert_eq!((host.listed(), host.offset("orders")), ("classic Stable".into(), 5));
}

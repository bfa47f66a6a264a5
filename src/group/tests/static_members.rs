//! Members that have an instance id.

use super::host::*;
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::join_group::JoinGroupRequest;
use crate::protocol::{ErrorCode, Str};

fn static_join(member_id: &str, instance_id: &str) -> JoinGroupRequest {
    JoinGroupRequest { group_instance_id: Some(instance_id.into()), ..join_request(member_id) }
}

fn stable_pair() -> (Host, Vec<Str>) {
    let mut host = Host::new();
    let ids = host.form(&[static_join("", "a"), static_join("", "b")]);
    (host, ids)
}

#[test]
fn a_restarted_member_keeps_its_assignment_and_fences_its_old_id() {
    let (mut host, ids) = stable_pair();
    let reply = host.join_now(&static_join("", "b"), 5);
    assert_eq!((reply.error_code, reply.generation_id), (ErrorCode::NONE, 1));
    assert_ne!(reply.member_id, ids[1]);
    host.restart();
    assert_eq!(
        host.sync_now(&sync_request(&reply.member_id, 1, &[])).assignment,
        ids[1].as_bytes()
    );
    let old = HeartbeatRequest {
        group_id: GROUP,
        generation_id: 1,
        member_id: ids[1].clone(),
        group_instance_id: Some("b".into()),
    };
    let fenced = ErrorCode::FENCED_INSTANCE_ID;
    assert_eq!(host.coordinator.handle_heartbeat(&old, &host.topics, host.now).error_code, fenced);
    assert_eq!(host.join_now(&static_join(&ids[1], "b"), 5).error_code, fenced);
    assert_eq!(host.leave(&ids[1], Some("b")), fenced);
    assert_eq!(host.state(), "Stable");
}

#[test]
fn a_restarted_leader_is_kept_from_assigning() {
    let (mut host, ids) = stable_pair();
    let old = host.join_now(&static_join("", "a"), 8);
    assert_eq!((&old.leader, old.members.len(), old.skip_assignment), (&ids[0], 0, false));
    let new = host.join_now(&static_join("", "a"), 9);
    assert_eq!((&new.leader, new.members.len(), new.skip_assignment), (&new.member_id, 2, true));
}

#[test]
fn a_restart_during_a_rebalance_fences_the_parked_request_and_starts_again() {
    let (mut host, ids) = stable_pair();
    host.join(&static_join(&ids[0], "a"), 5);
    host.join(&static_join(&ids[1], "b"), 5);
    let parked = host.sync(&sync_request(&ids[1], 2, &[]));
    let restarted = host.join(&static_join("", "b"), 5);
    assert_eq!(host.synced(parked).error_code, ErrorCode::FENCED_INSTANCE_ID);
    assert_eq!(host.state(), "PreparingRebalance");
    host.join(&static_join("", "b"), 5);
    assert_eq!(host.joined(restarted).error_code, ErrorCode::FENCED_INSTANCE_ID);
}

#[test]
fn a_restart_that_changes_the_vote_rebalances() {
    let mut host = Host::new();
    host.form(&[static_join("", "a")]);
    let protocols = vec![protocol("sticky", "orders"), protocol("range", "orders")];
    let reply = host.join_now(&JoinGroupRequest { protocols, ..static_join("", "a") }, 5);
    assert_eq!((reply.generation_id, reply.protocol_name), (2, Some("sticky".into())));
}

#[test]
fn an_absent_member_stays_through_a_rebalance_until_it_is_removed_by_name() {
    let (mut host, ids) = stable_pair();
    let leader = host.join(&static_join(&ids[0], "a"), 5);
    host.advance_beating(REBALANCE_MS, &ids[1..], 1);
    assert_eq!(host.joined(leader).members.len(), 2);
    assert_eq!(host.leave("", Some("c")), ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(host.leave("", Some("b")), ErrorCode::NONE);
    assert_eq!(host.member_ids(), ids[..1]);
}

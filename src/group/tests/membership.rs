//! Joining, syncing, leaving and timing out.

use super::host::*;
use crate::protocol::join_group::JoinGroupRequest;
use crate::protocol::leave_group::LeaveGroupRequest;
use crate::protocol::list_groups::ListGroupsRequest;
use crate::protocol::sync_group::SyncGroupRequest;
use crate::protocol::{ErrorCode, Message, Str, Version};

fn offering(member_id: &str, names: &[&str]) -> JoinGroupRequest {
    let protocols = names.iter().map(|name| protocol(name, "orders")).collect();
    JoinGroupRequest { protocols, ..join_request(member_id) }
}

#[test]
fn only_version_4_and_later_join_in_two_steps() {
    let mut host = Host::new();
    let first = host.join_now(&join_request(""), 4);
    assert_eq!(first.error_code, ErrorCode::MEMBER_ID_REQUIRED);
    assert!(first.member_id.starts_with("app-"));
    let new = host.join(&join_request(&first.member_id), 4);
    let old = host.join(&join_request(""), 2);
    host.advance(6_000);
    assert_eq!(host.joined(new).member_id, first.member_id);
    assert_eq!(host.joined(old).generation_id, 1);
}

#[test]
fn an_unused_id_holds_up_a_rebalance_only_until_it_expires() {
    let (mut host, ids) = Host::stable(1);
    let unused = host.join_now(&join_request(""), 4).member_id;
    let rejoin = host.join(&join_request(&ids[0]), 4);
    host.advance(SESSION_MS - 1);
    assert!(host.is_parked(rejoin));
    host.advance(1);
    assert_eq!(host.joined(rejoin).generation_id, 2);
    assert_eq!(host.join_now(&join_request(&unused), 4).error_code, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn bad_joins_are_refused_without_disturbing_the_group() {
    let (mut host, _) = Host::stable(1);
    let timeout = |session_timeout_ms| JoinGroupRequest { session_timeout_ms, ..join_request("") };
    let group = |id: &str| JoinGroupRequest { group_id: id.into(), ..join_request("ghost") };
    let connect = JoinGroupRequest { protocol_type: "connect".into(), ..join_request("") };
    for (request, code) in [
        (timeout(5_999), ErrorCode::INVALID_SESSION_TIMEOUT),
        (timeout(1_800_001), ErrorCode::INVALID_SESSION_TIMEOUT),
        (group(""), ErrorCode::INVALID_GROUP_ID),
        (group("absent"), ErrorCode::UNKNOWN_MEMBER_ID),
        (join_request("ghost"), ErrorCode::UNKNOWN_MEMBER_ID),
        (offering("", &["sticky"]), ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (offering("", &[]), ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (offering("", &["range"; 65]), ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (connect, ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
    ] {
        let reply = host.join_now(&request, 3);
        assert_eq!((reply.error_code, reply.generation_id), (code, -1));
        // The protocol name follows the throttle time, the code and the generation.
        assert_eq!(reply.to_bytes(Version::classic(5))[10..12], [0, 0], "empty, and not null");
    }
    assert_eq!(host.state(), "Stable");
}

#[test]
fn the_first_rebalance_waits_while_members_arrive_but_not_beyond_its_timeout() {
    let mut host = Host::new();
    let alone = host.join(&join_request(""), 3);
    host.advance(2_999);
    assert!(host.is_parked(alone));
    host.advance(1);
    assert_eq!(host.joined(alone).generation_id, 1);

    let mut host = Host::new();
    let first = host.join(&join_request(""), 3);
    for _ in 0..REBALANCE_MS / 2_000 {
        assert!(host.is_parked(first));
        host.join(&join_request(""), 3);
        host.advance(2_000);
    }
    assert_eq!(host.joined(first).members.len(), 16);
}

#[test]
fn a_rebalance_from_start_to_end() {
    let (mut host, mut ids) = Host::stable(2);
    let newcomer = host.join(&join_request(""), 3);
    assert_eq!(host.heartbeat(&ids[1], 1), ErrorCode::REBALANCE_IN_PROGRESS);
    let early = host.sync_now(&sync_request(&ids[1], 1, &[]));
    assert_eq!(early.error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    let leader = host.join(&join_request(&ids[0]), 3);
    assert!(host.is_parked(leader));
    let follower = host.join_now(&join_request(&ids[1]), 3);
    assert_eq!((follower.generation_id, &follower.leader, follower.members.len()), (2, &ids[0], 0));
    assert_eq!(host.joined(leader).members.len(), 3);
    ids.push(host.joined(newcomer).member_id);

    assert_eq!(host.heartbeat(&ids[1], 2), ErrorCode::NONE);
    assert_eq!(host.heartbeat(&ids[1], 1), ErrorCode::ILLEGAL_GENERATION);
    assert_eq!(
        host.join_now(&join_request(&ids[0]), 3).members.len(),
        3,
        "a lost reply is repeated"
    );
    let left_out = host.sync(&sync_request(&ids[1], 2, &[]));
    assert!(host.is_parked(left_out));
    host.sync_now(&sync_request(&ids[0], 2, &[ids[0].clone(), ids[2].clone(), "ghost".into()]));
    let left_out = host.synced(left_out);
    assert_eq!((left_out.error_code, left_out.assignment.len()), (ErrorCode::NONE, 0));
    assert_eq!(host.sync_now(&sync_request(&ids[2], 2, &[])).assignment, ids[2].as_bytes());
}

#[test]
fn a_stable_group_rebalances_for_its_leader_or_for_changed_metadata() {
    let (mut host, ids) = Host::stable(2);
    assert_eq!(host.join_now(&join_request(&ids[1]), 3).generation_id, 1);
    assert_eq!(host.state(), "Stable");
    host.join(&join_request(&ids[0]), 3);
    assert_eq!(host.state(), "PreparingRebalance");

    // A cooperative member does this once it has given up partitions.
    let (mut host, ids) = Host::stable(2);
    let protocols = vec![protocol("range", "refunds")];
    host.join(&JoinGroupRequest { protocols: protocols.clone(), ..join_request(&ids[1]) }, 3);
    assert_eq!(host.state(), "PreparingRebalance");
    let leader = host.join_now(&join_request(&ids[0]), 3);
    assert_eq!((leader.generation_id, &leader.members[1].metadata), (2, &protocols[0].metadata));
}

#[test]
fn members_vote_among_the_protocols_that_all_offer() {
    let mut host = Host::new();
    let ids = host.form(&[
        offering("", &["range", "sticky", "sticky"]),
        offering("", &["custom", "sticky", "range"]),
        offering("", &["sticky", "range", "custom"]),
    ]);
    assert_eq!(host.describe().protocol_data, "sticky");
    let wrong =
        SyncGroupRequest { protocol_name: Some("range".into()), ..sync_request(&ids[1], 1, &[]) };
    assert_eq!(host.sync_now(&wrong).error_code, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let (mut host, ids) = Host::stable(2);
    host.advance(SESSION_MS - 1);
    assert_eq!(host.heartbeat(&ids[1], 1), ErrorCode::NONE);
    host.advance(1);
    assert_eq!(host.heartbeat(&ids[0], 1), ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(host.join_now(&join_request(&ids[1]), 3).leader, ids[1]);
}

#[test]
fn a_member_that_beats_but_does_not_rejoin_is_left_behind() {
    let (mut host, ids) = Host::stable(2);
    let waiting = host.join(&offering(&ids[1], &["range", "sticky"]), 3);
    host.advance_beating(REBALANCE_MS - 1_000, &ids[..1], 1);
    assert!(host.is_parked(waiting), "a parked member outlives its session");
    host.advance(1_000);
    let reply = host.joined(waiting);
    assert_eq!((reply.leader, reply.members.len()), (ids[1].clone(), 1));
}

#[test]
fn a_leader_that_never_syncs_is_removed() {
    let (mut host, ids) = Host::stable(2);
    for id in &ids {
        host.join(&join_request(id), 3);
    }
    let waiting = host.sync(&sync_request(&ids[1], 2, &[]));
    host.advance_beating(REBALANCE_MS, &ids[..1], 2);
    assert_eq!(host.synced(waiting).error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(host.member_ids(), ids[1..]);
}

#[test]
fn a_new_member_does_not_wait_for_ever() {
    let mut host = Host::new();
    let ids = host.form(&[JoinGroupRequest { rebalance_timeout_ms: i32::MAX, ..join_request("") }]);
    let newcomer = host.join(&join_request(""), 3);
    host.advance_beating(300_000, &ids, 1);
    assert_eq!(host.joined(newcomer).error_code, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_repeated_join_releases_the_earlier_one() {
    let (mut host, ids) = Host::stable(2);
    let earlier = host.join(&join_request(&ids[0]), 3);
    let later = host.join(&join_request(&ids[0]), 3);
    assert_eq!(host.joined(earlier).error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(host.leave(&ids[1], None), ErrorCode::NONE);
    assert_eq!(host.joined(later).generation_id, 2);
}

#[test]
fn the_last_member_to_leave_empties_the_group_for_good() {
    let (mut host, ids) = Host::stable(1);
    let request = LeaveGroupRequest { group_id: GROUP, member_id: ids[0].clone(), members: vec![] };
    for code in [ErrorCode::NONE, ErrorCode::UNKNOWN_MEMBER_ID] {
        let reply = host.coordinator.handle_leave_group(&request, host.topics.context(0), host.now);
        assert_eq!(reply.error_code, code);
    }
    host.restart();
    assert_eq!(host.state(), "Empty");
    let ids = host.form(&[join_request("")]);
    assert_eq!(host.heartbeat(&ids[0], 3), ErrorCode::NONE);
}

#[test]
fn a_stable_group_carries_on_after_a_restart() {
    let (mut host, ids) = Host::stable(2);
    let before = host.describe();
    host.advance(SESSION_MS - 1);
    host.restart();
    host.advance(SESSION_MS - 1);
    assert_eq!(host.describe(), before);
    assert_eq!(host.heartbeat(&ids[0], 1), ErrorCode::NONE);
    host.advance(1);
    assert_eq!(host.member_ids(), ids[..1]);
}

#[test]
fn describing_shows_metadata_only_when_stable_and_an_unknown_group_as_dead() {
    let (mut host, ids) = Host::stable(2);
    let group = host.describe();
    assert_eq!((&*group.protocol_type, &*group.members[1].client_host), ("consumer", "/127.0.0.1"));
    assert_eq!(group.members[1].member_metadata, protocol("range", "orders").metadata);
    assert_eq!(group.members[1].member_assignment, ids[1].as_bytes());
    host.join(&join_request(&ids[0]), 3);
    let group = host.describe();
    assert!(group.protocol_data.is_empty() && group.members[1].member_metadata.is_empty());

    for (version, code) in [(5, ErrorCode::NONE), (6, ErrorCode::GROUP_ID_NOT_FOUND)] {
        let group =
            host.coordinator.handle_describe_group(&"x".into(), host.topics.context(version));
        assert_eq!((group.error_code, &*group.group_state), (code, "Dead"));
    }
}

#[test]
fn listing_filters_by_state_and_type() {
    let (host, _) = Host::stable(1);
    let count = |states: &[&str], types: &[&str]| {
        let [states_filter, types_filter] =
            [states, types].map(|names| names.iter().copied().map(Str::from).collect());
        host.coordinator
            .handle_list_groups(&ListGroupsRequest { states_filter, types_filter })
            .len()
    };
    assert_eq!((count(&[], &[]), count(&["Empty", "STABLE"], &["Classic"])), (1, 1));
    assert_eq!((count(&["Empty"], &[]), count(&[], &["consumer"])), (0, 0));
}

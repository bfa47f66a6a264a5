//! What happens at the limits, and at scale.

use bytes::Bytes;

use super::host::*;
use crate::group::{Budget, Context, Settings, Token};
use crate::protocol::join_group::JoinGroupRequest;
use crate::protocol::offset_commit::OffsetCommitRequest;
use crate::protocol::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use crate::protocol::{ErrorCode, Message, Str, Version};

const FULL: ErrorCode = ErrorCode::GROUP_MAX_SIZE_REACHED;
const TOO_LARGE: ErrorCode = ErrorCode::INVALID_COMMIT_OFFSET_SIZE;

fn commit_to_group(host: &mut Host, index: usize) -> ErrorCode {
    let group_id = format!("group-{index}").into();
    host.commit_all(&OffsetCommitRequest { group_id, ..commit_request("", -1, "orders", 1) }, 8)[0]
}

#[test]
fn a_full_group_refuses_newcomers_and_shrinks_to_a_lowered_limit() {
    let (mut host, ids) = Host::stable(3);
    host.settings.max_group_members = 3;
    host.restart();
    assert_eq!(host.join_now(&join_request(""), 4).error_code, FULL);
    assert_eq!(host.state(), "Stable");
    host.settings.max_group_members = 2;
    host.restart();
    let leader = host.join(&join_request(&ids[0]), 4);
    host.join(&join_request(&ids[1]), 4);
    assert_eq!(host.join_now(&join_request(&ids[2]), 4).error_code, FULL);
    assert_eq!(host.joined(leader).members.len(), 2);
}

#[test]
fn the_number_of_groups_is_limited_until_one_is_deleted() {
    let mut host = Host::with(settings(), Budget::new(1 << 20, 2));
    let codes = [0, 1, 2, 1].map(|index| commit_to_group(&mut host, index));
    assert_eq!(codes, [ErrorCode::NONE, ErrorCode::NONE, TOO_LARGE, ErrorCode::NONE]);
    assert_eq!(host.join_now(&join_request(""), 4).error_code, FULL);
    host.coordinator.handle_delete_group(&"group-0".into());
    assert_eq!(commit_to_group(&mut host, 2), ErrorCode::NONE);
}

#[test]
fn changed_limits_hold_without_a_reload() {
    let mut host = Host::with(settings(), Budget::new(1 << 20, 1));
    assert_eq!([0, 1].map(|it| commit_to_group(&mut host, it)), [ErrorCode::NONE, TOO_LARGE]);
    host.budget.set_max_groups(3);
    assert_eq!(commit_to_group(&mut host, 1), ErrorCode::NONE);
    host.coordinator.configure(&Settings { max_session_timeout_ms: 1, ..settings() });
    assert_eq!(host.join_now(&join_request(""), 4).error_code, ErrorCode::INVALID_SESSION_TIMEOUT);
}

#[test]
fn a_flood_of_groups_and_ids_leaves_a_working_group_alone() {
    let limit_bytes = 64 << 10;
    let mut host = Host::with(settings(), Budget::new(limit_bytes, usize::MAX));
    let ids = host.form(&[join_request("")]);
    assert!((0..100).any(|index| commit_to_group(&mut host, index) == TOO_LARGE));
    let flood = JoinGroupRequest { group_id: "group-0".into(), ..join_request("") };
    assert!((0..100).any(|_| host.join_now(&flood, 4).error_code == FULL));
    assert_eq!(host.commit(&ids[0], 1, "orders", 5), ErrorCode::NONE);
    let protocols = vec![protocol("range", "orders"), protocol("sticky", "orders")];
    let rejoin = JoinGroupRequest { protocols, ..join_request(&ids[0]) };
    assert_eq!(host.join_now(&rejoin, 4).generation_id, 2);
    assert!(host.budget.used_bytes() <= limit_bytes);
}

#[test]
fn no_write_is_larger_than_the_limit() {
    let settings = Settings { max_write_bytes: 8192, ..settings() };
    let mut host = Host::with(settings, Budget::new(1 << 20, 1));
    let ids = host.form(&[join_request(""), join_request("")]);
    let written = host.log.len();
    let large = Bytes::from(vec![0; 8192]);
    for member_id in ["", &ids[1]] {
        let mut join = join_request(member_id);
        join.protocols[0].metadata = large.clone();
        assert_eq!(host.join_now(&join, 3).error_code, FULL);
    }
    let mut commit = commit_request(&ids[0], 1, "orders", 1);
    commit.topics = vec![commit.topics[0].clone(); 100];
    assert_eq!(host.commit_all(&commit, 8), [TOO_LARGE; 100]);

    ids.iter().for_each(|id| _ = host.join(&join_request(id), 3));
    let follower = host.sync(&sync_request(&ids[1], 2, &[]));
    let mut sync = sync_request(&ids[0], 2, &ids);
    sync.assignments[0].assignment = large;
    assert_eq!(host.sync_now(&sync).error_code, FULL);
    assert_eq!(host.synced(follower).error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(host.log.len(), written);
}

#[test]
fn a_fetch_cannot_multiply_metadata_by_repeating_a_partition() {
    let mut host = Host::new();
    let mut commit = commit_request("", -1, "orders", 1);
    commit.topics[0].partitions[0].committed_metadata = Some("x".repeat(4096).into());
    host.commit_all(&commit, 8);
    let topic = OffsetFetchRequestTopic { name: "orders".into(), partition_indexes: vec![0; 1000] };
    let fetch =
        OffsetFetchRequest { group_id: GROUP, topics: Some(vec![topic]), ..Default::default() };
    let reply = host.coordinator.handle_offset_fetch(&fetch, host.topics.context(7));
    assert_eq!(reply.error_code, ErrorCode::INVALID_REQUEST);
}

#[test]
fn the_longest_client_id_still_gives_a_member_id_that_can_be_sent() {
    let mut host = Host::new();
    let client_id = "x".repeat(Str::MAX_WIRE_BYTES);
    let context = Context { client_id: &client_id, ..host.topics.context(4) };
    let reply = host.coordinator.handle_join_group(&join_request(""), context, Token(0), host.now);
    assert!(reply.unwrap().member_id.len() <= Str::MAX_WIRE_BYTES);
}

#[test]
fn no_request_or_replayed_batch_is_kept_alive() {
    fn received<T: Message>(request: &T, frames: &mut Vec<Bytes>) -> T {
        let frame = request.to_bytes(Version::classic(7));
        frames.push(frame.clone());
        T::from_bytes(&frame, Version::classic(7)).unwrap()
    }
    let (mut host, mut frames) = (Host::new(), Vec::new());
    let id = host.join_now(&received(&join_request(""), &mut frames), 5).member_id;
    host.join(&received(&join_request(&id), &mut frames), 5);
    host.join(&received(&join_request(&id), &mut frames), 5);
    let named = JoinGroupRequest { group_instance_id: Some("a".into()), ..join_request("") };
    host.join(&received(&named, &mut frames), 5);
    host.advance(6_000);
    host.sync_now(&received(&sync_request(&id, 1, &host.member_ids()), &mut frames));
    host.join_now(&received(&named, &mut frames), 5);
    let mut commit = commit_request(&id, 1, "orders", 1);
    commit.topics[0].partitions[0].committed_metadata = Some("note".into());
    assert_eq!(host.commit_all(&received(&commit, &mut frames), 7), [ErrorCode::NONE]);
    assert!(frames.iter().all(Bytes::is_unique));

    for record in &mut host.log {
        record.key = record.key.to_vec().into();
        record.value = record.value.as_ref().map(|value| value.to_vec().into());
    }
    host.restart();
    assert!(host.log.iter().all(|it| it.key.is_unique() && it.value.iter().all(Bytes::is_unique)));
}

#[test]
fn a_hundred_thousand_groups_come_and_go() {
    let mut host = Host::with(settings(), Budget::new(256 << 20, 100_000));
    assert!((0..100_000).all(|index| commit_to_group(&mut host, index).is_ok()));
    host.now.unix_ms += 7 * DAY_MS as i64;
    host.now.monotonic_ms += 600_000;
    host.coordinator.expire(&host.topics, host.now);
    assert!(host.coordinator.drain().records.len() < 1_000, "one call does bounded work");
    host.advance(0);
    assert_eq!((host.coordinator.next_deadline(), host.budget.used_bytes()), (None, 0));
}

#[test]
fn ten_thousand_members_rebalance_and_time_out() {
    let (mut host, ids) = Host::stable(10_000);
    let tokens: Vec<_> = ids.iter().map(|id| host.join(&join_request(id), 3)).collect();
    assert!(tokens.into_iter().all(|token| host.joined(token).generation_id == 2));
    host.advance(SESSION_MS);
    assert_eq!(host.state(), "Empty");
}

#[test]
fn the_budget_counts_at_least_what_is_allocated() {
    let fills: [fn(&mut Host, usize); 4] = [
        |host, index| _ = commit_to_group(host, index),
        |host, _| _ = host.join(&join_request(""), 3),
        |host, _| _ = host.join(&join_request(""), 4),
        |host, index| {
            let name = Str::from(index.to_string());
            let group_instance_id = Some(name.clone());
            host.join(
                &JoinGroupRequest { group_id: name, group_instance_id, ..join_request("") },
                5,
            );
        },
    ];
    for (case, fill) in fills.into_iter().enumerate() {
        let mut host = Host::new();
        let heap = allocation_counter::measure(|| {
            (0..1_000).for_each(|index| fill(&mut host, index));
            (host.log, host.parked, host.replies) = Default::default();
        });
        let (held, charged) = (heap.bytes_current as usize, host.budget.used_bytes());
        assert!((held..2 * held).contains(&charged), "case {case}: {held} held, {charged} charged");
    }
}

//! Joining, handing partitions over, timing out, and following topics.

use super::*;

#[test]
fn a_partition_moves_only_after_its_owner_has_given_it_up() {
    let mut host = Host::prompt();
    assert_eq!(host.told(&joining("a")), (2, Some(vec![0, 1, 2])));
    assert_eq!(host.told(&joining("b")), (3, Some(vec![])));
    assert_eq!(host.told(&beat("a", 2)), (2, Some(vec![0, 1])));
    for still_owning in [beat("a", 2), owning("a", 2, &[0, 1, 2])] {
        assert_eq!(host.told(&still_owning), (2, None));
        host.restart();
        assert_eq!(host.told(&beat("b", 3)), (3, None));
    }
    assert_eq!(host.listed(), "consumer Reconciling");
    assert_eq!(host.told(&owning("a", 2, &[0, 1])), (3, None));
    assert_eq!(host.told(&beat("b", 3)), (3, Some(vec![2])));
    assert_eq!(host.listed(), "consumer Stable");

    assert_eq!(host.told(&beat("a", -1)), (-1, None));
    assert_eq!(host.listed(), "consumer Assigning");
    assert_eq!(host.told(&beat("b", 3)), (4, Some(vec![0, 1, 2])));
}

#[test]
fn a_stable_group_writes_nothing_even_across_a_restart() {
    let mut host = Host::pair();
    let written = host.log.len();
    host.restart();
    host.topics.create("unrelated", 9);
    assert_eq!(host.told(&beat("a", 3)), (3, None));
    assert_eq!(host.told(&complete("b", 3, &[2])), (3, Some(vec![2])));
    assert_eq!(host.log.len(), written);
}

#[test]
fn a_member_that_missed_a_reply_goes_on_unless_it_owns_too_much() {
    let mut host = Host::pair();
    assert_eq!(host.told(&complete("a", 2, &[0, 1])), (3, Some(vec![0, 1])));
    for fenced in [complete("a", 2, &[0, 2]), beat("a", 2), owning("a", 1, &[]), beat("a", 4)] {
        assert_eq!(host.code(&fenced), ErrorCode::FENCED_MEMBER_EPOCH);
    }
    assert_eq!(host.told(&joining("a")), (3, Some(vec![0, 1])));
    assert_eq!(host.code(&beat("stranger", 3)), ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let mut host = Host::pair();
    host.advance(CONSUMER_SESSION_MS - 1);
    assert_eq!(host.told(&beat("b", 3)), (3, None));
    host.advance(1);
    assert_eq!(host.told(&beat("b", 3)), (4, Some(vec![0, 1, 2])));
    assert_eq!(host.code(&beat("a", 3)), ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_member_that_does_not_revoke_is_removed_at_its_rebalance_timeout() {
    for restarts in [false, true] {
        let mut host = Host::prompt();
        [joining("a"), joining("b"), beat("a", 2)].iter().for_each(|it| _ = host.told(it));
        if restarts {
            host.restart();
        }
        host.advance(REBALANCE_MS - 1);
        assert_eq!(host.told(&beat("a", 2)), (2, None));
        host.advance(1);
        assert_eq!(host.told(&beat("b", 3)), (4, Some(vec![0, 1, 2])));
    }
}

#[test]
fn a_static_member_hands_its_place_to_a_successor_without_a_rebalance() {
    let mut host = Host::prompt();
    host.told(&as_static(joining("old")));
    assert_eq!(host.code(&as_static(joining("new"))), ErrorCode::UNRELEASED_INSTANCE_ID);
    assert_eq!(host.told(&as_static(joining("old"))), (2, Some(vec![0, 1, 2])));
    assert_eq!(host.told(&as_static(beat("old", -2))), (-2, None));
    host.restart();
    assert_eq!(host.told(&as_static(joining("new"))), (2, Some(vec![0, 1, 2])));
    assert_eq!(host.code(&as_static(beat("old", 2))), ErrorCode::FENCED_INSTANCE_ID);

    host.told(&as_static(beat("new", -2)));
    host.advance(CONSUMER_SESSION_MS - 1);
    assert_eq!(host.told(&joining("other")), (3, Some(vec![])));
    host.advance(1);
    assert_eq!(host.told(&beat("other", 3)), (4, Some(vec![0, 1, 2])));
}

#[test]
fn an_administrator_removes_a_member_by_either_of_its_ids() {
    let mut host = Host::pair();
    host.told(&as_static(joining("c")));
    assert_eq!([host.leave("", Some("instance")), host.leave("a", None)], [ErrorCode::NONE; 2]);
    assert_eq!(host.consumer_ids(), ["b"]);
}

#[test]
fn assignments_follow_topics_as_they_come_grow_and_go() {
    let by_name = Request { subscribed_topic_names: Some(vec!["late".into()]), ..joining("a") };
    for request in [by_name, by_regex("a", "l.*e")] {
        let mut host = Host::prompt();
        assert_eq!(host.told(&request), (2, Some(vec![])));
        host.topics.create("late", 7);
        host.topics.create("later", 8);
        assert_eq!(host.told(&beat("a", 2)), (3, Some(vec![0, 1, 2])));
        host.resize("late", 4);
        host.restart();
        assert_eq!(host.told(&beat("a", 3)), (4, Some(vec![0, 1, 2, 3])));
        host.topics.create("late", 9);
        assert_eq!(host.told(&beat("a", 4)), (4, Some(vec![])));
        assert_eq!(host.told(&owning("a", 4, &[])), (5, Some(vec![0, 1, 2])));
        host.topics.0.remove("late");
        assert_eq!(host.told(&owning("a", 5, &[])), (6, Some(vec![])));
    }
}

#[test]
fn names_and_an_expression_add_up_and_change_separately() {
    let mut host = Host::prompt();
    host.resize("refunds", 1);
    host.told(&joining("a"));
    let regex = |epoch, text: &str| Request {
        subscribed_topic_regex: Some(text.into()),
        ..beat("a", epoch)
    };
    assert_eq!(host.told(&regex(2, "orders|ref.*")), (3, Some(vec![0, 1, 2, 0])));
    assert_eq!(host.code(&regex(3, "(")), ErrorCode::INVALID_REGULAR_EXPRESSION);
    assert_eq!(host.told(&regex(3, "")), (3, Some(vec![0, 1, 2])));
}

#[test]
fn a_crowd_of_joins_costs_one_assignment_but_unsubscribing_does_not_wait() {
    let mut host = Host::new();
    assert_eq!(host.told(&joining("a")), (2, Some(vec![0, 1, 2])));
    for member in ["b", "c", "d"] {
        assert_eq!(host.told(&joining(member)), (2, Some(vec![])));
    }
    let none = Request { subscribed_topic_names: Some(Vec::new()), ..beat("a", 2) };
    assert_eq!(host.told(&none), (2, Some(vec![])));
    assert_eq!(host.told(&owning("a", 2, &[])), (2, None));
    host.advance(1_000);
    assert_eq!(host.told(&beat("c", 2)), (6, Some(vec![1])));
}

#[test]
fn the_assignor_is_the_one_that_most_members_ask_for() {
    let mut host = Host::prompt();
    let asking = |name: &str, request| Request { server_assignor: Some(name.into()), ..request };
    let mut after = |request| {
        host.told(&request);
        let group = host.consumer_group();
        format!("{} {}", group.assignor_name, group.assignment_epoch)
    };
    assert_eq!(after(joining("a")), "uniform 2");
    assert_eq!(after(asking("range", beat("a", 2))), "range 3");
    assert_eq!(after(asking("uniform", joining("b"))), "uniform 4");
    assert_eq!(after(asking("range", joining("c"))), "range 5");
    assert_eq!(host.code(&asking("sticky", joining("d"))), ErrorCode::UNSUPPORTED_ASSIGNOR);
}

#[test]
fn a_refused_first_join_creates_no_group() {
    let mut host = Host::prompt();
    let invalid = [
        joining(" "),
        complete("a", 0, &[0]),
        Request { rebalance_timeout_ms: -1, ..joining("a") },
        Request { subscribed_topic_names: None, ..joining("a") },
        beat("a", -2),
        beat("a", -3),
    ];
    invalid.iter().for_each(|it| assert_eq!(host.code(it), ErrorCode::INVALID_REQUEST, "{it:?}"));
    assert_eq!(host.code(&by_regex("a", "[")), ErrorCode::INVALID_REGULAR_EXPRESSION);
    assert_eq!(host.code(&beat("a", 1)), ErrorCode::GROUP_ID_NOT_FOUND);
    assert_eq!((host.log.len(), host.budget.used_bytes()), (0, 0));
}

#[test]
fn version_0_is_given_its_member_id() {
    let mut host = Host::prompt();
    let context = host.topics.context(0);
    let reply =
        host.coordinator.handle_consumer_group_heartbeat(&joining(""), context, "", host.now);
    assert_eq!(host.told(&beat(&reply.member_id.unwrap(), 2)), (2, None));
}

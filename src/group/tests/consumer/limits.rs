//! The limits on members, expressions, partitions and memory.

use super::*;

const FULL: ErrorCode = ErrorCode::GROUP_MAX_SIZE_REACHED;

#[test]
fn a_full_group_takes_only_its_own_members_and_their_successors() {
    let mut settings = prompt();
    settings.consumer.max_members = 1;
    let mut host = Host::with(settings, Budget::new(1 << 30, 1));
    host.told(&as_static(joining("a")));
    assert_eq!(host.code(&joining("b")), FULL);
    assert_eq!(host.join_now(&join_request(""), 3).error_code, FULL);
    assert_eq!(host.code(&Request { group_id: "another".into(), ..joining("a") }), FULL);
    host.told(&as_static(beat("a", -2)));
    assert_eq!(host.told(&as_static(joining("b"))), (2, Some(vec![0, 1, 2])));
}

#[test]
fn a_flood_of_joins_stays_within_the_budget_and_members_carry_on() {
    let mut host = Host::with(prompt(), Budget::new(64 << 10, 1));
    let joined = (0..1_000).take_while(|it| host.code(&joining(&it.to_string())).is_ok()).count();
    assert!((10..100).contains(&joined), "{joined}");
    assert_eq!(host.code(&joining("late")), FULL);
    assert!(host.budget.used_bytes() <= 56 << 10);
    assert_eq!(host.told(&beat("0", 2)).1.map(|kept| kept.len()), Some(1));
    assert_eq!(host.commit_all(&commit_request("0", 2, "orders", 1), 9), [ErrorCode::NONE]);
}

#[test]
fn partitions_that_do_not_fit_wait_while_the_others_stay_assigned() {
    let short_of_memory = (prompt(), 64 << 10);
    let short_of_batch = (Settings { max_write_bytes: 32 << 10, ..prompt() }, 1 << 30);
    for (settings, limit_bytes) in [short_of_memory, short_of_batch] {
        let mut host = Host::with(settings, Budget::new(limit_bytes, 1));
        host.resize("refunds", 1_000);
        assert_eq!(host.code(&by_regex("a", ".*")), FULL);
        host.told(&joining("a"));
        host.resize("orders", 1_000);
        assert_eq!(host.told(&beat("a", 2)), (2, None));
        assert_eq!(host.told(&joining("b")), (3, Some(vec![])));
        assert_eq!(host.told(&beat("a", 2)), (2, Some(vec![0, 1])));
        assert!(host.budget.used_bytes() <= 64 << 10);

        host.budget = Budget::new(1 << 30, 1);
        host.settings = prompt();
        host.restart();
        assert_eq!(host.told(&beat("b", 3)).1.map(|given| given.len()), Some(499));
    }
}

#[test]
fn a_group_has_a_bounded_number_of_expressions_and_of_bytes() {
    let settings = Settings { max_write_bytes: 32 << 10, ..prompt() };
    let mut host = Host::with(settings, Budget::new(1 << 30, 1));
    for number in (0..64).map(|number| number.to_string()) {
        host.told(&by_regex(&number, &number));
    }
    assert_eq!(host.code(&by_regex("late", "64")), FULL);
    host.told(&by_regex("late", "63"));
    let names = (0..5_000).map(|number| format!("topic-{number}").into()).collect();
    assert_eq!(host.code(&Request { subscribed_topic_names: Some(names), ..joining("big") }), FULL);
}

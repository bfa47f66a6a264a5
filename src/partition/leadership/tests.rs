//! Node 1 leads replicas 1, 2 and 3, with a log that ends at 10 when it is elected.

use super::*;

const LAG_MAX: Duration = Duration::from_secs(10);
/// The registration of every broker that serves.
const EPOCH: i64 = 5;

fn partition(isr: &[i32], partition_epoch: i32) -> Arc<Partition> {
    let replicas = [1, 2, 3][..].into();
    Arc::new(Partition {
        replicas,
        isr: isr.into(),
        leader: 1,
        min_isr: 2,
        partition_epoch,
        ..Partition::default()
    })
}

fn elected(isr: &[i32]) -> Leadership {
    Leadership::new(partition(isr, 0), Offset(10))
}

fn at(seconds: u64, high_watermark: i64, end: i64) -> Moment {
    Moment {
        now: Duration::from_secs(seconds),
        end: Offset(end),
        high_watermark: Offset(high_watermark),
    }
}

fn has(end: i64) -> Position {
    Position { broker_epoch: EPOCH, start: Offset(0), durable_end: Offset(end) }
}

fn review(leadership: &mut Leadership, moment: Moment) -> Option<Vec<i32>> {
    leadership.review(moment, LAG_MAX, |_| Some(EPOCH));
    leadership.proposal().map(|(isr, _)| isr.to_vec())
}

#[test]
fn the_ceiling_is_the_shortest_in_sync_log_and_nothing_until_all_have_spoken() {
    let mut leadership = elected(&[1, 2, 3]);
    leadership.observe(2, has(9), at(0, 0, 10));
    assert_eq!(leadership.ceiling(), NOWHERE);
    leadership.observe(3, has(7), at(0, 0, 10));
    assert_eq!(leadership.ceiling(), Offset(7));
}

#[test]
fn a_late_report_or_one_past_the_leaders_end_counts_for_nothing() {
    let mut leadership = elected(&[1, 2]);
    for end in [9, 8, 11] {
        leadership.observe(2, has(end), at(0, 0, 10));
        assert_eq!(leadership.ceiling(), Offset(9));
    }
}

#[test]
fn a_proposed_member_holds_the_ceiling_until_the_metadata_settles_the_proposal() {
    let mut leadership = elected(&[1, 2]);
    leadership.observe(3, has(10), at(0, 10, 10));
    assert_eq!(review(&mut leadership, at(0, 10, 10)), Some(vec![1, 2, 3]));
    leadership.observe(2, has(20), at(1, 10, 20));
    // However long the controller is silent, the proposal may yet pass.
    for seconds in [1, 100] {
        assert_eq!(review(&mut leadership, at(seconds, 10, 20)), Some(vec![1, 2, 3]));
        leadership.update(partition(&[1, 2], 0));
        assert_eq!(leadership.ceiling(), Offset(10));
    }
    leadership.update(partition(&[1, 2], 1));
    assert_eq!((leadership.proposal(), leadership.ceiling()), (None, Offset(20)));
}

#[test]
fn a_member_whose_removal_is_only_proposed_still_holds_the_ceiling() {
    let mut leadership = elected(&[1, 2, 3]);
    leadership.observe(2, has(10), at(0, 0, 10));
    leadership.observe(3, has(4), at(0, 0, 10));
    assert_eq!(review(&mut leadership, at(11, 4, 10)), Some(vec![1, 2]));
    assert_eq!(leadership.ceiling(), Offset(4));
    leadership.update(partition(&[1, 2], 1));
    assert_eq!(leadership.ceiling(), Offset(10));
}

#[test]
fn only_the_committed_set_counts_towards_the_minimum() {
    let mut leadership = elected(&[1]);
    leadership.observe(2, has(10), at(0, 5, 10));
    assert_eq!(review(&mut leadership, at(0, 5, 10)), Some(vec![1, 2]));
    assert_eq!(leadership.ceiling(), NOWHERE);
    leadership.update(partition(&[1, 2], 1));
    assert_eq!(leadership.ceiling(), Offset(10));
}

#[test]
fn a_follower_joins_only_past_the_high_watermark_and_the_start_of_the_epoch() {
    let mut leadership = elected(&[1, 2]);
    assert_eq!(review(&mut leadership, at(0, 0, 10)), None, "it has not fetched");
    leadership.observe(3, has(9), at(0, 5, 10));
    assert_eq!(review(&mut leadership, at(0, 5, 10)), None);
    leadership.observe(3, has(10), at(0, 12, 15));
    assert_eq!(review(&mut leadership, at(0, 12, 15)), None);
    leadership.observe(3, has(12), at(0, 12, 15));
    assert_eq!(review(&mut leadership, at(0, 12, 15)), Some(vec![1, 2, 3]));
}

#[test]
fn a_follower_that_is_fenced_or_has_restarted_since_its_fetch_does_not_join() {
    for serving in [None, Some(EPOCH + 1)] {
        let mut leadership = elected(&[1, 2]);
        leadership.observe(3, has(10), at(0, 10, 10));
        leadership.review(at(0, 10, 10), LAG_MAX, |_| serving);
        assert_eq!(leadership.proposal(), None);
    }
}

#[test]
fn a_follower_is_dropped_for_time_and_never_for_distance_or_idleness() {
    let mut leadership = elected(&[1, 2, 3]);
    for round in 1..20 {
        let end = round * 1_000_000;
        [2, 3].iter().for_each(|node| {
            leadership.observe(*node, has(end - 1_000_000), at(round as u64 * 9, 0, end))
        });
        assert_eq!(review(&mut leadership, at(round as u64 * 9, 0, end)), None);
    }
    let end = 19_000_000;
    leadership.observe(2, has(end), at(172, 0, end));
    assert_eq!(review(&mut leadership, at(1000, 0, end)), Some(vec![1, 2]));
}

use bytes::BytesMut;

use super::{Change, Log, LogState, Peak};
use crate::config::{Durability, TopicConfig};
use crate::record::Offset;
use crate::storage::format::stored::Stored;
use crate::storage::testing::{Fixture, append, batch};

/// Six batches of two records, two to a segment. None is durable or written.
fn filled(fixture: &Fixture) -> Log {
    let log = fixture.log(TopicConfig::default());
    (0..6).for_each(|n| append(&log, &batch(2 * n, &["a=1", "b=2"]), n % 2 == 0));
    log
}

fn bases(log: &Log) -> Vec<i64> {
    log.state().segments.iter().map(|segment| segment.base.0).collect()
}

#[test]
fn consumers_see_what_is_both_durable_and_below_the_ceiling() {
    let log = filled(&Fixture::new());
    assert_eq!(log.high_watermark(), Offset(0));
    log.note_durable(Offset(4), 1);
    assert_eq!(log.high_watermark(), Offset(4));
    log.set_ceiling(Some(Offset(6)));
    log.note_durable(Offset(10), 1);
    assert_eq!(log.high_watermark(), Offset(6));
    log.set_ceiling(Some(Offset(2)));
    assert_eq!(log.high_watermark(), Offset(6), "it never goes down");
    log.set_ceiling(None);
    assert_eq!(log.high_watermark(), Offset(10));
    assert!(log.pending_commit().is_some());
}

#[test]
fn a_relaxed_batch_is_served_before_it_is_durable() {
    let config = TopicConfig { durability: Durability::Relaxed, ..TopicConfig::default() };
    let log = Fixture::new().log(config);
    append(&log, &batch(0, &["a=1"]), true);
    assert_eq!((log.high_watermark(), log.durable_end()), (Offset(1), Offset(0)));
    assert!(log.pending_commit().is_none());
}

#[test]
fn a_new_start_drops_whole_segments_and_their_unwritten_batches() {
    let log = filled(&Fixture::new());
    log.note_durable(Offset(12), 1);
    log.update(|state| state.mark_written(1));
    log.update(|state| state.apply(&Change::Start(Offset(7))));
    assert_eq!((bases(&log), log.state().start), (vec![4, 8], Offset(7)));
    assert_eq!((log.state().unwritten, log.state().written_end()), (4, Offset(4)));
    assert!(log.state().untidy);
    log.check_invariants();
}

#[test]
fn a_cut_takes_the_high_watermark_along_and_the_next_batch_starts_a_segment() {
    let log = filled(&Fixture::new());
    log.note_durable(Offset(12), 1);
    let size = batch(0, &["a=1", "b=2"]).header.size() as u32;
    let cut = Change::Cut { end: Offset(6), size, peak: Peak::NONE, open: Vec::new() };
    log.update(|state| state.apply(&cut));
    log.note_end_moved();
    assert_eq!((bases(&log), log.state().size()), (vec![0, 4], 3 * u64::from(size)));
    assert_eq!((log.high_watermark(), log.durable_end()), (Offset(6), Offset(6)));
    assert!(log.state().must_roll);
    log.check_invariants();
}

#[test]
fn a_state_comes_back_from_its_bytes() {
    let log = filled(&Fixture::new());
    let mut bytes = BytesMut::new();
    log.state().put(&mut bytes);
    assert_eq!(LogState::get(&mut &bytes[..]).as_ref(), Some(&*log.state()));
}

#[test]
#[should_panic(expected = "ends at 12")]
fn a_batch_behind_the_end_is_a_bug() {
    append(&filled(&Fixture::new()), &batch(11, &["a=1"]), false);
}

#[test]
#[should_panic(expected = "is durable to 13")]
fn so_is_being_durable_past_the_end() {
    filled(&Fixture::new()).note_durable(Offset(13), 1);
}

#[test]
#[should_panic(expected = "does not add up")]
fn the_whole_check_sees_a_segment_of_the_wrong_size() {
    let log = filled(&Fixture::new());
    log.update(|state| state.segments[1].size += 1);
    log.check_invariants();
}

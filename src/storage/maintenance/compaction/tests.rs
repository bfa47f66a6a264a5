use std::time::Duration;

use super::aborted::AbortedTransactions;
use super::filter::RecordFilter;
use super::keys::KeyMap;
use super::plan::plan;
use crate::config::TopicConfig;
use crate::partition::Aborted;
use crate::record::{Batch, BatchBuilder, Compression, Marker, Offset, Records};
use crate::storage::decompressor::Decompressor;
use crate::storage::log::{Log, Segment};
use crate::storage::testing::{Fixture, append, batch};

const RETENTION: Duration = Duration::from_secs(100);

fn config() -> TopicConfig {
    let delete_retention_ms = RETENTION.as_millis() as i64;
    TopicConfig { cleanup_compact: true, delete_retention_ms, ..TopicConfig::default() }
}

/// One pass over batches that are all dirty, with room in the map for `keys_max` keys.
fn pass(
    (fixture, log): (&Fixture, &Log),
    batches: Vec<Batch>,
    aborted: Vec<Aborted>,
    keys_max: usize,
) -> Vec<Batch> {
    let aborted = AbortedTransactions::new(aborted);
    let mut keys = KeyMap::new(Offset(100), keys_max, 1 << 20, (1, 2));
    let data = batches.iter().filter(|it| !it.header.is_control() && !aborted.contain(&it.header));
    let mut records = data.flat_map(|batch| Records::new(&batch.header, &batch.body));
    records.all(|record| keys.insert(&record.unwrap()));
    drop(records);
    let (runtime, decompressor) = (fixture.sim.runtime(), Decompressor::new(&fixture.dir));
    let mut filter = RecordFilter::new(&*runtime, &decompressor, log, &keys);
    let mut output = Segment::empty(Offset(0), 0);
    let clean = |batch| fixture.sim.block_on(filter.clean((batch, false), &aborted, &mut output));
    batches.into_iter().map(clean).map(Result::unwrap).collect()
}

fn offsets(batches: &[Batch]) -> Vec<i64> {
    let records = batches.iter().flat_map(|batch| Records::new(&batch.header, &batch.body));
    records.map(|record| record.unwrap().offset.0).collect()
}

#[test]
fn the_last_record_of_each_key_stays_at_its_offset() {
    let fixture = Fixture::new();
    let batches = vec![batch(0, &["a=1", "b=1", "c=1"]), batch(3, &["a=2", "c=2", "a=3"])];
    let scene = (&fixture, &fixture.log(config()));
    assert_eq!(offsets(&pass(scene, batches.clone(), Vec::new(), 10)), [1, 4, 5]);
    assert_eq!(
        offsets(&pass(scene, batches, Vec::new(), 2)),
        [0, 1, 2, 3, 4, 5],
        "the map ends at c"
    );
}

#[test]
fn a_tombstone_stays_for_its_time_from_the_pass_that_removes_its_values() {
    let fixture = Fixture::new();
    let scene = (&fixture, &fixture.log(config()));
    let mut batches = vec![batch(0, &["a=1"]), batch(1, &["a", "b=1"])];
    fixture.sim.advance(10 * RETENTION);
    for expected in [&[1, 2][..], &[1, 2], &[2]] {
        batches = pass(scene, batches, Vec::new(), 10);
        assert_eq!(offsets(&batches), expected);
        fixture.sim.advance(RETENTION * 2 / 3);
    }
}

#[test]
fn an_aborted_record_supersedes_nothing_and_its_marker_waits_for_every_replica() {
    let fixture = Fixture::new();
    let log = fixture.log(config());
    let mut builder = BatchBuilder::new(Compression::None).producer(5, 0, 0).transactional();
    builder.push(1000, Some(b"a"), Some(b"2"), &[]);
    let marker = Marker { committed: false, coordinator_epoch: 0 }.to_batch(5, 0, 1000);
    let mut batches = vec![batch(0, &["a=1"]), builder.finish(), marker];
    (0..).zip(&mut batches).for_each(|(at, batch)| batch.header.base_offset = Offset(at));
    let aborted =
        Aborted { producer_id: 5, first: Offset(1), marker: Offset(2), stable: Offset(3) };
    log.set_ceiling(Some(Offset(3)));
    for (copied_end, expected) in [(3, &[0, 2][..]), (2, &[0, 2]), (3, &[0])] {
        log.set_copied_end(Offset(copied_end));
        batches = pass((&fixture, &log), batches, vec![aborted], 10);
        assert_eq!(offsets(&batches), expected);
        fixture.sim.advance(2 * RETENTION);
    }
}

#[test]
fn a_plan_ends_before_the_open_segment_and_the_last_stable_offset() {
    let log = Fixture::new().log(config());
    (0..4).for_each(|offset| append(&log, &batch(offset, &["a=1"]), true));
    let (roll_ms, lag) =
        (config().segment_ms, TopicConfig { min_compaction_lag_ms: 50, ..config() });
    for (config, clean_end, stable, age_ms, expected) in [
        (config(), 0, 4, 0, Some(3)),
        (config(), 0, 2, 0, Some(2)),
        (config(), 0, 4, roll_ms + 1, Some(4)),
        (config(), 1, 4, 0, Some(3)),
        (config(), 2, 4, 0, None),
        (lag.clone(), 0, 4, 49, None),
        (lag, 0, 4, 50, Some(3)),
        (TopicConfig::default(), 0, 4, 0, None),
    ] {
        log.update(|state| state.clean_end = Offset(clean_end));
        let planned = plan(&log.state(), &config, Offset(stable), 1000 + age_ms);
        assert_eq!(planned.map(|it| it.end.0), expected, "{clean_end} {stable} {age_ms}");
    }
}

//! Rewriting a stored batch without some of its records.

use super::*;

fn stored(compression: Compression, records: &[Owned]) -> Batch {
    let mut batch = build(compression, records);
    (batch.header.base_offset, batch.header.leader_epoch) = (Offset(500), LeaderEpoch(3));
    batch
}

/// What no compaction may change.
fn identity(header: &BatchHeader) -> impl PartialEq + std::fmt::Debug {
    let offsets = (header.base_offset, header.last_offset(), header.leader_epoch);
    (offsets, header.producer_id, header.producer_epoch, header.last_sequence())
}

#[test]
fn repeated_compaction_changes_nothing_about_the_records_that_stay() {
    for_each_case(20, |rng, compression| {
        let mut batch = stored(compression, &random_records(rng));
        if rng.bool() {
            batch.stamp_log_append_time(NOW);
        }
        let original = batch.header;
        let mut expected = read(&batch);
        while !expected.is_empty() {
            assert_eq!(batch.header.compression(), compression);
            let latest = expected.iter().map(|record| record.timestamp).max();
            assert_eq!(Some(batch.header.max_timestamp), latest);

            expected.retain(|_| rng.u8(..3) > 0);
            let keep = |record: &Record| expected.iter().any(|kept| kept.offset == record.offset.0);
            batch = retain(&batch, LIMIT, rng.bool().then_some(NOW + HOUR), keep).unwrap();
            assert_eq!(verify(&wire(&batch)), Ok(batch.header));
            assert_eq!(identity(&batch.header), identity(&original));
            assert_eq!(read(&batch), expected);
        }
        assert_eq!(batch.header.size(), HEADER_BYTES);
    });
}

#[test]
fn the_delete_horizon_is_stamped_once_and_only_for_a_tombstone() {
    let mut records = read(&at_times(&[NOW, NOW + 1]));
    let live = stored(Compression::Lz4, &records);
    let untouched = retain(&live, LIMIT, Some(NOW + HOUR), |_| true).unwrap();
    assert_eq!((untouched.header, untouched.body.as_ptr()), (live.header, live.body.as_ptr()));

    records[1].value = None;
    let deleted = stored(Compression::Lz4, &records);
    let stamped = retain(&deleted, LIMIT, Some(NOW + HOUR), |_| true).unwrap();
    assert_eq!(stamped.header.delete_horizon(), Some(NOW + HOUR));
    assert_eq!(read(&stamped), read(&deleted));

    let later = retain(&stamped, LIMIT, Some(NOW + 2 * HOUR), |record| record.value.is_none());
    assert_eq!(later.unwrap().header.delete_horizon(), Some(NOW + HOUR));
}

use super::*;
use crate::partition::EpochStart;
use crate::record::LeaderEpoch;

fn batch(epoch: i16, base_sequence: i32, records: i32, offset: i64) -> BatchHeader {
    BatchHeader {
        base_offset: Offset(offset),
        length: 49,
        leader_epoch: LeaderEpoch(0),
        crc: 0,
        attributes: 0,
        last_offset_delta: records - 1,
        base_timestamp: 0,
        max_timestamp: 0,
        producer_id: 7,
        producer_epoch: epoch,
        base_sequence,
        record_count: records,
    }
}

fn observe(producers: &mut Producers, batch: BatchHeader) {
    producers.observe(
        (&batch, None),
        &Epochs(vec![EpochStart { epoch: LeaderEpoch(0), offset: Offset(0) }]),
        0,
    );
}

fn refusal(producers: &Producers, batch: BatchHeader) -> ErrorCode {
    producers.check(&batch).unwrap_err().code
}

#[test]
fn the_last_five_batches_are_recognised_and_older_ones_are_out_of_order() {
    let mut producers = Producers::default();
    assert_eq!(producers.check(&batch(0, 40, 2, 0)).unwrap(), Verdict::Unprecedented);
    (0..6).for_each(|n| observe(&mut producers, batch(0, 2 * n, 2, 100 + 2 * i64::from(n))));
    let Ok(Verdict::Duplicate(original)) = producers.check(&batch(0, 2, 2, 0)) else { panic!() };
    assert_eq!(original.base_offset, Offset(102));
    assert_eq!(refusal(&producers, batch(0, 0, 2, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!(producers.check(&batch(0, 12, 1, 0)).unwrap(), Verdict::Append);
}

#[test]
fn five_leaders_last_batches_are_kept_until_the_producer_has_written_long_after_the_change() {
    let (mut producers, mut epochs) = (Producers::default(), Epochs::default());
    let mut write = |n: i32, leader, now_ms| {
        epochs.observe(LeaderEpoch(leader), Offset(n.into()));
        producers.observe((&batch(0, n, 1, n.into()), None), &epochs, now_ms);
        let is_known = |n: &i32| producers.check(&batch(0, *n, 1, 0)).is_ok();
        (Vec::from_iter((0..=n).filter(is_known)), producers.spilled_batches())
    };
    (0..70).for_each(|n| _ = write(n, n / 10, 0));
    let last_fives = (20..60).filter(|n| n % 10 >= 5).chain(66..=70).collect();
    assert_eq!(write(70, 6, 14 * 60_000), (last_fives, 25));
    assert_eq!(write(71, 6, 16 * 60_000), ((67..=71).collect(), 0));
    // However long it was silent before, it may still be waiting for the last leader.
    assert_eq!(write(72, 7, 60 * 60_000), ((67..=72).collect(), 6));
}

#[test]
fn deleting_records_does_not_push_an_earlier_leaders_batches_out() {
    let (mut producers, mut epochs) = (Producers::default(), Epochs::default());
    for n in 0..100 {
        epochs.observe(LeaderEpoch(i32::from(n >= 5)), Offset(n.into()));
        producers.observe((&batch(0, n, 1, n.into()), None), &epochs, 0);
        epochs.advance(Offset(i64::from(n) + 1));
    }
    let is_known = |n: &i32| producers.check(&batch(0, *n, 1, 0)).is_ok();
    assert_eq!(Vec::from_iter((0..100).filter(is_known)), Vec::from_iter((0..5).chain(95..100)));
}

#[test]
fn sequences_wrap_and_a_new_epoch_starts_at_zero() {
    let mut producers = Producers::default();
    observe(&mut producers, batch(1, i32::MAX - 1, 2, 0));
    assert_eq!(producers.check(&batch(1, 0, 1, 0)).unwrap(), Verdict::Append);
    assert_eq!(producers.check(&batch(2, 0, 1, 0)).unwrap(), Verdict::Append);
    assert_eq!(refusal(&producers, batch(2, 1, 1, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!(refusal(&producers, batch(0, 0, 1, 0)), ErrorCode::INVALID_PRODUCER_EPOCH);
}

#[test]
fn a_batch_that_was_cut_is_appended_again() {
    let mut producers = Producers::default();
    (0..3).for_each(|n| observe(&mut producers, batch(0, n, 1, n.into())));
    producers.cut(Offset(1));
    assert_eq!(producers.check(&batch(0, 1, 1, 0)).unwrap(), Verdict::Append);
    assert_eq!(refusal(&producers, batch(0, 2, 1, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
}

/// Each step is an epoch, and whether it is a marker. The entry is evicted after each in turn.
#[test]
fn entries_that_are_joined_up_say_what_one_that_stayed_in_memory_does() {
    let data = |epoch| (epoch, false);
    let steps = [(0, true), data(0), data(0), (0, true), (1, true), (0, true), data(1), data(2)];
    let steps = [&steps[..], &[data(2); 12]].concat();
    let mut epochs = Epochs::default();
    [0, 9].into_iter().for_each(|at| epochs.observe(LeaderEpoch(at), Offset(at.into())));
    let observe = |steps: &[(i16, bool)], first: usize| {
        let mut producers = Producers::default();
        for (&(epoch, is_marker), n) in steps.iter().zip(first as i32..) {
            let marker = Marker { committed: true, coordinator_epoch: n };
            let header = match is_marker {
                true => marker.to_batch(7, epoch, 0).header,
                false => batch(epoch, n, 1, n.into()),
            };
            producers.observe((&header, is_marker.then_some(marker)), &epochs, n.into());
        }
        producers.get(7).unwrap().clone()
    };
    for end in 2..=steps.len() {
        for eviction in 1..end {
            let mut joined = observe(&steps[eviction..end], eviction);
            joined.inherit(&observe(&steps[..eviction], 0), &epochs);
            assert_eq!(joined, observe(&steps[..end], 0), "evicted after {eviction} of {end}");
        }
    }
}

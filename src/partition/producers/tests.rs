use super::*;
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

fn refusal(producers: &Producers, batch: BatchHeader) -> ErrorCode {
    producers.check(&batch).unwrap_err().code
}

#[test]
fn the_last_five_batches_are_recognised_and_older_ones_are_out_of_order() {
    let mut producers = Producers::default();
    assert_eq!(producers.check(&batch(0, 40, 2, 0)).unwrap(), Verdict::Append);
    (0..6).for_each(|n| producers.observe(&batch(0, 2 * n, 2, 100 + 2 * i64::from(n)), None, 0));
    let Ok(Verdict::Duplicate(original)) = producers.check(&batch(0, 2, 2, 0)) else { panic!() };
    assert_eq!(original.base_offset, Offset(102));
    assert_eq!(refusal(&producers, batch(0, 0, 2, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!(producers.check(&batch(0, 12, 1, 0)).unwrap(), Verdict::Append);
}

#[test]
fn sequences_wrap_and_a_new_epoch_starts_at_zero() {
    let mut producers = Producers::default();
    producers.observe(&batch(1, i32::MAX - 1, 2, 0), None, 0);
    assert_eq!(producers.check(&batch(1, 0, 1, 0)).unwrap(), Verdict::Append);
    assert_eq!(producers.check(&batch(2, 0, 1, 0)).unwrap(), Verdict::Append);
    assert_eq!(refusal(&producers, batch(2, 1, 1, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    assert_eq!(refusal(&producers, batch(0, 0, 1, 0)), ErrorCode::INVALID_PRODUCER_EPOCH);
}

#[test]
fn a_batch_that_was_cut_is_appended_again() {
    let mut producers = Producers::default();
    (0..3).for_each(|n| producers.observe(&batch(0, n, 1, n.into()), None, 0));
    producers.cut(Offset(1));
    assert_eq!(producers.check(&batch(0, 1, 1, 0)).unwrap(), Verdict::Append);
    assert_eq!(refusal(&producers, batch(0, 2, 1, 0)), ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
}

/// Each step is an epoch, and whether it is a marker. The entry is evicted after each in turn.
#[test]
fn entries_that_are_joined_up_say_what_one_that_stayed_in_memory_does() {
    let data = |epoch| (epoch, false);
    let steps = [(0, true), data(0), data(0), (0, true), (1, true), (0, true), data(1), data(2)];
    let steps = [&steps[..], &[data(2); 6]].concat();
    let observe = |steps: &[(i16, bool)], first: usize| {
        let mut producers = Producers::default();
        for (&(epoch, is_marker), n) in steps.iter().zip(first as i32..) {
            let marker = Marker { committed: true, coordinator_epoch: n };
            let header = match is_marker {
                true => marker.to_batch(7, epoch, 0).header,
                false => batch(epoch, n, 1, n.into()),
            };
            producers.observe(&header, is_marker.then_some(marker), n.into());
        }
        producers.get(7).unwrap().clone()
    };
    for end in 2..=steps.len() {
        for eviction in 1..end {
            let mut joined = observe(&steps[eviction..end], eviction);
            joined.inherit(&observe(&steps[..eviction], 0));
            assert_eq!(joined, observe(&steps[..end], 0), "evicted after {eviction} of {end}");
        }
    }
}

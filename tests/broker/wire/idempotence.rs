//! Producer ids, epochs and sequences.

use bytes::Bytes;

use super::scenario;
use crate::support::assert_error;
use crate::support::batch::Batch;

/// A batch of two records.
fn pair(producer_id: i64, epoch: i16, base_sequence: i32) -> Bytes {
    Batch::of(["a", "b"]).by_producer(producer_id, epoch, base_sequence).encode()
}

#[test]
fn a_retry_of_any_of_the_last_five_batches_gets_its_original_offset() {
    let (_server, mut client, topic) = scenario(1);
    let id = client.new_producer_id();
    for sequence in [0, 2, 4, 6, 8, 10] {
        assert_eq!(client.append(&topic, 0, pair(id, 0, sequence)), i64::from(sequence));
    }
    for sequence in [2, 10, 6, 4, 8] {
        assert_eq!(client.append(&topic, 0, pair(id, 0, sequence)), i64::from(sequence));
    }
    let sixth_last = client.try_append(&topic, 0, pair(id, 0, 0));
    assert_error!(sixth_last.error_code, OutOfOrderSequenceNumber);
    assert_eq!(client.end_offset(&topic, 0), 12);
}

#[test]
fn a_retry_that_overtakes_its_acknowledgement_is_stored_once() {
    let (_server, mut client, topic) = scenario(1);
    let request = topic.produce([(0, pair(client.new_producer_id(), 0, 0))]);
    let in_flight = [(); 3].map(|()| client.send(&request).unwrap());
    for pending in in_flight {
        let response = &client.receive(pending).unwrap().responses[0].partition_responses[0];
        assert_eq!((response.error_code, response.base_offset), (0, 0));
    }
    assert_eq!(client.end_offset(&topic, 0), 2);
}

#[test]
fn gaps_and_overlaps_are_out_of_order() {
    let (_server, mut client, topic) = scenario(1);
    let id = client.new_producer_id();
    client.append(&topic, 0, pair(id, 0, 0));
    let same_start_other_end = Batch::of(["a"]).by_producer(id, 0, 0).encode();
    for batch in [pair(id, 0, 3), pair(id, 0, 1), same_start_other_end] {
        let response = client.try_append(&topic, 0, batch);
        assert_error!(response.error_code, OutOfOrderSequenceNumber);
        assert_eq!(response.base_offset, -1);
    }
    assert_eq!(client.append(&topic, 0, pair(id, 0, 2)), 2);
}

#[test]
fn a_producer_without_state_may_start_anywhere_at_its_second_try_and_sequences_wrap() {
    let (_server, mut client, topic) = scenario(1);
    client.append(&topic, 0, Batch::of(["another producer's", "records"]).encode());
    let id = client.new_producer_id();
    let first_try = client.try_append(&topic, 0, pair(id, 0, i32::MAX - 1));
    assert_error!(first_try.error_code, RequestTimedOut);
    assert_eq!(client.append(&topic, 0, pair(id, 0, i32::MAX - 1)), 2);
    assert_eq!(client.append(&topic, 0, pair(id, 0, 0)), 4);

    let wraps_inside_a_batch = client.new_producer_id();
    client.try_append(&topic, 0, pair(wraps_inside_a_batch, 0, i32::MAX));
    assert_eq!(client.append(&topic, 0, pair(wraps_inside_a_batch, 0, i32::MAX)), 6);
    assert_eq!(client.append(&topic, 0, pair(wraps_inside_a_batch, 0, i32::MAX)), 6);
    assert_eq!(client.append(&topic, 0, pair(wraps_inside_a_batch, 0, 1)), 8);
}

#[test]
fn a_higher_epoch_starts_at_zero_and_fences_the_lower() {
    let (_server, mut client, topic) = scenario(1);
    let id = client.new_producer_id();
    client.append(&topic, 0, pair(id, 0, 0));
    assert_error!(
        client.try_append(&topic, 0, pair(id, 1, 2)).error_code,
        OutOfOrderSequenceNumber
    );
    assert_eq!(client.append(&topic, 0, pair(id, 1, 0)), 2);
    assert_error!(client.try_append(&topic, 0, pair(id, 0, 2)).error_code, InvalidProducerEpoch);
    assert_error!(client.try_append(&topic, 0, pair(id, 0, 0)).error_code, InvalidProducerEpoch);
}

#[test]
fn sequences_belong_to_one_producer_and_one_partition() {
    let (_server, mut client, topic) = scenario(2);
    let ids = [client.new_producer_id(), client.new_producer_id()];
    for partition in 0..2 {
        assert_eq!(ids.map(|id| client.append(&topic, partition, pair(id, 0, 0))), [0, 2]);
    }
}

#[test]
fn without_a_producer_id_the_epoch_and_sequence_mean_nothing() {
    let (_server, mut client, topic) = scenario(1);
    assert_eq!([(); 3].map(|()| client.append(&topic, 0, pair(-1, 0, 0))), [0, 2, 4]);
}

//! What a fetch returns, how its limits apply, and when it waits.

use std::time::{Duration, Instant};

use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::{scenario, scenario_with};
use crate::support::{Client, Topic, assert_error, batch};

/// The offsets returned for each partition of the only topic.
fn offsets(response: &FetchResponse) -> Vec<Vec<i64>> {
    response.responses[0].partitions.iter().map(|each| batch::offsets(&each.records)).collect()
}

/// Appends three batches of one record, and returns the size of one.
fn append_three(client: &mut Client, topic: &Topic, partition: i32) -> i32 {
    let batch = batch::of([vec![1; 1000]]);
    for _ in 0..3 {
        client.append(topic, partition, batch.clone());
    }
    batch.len() as i32
}

fn with_partition_max_bytes(mut request: FetchRequest, bytes: i32) -> FetchRequest {
    for partition in &mut request.topics[0].partitions {
        partition.partition_max_bytes = bytes;
    }
    request
}

#[test]
fn an_offset_inside_a_batch_returns_the_whole_batch() {
    let (_server, mut client, topic) = scenario(1);
    for _ in 0..3 {
        client.append(&topic, 0, batch::of(["a", "b", "c"]));
    }
    for offset in [3, 4, 5] {
        assert_eq!(batch::offsets(&client.fetch(&topic, 0, offset).records), [3, 4, 5, 6, 7, 8]);
    }
}

#[test]
fn the_end_is_an_empty_success_and_beyond_either_end_is_out_of_range() {
    let (_server, mut client, topic) = scenario(2);
    client.append(&topic, 0, batch::of(["a", "b"]));
    for (partition, end) in [(0, 2), (1, 0)] {
        let at_end = client.fetch(&topic, partition, end);
        assert_eq!((at_end.error_code, at_end.high_watermark), (0, end));
        assert_eq!(at_end.records.as_deref(), Some(&[][..]));
        for offset in [end + 1, i64::MAX, -1, i64::MIN] {
            let beyond = client.fetch(&topic, partition, offset);
            assert_error!(beyond.error_code, OffsetOutOfRange, "offset {offset}");
        }
    }
}

#[test]
fn records_are_empty_rather_than_null_on_errors() {
    let (_server, mut client, topic) = scenario(1);
    let failing = [topic.fetch([(0, 5)]), topic.fetch([(9, 0)]), Topic::absent().fetch([(0, 0)])];
    for request in failing {
        for version in [4, 11, 12, 13] {
            let partition = &client.call_version(version, &request).responses[0].partitions[0];
            assert_ne!(partition.error_code, 0);
            assert_eq!(partition.records.as_deref(), Some(&[][..]), "version {version}");
        }
    }
}

#[test]
fn both_isolation_levels_get_the_records_and_all_three_offsets() {
    let (_server, mut client, topic) = scenario(1);
    client.append(&topic, 0, batch::of(["a", "b"]));
    for level in [0, 1] {
        for (offset, expected) in [(0, &[0, 1][..]), (2, &[])] {
            let response = client.call(&topic.fetch([(0, offset)]).with_isolation_level(level));
            let data = &response.responses[0].partitions[0];
            assert_eq!(batch::offsets(&data.records), expected);
            assert_eq!(
                (data.log_start_offset, data.last_stable_offset, data.high_watermark),
                (0, 2, 2)
            );
            assert_eq!(data.aborted_transactions.as_ref().map_or(0, Vec::len), 0);
            assert_eq!(data.preferred_read_replica, -1);
        }
    }
}

#[test]
fn only_the_first_batch_of_a_response_may_exceed_the_limits() {
    let (_server, mut client, topic) = scenario(4);
    for partition in 1..4 {
        append_three(&mut client, &topic, partition);
    }
    // Partition 0 is empty, so the first with data is whichever follows it in the request.
    for order in [[0, 1, 2, 3], [0, 3, 2, 1], [0, 2, 1, 3]] {
        let request = topic.fetch(order.map(|partition| (partition, 0)));
        for limited in [
            request.clone().with_max_bytes(10),
            request.clone().with_max_bytes(0),
            with_partition_max_bytes(request.clone(), 10),
            with_partition_max_bytes(request.with_max_bytes(10), 10),
        ] {
            assert_eq!(offsets(&client.call(&limited)), [vec![], vec![0], vec![], vec![]]);
        }
    }
}

#[test]
fn limits_are_filled_in_request_order() {
    let (_server, mut client, topic) = scenario(3);
    let [batch_bytes, ..] = [0, 1, 2].map(|partition| append_three(&mut client, &topic, partition));
    let request = topic.fetch([(2, 0), (0, 0), (1, 0)]);

    let each_limited = with_partition_max_bytes(request.clone(), 2 * batch_bytes);
    assert_eq!(offsets(&client.call(&each_limited)), [[0, 1]; 3]);
    let all_limited = request.with_max_bytes(4 * batch_bytes + 100);
    assert_eq!(offsets(&client.call(&all_limited)), [vec![0, 1, 2], vec![0], vec![]]);
}

#[test]
fn every_offset_is_found_across_segments() {
    let (_server, mut client, topic) = scenario_with(1, &[("segment.bytes", "1048576")]);
    let value = |offset: i64| vec![offset as u8; 50_000];
    for offset in (0..60).step_by(2) {
        client.append(&topic, 0, batch::of([value(offset), value(offset + 1)]));
    }
    for offset in 0..60 {
        let response = client.call(&with_partition_max_bytes(topic.fetch([(0, offset)]), 1));
        let records = batch::records(&response.responses[0].partitions[0].records);
        let wanted = &records[offset as usize % 2];
        assert!(wanted.offset == offset && wanted.value == Some(value(offset).into()), "{offset}");
    }
    assert_eq!(client.read_all(&topic, 0).len(), 60);
}

#[test]
fn a_fetch_with_no_reason_to_wait_is_answered_at_once() {
    let (_server, mut client, topic) = scenario(2);
    client.append(&topic, 1, batch::of(["a"]));
    let requests = [
        (topic.long_poll([(0, 0)]).with_max_wait_ms(0), 1),
        (topic.long_poll([(0, 0)]).with_max_wait_ms(-1), 1),
        (topic.long_poll([(0, 0)]).with_min_bytes(0), 1),
        (topic.long_poll([]).with_topics(vec![]), 0),
        (topic.long_poll([(0, 0), (1, 0)]), 2),
        (topic.long_poll([(0, 0), (1, 99)]), 2),
    ];
    for (request, partitions) in requests {
        let topics = client.call(&request).responses;
        assert_eq!(topics.iter().map(|topic| topic.partitions.len()).sum::<usize>(), partitions);
    }
}

#[test]
fn a_commit_on_any_of_its_partitions_wakes_a_parked_fetch() {
    let (server, mut consumer, topic) = scenario(4);
    let mut producer = server.client();
    let mut ends = [0; 4];
    for partition in 0..4 {
        let parked = consumer.send(&topic.long_poll((0..).zip(ends))).unwrap();
        assert!(consumer.stays_silent());
        producer.append(&topic, partition as i32, batch::of(["a"]));
        let response = consumer.receive(parked).unwrap();
        assert_eq!(offsets(&response)[partition], [0]);
        // kafka-go would not look at the records if this were still the fetch offset.
        assert_eq!(response.responses[0].partitions[partition].high_watermark, 1);
        ends[partition] = 1;
    }
}

#[test]
fn min_bytes_adds_up_over_partitions() {
    let (server, mut consumer, topic) = scenario(2);
    let mut producer = server.client();
    let parked = consumer.send(&topic.long_poll([(0, 0), (1, 0)]).with_min_bytes(2500)).unwrap();
    for partition in [0, 1, 0] {
        assert!(consumer.stays_silent());
        producer.append(&topic, partition, batch::of([vec![1; 1000]]));
    }
    assert_eq!(offsets(&consumer.receive(parked).unwrap()), [vec![0, 1], vec![0]]);
}

#[test]
fn at_its_deadline_a_fetch_returns_what_there_is() {
    let (_server, mut client, topic) = scenario(2);
    client.append(&topic, 0, batch::of(["too little"]));
    let request = topic.fetch([(0, 0), (1, 0)]).with_min_bytes(10_000).with_max_wait_ms(200);
    let sent = Instant::now();
    assert_eq!(offsets(&client.call(&request)), [vec![0], vec![]]);
    assert!(sent.elapsed() >= Duration::from_millis(190), "answered after {:?}", sent.elapsed());
}

#[test]
fn one_commit_wakes_every_parked_fetch() {
    let (server, mut producer, topic) = scenario(1);
    let mut consumers: Vec<_> = (0..20).map(|_| server.client()).collect();
    let request = topic.long_poll([(0, 0)]);
    let parked: Vec<_> = consumers.iter_mut().map(|each| each.send(&request).unwrap()).collect();
    assert!(consumers[19].stays_silent());
    producer.append(&topic, 0, batch::of(["a"]));
    for (consumer, parked) in consumers.iter_mut().zip(parked) {
        assert_eq!(offsets(&consumer.receive(parked).unwrap()), [[0]]);
    }
}

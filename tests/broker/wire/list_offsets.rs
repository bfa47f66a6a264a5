//! Finding offsets by position and by time.

use super::{scenario, scenario_with};
use crate::support::batch::{self, Batch, CODECS, now_ms};
use crate::support::{Client, EARLIEST, LATEST, Topic, assert_error};

const LARGEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

/// The offset and timestamp that partition 0 has for a timestamp.
#[track_caller]
fn look_up(client: &mut Client, topic: &Topic, timestamp: i64) -> (i64, i64) {
    let found = client.list_offset(topic, 0, timestamp);
    assert_eq!(found.error_code, 0);
    (found.offset, found.timestamp)
}

#[test]
fn an_empty_partition_starts_and_ends_at_zero_and_has_no_times() {
    let (_server, mut client, topic) = scenario(1);
    let found =
        [EARLIEST, LATEST, LARGEST_TIMESTAMP, 0].map(|time| look_up(&mut client, &topic, time));
    assert_eq!(found, [(0, -1), (0, -1), (-1, -1), (-1, -1)]);
}

#[test]
fn the_ends_of_the_log_come_with_the_leader_epoch() {
    let (_server, mut client, topic) = scenario(1);
    client.append(&topic, 0, batch::of(["a", "b", "c"]));
    let epoch = client.describe(&topic.name).partitions[0].leader_epoch;
    for level in [0, 1] {
        for (time, offset) in [(EARLIEST, 0), (LATEST, 3)] {
            let request = topic.list_offsets([(0, time)]).with_isolation_level(level);
            let found = &client.call(&request).topics[0].partitions[0];
            assert_eq!((found.offset, found.timestamp, found.leader_epoch), (offset, -1, epoch));
        }
    }
}

#[test]
fn without_tiered_storage_everything_is_local() {
    let (_server, mut client, topic) = scenario(1);
    client.append(&topic, 0, batch::of(["a"]));
    for (version, time, offset) in [(8, EARLIEST_LOCAL, 0), (9, LATEST_TIERED, -1)] {
        let response = client.call_version(version, &topic.list_offsets([(0, time)]));
        let found = &response.topics[0].partitions[0];
        assert_eq!((found.error_code, found.offset), (0, offset));
    }
}

#[test]
fn a_special_timestamp_needs_the_version_that_brought_it() {
    let (_server, mut client, topic) = scenario(1);
    for (version, time) in
        [(6, LARGEST_TIMESTAMP), (7, EARLIEST_LOCAL), (8, LATEST_TIERED), (8, -99)]
    {
        let response = client.call_version(version, &topic.list_offsets([(0, time)]));
        assert_error!(response.topics[0].partitions[0].error_code, UnsupportedVersion, "{time}");
    }
}

#[test]
fn a_partition_named_twice_is_an_invalid_request() {
    let (_server, mut client, topic) = scenario(2);
    let response = client.call(&topic.list_offsets([(0, LATEST), (1, LATEST), (0, EARLIEST)]));
    assert!(response.topics[0].partitions.len() >= 2);
    for partition in &response.topics[0].partitions {
        match partition.partition_index {
            0 => assert_error!(partition.error_code, InvalidRequest),
            _ => assert_eq!(partition.error_code, 0),
        }
    }
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it_even_inside_compressed_batches() {
    let start = now_ms() - 60_000;
    for (name, codec) in CODECS {
        let (_server, mut client, topic) = scenario(1);
        for times in [[10, 30, 20], [25, 60, 50], [40, 60, 45]] {
            let batch = Batch::at_times(&times.map(|time| start + time)).compressed(codec);
            client.append(&topic, 0, batch.encode());
        }
        for (asked, offset, time) in
            [(0, 0, 10), (10, 0, 10), (11, 1, 30), (31, 4, 60), (60, 4, 60)]
        {
            assert_eq!(
                look_up(&mut client, &topic, start + asked),
                (offset, start + time),
                "{name}"
            );
        }
        assert_eq!(look_up(&mut client, &topic, start + 61), (-1, -1), "{name}");
        assert_eq!(look_up(&mut client, &topic, LARGEST_TIMESTAMP), (4, start + 60), "{name}");
    }
}

#[test]
fn times_are_found_across_segments() {
    let (_server, mut client, topic) = scenario_with(1, &[("segment.bytes", "1048576")]);
    let start = now_ms() - 60_000;
    // Mostly rising, with a peak in the middle that hides the records just after it.
    let times: Vec<i64> = (0..60).map(|index| if index == 25 { 450 } else { 10 * index }).collect();
    for time in &times {
        let mut batch = Batch::of([vec![1; 50_000]]);
        batch.records[0].timestamp = start + time;
        client.append(&topic, 0, batch.encode());
    }
    for asked in (0..590).step_by(7) {
        let offset = times.iter().position(|time| *time >= asked).unwrap();
        let expected = (offset as i64, start + times[offset]);
        assert_eq!(look_up(&mut client, &topic, start + asked), expected, "{asked}");
    }
    assert_eq!(look_up(&mut client, &topic, LARGEST_TIMESTAMP), (59, start + 590));
}

#[test]
fn with_log_append_time_the_producers_times_do_not_count() {
    let (_server, mut client, topic) =
        scenario_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    let response = client.try_append(&topic, 0, Batch::at_times(&[1000, 2000]).encode());
    assert_eq!(look_up(&mut client, &topic, 1500), (0, response.log_append_time_ms));
}

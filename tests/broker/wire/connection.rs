//! Ordering on a connection, acks=0, and frames that make no sense.

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};

use super::{Server, new_topic, scenario};
use crate::support::{LATEST, Topic, assert_error, batch, frame, metadata_request, wait_for};

#[test]
fn responses_keep_their_order_behind_a_parked_fetch() {
    let (server, mut client, topic) = scenario(2);
    let parked = client.send(&topic.long_poll([(0, 0)])).unwrap();
    let produce = client.send(&topic.produce([(1, batch::of(["behind"]))])).unwrap();
    let metadata = client.send(&metadata_request(&[])).unwrap();
    assert!(client.stays_silent());

    server.client().append(&topic, 0, batch::of(["wakes the fetch"]));

    let fetched = client.receive(parked).unwrap();
    assert_eq!(batch::offsets(&fetched.responses[0].partitions[0].records), [0]);
    assert_eq!(client.receive(produce).unwrap().responses[0].partition_responses[0].error_code, 0);
    assert_eq!(client.receive(metadata).unwrap().brokers.len(), 1);
}

#[test]
fn pipelined_produces_are_appended_and_answered_in_order() {
    let (_server, mut client, topic) = scenario(4);
    let values: Vec<_> = (0..200).map(|index| index.to_string()).collect();
    let request = |value: &String| {
        topic.produce((0..4).map(|partition| (partition, batch::of([value.clone()]))))
    };
    let in_flight: Vec<_> = values.iter().map(|value| client.send(&request(value))).collect();
    for (offset, pending) in (0..).zip(in_flight) {
        let response = client.receive(pending.unwrap()).unwrap();
        let partitions = response.responses[0].partition_responses.iter();
        assert_eq!(partitions.map(|each| each.base_offset).collect::<Vec<_>>(), [offset; 4]);
    }
    for partition in 0..4 {
        assert_eq!(client.read_values(&topic, partition), values);
    }
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let (_server, mut client, topic) = scenario(1);
    let (bytes, pending) = client.encode(9, &topic.produce([(0, batch::of(["slowly"]))]));
    for byte in bytes {
        client.write(&[byte]).unwrap();
        std::thread::yield_now();
    }
    assert_eq!(client.receive(pending).unwrap().responses[0].partition_responses[0].error_code, 0);
    assert_eq!(client.read_values(&topic, 0), ["slowly"]);
}

#[test]
fn acks_0_gets_no_response() {
    let (_server, mut client, topic) = scenario(1);
    client.send(&topic.produce([(0, batch::of(["unanswered"]))]).with_acks(0)).unwrap();
    // This would read the wrong correlation id if the produce had been answered.
    assert_eq!(client.append(&topic, 0, batch::of(["answered"])), 1);
    assert_eq!(client.read_values(&topic, 0), ["unanswered", "answered"]);
}

#[test]
fn acks_0_is_stored_though_the_client_hangs_up_at_once() {
    let (server, mut client, topic) = scenario(1);
    let mut hasty = server.client();
    hasty.send(&topic.produce([(0, batch::of(["parting"]))]).with_acks(0)).unwrap();
    drop(hasty);
    wait_for("the record", || (client.end_offset(&topic, 0) == 1).then_some(()));
    assert_eq!(client.read_values(&topic, 0), ["parting"]);
}

#[test]
fn acks_0_closes_the_connection_if_any_partition_fails() {
    let (server, mut client, topic) = scenario(1);
    let request = topic.produce([(0, batch::of(["kept"])), (9, batch::of(["no such partition"]))]);
    client.send(&request.with_acks(0)).unwrap();
    assert!(client.is_closed_by_broker());

    let mut client = server.client();
    wait_for("the good partition's record", || (client.end_offset(&topic, 0) == 1).then_some(()));
}

#[test]
fn a_fetch_answers_every_topic_and_partition_in_request_order() {
    let (_server, mut client, first) = scenario(5);
    let second = new_topic(&mut client, 5, &[]);
    let order = [3, 0, 4, 1, 2];
    let mut request = second.fetch(order.map(|partition| (partition, 0)));
    request.topics.extend(first.fetch(order.map(|partition| (partition, 0))).topics);
    for version in [10, 12] {
        let response = client.call_version(version, &request);
        let names: Vec<_> = response.responses.iter().map(|topic| &topic.topic).collect();
        assert_eq!(names, [&second.name, &first.name]);
        for topic in &response.responses {
            let indexes: Vec<_> =
                topic.partitions.iter().map(|each| each.partition_index).collect();
            assert_eq!(indexes, order);
        }
    }
}

#[test]
fn unknown_topics_and_partitions_are_answered_beside_known_ones() {
    let (_server, mut client, topic) = scenario(2);
    let indexes = [1, 7, 0, -1];
    let unknown = kafka_protocol::ResponseError::UnknownTopicOrPartition.code();
    // Sorted, since Kafka moves failed partitions about.
    let assert_answers = |mut answers: Vec<(i32, i16)>| {
        answers.sort();
        assert_eq!(answers, [(-1, unknown), (0, 0), (1, 0), (7, unknown)]);
    };

    let produced = client.call(&topic.produce(indexes.map(|index| (index, batch::of(["a"])))));
    let answers = produced.responses.iter().flat_map(|topic| &topic.partition_responses);
    assert_answers(answers.map(|each| (each.index, each.error_code)).collect());

    let fetched = client.call(&topic.fetch(indexes.map(|index| (index, 0))));
    let answers = fetched.responses.iter().flat_map(|topic| &topic.partitions);
    assert_answers(answers.map(|each| (each.partition_index, each.error_code)).collect());

    let listed = client.call(&topic.list_offsets(indexes.map(|index| (index, LATEST))));
    let answers = listed.topics.iter().flat_map(|topic| &topic.partitions);
    assert_answers(answers.map(|each| (each.partition_index, each.error_code)).collect());

    let absent = Topic::absent();
    let produced = client.try_append(&absent, 0, batch::of(["a"]));
    assert_error!(produced.error_code, UnknownTopicOrPartition);
    assert_error!(client.fetch(&absent, 0, 0).error_code, UnknownTopicOrPartition);
    assert_error!(client.list_offset(&absent, 0, LATEST).error_code, UnknownTopicOrPartition);
}

/// A request with a version 1 header and no client id.
fn raw_request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    frame(&[&key.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 1, 255, 255][..], body].concat())
}

#[test]
fn a_malformed_frame_closes_its_connection_and_no_other() {
    let (server, mut bystander, topic) = scenario(1);
    let frames = [
        ("a negative length", (-5_i32).to_be_bytes().to_vec()),
        ("a length of 2 GiB", i32::MAX.to_be_bytes().to_vec()),
        ("HTTP", b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec()),
        ("an empty frame", frame(&[])),
        ("half a header", frame(&[0, 3, 0, 1, 0])),
        ("an unknown API", raw_request(9999, 0, &[])),
        ("a negative API", raw_request(-1, 0, &[])),
        ("an unknown version", raw_request(3, 999, &[0, 0])),
        (
            "a version of Produce that is only advertised",
            raw_request(0, 2, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
        ),
        ("no body", raw_request(3, 1, &[])),
        ("two billion topics", raw_request(3, 1, &i32::MAX.to_be_bytes())),
        ("a string longer than the frame", raw_request(3, 1, &[0, 0, 0, 1, 127, 255, b'a'])),
        ("an endless varint", raw_request(3, 12, &[255; 12])),
    ];
    for (offset, (what, bytes)) in (0..).zip(frames) {
        let mut client = server.client();
        client.write(&bytes).unwrap();
        assert!(client.is_closed_by_broker(), "{what} was answered");
        assert_eq!(bystander.append(&topic, 0, batch::of([what])), offset);
    }
}

#[test]
fn a_produce_cut_short_anywhere_stores_nothing() {
    let (server, mut client, topic) = scenario(1);
    let (whole, _) = client.encode(7, &topic.produce([(0, batch::of(["partial"]))]));
    for length in (4..whole.len()).step_by(5) {
        let mut lying = server.client();
        lying.write(&frame(&whole[4..length])).unwrap();
        assert!(lying.is_closed_by_broker(), "{length} bytes were answered");
        // This one promises the whole frame, and hangs up.
        server.client().write(&whole[..length]).unwrap();
    }
    assert_eq!(client.append(&topic, 0, batch::of(["whole"])), 0);
}

#[test]
fn a_client_that_leaves_a_parked_fetch_disturbs_nobody() {
    let (server, mut client, topic) = scenario(1);
    let mut leaver = server.client();
    leaver.send(&topic.long_poll([(0, 0)])).unwrap();
    assert!(leaver.stays_silent());
    drop(leaver);
    client.append(&topic, 0, batch::of(["a"]));
    assert_eq!(client.read_values(&topic, 0), ["a"]);
}

#[test]
fn the_python_clients_probe_works() {
    let server = Server::start();
    let mut client = server.client();
    let (first, versions) = client.encode(0, &ApiVersionsRequest::default());
    let (second, metadata) = client.encode(0, &MetadataRequest::default());
    client.write(&[first, second].concat()).unwrap();
    assert_eq!(client.receive(versions).unwrap().error_code, 0);
    assert_eq!(client.receive(metadata).unwrap().brokers.len(), 1);
}

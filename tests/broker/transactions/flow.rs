//! Beginning and ending transactions, and what readers see meanwhile.

use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use rdkafka::consumer::Consumer;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::{Transactor, committed_values, last_stable, launch};
use crate::groups::{committed, member};
use crate::librdkafka::config;
use crate::support::{PATIENCE, assert_error, batch, topic_name, wait_for};

#[test]
fn librdkafka_commits_records_and_offsets_together_and_they_survive_a_kill() {
    let launch = launch();
    let broker = launch.start();
    let topic = broker.client().create_topic("out", 1, &[]);
    let producer: BaseProducer =
        config(&broker, &[("transactional.id", "copier")]).create().unwrap();
    let group = member(&broker, "copiers", "absent", &[]).group_metadata().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for (value, offset, commits) in [("kept", 1, true), ("dropped", 2, false)] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<str, _>::to("out").payload(value)).unwrap();
        producer.flush(PATIENCE).unwrap();
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset("out", 0, Offset::Offset(offset)).unwrap();
        producer.send_offsets_to_transaction(&offsets, &group, PATIENCE).unwrap();
        let ended = if commits {
            producer.commit_transaction(PATIENCE)
        } else {
            producer.abort_transaction(PATIENCE)
        };
        ended.unwrap();
    }
    broker.kill();

    let broker = launch.cores(1).start();
    wait_for("the markers", || (last_stable(&mut broker.client(), &topic) == 4).then_some(()));
    assert_eq!(committed_values(&broker, &topic), ["kept"]);
    assert_eq!(committed(&broker, "copiers", "out"), Some(1));
}

#[test]
fn an_open_transaction_holds_readers_back_and_its_marker_wakes_them() {
    let broker = launch().start();
    let (mut client, mut producer) = (broker.client(), Transactor::new(&broker, "a"));
    let topic = client.create_topic("held", 1, &[]);
    client.append(&topic, 0, batch::of(["before"]));
    producer.write(&topic, "open");
    client.append(&topic, 0, batch::of(["x".repeat(2000)]));
    assert_eq!(committed_values(&broker, &topic), ["before"]);
    assert_eq!((last_stable(&mut client, &topic), client.end_offset(&topic, 0)), (1, 3));

    // The marker alone is smaller than what this waits for.
    let parked =
        client.send(&topic.long_poll([(0, 1)]).with_min_bytes(1000).with_isolation_level(1));
    assert!(client.stays_silent());
    producer.end(true);
    let fetched = client.receive(parked.unwrap()).unwrap().responses[0].partitions.remove(0);
    assert_eq!((batch::offsets(&fetched.records), fetched.last_stable_offset), (vec![1, 2, 3], 4));
}

#[test]
fn writes_in_flight_keep_their_order_while_their_partitions_are_added() {
    let broker = launch().start();
    let (topic, mut producer) =
        (broker.client().create_topic("piped", 4, &[]), Transactor::new(&broker, "a"));
    for _ in 0..3 {
        let send = |index| {
            let request = producer.request(&topic, index % 4, "value");
            producer.client.send(&request).unwrap()
        };
        for pending in Vec::from_iter((0..20).map(send)) {
            let response = producer.client.receive(pending).unwrap();
            assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
        }
        // The next writes come while the markers are on their way.
        assert_eq!(producer.try_end(true), 0);
    }
    producer.await_state("CompleteCommit");
    assert_eq!(committed_values(&broker, &topic).len(), 15);
}

#[test]
fn under_the_old_protocol_a_partition_that_was_not_added_takes_no_write() {
    let broker = launch().start();
    let (topic, mut producer) =
        (broker.client().create_topic("closed", 1, &[]), Transactor::new(&broker, "a"));
    let request = producer.request(&topic, 0, "stray");
    let mut code = |version| {
        producer.client.call_version(version, &request).responses[0].partition_responses[0]
            .error_code
    };
    assert_error!(code(10), InvalidTxnState);
    assert_error!(code(11), TransactionAbortable);
    assert_eq!(broker.client().end_offset(&topic, 0), 0);
}

#[test]
fn a_transaction_outlives_a_kill_until_it_is_ended_fenced_or_timed_out() {
    let launch = launch();
    let broker = launch.start();
    let topic = broker.client().create_topic("kept", 1, &[]);
    let mut producers =
        [("ended", 600_000), ("fenced", 600_000), ("timed out", 1500)].map(|(name, timeout_ms)| {
            let mut producer = Transactor::with_timeout(&broker, name, timeout_ms);
            producer.write(&topic, name);
            producer
        });
    broker.kill();

    let broker = launch.start();
    producers.iter_mut().for_each(|producer| producer.client = broker.client());
    let [ended, fenced, timed_out] = &mut producers;
    assert_eq!(last_stable(&mut broker.client(), &topic), 0);
    ended.write(&topic, "more").end(true);
    Transactor::new(&broker, "fenced");
    timed_out.await_state("CompleteAbort");
    assert_error!(fenced.try_write(&topic, "late"), InvalidProducerEpoch);
    assert_error!(fenced.try_end(true), ProducerFenced);
    assert_error!(timed_out.try_end(true), InvalidTxnState);
    assert_eq!(committed_values(&broker, &topic), ["ended", "more"]);
}

#[test]
fn a_transaction_ends_though_one_of_its_topics_is_deleted() {
    let broker = launch().start();
    let (mut client, mut producer) = (broker.client(), Transactor::new(&broker, "a"));
    let [kept, gone] = ["kept", "gone"].map(|name| client.create_topic(name, 1, &[]));
    producer.write(&kept, "here").write(&gone, "there");
    assert_eq!(client.call(&gone.deletion()).responses[0].error_code, 0);
    producer.end(true);
    assert_eq!(committed_values(&broker, &kept), ["here"]);
}

#[test]
fn a_marker_by_hand_cannot_commit_or_reach_the_coordinators_log() {
    let broker = launch().start();
    let (mut client, mut producer) = (broker.client(), Transactor::new(&broker, "a"));
    let topic = client.create_topic("open", 1, &[]);
    producer.write(&topic, "undecided");
    let mut mark = |name, producer_id: i64, committed| {
        let topic = WritableTxnMarkerTopic::default().with_name(topic_name(name));
        let marker =
            WritableTxnMarker::default().with_topics(vec![topic.with_partition_indexes(vec![0])]);
        let marker = marker.with_producer_id(producer_id.into()).with_transaction_result(committed);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        client.call_version(1, &request).markers[0].topics[0].partitions[0].error_code
    };
    assert_error!(mark("open", producer.id, true), InvalidRequest);
    assert_error!(mark("__transaction_state", producer.id, false), InvalidTopicException);
    assert_eq!(mark("open", producer.id, false), 0);
    assert_eq!(last_stable(&mut client, &topic), 2);
}

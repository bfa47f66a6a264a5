//! Requests that cost the broker far more than their size suggests.

use bytes::Bytes;
use kafka_protocol::records::Compression;

use crate::metrics::Port;
use crate::support::batch::{self, Batch};
use crate::support::{Launch, assert_error};

/// A few hundred bytes that expand to `bytes`.
fn dense(bytes: usize) -> Bytes {
    Batch::of([vec![0; bytes]]).compressed(Compression::Zstd).encode()
}

/// Sends the requests at once, each a list of batches for partition 0, and then a small batch.
/// Another client meanwhile writes to the same partition, so the offsets show who went on.
fn assert_others_go_on(requests: &[Vec<Bytes>]) {
    let broker = Launch::new().cores(1).start();
    let (mut heavy, mut other) = (broker.client(), broker.client());
    let topic = other.create_topic("t", 1, &[]);
    let small = vec![batch::of(["after"])];
    let (frames, pending): (Vec<_>, Vec<_>) = (requests.iter().chain([&small]))
        .map(|batches| heavy.encode(12, &topic.produce(batches.iter().map(|it| (0, it.clone())))))
        .unzip();
    heavy.write(&frames.concat()).unwrap();
    let others = Vec::from_iter((0..3).map(|_| other.append(&topic, 0, batch::of(["other"]))));
    let replies = pending.into_iter().map(|it| heavy.receive(it).unwrap().responses.remove(0));
    let answers = replies.flat_map(|it| it.partition_responses);
    let offsets = Vec::from_iter(answers.map(|it| it.base_offset));
    assert!(offsets[0] >= 0 && offsets.is_sorted(), "{offsets:?}");
    assert!(others[2] < offsets[offsets.len() - 2], "the others waited: {others:?}");
}

/// Only its last record has this time.
const LATE: i32 = 2000;

/// A few kilobytes that hold ten million headers.
fn many_headers() -> Bytes {
    use corelog::record::{BatchBuilder, Compression, Header};

    let headers = vec![Header { key: b"", value: None }; 100_000];
    let (mut builder, mut batch) = (BatchBuilder::new(Compression::Zstd), bytes::BytesMut::new());
    (LATE - 99..=LATE).for_each(|time| builder.push(time.into(), None, None, &headers));
    builder.finish().write_to(&mut batch);
    batch.freeze()
}

#[test]
fn others_are_acknowledged_while_one_huge_batch_is_checked() {
    assert_others_go_on(&[vec![many_headers()]]);
}

#[test]
fn others_are_acknowledged_while_a_stream_that_expands_to_little_is_decoded() {
    let batch = Batch::of(["a"]).compressed(Compression::Gzip).encode();
    let empty_member = flate2::write::GzEncoder::new(Vec::new(), <_>::default()).finish().unwrap();
    let padded = [&batch[..], &empty_member.repeat(45_000)].concat();
    assert_others_go_on(&[vec![batch::resealed(&padded)]]);
}

fn many_records() -> Bytes {
    Batch::of(std::iter::repeat_n(vec![0; 40], 20_000)).compressed(Compression::Zstd).encode()
}

#[test]
fn others_are_acknowledged_while_many_batches_are_checked() {
    assert_others_go_on(&[vec![many_records(); 100]]);
}

#[test]
fn others_are_acknowledged_while_many_small_requests_are_checked() {
    assert_others_go_on(&vec![vec![dense(3_000_000)]; 400]);
}

#[test]
fn a_request_expands_only_so_far_and_the_rest_may_be_sent_again() {
    let broker = Launch::new().start();
    let mut client = broker.client();
    let (topic, batch) = (client.create_topic("t", 8, &[]), dense(50_000_000));
    let costly = client.send(&topic.produce((0..8).map(|partition| (partition, batch.clone()))));
    let behind = client.send(&topic.produce([(7, batch::of(["must not overtake"]))])).unwrap();
    let reply = client.receive(costly.unwrap()).unwrap();
    let answers = &reply.responses[0].partition_responses;
    assert_eq!(answers[0].error_code, 0);
    assert_error!(answers[7].error_code, RequestTimedOut);
    assert!(client.receive(behind).is_err());
    assert_eq!(broker.client().append(&topic, 7, batch), 0);
}

#[test]
fn others_are_acknowledged_while_a_huge_batch_is_searched_by_time() {
    let broker = Launch::new().cores(1).start();
    let (mut heavy, mut other) = (broker.client(), broker.client());
    let topic = other.create_topic("t", 2, &[]);
    heavy.append(&topic, 0, many_headers());
    // The first reads the batch in, so that the second has nothing to wait for but the search.
    assert_eq!(heavy.list_offset(&topic, 0, 1).offset, 0);
    let search = heavy.send(&topic.list_offsets([(0, i64::from(LATE))])).unwrap();
    let searching = std::thread::spawn(move || heavy.receive(search).unwrap());
    let mut acknowledged = 0;
    while !searching.is_finished() {
        acknowledged = other.append(&topic, 1, batch::of(["other"]));
    }
    assert_eq!(searching.join().unwrap().topics[0].partitions[0].offset, 99);
    assert!(acknowledged > 8, "the others waited for the search");
}

#[test]
fn a_batch_that_is_too_large_for_the_core_is_compacted_all_the_same() {
    let broker = Launch::new().set("log.cleaner.backoff.ms", "10").start();
    let cli = crate::cli::Cli::at(broker.address());
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let mut client = broker.client();
    let topic = client.create_topic("t", 1, &settings);
    let mut builder = corelog::record::BatchBuilder::new(corelog::record::Compression::Zstd);
    for key in ["a", "b", "a"] {
        builder.push(batch::now_ms(), Some(key.as_bytes()), Some(&vec![b'x'; 3 << 20]), &[]);
    }
    let mut bytes = bytes::BytesMut::new();
    builder.finish().write_to(&mut bytes);
    client.append(&topic, 0, bytes.freeze());
    cli.spawn("produce t --key-separator :", "c:last\n").succeeds();
    let offsets =
        || Some(batch::offsets(&client.fetch(&topic, 0, 0).records)).filter(|it| it[0] > 0);
    assert_eq!(crate::support::wait_for("compaction", offsets)[..2], [1, 2]);
}

#[test]
fn a_fetch_that_waits_reads_a_segment_only_once() {
    let launch = Launch::new().flag("--metrics", "127.0.0.1:0");
    let broker = launch.start();
    let topic = broker.client().create_topic("t", 1, &[]);
    (0..15).for_each(|_| _ = broker.client().append(&topic, 0, batch::of([vec![7; 100_000]])));
    broker.stop();
    let broker = launch.start();
    let mut fetch = topic.fetch([(0, 0)]).with_max_wait_ms(100);
    (fetch.min_bytes, fetch.max_bytes) = (2 << 20, 2 << 20);
    fetch.topics[0].partitions[0].partition_max_bytes = 2 << 20;
    let records = broker.client().call(&fetch).responses.remove(0).partitions.remove(0).records;
    assert_eq!(batch::offsets(&records).len(), 15);
    let read = Port::of(&broker).page("").sum("topic_fetched_bytes_total", "");
    assert_eq!(read as usize, records.unwrap().len());
}

/// The bytes that fetches have returned, and those that the broker has read for them.
fn returned_and_read(min_bytes: i32, max_bytes: i32, value_bytes: usize) -> (usize, usize) {
    const PARTITIONS: usize = 8;
    const ROUNDS: i64 = 40;
    let broker = Launch::new().cores(4).flag("--metrics", "127.0.0.1:0").start();
    let (mut consumer, mut producer) = (broker.client(), broker.client());
    let topic = producer.create_topic("t", PARTITIONS as i32, &[]);
    let batch = batch::of([vec![1; value_bytes]]);
    let produce = topic.produce((0..PARTITIONS as i32).map(|index| (index, batch.clone())));
    let write = move || (0..ROUNDS).for_each(|_| drop(producer.call(&produce)));
    // A backlog is what makes the limit bind.
    let writer = std::thread::spawn(write);
    if value_bytes > 10_000 {
        crate::support::wait_for("the backlog", || writer.is_finished().then_some(()));
    }
    let (mut offsets, mut returned) = ([0; PARTITIONS], 0);
    while offsets != [ROUNDS; PARTITIONS] {
        let mut fetch = topic.fetch((0..).zip(offsets)).with_max_wait_ms(500);
        (fetch.min_bytes, fetch.max_bytes) = (min_bytes, max_bytes);
        for partition in consumer.call(&fetch).responses.remove(0).partitions {
            let next = &mut offsets[partition.partition_index as usize];
            for offset in batch::offsets(&partition.records) {
                assert_eq!(offset, std::mem::replace(next, offset + 1));
            }
            returned += partition.records.unwrap().len();
        }
    }
    writer.join().unwrap();
    (returned, Port::of(&broker).page("").sum("topic_fetched_bytes_total", "") as usize)
}

#[test]
fn a_fetch_that_waits_reads_only_what_it_returns() {
    let figures = [1, 50_000].map(|min_bytes| returned_and_read(min_bytes, 50 << 20, 1000));
    assert!(figures.iter().all(|(returned, read)| returned == read), "{figures:?}");
}

#[test]
fn the_cores_share_the_limit_of_a_fetch() {
    let (returned, read) = returned_and_read(1, 2 << 20, 20_000);
    assert!(read < returned * 3 / 2, "{read} bytes were read for {returned}");
}

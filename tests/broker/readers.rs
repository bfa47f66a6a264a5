//! Consumers that are served from segment files by `sendfile`, while those files are written.

use std::thread;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;

use crate::support::{Client, Launch, Topic, batch, seeded_random, wait_for};

/// Every write goes straight to its segment, and no read can be served from memory.
fn direct_only() -> Launch {
    Launch::new().set("journal.direct.bytes", "1").set("tail.cache.bytes", "0")
}

/// Never zero, and of lengths that end batches all over their blocks.
fn value(offset: i64) -> Bytes {
    vec![(offset % 255 + 1) as u8; 100 + (offset as usize * 7919) % 9000].into()
}

/// Reads each record as soon as it is there.
fn follow(mut client: Client, topic: &Topic, count: i64) {
    let mut next = 0;
    while next < count {
        let fetched = client.call(&topic.long_poll([(0, next)])).responses[0].partitions.remove(0);
        assert_eq!(fetched.error_code, 0);
        for record in batch::records(&fetched.records) {
            assert!(record.offset == next && record.value == Some(value(next)), "offset {next}");
            next += 1;
        }
    }
}

/// A read brings the file's last block into the page cache, just as an O_DIRECT write replaces the
/// zeros there.
#[test]
fn a_reader_just_behind_a_direct_writer_never_sees_stale_zeros() {
    const RECORDS: i64 = 2000;
    let launch = direct_only().set("segment.bytes", "2MiB");
    let broker = launch.start();
    let mut writer = broker.client();
    let topic = &writer.create_topic("followed", 1, &[]);
    let mut random = seeded_random();
    let totals = thread::scope(|scope| {
        // Owned here, so that a panic kills it and the readers can be joined.
        let broker = broker;
        let readers = [(); 3].map(|()| broker.client());
        let readers = readers.map(|client| scope.spawn(move || follow(client, topic, RECORDS)));
        let mut offsets = 0..RECORDS;
        while !offsets.is_empty() {
            let burst = offsets.by_ref().take(random.usize(1..4));
            let requests = burst.map(|offset| topic.produce([(0, batch::of([value(offset)]))]));
            for pending in requests.map(|each| writer.send(&each).unwrap()).collect::<Vec<_>>() {
                let response = writer.receive(pending).unwrap();
                assert_eq!(response.responses[0].partition_responses[0].error_code, 0);
            }
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
        broker.stop()
    });
    assert!(totals.get("direct_batches") > RECORDS as u64 / 2, "{totals:?}");
    assert!(totals.get("segment_reads") > totals.get("memory_reads"), "{totals:?}");
}

/// Fills a partition with far more than a socket's buffers hold, and returns the record count.
fn fill(client: &mut Client, topic: &Topic) -> usize {
    for index in 1..=24 {
        client.append(topic, 0, batch::of([vec![index; 1_000_000]]));
    }
    24
}

fn fetch_everything(topic: &Topic) -> FetchRequest {
    let mut request = topic.fetch([(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    request
}

#[test]
fn a_reader_that_stalls_holds_up_nobody_and_later_gets_its_bytes_though_the_topic_is_gone() {
    let broker = direct_only().cores(1).start();
    let (mut client, mut stalled) = (broker.client(), broker.client());
    let topic = client.create_topic("large", 1, &[]);
    let count = fill(&mut client, &topic);
    let pending = stalled.send(&fetch_everything(&topic)).unwrap();
    wait_for("the response to begin", || (!stalled.stays_silent()).then_some(()));

    assert_eq!(client.read_all(&topic, 0).len(), count);
    assert_eq!(client.call(&topic.deletion()).responses[0].error_code, 0);
    let successor = client.create_topic("large", 1, &[]);
    client.append(&successor, 0, batch::of([vec![0xff; 1_000_000]]));

    let records =
        batch::records(&stalled.receive(pending).unwrap().responses[0].partitions[0].records);
    assert!(records.len() > count / 2, "too little was fetched to stall the socket");
    for (index, record) in (1..).zip(records) {
        assert!(record.value == Some(vec![index; 1_000_000].into()), "record {index}");
    }
}

#[test]
fn a_reader_that_hangs_up_in_mid_response_or_never_reads_does_not_prevent_a_clean_stop() {
    let broker = direct_only().start();
    let mut client = broker.client();
    let topic = client.create_topic("large", 1, &[]);
    let count = fill(&mut client, &topic);
    let [leaver, _stalled] = [(); 2].map(|()| {
        let mut reader = broker.client();
        reader.send(&fetch_everything(&topic)).unwrap();
        wait_for("the response to begin", || (!reader.stays_silent()).then_some(()));
        reader
    });
    drop(leaver);
    assert_eq!(client.read_all(&topic, 0).len(), count);
    broker.stop();
}

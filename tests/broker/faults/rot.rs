//! A byte that flips in a segment which no scrub has reached, under the real page cache.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::support::{Broker, Launch, Topic, assert_error, batch, wait_for};

/// Drops what it can of a file from the page cache, and gives how many pages are left.
fn evict(path: &std::path::Path) -> u64 {
    let (input, flags) = (format!("if={}", path.display()), ["iflag=nocache", "count=0"]);
    assert!(Command::new("dd").arg(input).args(flags).output().unwrap().status.success());
    let pages = Command::new("fincore").args(["-nro", "PAGES"]).arg(path).output().unwrap();
    String::from_utf8(pages.stdout).unwrap().trim().parse().unwrap()
}

#[test]
fn a_range_that_was_served_is_verified_again_once_it_has_left_the_page_cache() {
    let launch = Launch::new().set("scrub.bytes.per.second", "0");
    let broker = launch.start();
    let topic = broker.client().create_topic("t", 1, &[]);
    (0..10).for_each(|_| _ = broker.client().append(&topic, 0, batch::of([vec![7; 50_000]])));
    broker.stop();
    let broker = launch.start();
    let mut client = broker.client();
    assert_eq!(client.read_all(&topic, 0).len(), 10);

    let path = &launch.segments("t", 0)[0];
    let file = File::options().write(true).open(path).unwrap();
    file.write_all_at(&[8], file.metadata().unwrap().len() / 10 * 6 + 1000).unwrap();
    file.sync_all().unwrap();
    // Pages that were lent to a socket can be dropped only once it has let them go.
    wait_for("the eviction", || (evict(path) == 0).then_some(()));
    assert_eq!(batch::offsets(&client.fetch(&topic, 0, 0).records), [0, 1, 2, 3, 4, 5]);
    assert_error!(client.fetch(&topic, 0, 6).error_code, CorruptMessage);
    assert!(broker.log().contains("fenced"));
}

/// Starts a fetch of 15 MB that the client does not read, and drops the later pages from the cache,
/// after `harm` has had the file.
fn stall_and_evict(harm: impl FnOnce(&File, u64)) -> (Broker, Topic, std::io::Result<Vec<i64>>) {
    let launch = Launch::new().set("scrub.bytes.per.second", "0");
    let broker = launch.start();
    let (mut client, value) = (broker.client(), vec![7; 100_000]);
    let topic = client.create_topic("t", 1, &[]);
    (0..150).for_each(|_| _ = client.append(&topic, 0, batch::of([value.clone()])));
    broker.stop();
    let broker = launch.start();
    let (mut slow, mut fetch) = (broker.client(), topic.fetch([(0, 0)]));
    (fetch.max_bytes, fetch.topics[0].partitions[0].partition_max_bytes) = (50 << 20, 50 << 20);
    let pending = slow.send(&fetch).unwrap();
    wait_for("the reply to begin", || (!slow.stays_silent()).then_some(()));

    let path = &launch.segments("t", 0)[0];
    let file = File::options().write(true).open(path).unwrap();
    let len = file.metadata().unwrap().len();
    harm(&file, len / 150 * 140 + 1000);
    file.sync_all().unwrap();
    wait_for("the eviction", || (evict(path) < len / 4096 * 9 / 10).then_some(()));
    let reply = slow.receive(pending);
    (broker, topic, reply.map(|it| batch::offsets(&it.responses[0].partitions[0].records)))
}

#[test]
fn a_slow_reader_is_not_sent_what_has_rotted_since_its_reply_was_verified() {
    let (broker, topic, reply) = stall_and_evict(|file, at| file.write_all_at(&[8], at).unwrap());
    assert!(reply.is_err());
    assert_error!(broker.client().fetch(&topic, 0, 140).error_code, CorruptMessage);
}

#[test]
fn a_slow_reader_gets_a_sound_reply_whose_pages_have_been_dropped() {
    assert_eq!(stall_and_evict(|_, _| ()).2.unwrap(), Vec::from_iter(0..150));
}

//! How records leave a log: by request, by size, by age, and with their topic.

use std::fs;

use rdkafka::{Offset, TopicPartitionList};

use crate::admin::{Admin, finish};
use crate::groups::{commit, committed, eager, member, read};
use crate::librdkafka::values;
use crate::support::batch::{self, Batch, now_ms};
use crate::support::{Client, EARLIEST, Launch, Topic, assert_error, wait_for};

pub fn bounds(client: &mut Client, topic: &Topic) -> (i64, i64) {
    (client.list_offset(topic, 0, EARLIEST).offset, client.end_offset(topic, 0))
}

/// Batches of one record, each of which fills a segment of 1 KiB.
fn fill(client: &mut Client, topic: &Topic, count: usize) {
    for _ in 0..count {
        client.append(topic, 0, batch::of([vec![b'x'; 900]]));
    }
}

/// The bytes in partition 0's `.log` files, some of which may be vanishing.
fn stored_bytes(launch: &Launch, topic: &str) -> u64 {
    launch.segments(topic, 0).iter().filter_map(|file| Some(fs::metadata(file).ok()?.len())).sum()
}

#[test]
fn deleted_records_stay_deleted_after_a_kill() {
    let launch = eager();
    let broker = launch.start();
    let topic = broker.client().create_topic("trimmed", 1, &[]);
    broker.client().append(&topic, 0, batch::of(["a", "b", "c", "d"]));
    let (admin, mut list) = (Admin::new(&broker), TopicPartitionList::new());
    list.add_partition_offset("trimmed", 0, Offset::Offset(2)).unwrap();
    let starts = finish(admin.client.delete_records(&list, &admin.options));
    assert_eq!(starts.elements()[0].offset(), Offset::Offset(2));
    broker.kill();

    let broker = launch.start();
    assert_eq!(bounds(&mut broker.client(), &topic), (2, 4));
    assert_error!(broker.client().fetch(&topic, 0, 1).error_code, OffsetOutOfRange);
    assert_eq!(values(&read(&member(&broker, "new", "trimmed", &[]), 2)), ["c", "d"]);
}

#[test]
fn retention_by_size_keeps_the_fewest_segments_that_reach_the_limit() {
    let launch = eager();
    let broker = launch.start();
    let mut client = broker.client();
    let topic =
        client.create_topic("sized", 1, &[("segment.bytes", "1024"), ("retention.bytes", "2500")]);
    fill(&mut client, &topic, 20);
    wait_for("retention", || (bounds(&mut client, &topic) == (17, 20)).then_some(()));
    broker.stop();
    assert_eq!(launch.segments("sized", 0).len(), 3);
    assert_eq!(bounds(&mut launch.start().client(), &topic), (17, 20));
}

#[test]
fn an_idle_partition_expires_whole_and_goes_on_from_its_end() {
    let launch = eager();
    let broker = launch.start();
    let topic = broker.client().create_topic("idle", 1, &[("segment.bytes", "1024")]);
    fill(&mut broker.client(), &topic, 3);
    broker.stop();
    assert!(stored_bytes(&launch, "idle") > 2700);

    // Nothing asks about the partition until its files are gone.
    let broker = launch.clone().set("retention.ms", "1").start();
    wait_for("the files to go", || (stored_bytes(&launch, "idle") == 0).then_some(()));
    broker.kill();

    let broker = launch.start();
    assert_eq!(bounds(&mut broker.client(), &topic), (3, 3));
    assert_eq!(broker.client().append(&topic, 0, batch::of(["next"])), 3);
}

#[test]
fn only_a_policy_with_delete_lets_records_expire() {
    let broker = eager().cores(1).start();
    let mut client = broker.client();
    let mut old = Batch::at_times(&[now_ms() - 7_200_000]);
    old.records[0].key = Some("key".into());
    let [kept, expired] =
        [("kept", "compact"), ("expired", "compact,delete")].map(|(name, policy)| {
            let topic = client.create_topic(
                name,
                1,
                &[("cleanup.policy", policy), ("retention.ms", "3600000")],
            );
            client.append(&topic, 0, old.encode());
            topic
        });
    wait_for("retention", || (bounds(&mut client, &expired) == (1, 1)).then_some(()));
    assert_eq!(bounds(&mut client, &kept), (0, 1));
}

#[test]
fn a_deleted_topic_frees_its_space_and_its_name_inherits_nothing() {
    let launch = eager();
    let broker = launch.start();
    let old = broker.client().create_topic("reused", 1, &[("segment.bytes", "1024")]);
    fill(&mut broker.client(), &old, 5);
    commit(&broker, "readers", "reused", [4]);
    broker.stop();
    assert!(stored_bytes(&launch, "reused") > 4500);

    let broker = launch.start();
    assert_eq!(broker.client().read_all(&old, 0).len(), 5);
    let admin = Admin::new(&broker);
    finish(admin.client.delete_topics(&["reused"], &admin.options)).remove(0).unwrap();
    let directory = launch.data_directory().join("segments/reused-0");
    wait_for("the directory to go", || (!directory.exists()).then_some(()));
    wait_for("its files to be closed", || {
        let descriptors = fs::read_dir(broker.proc_directory().join("fd")).unwrap();
        let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        (!targets.any(|target| target.to_string_lossy().ends_with(".log (deleted)"))).then_some(())
    });
    let new = broker.client().create_topic("reused", 1, &[]);
    assert_eq!(broker.client().append(&new, 0, batch::of(["new"])), 0);
    assert_eq!(committed(&broker, "readers", "reused"), None);
    assert_eq!(admin.setting("reused", "segment.bytes"), "1073741824");
    broker.kill();

    let broker = launch.start();
    assert_eq!(committed(&broker, "readers", "reused"), None);
    assert_eq!(broker.client().read_values(&new, 0), ["new"]);
}

//! Stopping, starting again, and what the data directory holds in between.

use std::fs;
use std::path::Path;

use crate::support::batch::{self, Batch, now_ms};
use crate::support::{Launch, assert_error, creation, metadata_request, topic_name, wait_for};

#[test]
fn sigterm_and_ctrl_c_stop_the_broker_cleanly_whatever_its_clients_are_doing() {
    for signal in ["TERM", "INT"] {
        let launch = Launch::new();
        let broker = launch.start();
        let [mut idle, mut parked, mut mid_request] = [(); 3].map(|()| broker.client());
        let topic = idle.create_topic("kept", 1, &[]);
        let sent = batch::of(["a"]);
        idle.append(&topic, 0, sent.clone());
        parked.send(&topic.long_poll([(0, 1)])).unwrap();
        mid_request.write(&[0, 0, 1, 0, 0, 3]).unwrap();
        assert!(parked.stays_silent());

        let address = broker.address().to_owned();
        let totals = broker.stop_with(signal);
        assert_eq!(totals.get("journal_batches") + totals.get("direct_batches"), 1);
        assert!(idle.is_closed_by_broker());
        // The segment is complete, and has been trimmed of its padding.
        assert_eq!(fs::read(&launch.segments("kept", 0)[0]).unwrap().len(), sent.len());
        // The port can be taken again at once, though connections to it linger.
        assert_eq!(launch.listen(&address).start().client().read_values(&topic, 0), ["a"]);
    }
}

#[test]
fn the_first_line_says_how_durable_the_broker_is() {
    assert!(Launch::new().start().stdout().contains("on disk before it is acknowledged"));
    assert!(Launch::new().set("durability", "relaxed").start().stdout().contains("relaxed"));
}

#[test]
fn topics_ids_settings_and_epochs_survive_a_kill() {
    let launch = Launch::new();
    let broker = launch.start();
    let mut client = broker.client();
    let kept = client.create_topic("kept", 3, &[("max.message.bytes", "1000")]);
    let deleted = client.create_topic("deleted", 1, &[]);
    let replaced = client.create_topic("replaced", 1, &[]);
    for topic in [&deleted, &replaced] {
        client.append(topic, 0, batch::of(["old", "old"]));
        assert_eq!(client.call(&topic.deletion()).responses[0].error_code, 0);
    }
    let replacement = client.create_topic("replaced", 1, &[]);
    client.append(&replacement, 0, batch::of(["new"]));
    let before = client.call(&metadata_request(&["kept"]));
    broker.kill();

    let broker = launch.cores(1).start();
    let mut client = broker.client();
    let after = client.call(&metadata_request(&["kept"]));
    assert_eq!(after.cluster_id, before.cluster_id);
    assert_eq!((after.topics[0].topic_id, after.topics[0].partitions.len()), (kept.id, 3));
    assert!(
        after.topics[0].partitions[0].leader_epoch >= before.topics[0].partitions[0].leader_epoch
    );
    assert_error!(
        client.try_append(&kept, 0, batch::of([vec![1; 1000]])).error_code,
        MessageTooLarge
    );
    assert_error!(client.describe("deleted").error_code, UnknownTopicOrPartition);
    assert_eq!(client.describe("replaced").topic_id, replacement.id);
    assert_eq!(client.read_values(&replacement, 0), ["new"]);
}

#[test]
fn segments_roll_by_size_and_are_searched_after_a_restart() {
    let launch = Launch::new().set("segment.bytes", "16KiB");
    let broker = launch.start();
    let mut client = broker.client();
    let topic = client.create_topic("rolled", 1, &[]);
    let start = now_ms() - 60_000;
    for offset in 0..100 {
        let mut batch = Batch::of([vec![offset as u8; 1000]]);
        batch.records[0].timestamp = start + offset;
        client.append(&topic, 0, batch.encode());
    }
    broker.stop();

    let segments = launch.segments("rolled", 0);
    assert_eq!(segments.len(), 7);
    for segment in segments {
        let bytes = fs::read(&segment).unwrap();
        assert!(bytes.len() <= 16 << 10);
        let base_offset = batch::decode(bytes.into())[0].records[0].offset;
        assert!(segment.ends_with(format!("{base_offset:020}.log")), "{segment:?}");
    }
    let broker = launch.start();
    let mut client = broker.client();
    for offset in 0..100 {
        assert_eq!(batch::offsets(&client.fetch(&topic, 0, offset).records)[0], offset);
        assert_eq!(client.list_offset(&topic, 0, start + offset).offset, offset);
    }
}

#[test]
fn segments_roll_by_the_age_of_their_records() {
    let launch = Launch::new();
    let broker = launch.start();
    let mut client = broker.client();
    let topic = client.create_topic("aged", 1, &[("segment.ms", "600000")]);
    for minutes_ago in [25, 20, 10, 5] {
        client.append(&topic, 0, Batch::at_times(&[now_ms() - minutes_ago * 60_000]).encode());
    }
    broker.stop();
    let names: Vec<_> = launch.segments("aged", 0).iter().map(|path| file_name(path)).collect();
    assert_eq!(names, [0, 2].map(|offset| format!("{offset:020}.log")));
}

#[test]
fn relaxed_records_are_served_at_once_and_kept_by_a_clean_stop() {
    let launch = Launch::new();
    let broker = launch.start();
    let mut client = broker.client();
    let topic = client.create_topic("relaxed", 1, &[("durability", "relaxed")]);
    client.append(&topic, 0, batch::of(["a"]));
    assert_eq!(client.read_values(&topic, 0), ["a"]);
    broker.stop();
    assert_eq!(launch.start().client().read_values(&topic, 0), ["a"]);
}

#[test]
fn a_partition_has_files_only_from_its_first_append_until_its_deletion() {
    let launch = Launch::new();
    let broker = launch.start();
    let topic = broker.client().create_topic("sparse", 100, &[]);
    broker.client().append(&topic, 42, batch::of(["a"]));
    assert_eq!(broker.client().fetch(&topic, 7, 0).error_code, 0);
    broker.stop();
    let segments = launch.data_directory().join("segments");
    assert_eq!(names_in(&segments), ["sparse-42"]);

    let broker = launch.start();
    assert_eq!(broker.client().call(&topic.deletion()).responses[0].error_code, 0);
    wait_for("the files to go", || names_in(&segments).is_empty().then_some(()));
}

#[test]
fn the_broker_can_forbid_automatic_creation() {
    let broker = Launch::new().set("auto.create.topics.enable", "false").start();
    let mut client = broker.client();
    let asked = client.call(&metadata_request(&["unwanted"]));
    assert_error!(asked.topics[0].error_code, UnknownTopicOrPartition);
    // Creations are applied in order, so this would find the name taken.
    client.create_topic("unwanted", 1, &[]);
}

#[test]
fn no_topic_name_leads_out_of_the_segment_directory() {
    let launch = Launch::new();
    let broker = launch.start();
    let mut client = broker.client();
    let mut topic = client.create_topic("..legal", 1, &[]);
    client.append(&topic, 0, batch::of(["a"]));
    let absolute = launch.directory().join("escaped");
    for name in
        ["..", "../escaped", "../../escaped", "..legal-0/../../escaped", absolute.to_str().unwrap()]
    {
        assert_error!(client.try_create(&creation(name, 1, &[])).error_code, InvalidTopicException);
        client.call(&metadata_request(&[name]));
        topic.name = topic_name(name);
        assert_ne!(client.try_append(&topic, 0, batch::of(["a"])).error_code, 0);
        assert_ne!(client.call(&topic.deletion()).responses[0].error_code, 0);
    }
    broker.stop();
    assert_eq!(names_in(launch.directory()), ["data"]);
    assert!(!names_in(&launch.data_directory()).iter().any(|name| name.contains("escaped")));
    assert_eq!(names_in(&launch.data_directory().join("segments")), ["..legal-0"]);
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

fn names_in(directory: &Path) -> Vec<String> {
    fs::read_dir(directory).unwrap().map(|entry| file_name(&entry.unwrap().path())).collect()
}

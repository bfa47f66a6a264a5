//! Aborted records stay hidden, whatever happens to the files that hold them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use super::{Transactor, committed_values, last_stable, launch};
use crate::lifecycle_compaction::survivors;
use crate::support::{Broker, Launch, Topic, wait_for};

/// Two producers' transactions overlap, and span segments. It gives the values that are committed.
fn interleave(broker: &Broker, topic: &Topic, rounds: usize, padding: usize) -> Vec<String> {
    let [mut keeper, mut quitter] = ["keeper", "quitter"].map(|name| Transactor::new(broker, name));
    let values = Vec::from_iter((0..rounds).map(|round| format!("kept {round:padding$}")));
    for value in &values {
        quitter.write(topic, &format!("dropped {:padding$}", 0));
        keeper.write(topic, value);
        quitter.write(topic, "dropped").end(false);
        keeper.end(true);
        std::mem::swap(&mut keeper, &mut quitter);
    }
    values
}

fn abort_indexes(launch: &Launch, topic: &Topic) -> Vec<PathBuf> {
    let indexes =
        launch.segments(&topic.name, 0).into_iter().map(|it| it.with_extension("txnindex"));
    indexes.filter(|it| it.exists()).collect()
}

#[test]
fn an_index_of_aborted_transactions_that_is_damaged_or_lost_is_made_again() {
    let launch = launch();
    let broker = launch.start();
    let topic = broker.client().create_topic("mixed", 1, &[("segment.bytes", "1024")]);
    let values = interleave(&broker, &topic, 20, 100);
    assert_eq!(committed_values(&broker, &topic), values);
    broker.stop();
    let indexes = abort_indexes(&launch, &topic);
    let contents = || Vec::from_iter(indexes.iter().map(|it| fs::read(it).unwrap()));
    let before = contents();
    assert_eq!(before.concat().len(), 20 * 34);

    fs::remove_file(&indexes[1]).unwrap();
    fs::write(&indexes[2], &before[2][..20]).unwrap();
    fs::write(&indexes[3], vec![0; before[3].len()]).unwrap();
    let broker = launch.start();
    assert_eq!(committed_values(&broker, &topic), values);
    assert_eq!((broker.log().matches("rebuilding").count(), contents()), (3, before));
}

#[test]
fn markers_on_the_direct_route_survive_a_kill() {
    let launch = launch().set("journal.direct.bytes", "1");
    let broker = launch.start();
    let topic = broker.client().create_topic("direct", 1, &[]);
    let values = interleave(&broker, &topic, 20, 20_000);
    assert!(fs::metadata(&launch.segments("direct", 0)[0]).unwrap().len() > 700_000);
    broker.kill();
    assert_eq!(committed_values(&launch.start(), &topic), values);
}

#[test]
fn a_repair_without_checkpoints_finds_the_transactions_in_the_segments() {
    let launch = launch();
    let broker = launch.start();
    let topic = broker.client().create_topic("mixed", 1, &[("segment.bytes", "1024")]);
    let values = interleave(&broker, &topic, 10, 100);
    Transactor::new(&broker, "open").write(&topic, "undecided");
    broker.stop();
    for entry in fs::read_dir(launch.data_directory().join("journal")).unwrap().flatten() {
        if entry.file_name().to_string_lossy().starts_with("checkpoint") {
            fs::remove_file(entry.path()).unwrap();
        }
    }
    let mut repair = Command::new(env!("CARGO_BIN_EXE_corelog"));
    let output =
        repair.args(["inspect", "--repair"]).arg(launch.data_directory()).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let broker = launch.start();
    assert_eq!(last_stable(&mut broker.client(), &topic), 50);
    assert_eq!(committed_values(&broker, &topic), values);
}

#[test]
fn a_start_within_an_aborted_transaction_does_not_bring_its_rest_back() {
    let launch = launch();
    let broker = launch.start();
    let (mut client, mut producer) = (broker.client(), Transactor::new(&broker, "a"));
    let topic = client.create_topic("trimmed", 1, &[("segment.bytes", "1024")]);
    (0..6).for_each(|_| _ = producer.write(&topic, &"x".repeat(600)));
    let trim = DeleteRecordsTopic::default().with_name(topic.name.clone());
    let trim = trim.with_partitions(vec![DeleteRecordsPartition::default().with_offset(3)]);
    let request = DeleteRecordsRequest::default().with_topics(vec![trim]);
    assert_eq!(client.call_version(2, &request).topics[0].partitions[0].low_watermark, 3);
    assert_eq!(last_stable(&mut client, &topic), 3);
    producer.end(false);
    producer.write(&topic, "kept").end(true);
    broker.stop();
    assert_eq!(committed_values(&launch.start(), &topic), ["kept"]);
}

#[test]
fn compaction_drops_aborted_records_then_their_markers_and_stops_at_an_open_transaction() {
    let launch = launch();
    let broker = launch.start();
    let (mut client, mut producer) = (broker.client(), Transactor::new(&broker, "a"));
    let settings = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
        ("delete.retention.ms", "0"),
    ];
    let topic = client.create_topic("latest", 1, &settings);
    let mut await_offsets = |expected: &[i64]| {
        wait_for("compaction", || {
            let offsets = survivors(&mut client, &topic).into_iter().map(|it| it.offset);
            offsets.eq(expected.iter().copied()).then_some(())
        })
    };
    producer.write(&topic, "a old").end(true);
    producer.write(&topic, "a new").write(&topic, "b only").end(true);
    producer.write(&topic, "a aborted").end(false);
    producer.write(&topic, "b aborted").end(false);
    // The marker of what survives stays, as does the last batch of the log.
    await_offsets(&[2, 3, 4, 8]);
    producer.write(&topic, "a open");
    assert_eq!(committed_values(&broker, &topic), ["a new", "b only"]);
    broker.kill();

    let broker = launch.start();
    producer.client = broker.client();
    assert_eq!(committed_values(&broker, &topic), ["a new", "b only"]);
    producer.end(true);
    wait_for("compaction", || {
        (committed_values(&broker, &topic) == ["b only", "a open"]).then_some(())
    });
    assert_eq!(abort_indexes(&launch, &topic), [] as [PathBuf; 0]);
}

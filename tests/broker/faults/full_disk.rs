//! A broker on a 2 GiB disk that fills up, by its own writes and by someone else's.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::volume::Volume;
use crate::support::{Client, Launch, Topic, assert_error, batch, wait_for};

const PARTITIONS: i32 = 4;
const RECORD_BYTES: usize = 900_000;

/// Writes until the broker has kept refusing for a while, and gives each partition's length.
fn fill(client: &mut Client, topic: &Topic) -> Vec<i64> {
    let (bytes, mut ends) = (batch::of([vec![7; RECORD_BYTES]]), vec![0; PARTITIONS as usize]);
    let mut refusals = 0;
    while refusals < 50 {
        let response =
            client.call(&topic.produce((0..PARTITIONS).map(|index| (index, bytes.clone()))));
        for (end, answer) in ends.iter_mut().zip(&response.responses[0].partition_responses) {
            if answer.error_code == 0 {
                assert_eq!(answer.base_offset, *end);
                (*end, refusals) = (*end + 1, 0);
            } else {
                assert_error!(answer.error_code, KafkaStorageError);
                assert!(
                    answer.error_message.as_ref().unwrap().contains("nearly full"),
                    "{answer:?}"
                );
                refusals += 1;
            }
        }
    }
    ends
}

fn assert_readable(client: &mut Client, topic: &Topic, ends: &[i64]) {
    for (partition, end) in (0..).zip(ends) {
        assert_eq!(client.end_offset(topic, partition), *end);
        for offset in [0, end / 2, end - 1] {
            let record = batch::records(&client.fetch(topic, partition, offset).records).remove(0);
            assert_eq!((record.offset, record.value.unwrap().len()), (offset, RECORD_BYTES));
        }
    }
}

/// Takes every block that is left.
fn fill_with_a_stranger(path: &Path) {
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    for piece_bytes in [1 << 20, 4096] {
        while file.write_all(&vec![1; piece_bytes]).is_ok() {}
    }
    let _ = file.sync_all();
}

fn wait_until_writable(client: &mut Client, topic: &Topic) -> i64 {
    wait_for("writes to resume", || {
        let answer = client.try_append(topic, 0, batch::of(["again"]));
        (answer.error_code == 0).then_some(answer.base_offset)
    })
}

#[test]
fn it_refuses_before_the_disk_is_full_and_resumes_after_a_deletion() {
    let launch = Launch::new();
    let Some(volume) = Volume::new("ext4", 512, 2048, &launch.data_directory()) else { return };
    let broker = launch.start();
    let mut client = broker.client();
    let (topic, other) =
        (client.create_topic("filler", PARTITIONS, &[]), client.create_topic("other", 1, &[]));
    let ends = fill(&mut client, &topic);
    assert!(
        ends.iter().sum::<i64>() as usize * RECORD_BYTES > 1 << 30,
        "only {ends:?} records fitted"
    );
    assert!(volume.available_bytes() > 16 << 20, "it let the disk fill");
    assert_readable(&mut client, &topic, &ends);

    broker.kill();
    fill_with_a_stranger(&volume.mount.join("stranger"));
    let broker = launch.start();
    let mut client = broker.client();
    assert_readable(&mut client, &topic, &ends);
    assert_error!(
        client.try_append(&other, 0, batch::of(["refused"])).error_code,
        KafkaStorageError
    );

    assert_eq!(client.call(&topic.deletion()).responses[0].error_code, 0);
    assert_eq!(wait_until_writable(&mut client, &other), 0);
    broker.stop();
}

#[test]
fn it_outlasts_a_stranger_that_takes_every_block() {
    let launch = Launch::new().set("checkpoint.interval.ms", "200");
    let Some(volume) = Volume::new("ext4", 512, 256, &launch.data_directory()) else { return };
    let broker = launch.start();
    let mut client = broker.client();
    let topic = client.create_topic("crowded", 1, &[]);
    let stranger = volume.mount.join("stranger");
    client.append(&topic, 0, batch::of(["first"]));
    fill_with_a_stranger(&stranger);

    let mut acknowledged = 1;
    let refusal = wait_for("a refusal", || {
        let answer = client.try_append(&topic, 0, batch::of([vec![7; 50_000]]));
        acknowledged += i64::from(answer.error_code == 0);
        (answer.error_code != 0).then_some(answer.error_code)
    });
    assert_error!(refusal, KafkaStorageError);
    assert_eq!(client.read_all(&topic, 0).len() as i64, acknowledged);

    fs::remove_file(stranger).unwrap();
    assert_eq!(wait_until_writable(&mut client, &topic), acknowledged);
    broker.stop();
    assert_eq!(launch.start().client().read_all(&topic, 0).len() as i64, acknowledged + 1);
}

//! Four data directories, each of which fails or goes missing in turn.

use std::fs;
use std::path::PathBuf;

use bytes::Bytes;

use super::volume::Volume;
use crate::support::{Broker, Launch, Topic, assert_error, batch};

const PARTITIONS: i32 = 16;

struct Drives {
    launch: Launch,
    roots: Vec<PathBuf>,
    topic: Topic,
    /// For each partition, its drive and what has been acknowledged.
    partitions: Vec<(usize, Vec<Bytes>)>,
}

fn four_roots() -> (Launch, Vec<PathBuf>) {
    let (mut launch, names) = (Launch::new(), ["data", "second", "third", "fourth"]);
    for name in &names[1..] {
        launch = launch.flag("--data-dir", name);
    }
    let roots = names.iter().map(|name| launch.directory().join(name)).collect();
    (launch, roots)
}

impl Drives {
    fn new(launch: Launch, roots: Vec<PathBuf>) -> Self {
        let broker = launch.start();
        let topic = broker.client().create_topic("spread", PARTITIONS, &[]);
        (0..PARTITIONS).for_each(|partition| {
            _ = broker.client().append(&topic, partition, batch::of(["first"]))
        });
        broker.stop();
        let drive_of = |partition| {
            roots.iter().position(|root| root.join(format!("segments/spread-{partition}")).is_dir())
        };
        let partitions: Vec<_> = (0..PARTITIONS)
            .map(|partition| (drive_of(partition).unwrap(), vec!["first".into()]))
            .collect();
        for drive in 0..roots.len() {
            assert_eq!(partitions.iter().filter(|partition| partition.0 == drive).count(), 4);
        }
        Self { launch, roots, topic, partitions }
    }

    /// Writes to every partition and reads it back. Exactly those of `offline` must refuse both.
    fn exercise(&mut self, broker: &Broker, offline: Option<usize>) {
        let mut client = broker.client();
        for (partition, (drive, values)) in (0..).zip(&mut self.partitions) {
            let value = Bytes::from(format!("{partition} {}", values.len()));
            let answer = client.try_append(&self.topic, partition, batch::of([value.clone()]));
            let leader = client.describe("spread").partitions[partition as usize].leader_id.0;
            if Some(*drive) == offline {
                assert_error!(answer.error_code, KafkaStorageError);
                assert_error!(
                    client.fetch(&self.topic, partition, 0).error_code,
                    KafkaStorageError
                );
                assert_eq!(leader, -1);
            } else {
                assert_eq!(
                    (answer.error_code, answer.base_offset, leader),
                    (0, values.len() as i64, 1)
                );
                values.push(value);
                assert_eq!(client.read_values(&self.topic, partition), *values);
            }
        }
    }
}

#[test]
fn a_failed_drive_takes_only_its_own_partitions() {
    let (launch, roots) = four_roots();
    let volumes = roots.iter().map(|root| Volume::new("ext4", 512, 256, root));
    let Some(volumes) = volumes.collect::<Option<Vec<_>>>() else { return };
    let mut drives = Drives::new(launch, roots);
    for (index, volume) in volumes.iter().enumerate() {
        let broker = drives.launch.start();
        drives.exercise(&broker, None);
        volume.cut_power();
        drives.exercise(&broker, Some(index));
        let made = broker.client().create_topic(&format!("without-{index}"), 8, &[]);
        (0..8).for_each(|partition| {
            assert_eq!(broker.client().append(&made, partition, batch::of(["new"])), 0)
        });
        assert!(broker.log().contains("offline until a restart"));
        broker.kill();

        let broker = drives.launch.start();
        drives.exercise(&broker, Some(index));
        broker.kill();
        volume.unmount();
        volume.mount();
    }
    let broker = drives.launch.start();
    drives.exercise(&broker, None);
}

/// Its mount point is still there, empty, as when a drive has not been mounted.
#[test]
fn a_missing_drive_is_not_taken_for_an_empty_one() {
    let (launch, roots) = four_roots();
    let mut drives = Drives::new(launch, roots);
    for (index, root) in drives.roots.clone().into_iter().enumerate() {
        let broker = drives.launch.start();
        drives.exercise(&broker, None);
        broker.kill();

        let elsewhere = root.with_extension("away");
        fs::rename(&root, &elsewhere).unwrap();
        fs::create_dir(&root).unwrap();
        let broker = drives.launch.start();
        drives.exercise(&broker, Some(index));
        assert!(broker.log().contains("a data directory is missing"));
        broker.kill();
        fs::remove_dir_all(&root).unwrap();
        fs::rename(&elsewhere, &root).unwrap();
    }
    let broker = drives.launch.start();
    drives.exercise(&broker, None);
}

#[test]
fn a_drive_that_fails_late_in_its_recovery_holds_up_nothing() {
    let (launch, roots) = four_roots();
    let mut drives = Drives::new(launch, roots);
    fs::create_dir_all(drives.roots[1].join("journal/manifest.new/in-the-way")).unwrap();
    let broker = drives.launch.start();
    drives.exercise(&broker, Some(1));
    assert_eq!(broker.client().call(&drives.topic.deletion()).responses[0].error_code, 0);
    broker.client().create_topic("spread", 1, &[]);
}

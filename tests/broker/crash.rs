//! `kill -9` under load. It keeps the page cache, so it tests recovery and not syncing: the
//! simulated disk does that.

use std::fs;

use crate::support::batch::Batch;
use crate::support::trial::{Pressure, Trial};
use crate::support::{Broker, Launch};

#[test]
fn acknowledged_records_survive_kills_and_changes_of_core_count() {
    Trial::new(Launch::new()).run(&[2, 1, 3, 2, 4, 1], &[2, 3, 1]);
}

#[test]
fn they_survive_on_32_oversubscribed_shards_without_root() {
    Trial::new(Launch::unprivileged()).run(&[32, 32, 5], &[32, 32]);
}

#[test]
fn they_survive_on_two_drives() {
    let mut trial = Trial::new(Launch::new().flag("--data-dir", "second"));
    trial.kill_repeatedly(&[2, 3, 1], Pressure::SmallFiles);
    trial.restart(2, Pressure::SmallFiles).stop();
    for drive in ["data", "second"] {
        let partitions = fs::read_dir(trial.launch.directory().join(drive).join("segments"));
        assert!(partitions.unwrap().count() > 0, "nothing went to {drive}");
    }
}

#[test]
fn a_retry_is_recognised_after_a_kill_or_a_stop() {
    let launch = Pressure::SmallFiles.apply(&Launch::new());
    let mut broker = launch.start();
    let topic = broker.client().create_topic("retried", 2, &[]);
    let id = broker.client().new_producer_id();
    let mut ids = vec![id];
    // Partition 0 goes through the journal and partition 1 goes direct.
    let append = |broker: &Broker, sequence: i32| {
        for (partition, bytes) in [(0, 10), (1, 100_000)] {
            let batch = Batch::of([vec![1; bytes]]).by_producer(id, 0, sequence).encode();
            assert_eq!(broker.client().append(&topic, partition, batch), i64::from(sequence));
        }
    };
    for (round, (cores, is_killed)) in (1..).zip([(1, true), (3, true), (2, false), (1, true)]) {
        let end = 3 * round;
        (end - 3..end).for_each(|sequence| append(&broker, sequence));
        match is_killed {
            true => broker.kill(),
            false => drop(broker.stop()),
        }
        broker = launch.clone().cores(cores).start();

        (0.max(end - 5)..end).for_each(|sequence| append(&broker, sequence));
        let mut client = broker.client();
        assert_eq!([0, 1].map(|index| client.end_offset(&topic, index)), [i64::from(end); 2]);
        let fresh = client.new_producer_id();
        assert!(!ids.contains(&fresh), "producer id {fresh} was given out twice");
        ids.push(fresh);
    }
}

#[test]
fn a_killed_broker_can_be_started_on_its_port_at_once() {
    let launch = Launch::new();
    let mut broker = launch.start();
    let launch = launch.listen(broker.address());
    let topic = broker.client().create_topic("again", 1, &[]);
    for offset in 0..10 {
        assert_eq!(broker.client().append(&topic, 0, Batch::of(["x"]).encode()), offset);
        broker.kill();
        broker = launch.start();
    }
}

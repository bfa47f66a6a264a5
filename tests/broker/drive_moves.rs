//! Filling a new drive and emptying an old one, while clients go on.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use serde_json::Value;

use crate::cli::Cli;
use crate::support::{Broker, Launch, PATIENCE, Topic, batch, wait_for};

const PARTITIONS: i32 = 6;

/// Runs `work` beside an idempotent producer and a consumer, and adds what was acknowledged to `sent`.
fn under_load(broker: &Broker, topic: &Topic, sent: &mut [Vec<Bytes>], work: impl FnOnce()) {
    let (is_done, mut client) = (AtomicBool::new(false), broker.client());
    let (producer, before) = (client.new_producer_id(), Vec::from_iter(sent.iter().map(Vec::len)));
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            for (turn, partition) in (0..PARTITIONS)
                .cycle()
                .enumerate()
                .take_while(|(turn, _)| *turn < 60 || !is_done.load(Relaxed))
            {
                let (values, value) =
                    (&mut sent[partition as usize], Bytes::from(format!("{turn:08000}")));
                let sequence = (values.len() - before[partition as usize]) as i32;
                let records =
                    batch::Batch::of([value.clone()]).by_producer(producer, 0, sequence).encode();
                let answer = wait_for("a write", || {
                    Some(client.try_append(topic, partition, records.clone()))
                        .filter(|it| it.error_code == 0)
                });
                assert_eq!(answer.base_offset, values.len() as i64);
                let read = wait_for("a read", || {
                    Some(client.fetch(topic, partition, answer.base_offset))
                        .filter(|it| it.error_code == 0)
                });
                assert!(batch::records(&read.records)[0].value == Some(value.clone()));
                values.push(value);
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Relaxed);
        outcome.and(load.join()).unwrap();
    });
}

fn replicas(cli: &Cli) -> Vec<u64> {
    cli.json("drive list")
        .as_array()
        .unwrap()
        .iter()
        .map(|it: &Value| it["replicas"].as_u64().unwrap())
        .collect()
}

#[test]
fn a_new_drive_is_filled_and_the_first_is_emptied_under_load_and_removed() {
    let lone = Launch::new()
        .set("offsets.topic.num.partitions", "2")
        .set("group.initial.rebalance.delay.ms", "0");
    let (old, new) = (lone.data_directory(), lone.directory().join("new"));
    let broker = lone.start();
    let topic = broker.client().create_topic("t", PARTITIONS, &[("segment.bytes", "1048576")]);
    let mut sent = vec![Vec::new(); PARTITIONS as usize];
    under_load(&broker, &topic, &mut sent, || {
        let cli = Cli::at(broker.address());
        cli.run("consume t --group g --from start --count 30");
        cli.refuses(&format!("drive drain {}", old.display()), "no other open directory");
    });
    let committed = Cli::at(broker.address()).json("group describe g")["partitions"].clone();
    broker.stop();

    let broker = lone.clone().flag("--data-dir", "new").start();
    let cli = Cli::at(broker.address());
    under_load(&broker, &topic, &mut sent, || {
        assert_eq!(replicas(&cli), [8, 0]);
        cli.run(&format!("drive fill {}", new.display()));
        assert!(replicas(&cli).iter().all(|count| *count >= 2));
        cli.run(&format!("drive move t {}", old.display()));
        cli.run(&format!("drive drain {}/", old.display()));
        cli.refuses(&format!("drive move t {} -p 0", old.display()), "undrain it first");
        cli.run("cluster undrain 1");
        let address = [broker.address().parse().unwrap()];
        let mut admin =
            corelog::client::Cluster::connect(&address, &Default::default(), PATIENCE).unwrap();
        admin.broker_configs().set_cordon(1, &corelog::client::Cordon::Node).unwrap();
        assert!(cli.run("cluster status").contains("draining"));
        cli.run("cluster undrain 1");
        cli.refuses(&format!("drive move t {} -p 0", old.display()), "undrain it first");
        cli.refuses("drive move t /nowhere", "has no directory /nowhere");
        cli.run("topic create later --partitions 3");
        assert_eq!(replicas(&cli), [0, 11]);
    });
    broker.kill();

    fs::remove_dir_all(&old).and_then(|()| fs::rename(&new, &old)).unwrap();
    let broker = lone.start();
    for (partition, values) in (0..).zip(&sent) {
        assert!(
            broker.client().read_values(&topic, partition) == *values,
            "partition {partition} differs"
        );
    }
    let cli = Cli::at(broker.address());
    let commits = |offsets: &Value| {
        Vec::from_iter(offsets.as_array().unwrap().iter().map(|it| it["current_offset"].as_i64()))
    };
    assert_eq!(commits(&committed).into_iter().flatten().sum::<i64>(), 30);
    assert_eq!(commits(&cli.json("group describe g")["partitions"]), commits(&committed));
    assert_eq!(replicas(&cli), [11]);
}

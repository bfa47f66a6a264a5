//! More partitions than file descriptors, and more load than memory.

use std::{fs, thread};

use crate::support::{Client, Launch, Topic, batch};

const PARTITIONS: i32 = 10_000;

fn thousands() -> impl Iterator<Item = std::ops::Range<i32>> {
    (0..PARTITIONS).step_by(1000).map(|start| start..start + 1000)
}

fn write_each(client: &mut Client, topic: &Topic, offset: i64) {
    for partitions in thousands() {
        let batches = partitions.map(|index| (index, batch::of([format!("{index} {offset}")])));
        let responses =
            client.call(&topic.produce(batches)).responses.remove(0).partition_responses;
        assert_eq!(responses.len(), 1000);
        for response in responses {
            assert_eq!((response.error_code, response.base_offset), (0, offset), "{response:?}");
        }
    }
}

fn read_each(client: &mut Client, topic: &Topic, end_offset: i64) {
    for (index, records) in client.read_partitions(topic, 0..PARTITIONS).into_iter().enumerate() {
        let values: Vec<_> = records.into_iter().map(|record| record.value.unwrap()).collect();
        assert_eq!(values, Vec::from_iter((0..end_offset).map(|at| format!("{index} {at}"))));
    }
}

#[test]
fn ten_thousand_partitions_work_with_1024_descriptors() {
    let launch = Launch::unprivileged().ulimit("-n 1024");
    let broker = launch.start();
    let limits = fs::read_to_string(broker.proc_directory().join("limits")).unwrap();
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(limit.split_whitespace().collect::<Vec<_>>(), ["1024", "1024", "files"]);

    let mut client = broker.client();
    let topic = client.create_topic("wide", PARTITIONS, &[]);
    assert_eq!(client.describe("wide").partitions.len(), PARTITIONS as usize);
    write_each(&mut client, &topic, 0);
    read_each(&mut client, &topic, 1);
    // A clean stop puts every record in its segment, so the next reads need 10,000 files.
    broker.stop();
    assert_eq!(launch.segments("wide", PARTITIONS - 1).len(), 1);

    let broker = launch.cores(3).start();
    let mut client = broker.client();
    write_each(&mut client, &topic, 1);
    read_each(&mut client, &topic, 2);
    broker.kill();
}

#[test]
fn producers_that_outrun_the_memory_budget_are_slowed_and_lose_nothing() {
    const PRODUCERS: i32 = 24;
    const REQUESTS: i64 = 8;
    let broker = Launch::new().set("memory", "32MiB").set("journal.max.bytes", "4MiB").start();
    let topic = &broker.client().create_topic("flooded", PRODUCERS, &[]);
    thread::scope(|scope| {
        for partition in 0..PRODUCERS {
            let mut client = broker.client();
            scope.spawn(move || {
                let request = topic.produce([(partition, batch::of([vec![1; 900_000]]))]);
                let in_flight: Vec<_> = (0..REQUESTS).map(|_| client.send(&request)).collect();
                for (offset, pending) in (0..).zip(in_flight) {
                    let response = client.receive(pending.unwrap()).unwrap();
                    assert_eq!(response.responses[0].partition_responses[0].base_offset, offset);
                }
                assert_eq!(client.read_all(topic, partition).len(), REQUESTS as usize);
            });
        }
    });
    // 173 MB were offered at once. The allowance over the budget is for code and the allocator.
    let status = fs::read_to_string(broker.proc_directory().join("status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: u64 = peak.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(peak_kib < 128 << 10, "the broker held {peak_kib} KiB");
}

//! The time that the controller takes to plan 100,000 partitions on 50 nodes, from the metadata and the
//! nodes' reports to the list of moves. The target is under a second.

use std::collections::BTreeSet;
use std::hint::black_box;

use corelog::config::Settings;
use corelog::metadata::balance::{Observations, plan};
use corelog::metadata::record::{ClusterSettings, TopicCreated};
use corelog::metadata::{Broker, Directory, Image, Partition, Record};
use corelog::protocol::balance::{DriveLoad, NodeLoad, ReplicaLoad};
use corelog::protocol::{Nodes, Uuid};
use criterion::{Criterion, criterion_group, criterion_main};

const NODES: i32 = 50;
const TOPICS: i32 = 1000;
const PARTITIONS: i32 = 100;

fn drive_of(node: i32) -> Uuid {
    Uuid([node as u8; 16])
}

/// The partitions are on the first `used` nodes, whatever their racks, and a few are far busier than the rest.
fn cluster(used: i32, racks: i32) -> (Image, Observations) {
    let (mut image, mut rng) =
        (Image::new(Settings::default().into()), fastrand::Rng::with_seed(1));
    let mut observed =
        Observations { lost: BTreeSet::new(), is_settled: true, ..Default::default() };
    let mut apply = |record| image.apply(&record).expect("the record fits");
    apply(Record::ClusterSettingsChanged(ClusterSettings {
        key: vec![0; 32].into(),
        ..Default::default()
    }));
    for node_id in 0..NODES {
        let (id, rack) = (drive_of(node_id), Some(format!("rack-{}", node_id % racks).into()));
        let directories = vec![Directory { id, online: true, ..Default::default() }];
        apply(Record::BrokerChanged(Broker {
            node_id,
            rack,
            cores: 16,
            directories,
            ..Default::default()
        }));
        let drives = vec![DriveLoad { id, free_bytes: 1 << 45, replicas: Vec::new() }];
        observed.loads.insert(node_id, NodeLoad { drives });
    }
    for topic in 0..TOPICS {
        let topic_id = Uuid::from_random(rng.u64(..), rng.u64(..));
        let partitions = (0..PARTITIONS).map(|partition| {
            let (first, step) = (topic * PARTITIONS + partition, 1 + topic % 7);
            let replicas: Nodes = (0..3).map(|place| (first + place * step) % used).collect();
            let write_rate = (1 << 24) >> rng.u32(..24);
            let load = ReplicaLoad {
                topic_id,
                partition,
                bytes: write_rate * 100,
                write_rate,
                read_rate: 0,
            };
            for node in &replicas {
                observed.loads.get_mut(node).expect("it is a node").drives[0]
                    .replicas
                    .push(load.clone());
            }
            let directories = replicas.iter().copied().map(drive_of).collect();
            Partition {
                leader: replicas[0],
                isr: replicas.clone(),
                replicas,
                directories,
                ..Default::default()
            }
        });
        let (name, partitions) = (format!("topic-{topic}").into(), partitions.collect());
        apply(Record::TopicCreated(TopicCreated {
            id: topic_id,
            name,
            partitions,
            ..Default::default()
        }));
    }
    (image, observed)
}

fn planning(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("plan");
    group.sample_size(10);
    for (name, used, racks) in [
        ("balanced", 50, 1),
        ("5 new nodes", 45, 1),
        ("25 new nodes", 25, 1),
        ("25 new nodes and new racks", 25, 3),
    ] {
        let (image, observed) = cluster(used, racks);
        println!("{name}: {} moves", plan(&image, &observed).moves.len());
        group.bench_function(name, |bencher| bencher.iter(|| plan(black_box(&image), &observed)));
    }
    group.finish();
}

criterion_group!(benches, planning);
criterion_main!(benches);

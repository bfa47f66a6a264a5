//! The engine without the network: durable appends on one core and on several, and what a call
//! between cores costs.
//!
//! The data goes to `/dev/shm`, so that the cores are the limit, or to `CORELOG_BENCH_DIR`.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use corelog::metadata::controller;
use corelog::record::{Batch, BatchBuilder, Compression};
use corelog::shard::{Append, Shard};
use corelog::{Broker, Config};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tempfile::TempDir;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TOPIC: &str = "append";
const PARTITIONS_PER_CORE: usize = 50;
const IN_FLIGHT: usize = 5;

fn start(cores: usize) -> (Broker, TempDir) {
    let parent = std::env::var_os("CORELOG_BENCH_DIR").unwrap_or("/dev/shm".into());
    let directory = tempfile::tempdir_in(parent).unwrap();
    let mut config = Config::default();
    corelog::config::set_data_dirs(&mut config, vec![directory.path().to_owned()]);
    for (key, value) in [
        ("listen", "127.0.0.1:0"),
        ("cores", &cores.to_string()),
        ("num.partitions", &(cores * PARTITIONS_PER_CORE).to_string()),
        ("segment.bytes", "16MiB"),
        ("retention.bytes", "1"),
        ("log.retention.check.interval.ms", "500"),
    ] {
        config.set(key, value).unwrap();
    }
    let broker = Broker::start(config).unwrap();
    let create = async |shard: Rc<Shard>| {
        let names = [TOPIC.into()];
        shard
            .change_metadata(move |image, context| {
                controller::auto_create_topics(image, context, &names)
            })
            .await
            .1
    };
    broker.run(create).unwrap();
    (broker, directory)
}

fn batch(now_ms: i64) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    (0..4).for_each(|_| builder.push(now_ms, None, Some(&[7; 1024]), &[]));
    builder.finish()
}

/// Appends a batch to each of the core's partitions, `rounds` times, and waits for the syncs.
async fn append_rounds(shard: Rc<Shard>, rounds: u64) {
    let (image, batch) = (shard.image(), batch(shard.runtime.wall_ms()));
    let located = (0..).map_while(|partition| shard.locate(&image, TOPIC, partition).ok());
    let logs: Vec<_> =
        located.filter(|(_, core)| *core == shard.index).map(|(log, _)| log).collect();
    let mut in_flight = VecDeque::new();
    for round in 1..=rounds {
        let appends = logs.iter().map(|log| Append { tag: (), log: *log, batch: batch.clone() });
        in_flight.push_back(shard.append(appends.collect()));
        while in_flight.len() >= if round == rounds { 1 } else { IN_FLIGHT } {
            let outcomes = in_flight.pop_front().unwrap().await;
            assert!(outcomes.iter().all(|(_, outcome)| outcome.is_ok()));
        }
    }
}

fn appends(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    let available = corelog::io::cpu::usable_count();
    for cores in (0..).map(|power| 1 << power).take_while(|cores| *cores <= available) {
        let (broker, _directory) = start(cores);
        let bytes = cores * PARTITIONS_PER_CORE * batch(0).header.size();
        group.throughput(Throughput::Bytes(bytes as u64));
        group.bench_function(BenchmarkId::new("cores", cores), |bencher| {
            bencher.iter_custom(|rounds| {
                let started = Instant::now();
                broker.run(async move |shard| {
                    shard.call_all(move |shard| append_rounds(shard.clone(), rounds)).await;
                });
                started.elapsed()
            });
        });
        broker.stop().unwrap();
    }
}

/// With one call at a time each wakes a sleeping core. With many, the cores stay awake.
fn calls(criterion: &mut Criterion) {
    let (broker, _directory) = start(2);
    let mut group = criterion.benchmark_group("call");
    for at_once in [1, 256] {
        group.throughput(Throughput::Elements(at_once));
        group.bench_function(BenchmarkId::new("at_once", at_once), |bencher| {
            bencher.iter_custom(|rounds| {
                broker.run(async move |shard| {
                    let started = Instant::now();
                    for _ in 0..rounds {
                        let calls: Vec<_> =
                            (0..at_once).map(|_| shard.call(1, |_| async {})).collect();
                        for call in calls {
                            call.await;
                        }
                    }
                    started.elapsed()
                })
            });
        });
    }
    broker.stop().unwrap();
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_secs(2));
    targets = appends, calls
}
criterion_main!(benches);

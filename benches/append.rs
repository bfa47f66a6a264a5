//! The engine without the network: durable appends on one core and on several, and what a call
//! between cores costs.
//!
//! The data goes to `/dev/shm`, so that the cores are the limit, or to `CORELOG_BENCH_DIR`.

use std::time::Duration;

use corelog::bench::engine::Engine;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn start(cores: usize) -> Engine {
    let parent = std::env::var_os("CORELOG_BENCH_DIR").unwrap_or("/dev/shm".into());
    Engine::start(parent.as_ref(), cores).unwrap()
}

fn appends(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    let available = corelog::io::cpu::usable_count();
    for cores in (0..).map(|power| 1 << power).take_while(|cores| *cores <= available) {
        let engine = start(cores);
        group.throughput(Throughput::Bytes(engine.round_bytes()));
        group.bench_function(BenchmarkId::new("cores", cores), |bencher| {
            bencher.iter_custom(|rounds| engine.append(rounds).unwrap());
        });
    }
}

fn calls(criterion: &mut Criterion) {
    let engine = start(2);
    let mut group = criterion.benchmark_group("call");
    for at_once in [1, 256] {
        group.throughput(Throughput::Elements(at_once));
        group.bench_function(BenchmarkId::new("at_once", at_once), |bencher| {
            bencher.iter_custom(|rounds| engine.call(rounds, at_once).unwrap());
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_secs(2));
    targets = appends, calls
}
criterion_main!(benches);

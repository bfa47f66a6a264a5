//! The cost of checking a produced batch, by codec and record size. Throughput counts the bytes
//! before compression.

use std::hint::black_box;

use bytes::{Bytes, BytesMut};
use corelog::record::{BatchBuilder, Compression, Rules, validate};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

const NOW_MS: i64 = 1_800_000_000_000;
/// The Java producer's default `batch.size`.
const BATCH_BYTES: usize = 16 << 10;
const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    max_decompressed_bytes: 64 << 20,
    require_keys: false,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: 3_600_000,
    allow_zstd: true,
    codec: None,
};

/// A batch of values made of a few words, which every codec can shrink, and its plain size.
fn batch(compression: Compression, value_bytes: usize) -> (Bytes, usize) {
    const WORDS: [&str; 6] = ["order ", "customer ", "4711 ", "shipped ", "2026-01-01 ", "EUR "];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut builder = BatchBuilder::new(compression);
    while builder.size() < BATCH_BYTES {
        let words = std::iter::repeat_with(|| WORDS[rng.usize(..WORDS.len())]);
        let value: Vec<u8> = words.flat_map(str::bytes).take(value_bytes).collect();
        builder.push(NOW_MS, Some(&rng.u64(..).to_be_bytes()), Some(&value), &[]);
    }
    let plain_bytes = builder.size();
    let mut buffer = BytesMut::new();
    builder.finish().write_to(&mut buffer);
    (buffer.freeze(), plain_bytes)
}

fn validation(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validate");
    for compression in Compression::ALL {
        for value_bytes in [100, 1000] {
            let (bytes, plain_bytes) = batch(compression, value_bytes);
            group.throughput(Throughput::Bytes(plain_bytes as u64));
            group.bench_function(BenchmarkId::new(compression.name(), value_bytes), |bencher| {
                bencher.iter(|| validate(black_box(Some(bytes.clone())), &RULES, NOW_MS).unwrap());
            });
        }
    }
    group.finish();
}

criterion_group!(benches, validation);
criterion_main!(benches);

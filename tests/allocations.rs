//! Steady-state produce and fetch allocate for each request, and never for each record.
//!
//! The broker runs in this process under a counting allocator. The client sends bytes that it has
//! encoded beforehand and reads into one buffer, so what is counted is the broker's.

use std::alloc::System;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Mutex, PoisonError};

use bytes::{Bytes, BytesMut};
use corelog::protocol::create_topics::{CreatableTopic, CreateTopicsRequest};
use corelog::protocol::fetch::{FetchPartition, FetchRequest, FetchTopic};
use corelog::protocol::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use corelog::protocol::{Encoder, Request, encode_request};
use corelog::record::{BatchBuilder, Compression};
use corelog::{Broker, Config};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const VERSION: i16 = 7;
const ROUNDS: i64 = 100;
const VALUE_BYTES: usize = 10;
/// For a produce of one small batch with a commit of its own, and for a fetch of it with no session.
const ALLOCATIONS_MAX: [usize; 2] = [20, 36];
/// What each may add if another core owns the partition.
const CROSSING_ALLOCATIONS_MAX: usize = 12;

fn encode<R: Request>(request: &R) -> Bytes {
    let mut encoder = Encoder::new();
    encode_request(&mut encoder, 0, None, VERSION, request);
    encoder.into_bytes()
}

/// Gives the size of the reply.
fn call(stream: &mut TcpStream, request: &[u8], buffer: &mut [u8]) -> usize {
    stream.write_all(request).unwrap();
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix).unwrap();
    let len = u32::from_be_bytes(prefix) as usize;
    stream.read_exact(&mut buffer[..len]).unwrap();
    len
}

/// The allocations of one produce and of one fetch of a batch of `records`, once warm.
fn allocations_per_request(
    stream: &mut TcpStream,
    records: i64,
    compression: Compression,
) -> [usize; 2] {
    let (name, mut buffer) = (format!("{records}-{}", compression.name()), vec![0; 1 << 20]);
    let topic = CreatableTopic {
        name: name.as_str().into(),
        num_partitions: 1,
        replication_factor: 1,
        ..Default::default()
    };
    call(
        stream,
        &encode(&CreateTopicsRequest { topics: vec![topic], ..Default::default() }),
        &mut buffer,
    );

    let (mut builder, mut batch) = (BatchBuilder::new(compression), BytesMut::new());
    (0..records).for_each(|_| builder.push(0, Some(b"key"), Some(&[7; VALUE_BYTES]), &[]));
    builder.finish().write_to(&mut batch);
    let batch_bytes = batch.len();
    let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch.freeze()) }];
    let topic_data =
        vec![TopicProduceData { name: name.as_str().into(), partition_data, ..Default::default() }];
    let produce = encode(&ProduceRequest { acks: -1, topic_data, ..Default::default() });
    let fetch = |round| {
        let partitions = vec![FetchPartition {
            fetch_offset: round * records,
            partition_max_bytes: 1 << 20,
            ..Default::default()
        }];
        let topics =
            vec![FetchTopic { topic: name.as_str().into(), partitions, ..Default::default() }];
        encode(&FetchRequest { topics, ..Default::default() })
    };
    let fetches: Vec<_> = (0..2 * ROUNDS).map(fetch).collect();

    let mut count = |fetches: &[Bytes]| {
        let mut totals = [0, 0];
        for fetch in fetches {
            for (total, request, least_bytes) in [(0, &produce, 0), (1, fetch, batch_bytes)] {
                let region = Region::new(ALLOCATOR);
                assert!(
                    call(stream, request, &mut buffer) > least_bytes,
                    "the batch did not come back"
                );
                totals[total] += region.change().allocations + region.change().reallocations;
            }
        }
        totals.map(|total| total / ROUNDS as usize)
    };
    let (warm_up, measured) = fetches.split_at(ROUNDS as usize);
    count(warm_up);
    count(measured)
}

/// The allocator counts for the whole process, so one test runs at a time.
fn with_broker(cores: usize, test: impl FnOnce(&mut TcpStream)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut config = Config::default();
    corelog::config::set_data_dirs(&mut config, vec![directory.path().to_owned()]);
    config.set("listen", "127.0.0.1:0").unwrap();
    config.set("cores", &cores.to_string()).unwrap();
    let broker = Broker::start(config).unwrap();
    let mut stream = TcpStream::connect(broker.address()).unwrap();
    stream.set_nodelay(true).unwrap();
    test(&mut stream);
    broker.stop().unwrap();
}

#[test]
fn a_request_has_a_bound_and_two_thousand_records_cost_no_more_allocations_than_one() {
    with_broker(1, |stream| {
        for compression in [Compression::None, Compression::Lz4] {
            let [one, many] =
                [1, 2000].map(|records| allocations_per_request(stream, records, compression));
            // A larger frame takes a buffer of its own, and may take more turns of the reactor.
            let is_bounded =
                |it: usize| (1..=ALLOCATIONS_MAX[it]).contains(&one[it]) && many[it] < one[it] + 20;
            assert!(
                is_bounded(0) && is_bounded(1),
                "{many:?} allocations against {one:?} with {compression:?}"
            );
        }
    });
}

#[test]
fn a_request_that_crosses_cores_has_a_bound_too() {
    with_broker(2, |stream| {
        // The two topics go to different cores.
        let mut counts =
            [1, 2].map(|records| allocations_per_request(stream, records, Compression::None));
        counts.sort_unstable();
        let [local, crossing] = counts;
        let is_bounded = |it: usize| {
            (local[it] + 1..=local[it] + CROSSING_ALLOCATIONS_MAX).contains(&crossing[it])
        };
        assert!(is_bounded(0) && is_bounded(1), "{crossing:?} allocations against {local:?}");
    });
}

#[test]
fn a_fetch_session_keeps_no_room_for_a_partition_that_was_named_many_times() {
    with_broker(1, |stream| {
        let (partitions, mut buffer) = (vec![FetchPartition::default(); 200_000], [0; 1000]);
        let topics = vec![FetchTopic { topic: "t".into(), partitions, ..Default::default() }];
        let fetch = encode(&FetchRequest { session_epoch: 0, topics, ..Default::default() });
        let nothing = encode(&FetchRequest::default());
        let region = Region::new(ALLOCATOR);
        call(stream, &fetch, &mut buffer);
        assert_ne!(buffer[10..14], [0; 4], "no session was opened");
        call(stream, &nothing, &mut buffer);
        let change = region.change();
        let kept = change.bytes_allocated.saturating_sub(change.bytes_deallocated);
        assert!(kept < 500_000, "the session keeps {kept} bytes");
    });
}

//! Topics that have a `compression.type` of their own.

use kafka_protocol::records::Compression;

use super::{Server, new_topic, scenario_with};
use crate::support::assert_error;
use crate::support::batch::{self, Batch, CODECS};

/// Text that repeats itself, but not so plainly that every level finds the same.
fn lines(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut line = || String::from_iter((0..40).map(|_| format!("word{} ", random.u8(..60))));
    (0..count).map(|_| line()).collect()
}

#[test]
fn a_batch_is_stored_in_the_topic_s_codec_and_its_retry_is_known() {
    let server = Server::start();
    let (mut client, values) = (server.client(), lines(20));
    for (name, stored) in CODECS {
        let name = if name == "none" { "uncompressed" } else { name };
        let topic = new_topic(&mut client, 1, &[("compression.type", name)]);
        let (id, mut sent) = (client.new_producer_id(), Vec::new());
        for (sequence, (_, codec)) in (0..).step_by(values.len()).zip(CODECS) {
            let batch = Batch::of(values.clone()).compressed(codec).by_producer(id, 0, sequence);
            let offsets = [(); 2].map(|()| client.append(&topic, 0, batch.encode()));
            assert_eq!(offsets, [i64::from(sequence); 2]);
            sent.extend(batch.records.into_iter().map(|it| (it.value, it.timestamp, it.sequence)));
        }
        let batches = batch::decode(client.fetch(&topic, 0, 0).records.unwrap());
        assert_eq!(Vec::from_iter(batches.iter().map(|it| it.compression)), [stored; 5], "{name}");
        let read = batches.into_iter().flat_map(|it| it.records);
        assert_eq!(Vec::from_iter(read.map(|it| (it.value, it.timestamp, it.sequence))), sent);
    }
}

#[test]
fn a_higher_level_stores_less() {
    let server = Server::start();
    let (mut client, values) = (server.client(), lines(1000));
    for (codec, levels) in [("gzip", ["1", "9"]), ("lz4", ["9", "12"]), ("zstd", ["-5", "12"])] {
        let [low, high] = levels.map(|level| {
            let key = format!("compression.{codec}.level");
            let topic = new_topic(&mut client, 1, &[("compression.type", codec), (&key, level)]);
            client.append(&topic, 0, batch::of(values.clone()));
            assert!(client.read_values(&topic, 0) == values);
            client.fetch(&topic, 0, 0).records.unwrap().len()
        });
        assert!(high < low, "{codec}: {high} and {low}");
    }
}

#[test]
fn a_batch_that_outgrows_the_limit_in_the_topic_s_codec_is_refused() {
    let settings = [("compression.type", "uncompressed"), ("max.message.bytes", "2000")];
    let (_server, mut client, topic) = scenario_with(1, &settings);
    let batch = Batch::of([vec![0; 5000]]).compressed(Compression::Gzip).encode();
    assert_error!(client.try_append(&topic, 0, batch).error_code, MessageTooLarge);
    assert_eq!(client.end_offset(&topic, 0), 0);
}

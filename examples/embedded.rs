//! A Rust test that starts a broker of its own. Run it with `cargo test --example embedded`.

use std::error::Error;
use std::time::Duration;

use corelog::{Broker, Config};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const PATIENCE: Duration = Duration::from_secs(30);

/// Any Kafka client will do. This one is librdkafka.
fn round_trip(text: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let mut config = Config::default();
    config.set("log.dirs", &directory.path().to_string_lossy())?;
    config.set("listen", "127.0.0.1:0")?;
    config.set("cores", "1")?;
    let broker = Broker::start(config)?;

    let mut client = ClientConfig::new();
    client.set("bootstrap.servers", broker.address().to_string());
    let producer: BaseProducer = client.create()?;
    producer
        .send(BaseRecord::<(), _>::to("greetings").partition(0).payload(text))
        .map_err(|(error, _)| error)?;
    producer.flush(PATIENCE)?;

    let consumer: BaseConsumer = client.set("group.id", "example").create()?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset("greetings", 0, Offset::Beginning)?;
    consumer.assign(&partitions)?;
    let record = consumer.poll(PATIENCE).ok_or("no record came")??;
    Ok(record.payload().unwrap_or_default().to_vec())
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("{}", String::from_utf8(round_trip("hello")?)?);
    Ok(())
}

#[test]
fn a_record_comes_back() {
    assert_eq!(round_trip("hello").unwrap(), b"hello");
}

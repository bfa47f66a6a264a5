//! `corelog produce`: sends each line of standard input as a record.

use anyhow::{Context, Result, anyhow};
use clap::{ValueEnum, value_parser};
use jiff::Timestamp;
use serde_json::json;

use super::json_record::{self, ParsedRecord};
use super::lines::Lines;
use super::network::{Network, parse_text};
use super::output::{counted, warn};
use crate::client::{ClientError, NewRecord, Partitioner, Producer};
use crate::record::Header;

/// The arguments of `corelog produce`.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = parse_text)]
    topic: String,
    /// Read JSON Lines, such as {"key": "k", "value": "v", "headers": {"h": "1"}}, and report in JSON
    #[arg(long)]
    json: bool,
    /// Read each line as a key, this text, and a value
    #[arg(long, value_name = "TEXT", conflicts_with = "json", value_parser = parse_text)]
    key_separator: Option<String>,
    /// Send every record to this partition
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// The client whose choice of partition for a key is copied
    #[arg(long, value_name = "CLIENT", default_value = "java", conflicts_with = "partition")]
    partitioner: Client,
    #[command(flatten)]
    network: Network,
}

#[derive(Clone, Copy, ValueEnum)]
enum Client {
    /// murmur2, as in the Java client
    Java,
    /// CRC-32, as in librdkafka, kcat and confluent-kafka
    Librdkafka,
    /// FNV-1a, as in kafka-go's Hash balancer
    KafkaGo,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let partitioner = match arguments.partitioner {
        Client::Java => Partitioner::Java,
        Client::Librdkafka => Partitioner::Librdkafka,
        Client::KafkaGo => Partitioner::KafkaGo,
    };
    let name = &arguments.topic;
    arguments.network.run(|mut cluster, output| {
        let topic = match cluster.topic(name) {
            Err(ClientError::NoTopic(_)) => {
                let topic = cluster.topics().auto_create(name).map_err(|error| match error {
                    ClientError::NoTopic(_) => {
                        anyhow!("{error}; run `corelog topic create {name}`")
                    }
                    other => other.into(),
                })?;
                warn(&format!("topic {name:?} did not exist, so the broker created it"));
                topic
            }
            topic => topic?,
        };
        topic.select(arguments.partition)?;
        let mut producer = Producer::new(cluster, &topic, partitioner)?;
        let outcome = send_input(&arguments, &mut producer);
        let sent = producer.acknowledged();
        let records = counted(sent, "record");
        if let Err(error) = outcome {
            return Err(match error.downcast_ref() {
                None => anyhow!("{error:#}; sent {records} before it"),
                Some(ClientError::Record { tag, .. }) => {
                    anyhow!("line {tag}: {error}; sent {records}")
                }
                Some(ClientError::GaveUp { .. }) => {
                    anyhow!("{error}; sent {records}, and perhaps more that went unacknowledged")
                }
                Some(_) => anyhow!("{error}; sent {records}"),
            });
        }
        let sentence = format!("Sent {records} to {name}.");
        output.report(arguments.json, &json!({ "topic": name, "sent": sent }), &sentence)
    })
}

/// Batches grow only while input is already waiting, so a typed line leaves at once.
fn send_input(arguments: &Arguments, producer: &mut Producer) -> Result<()> {
    let lines = Lines::from_stdin();
    let mut number = 0;
    while let Some(run) = lines.next(|| Ok(producer.flush()?))? {
        let now_ms = Timestamp::now().as_millisecond();
        for line in run {
            number += 1;
            let record = match line.and_then(|line| parse(arguments, line)) {
                Ok(Some(record)) => record,
                Ok(None) => continue,
                Err(error) => {
                    producer.flush()?;
                    return Err(error.context(format!("line {number}")));
                }
            };
            let headers = record.headers.iter();
            let headers: Vec<_> =
                headers.map(|(key, value)| Header { key, value: value.as_deref() }).collect();
            producer.send(&NewRecord {
                tag: number,
                partition: arguments.partition,
                timestamp_ms: record.timestamp_ms.unwrap_or(now_ms),
                key: record.key.as_deref(),
                value: record.value.as_deref(),
                headers: &headers,
            })?;
        }
    }
    Ok(producer.flush()?)
}

/// A blank line is an empty value where lines are values, and no record where they have structure.
fn parse(arguments: &Arguments, mut line: Vec<u8>) -> Result<Option<ParsedRecord>> {
    if arguments.json {
        return (!line.trim_ascii().is_empty()).then(|| json_record::parse(&line)).transpose();
    }
    let Some(separator) = &arguments.key_separator else {
        return Ok(Some(ParsedRecord { value: Some(line), ..Default::default() }));
    };
    let found = line.windows(separator.len()).position(|window| window == separator.as_bytes());
    if found.is_none() && line.trim_ascii().is_empty() {
        return Ok(None);
    }
    let key_bytes = found.with_context(|| format!("it has no {separator:?} after its key"))?;
    let value = line.split_off(key_bytes + separator.len());
    line.truncate(key_bytes);
    Ok(Some(ParsedRecord { key: Some(line), value: Some(value), ..Default::default() }))
}

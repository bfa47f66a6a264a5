//! A driver file: the replicas, and the properties of the topic and of Java's clients.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::ValueEnum;

use super::fields::{self, Fields, WHOLE};
use crate::bench::{Acks, Workload};
use crate::config::quote;

const CLIENT_BLOCKS: [&str; 3] = ["commonConfig", "producerConfig", "consumerConfig"];

/// A workload, as an OpenMessaging Benchmark driver for Kafka would run it.
#[derive(Clone, Debug, PartialEq)]
pub struct DriverFile {
    pub workload: Workload,
    /// A sentence on each field and property that is not followed.
    pub warnings: Vec<String>,
}

/// The properties that have yet to be applied.
struct Properties(BTreeMap<String, String>);

impl DriverFile {
    /// What the file leaves out takes the Java client's default.
    pub fn read(path: &Path, base: Workload) -> anyhow::Result<Self> {
        fields::read(path, "driver", |text| Self::parse(text, base))
    }

    fn parse(text: &str, base: Workload) -> anyhow::Result<Self> {
        let mut fields = Fields::parse(text)?;
        let class: String = fields.required("driverClass", "")?;
        ensure!(
            ["kafka", "redpanda"].iter().any(|it| class.to_lowercase().contains(it)),
            "its driverClass is {}; only drivers for Kafka's protocol can be followed",
            quote(&class)
        );
        let mut workload = Workload {
            replication_factor: fields.take("replicationFactor", WHOLE)?,
            topic_settings: block(&mut fields, "topicConfig")?,
            groups: true,
            ..base
        };
        let mut properties = Properties(BTreeMap::new());
        for name in CLIENT_BLOCKS {
            properties.0.extend(block(&mut fields, name)?);
        }
        properties.apply_to_producers(&mut workload)?;
        properties.apply_to_consumers(&mut workload)?;
        // It deletes an earlier run's topics, and ours are always new.
        fields.discard("reset");
        // It names the driver, as in "Kafka", and not the broker that is measured.
        fields.discard("name");
        Ok(Self { workload, warnings: properties.left().chain(fields.unknown()).collect() })
    }
}

fn block(fields: &mut Fields, name: &str) -> anyhow::Result<BTreeMap<String, String>> {
    let text = fields.take::<String>(name, "")?.unwrap_or_default();
    let pairs =
        java_properties::read(text.as_bytes()).map_err(|error| anyhow!("in {name}: {error}"))?;
    let pairs = pairs.into_iter().map(|(key, value)| (key, value.trim().to_owned()));
    Ok(pairs.collect())
}

impl Properties {
    fn read<T>(
        &mut self,
        key: &str,
        default: T,
        parse: fn(&str) -> Option<T>,
    ) -> anyhow::Result<T> {
        let Some(text) = self.0.remove(key) else { return Ok(default) };
        parse(&text.to_lowercase()).with_context(|| {
            format!("{key} is {}, which Kafka's clients do not take", quote(&text))
        })
    }

    fn take<T: FromStr>(&mut self, key: &str, default: T) -> anyhow::Result<T> {
        self.read(key, default, |text| text.parse().ok())
    }

    fn choice<T: ValueEnum>(&mut self, key: &str, default: T) -> anyhow::Result<T> {
        self.read(key, default, |text| T::from_str(text, true).ok())
    }

    fn time(&mut self, key: &str, default_ms: u32) -> anyhow::Result<Duration> {
        Ok(Duration::from_millis(self.take(key, default_ms)?.into()))
    }

    fn apply_to_producers(&mut self, workload: &mut Workload) -> anyhow::Result<()> {
        workload.acks = self.choice("acks", Acks::All)?;
        workload.compression = self.choice("compression.type", workload.compression)?;
        workload.batch_bytes = self.take("batch.size", 16 << 10)?;
        workload.linger = self.time("linger.ms", 5)?;
        workload.in_flight = self.take("max.in.flight.requests.per.connection", 5)?;
        let may_be_idempotent = workload.acks == Acks::All && workload.in_flight <= 5;
        workload.idempotent = self.take("enable.idempotence", may_be_idempotent)?;
        workload.timeout = self.time("request.timeout.ms", 30_000)?;
        Ok(())
    }

    fn apply_to_consumers(&mut self, workload: &mut Workload) -> anyhow::Result<()> {
        workload.fetch_bytes = self.take("fetch.max.bytes", 50 << 20)?;
        workload.partition_fetch_bytes =
            Some(self.take::<i32>("max.partition.fetch.bytes", 1 << 20)?.max(0) as u32);
        workload.fetch_min_bytes = self.take::<i32>("fetch.min.bytes", 1)?.max(0) as u32;
        workload.fetch_wait = self.time("fetch.max.wait.ms", 500)?;
        let interval = self.time("auto.commit.interval.ms", 5000)?;
        // Without it, the driver commits after every poll.
        if self.take("enable.auto.commit", false)? {
            workload.commit_interval = interval;
        }
        // Consumers always start where the run does.
        self.0.retain(|key, value| key != "auto.offset.reset" || value != "earliest");
        Ok(())
    }

    /// Values are never shown, since one may be a password.
    fn left(self) -> impl Iterator<Item = String> {
        self.0.into_keys().map(|key| {
            let remedy = match key.split('.').next() {
                Some("bootstrap") => ": name the brokers with --bootstrap",
                Some("security" | "ssl" | "sasl") => ": give it in --command-config",
                _ => "",
            };
            format!("property {} cannot be applied{remedy}", quote(&key))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::Codec;

    const TEXT: &str = "name: K\ndriverClass: a.KafkaBenchmarkDriver\nreplicationFactor: 3\n\
        topicConfig: |\n  min.insync.replicas=2\ncommonConfig: |\n  sasl.jaas.config=secret\n\
        producerConfig: |\n  acks = 1\n  linger.ms=1\n  compression.type=LZ4\n  retries=3\n\
        consumerConfig: |\n  auto.offset.reset=earliest\n  enable.auto.commit=true\n";

    #[test]
    fn properties_are_applied_or_named() {
        let file = DriverFile::parse(TEXT, Workload::default()).unwrap();
        let it = &file.workload;
        assert_eq!((it.acks, it.idempotent, it.compression), (Acks::Leader, false, Codec::Lz4));
        assert_eq!((it.replication_factor, it.batch_bytes), (Some(3), 16_384));
        assert_eq!((it.linger.as_millis(), it.commit_interval.as_secs()), (1, 5));
        assert_eq!(it.topic_settings["min.insync.replicas"], "2");
        let warnings = [
            "property \"retries\" cannot be applied",
            "property \"sasl.jaas.config\" cannot be applied: give it in --command-config",
        ];
        assert_eq!(file.warnings, warnings);
        assert_eq!(
            DriverFile::parse(&TEXT.replace('\n', "\r\n"), Workload::default()).unwrap(),
            file
        );
    }

    #[test]
    fn another_system_s_driver_and_a_bad_value_are_refused() {
        for (from, to, cause) in
            [("Kafka", "Pulsar", "driverClass"), ("ms=1", "ms=1s", "linger.ms")]
        {
            let error =
                DriverFile::parse(&TEXT.replace(from, to), Workload::default()).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}

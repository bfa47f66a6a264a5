//! The engine without the network: durable appends on every core, and calls between two.

use std::collections::VecDeque;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tempfile::TempDir;

use crate::config::{Config, set_data_dirs};
use crate::protocol::ApiError;
use crate::protocol::peer::AutoCreateRequest;
use crate::record::{Batch, BatchBuilder, Compression};
use crate::server::Broker;
use crate::shard::{Acks, Append, Shard};

const TOPIC: &str = "append";
const PARTITIONS_PER_CORE: usize = 50;
const IN_FLIGHT: usize = 5;

/// A broker in this process, which keeps little of what it is given.
pub struct Engine {
    broker: Broker,
    cores: usize,
    _directory: TempDir,
}

impl Engine {
    /// Its data goes to a temporary directory within `parent`.
    pub fn start(parent: &Path, cores: usize) -> anyhow::Result<Self> {
        let directory = tempfile::tempdir_in(parent)
            .with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        let mut config = Config::default();
        set_data_dirs(&mut config, vec![directory.path().to_owned()]);
        for (key, value) in [
            ("listen", "127.0.0.1:0"),
            ("cores", &cores.to_string()),
            ("num.partitions", &(cores * PARTITIONS_PER_CORE).to_string()),
            ("segment.bytes", "16MiB"),
            ("retention.bytes", "1"),
            ("log.retention.check.interval.ms", "500"),
        ] {
            config.set(key, value)?;
        }
        let broker = Broker::start(config)?;
        broker.on_first_core(async |shard| {
            shard
                .controller()
                .forward(AutoCreateRequest { names: vec![TOPIC.into()], internal: false }, 0)
                .await
                .1
        })??;
        Ok(Self { broker, cores, _directory: directory })
    }

    /// The bytes that a round of [`Engine::append`] adds.
    pub fn round_bytes(&self) -> u64 {
        (self.cores * PARTITIONS_PER_CORE * batch(0).header.size()) as u64
    }

    /// Times `rounds` durable appends of 4 KiB to every partition, each from its own core.
    pub fn append(&self, rounds: u64) -> anyhow::Result<Duration> {
        let started = Instant::now();
        let outcomes = self.broker.on_first_core(async move |shard| {
            shard.call_all(move |shard| append_rounds(shard.clone(), rounds)).await
        })?;
        outcomes.into_iter().collect::<Result<(), _>>()?;
        Ok(started.elapsed())
    }

    /// Times `rounds` of empty calls from the first core to the last, so many at a time.
    pub fn call(&self, rounds: u64, at_once: u64) -> anyhow::Result<Duration> {
        let last = self.cores - 1;
        self.broker.on_first_core(async move |shard| {
            let started = Instant::now();
            for _ in 0..rounds {
                let calls: Vec<_> = (0..at_once).map(|_| shard.call(last, |_| async {})).collect();
                for call in calls {
                    call.await;
                }
            }
            started.elapsed()
        })
    }

    /// Times `rounds` such calls, each after a pause in which both cores fall asleep.
    pub fn call_idle(&self, rounds: u64) -> anyhow::Result<Duration> {
        let last = self.cores - 1;
        self.broker.on_first_core(async move |shard| {
            let mut total = Duration::ZERO;
            for _ in 0..rounds {
                shard.runtime.sleep(Duration::from_micros(500)).await;
                let started = Instant::now();
                shard.call(last, |_| async {}).await;
                total += started.elapsed();
            }
            total
        })
    }
}

fn batch(now_ms: i64) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    (0..4).for_each(|_| builder.push(now_ms, None, Some(&[7; 1024]), &[]));
    builder.finish()
}

async fn append_rounds(shard: Rc<Shard>, rounds: u64) -> Result<(), ApiError> {
    let (image, batch) = (shard.image(), batch(shard.runtime.wall_ms()));
    let located = (0..).map_while(|partition| shard.locate(&image, TOPIC, partition).ok());
    let logs: Vec<_> =
        located.filter(|(_, core)| *core == shard.index).map(|(log, _)| log).collect();
    let mut in_flight = VecDeque::new();
    for round in 1..=rounds {
        let appends = logs.iter().map(|log| Append { tag: (), log: *log, batch: batch.clone() });
        in_flight.push_back(shard.partitions().append(appends.collect(), Acks::Leader));
        while in_flight.len() >= if round == rounds { 1 } else { IN_FLIGHT } {
            for (_, outcome) in in_flight.pop_front().expect("one is in flight").await {
                outcome?;
            }
        }
    }
    Ok(())
}

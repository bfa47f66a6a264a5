//! `corelog restore`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::json;

use super::network::{Network, parse_text};
use super::output::{counted, escape, joined, warn};
use super::progress;
use super::remote_store::StoreFlags;
use crate::client::{ClientError, Cluster};
use crate::protocol::Uuid;
use crate::protocol::remote::Restoration;
use crate::remote::restore::TopicCopy;
use crate::remote::survey::StoredPartition;

/// The arguments of `corelog restore`.
#[derive(clap::Args)]
pub struct Arguments {
    /// The store, which must be the new cluster's remote.storage.url too
    #[arg(value_name = "URL")]
    url: String,
    /// The topics to restore [default: all]
    #[arg(value_name = "TOPIC", value_parser = parse_text)]
    topics: Vec<String>,
    /// Replicas of each partition [default: the cluster's]
    #[arg(long, value_name = "N")]
    replication_factor: Option<i16>,
    /// Put this before each topic's name
    #[arg(long, value_name = "TEXT", value_parser = parse_text)]
    prefix: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreFlags,
    #[command(flatten)]
    network: Network,
}

pub fn run(arguments: Arguments) -> Result<()> {
    arguments.network.run(|mut cluster, output| {
        let own: Uuid =
            cluster.id().and_then(|id| id.parse().ok()).context("the cluster has no id")?;
        check_store(&mut cluster, &arguments.url)?;
        let (store, mut survey) = arguments.store.survey(&arguments.url)?;
        let is_source = |id| id != own || arguments.store.cluster() == Some(own);
        survey.partitions.retain(|it| is_source(it.home.cluster));
        survey.unreadable.retain(|(home, _)| is_source(home.cluster));
        let (mut restored, mut bytes) = (Vec::new(), 0);
        for (name, partitions) in choose(&survey.partitions, &arguments.topics)? {
            let damaged =
                survey.unreadable.iter().find(|(home, _)| home.topic == partitions[0].home.topic);
            if let Some((home, cause)) = damaged {
                anyhow::bail!("partition {} of {name} cannot be restored: {cause}", home.partition);
            }
            let name = format!("{}{name}", arguments.prefix.as_deref().unwrap_or_default());
            match cluster.topic(&name) {
                Err(ClientError::NoTopic(_)) => {}
                found => {
                    found?;
                    warn(&format!("topic {} exists, and is left as it is", escape(&name)));
                    continue;
                }
            }
            let copy = TopicCopy { store: &*store, cluster: own, partitions };
            bytes +=
                restore(&mut cluster, (&copy, &name), arguments.replication_factor).with_context(|| {
                    format!("cannot restore {name}; run this again to go on from there")
                })?;
            restored.push(name);
        }
        survey
            .unreadable
            .iter()
            .for_each(|(_, cause)| warn(&escape(format!("a partition is left behind: {cause}"))));
        let sentence = format!(
            "Restored {}, with {}. So that nothing expires unseen, retention is off: set retention.ms \
             with `corelog topic alter`.",
            counted(restored.len() as u64, "topic"),
            ByteSize(bytes)
        );
        output.report(arguments.json, &json!({ "topics": restored, "bytes": bytes }), &sentence)
    })
}

/// Records that were copied to another store than the cluster's could never be read.
fn check_store(cluster: &mut Cluster, url: &str) -> Result<()> {
    let node = cluster.brokers().keys().next().copied().unwrap_or(-1);
    let settings = cluster.broker_configs().describe(node)?;
    let theirs =
        settings.into_iter().find(|it| it.name == "remote.storage.url").and_then(|it| it.value);
    let theirs = theirs.unwrap_or_default();
    ensure!(
        theirs.trim_end_matches('/') == url.trim_end_matches('/'),
        "the cluster's remote.storage.url is {theirs:?}; start its brokers with {url:?}"
    );
    Ok(())
}

/// The partitions of each topic that is wanted, by its name.
fn choose<'a>(
    all: &'a [StoredPartition],
    wanted: &[String],
) -> Result<BTreeMap<&'a str, &'a [StoredPartition]>> {
    let mut chosen = BTreeMap::<_, &[StoredPartition]>::new();
    for topic in
        all.chunk_by(|a, b| (a.home.cluster, a.home.topic) == (b.home.cluster, b.home.topic))
    {
        let name = &*topic[0].manifest.topic;
        if (wanted.is_empty() || wanted.iter().any(|it| it == name))
            && let Some(other) = chosen.insert(name, topic)
        {
            let clusters = joined([other, topic].map(|it| it[0].home.cluster));
            anyhow::bail!(
                "the store has two topics named {name}, of the clusters {clusters}; choose one with --cluster"
            );
        }
    }
    if let Some(absent) = wanted.iter().find(|name| !chosen.contains_key(name.as_str())) {
        anyhow::bail!(
            "the store has no topic {absent} of another cluster; `corelog inspect URL --list` shows what it has"
        );
    }
    ensure!(!chosen.is_empty(), "the store has no topic of another cluster");
    Ok(chosen)
}

/// Gives the bytes that it has.
fn restore(
    cluster: &mut Cluster,
    (copy, name): (&TopicCopy<'_>, &str),
    replicas: Option<i16>,
) -> Result<u64> {
    let manifests = copy.partitions.iter().map(|it| &it.manifest);
    let manifest = manifests.max_by_key(|it| it.written_ms).context("it has no partition")?;
    let (done, total) =
        (AtomicU64::new(0), copy.partitions.iter().map(|it| it.manifest.bytes).sum::<u64>());
    let restoration = copy.run(&|bytes| {
        let before = done.fetch_add(bytes, Relaxed);
        if (before + bytes) * 100 / total.max(1) > before * 100 / total.max(1) {
            progress::show(&format!(
                "{}: copied {} of {}",
                escape(&*manifest.topic),
                ByteSize(before + bytes),
                ByteSize(total)
            ));
        }
    });
    progress::clear();
    let restoration = Restoration { name: name.into(), ..restoration? };
    // The old cluster's node ids mean nothing here, and its retention may have been another by the end.
    let kept = manifest.settings.iter().filter(|it| !it.name.ends_with(".throttled.replicas"));
    let mut settings = BTreeMap::from_iter(kept.map(|it| (&*it.name, &*it.value)));
    settings.extend([("retention.ms", "-1"), ("retention.bytes", "-1")]);
    let settings = Vec::from_iter(settings.iter().map(|it| (it.0.to_string(), it.1.to_string())));
    let shape = (Some(restoration.partitions.len() as i32), replicas);
    cluster.topics().create_from(name, shape, &settings, Some(restoration))?;
    Ok(copy.finish().map(|()| total)?)
}

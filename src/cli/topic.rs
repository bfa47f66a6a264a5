//! `corelog topic`: create, list, describe, alter and delete.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Subcommand, value_parser};
use serde::Serialize;
use serde_json::json;

use super::network::{Network, parse_text};
use super::output::{Output, cell, counted, joined, warn};
use crate::client::{Cluster, Isolation, Position, Topic};
use crate::protocol::ErrorCode;

/// The arguments of `corelog topic`.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    network: Network,
}

#[derive(Subcommand)]
enum Action {
    /// Create a topic
    Create(Create),
    /// List the topics
    List {
        /// Include internal topics
        #[arg(long)]
        all: bool,
    },
    /// Show a topic's partitions, offsets and settings
    Describe {
        #[arg(value_parser = parse_text)]
        topic: String,
        /// Include the settings that the topic inherits
        #[arg(long)]
        all: bool,
    },
    /// Add partitions to a topic, or change its settings
    Alter(Alter),
    /// Delete a topic and its records
    Delete {
        #[arg(value_parser = parse_text)]
        topic: String,
    },
}

#[derive(clap::Args)]
struct Create {
    #[arg(value_parser = parse_text)]
    topic: String,
    /// The number of partitions [default: the broker's]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// The number of copies of each partition [default: the broker's]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A topic setting, such as cleanup.policy=compact; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
    /// Succeed, changing nothing, if the topic exists
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
struct Alter {
    #[arg(value_parser = parse_text)]
    topic: String,
    /// The new total of partitions. Keys will move, and lose their order across the change
    #[arg(short, long, group = "change", value_name = "N")]
    #[arg(value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// A topic setting, such as retention.ms=3600000; may be repeated
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
    /// A setting to inherit from the broker again; may be repeated
    #[arg(long, group = "change", value_name = "KEY", value_parser = parse_text)]
    unset: Vec<String>,
}

pub(super) fn parse_setting(text: &str) -> Result<(String, String), String> {
    let text = parse_text(text)?;
    let (key, value) =
        text.split_once('=').ok_or("expected KEY=VALUE, such as retention.ms=60000")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

pub fn run(Arguments { action, json, network }: Arguments) -> Result<()> {
    network.run(|mut cluster, output| match action {
        Action::Create(arguments) => create(&mut cluster, output, json, arguments),
        Action::List { all } => list(&mut cluster, output, json, all),
        Action::Describe { topic, all } => describe(&mut cluster, output, json, &topic, all),
        Action::Alter(arguments) => alter(&mut cluster, output, json, arguments),
        Action::Delete { topic } => {
            cluster.topics().delete(&topic)?;
            output.report(json, &json!({ "topic": topic }), &format!("Deleted topic {topic}."))
        }
    })
}

#[derive(Serialize)]
struct Summary<'a> {
    topic: &'a str,
    id: String,
    internal: bool,
    partition_count: i32,
    replication_factor: usize,
}

impl<'a> Summary<'a> {
    const HEADINGS: [&'static str; 4] = ["TOPIC", "PARTITIONS", "REPLICATION-FACTOR", "ID"];

    fn of(topic: &'a Topic) -> Self {
        Self {
            topic: &topic.name,
            id: topic.id.to_string(),
            internal: topic.is_internal,
            partition_count: topic.partition_count(),
            replication_factor: topic.partitions[0].replica_nodes.len(),
        }
    }

    fn row(&self) -> [String; 4] {
        let Self { topic, id, partition_count, replication_factor, .. } = self;
        [topic.to_string(), partition_count.to_string(), replication_factor.to_string(), id.clone()]
    }
}

fn create(cluster: &mut Cluster, output: &mut Output, json: bool, create: Create) -> Result<()> {
    let Create { topic: name, partitions, replication_factor, set, if_not_exists } = create;
    let (topic, sentence) =
        match cluster.topics().create(&name, partitions, replication_factor, &set) {
            Err(error)
                if if_not_exists && error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) =>
            {
                (cluster.topic(&name)?, format!("Topic {name} already exists,"))
            }
            created => (created?, format!("Created topic {name}")),
        };
    let partitions = counted(topic.partitions.len() as u64, "partition");
    output.report(json, &Summary::of(&topic), &format!("{sentence} with {partitions}."))
}

fn list(cluster: &mut Cluster, output: &mut Output, json: bool, all: bool) -> Result<()> {
    let topics = cluster.topics().list()?;
    let shown: Vec<_> =
        topics.iter().filter(|it| all || !it.is_internal).map(Summary::of).collect();
    if json {
        return output.json(&shown);
    }
    output.table(Summary::HEADINGS, shown.iter().map(Summary::row))
}

#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    partitions: Vec<Partition<'a>>,
    settings: BTreeMap<String, Option<String>>,
}

#[derive(Serialize)]
struct Partition<'a> {
    partition: i32,
    leader: Option<i32>,
    replicas: &'a [i32],
    in_sync_replicas: &'a [i32],
    start_offset: Option<i64>,
    end_offset: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tiers: Option<Tiers>,
}

/// Where a tiered partition's bytes are.
#[derive(Serialize)]
struct Tiers {
    local_start_offset: i64,
    local_bytes: u64,
    remote_bytes: u64,
    pending_bytes: u64,
    upload_lag_ms: u64,
    upload_error: Option<String>,
}

impl Tiers {
    fn of(it: &crate::protocol::remote::Tiers) -> Self {
        Self {
            local_start_offset: it.local_start,
            local_bytes: it.local_bytes,
            remote_bytes: it.remote_bytes,
            pending_bytes: it.pending_bytes,
            upload_lag_ms: it.lag_ms,
            upload_error: it.error.as_deref().map(str::to_owned),
        }
    }
}

fn describe(
    cluster: &mut Cluster,
    output: &mut Output,
    json: bool,
    name: &str,
    all: bool,
) -> Result<()> {
    let topic = cluster.topic(name)?;
    let led = topic.led_partitions();
    let starts = cluster.offsets().find(name, &led, Position::Start, Isolation::ReadUncommitted)?;
    let ends = cluster.offsets().find(name, &led, Position::End, Isolation::ReadUncommitted)?;
    let tiers = cluster.offsets().tiers(name, &led)?;
    let partitions = topic.partitions.iter().map(|it| Partition {
        partition: it.partition_index,
        leader: topic.leader(it.partition_index).ok(),
        replicas: &it.replica_nodes,
        in_sync_replicas: &it.isr_nodes,
        start_offset: starts.get(&it.partition_index).copied(),
        end_offset: ends.get(&it.partition_index).copied(),
        tiers: tiers.get(&it.partition_index).map(Tiers::of),
    });
    let settings = cluster.topics().settings(name)?.into_iter().filter(|it| all || it.is_override);
    let description = Description {
        summary: Summary::of(&topic),
        partitions: partitions.collect(),
        settings: settings.map(|setting| (setting.name, setting.value)).collect(),
    };
    if json { output.json(&description) } else { print_description(output, description) }
}

fn print_description(output: &mut Output, description: Description<'_>) -> Result<()> {
    let Description { summary, partitions, settings } = description;
    output.table(Summary::HEADINGS, [summary.row()])?;
    output.line("")?;
    let rows = partitions.iter().map(|it| {
        let (replicas, in_sync) = (joined(it.replicas), joined(it.in_sync_replicas));
        let (start, end) = (cell(it.start_offset), cell(it.end_offset));
        [it.partition.to_string(), cell(it.leader), replicas, in_sync, start, end]
    });
    output.table(
        ["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START-OFFSET", "END-OFFSET"],
        rows,
    )?;
    print_tiers(output, &partitions)?;
    if settings.is_empty() {
        return Ok(());
    }
    output.line("")?;
    output
        .table(["SETTING", "VALUE"], settings.into_iter().map(|(name, value)| [name, cell(value)]))
}

fn print_tiers(output: &mut Output, partitions: &[Partition<'_>]) -> Result<()> {
    let rows = partitions.iter().filter_map(|Partition { partition, tiers, .. }| {
        let it = tiers.as_ref()?;
        let [local, remote, pending] = [it.local_bytes, it.remote_bytes, it.pending_bytes]
            .map(|it| bytesize::ByteSize(it).to_string());
        let (start, lag) =
            (it.local_start_offset.to_string(), format!("{}s", it.upload_lag_ms / 1000));
        Some([
            partition.to_string(),
            start,
            local,
            remote,
            pending,
            lag,
            cell(it.upload_error.as_ref()),
        ])
    });
    if rows.clone().next().is_none() {
        return Ok(());
    }
    output.line("")?;
    output.table(
        ["PARTITION", "LOCAL-START", "LOCAL", "REMOTE", "PENDING", "UPLOAD-LAG", "ERROR"],
        rows,
    )
}

fn alter(cluster: &mut Cluster, output: &mut Output, json: bool, alter: Alter) -> Result<()> {
    let Alter { topic: name, partitions, set, unset } = alter;
    let mut topic = cluster.topic(&name)?;
    let before = topic.partition_count();
    let after = partitions.unwrap_or(before);
    ensure!(after >= before, "topic {name:?} has {before} partitions, and none can be removed");

    // Settings go first: they can be put back if the rest fails, and partitions cannot.
    let set = set.iter().map(|(key, value)| (key.as_str(), Some(value.as_str())));
    let changes: Vec<_> = set.chain(unset.iter().map(|key| (key.as_str(), None))).collect();
    if !changes.is_empty() {
        cluster.topics().alter(&name, &changes)?;
    }
    if after > before {
        let failure = match changes.is_empty() {
            true => "cannot add partitions",
            false => "the settings were changed, but no partitions were added",
        };
        topic = cluster.topics().add_partitions(&name, after).context(failure)?;
        warn(&format!(
            "going from {before} to {after} partitions moves keys: a key's new records may go to \
             another partition than its old ones, so its order is lost across this change"
        ));
    }
    let partitions = counted(after as u64, "partition");
    let sentence = format!("Altered topic {name}, which has {partitions}.");
    output.report(json, &Summary::of(&topic), &sentence)
}

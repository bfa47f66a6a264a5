//! `corelog group`: list, describe with lag, seek and delete.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use clap::{Subcommand, value_parser};
use serde::Serialize;
use serde_json::json;

use super::network::{Network, parse_text};
use super::output::{Output, cell, joined};
use super::position;
use crate::client::{
    ClientError, Cluster, GroupMember, GroupOffsets, GroupSummary, Isolation, Offsets, Position,
};
use crate::protocol::{ErrorCode, Str};

/// The arguments of `corelog group`.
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
    /// List the groups, with their lag
    List,
    /// Show a group's members, and its offset and lag in each partition
    Describe {
        #[arg(value_parser = parse_text)]
        group: String,
    },
    /// Move the offsets of a group that has no members
    Seek(Seek),
    /// Delete a group that has no members, and its offsets
    Delete {
        #[arg(value_parser = parse_text)]
        group: String,
    },
}

#[derive(clap::Args)]
struct Seek {
    #[arg(value_parser = parse_text)]
    group: String,
    /// Where to move. TIME is 2026-01-31T09:00:00Z, @MILLISECONDS or an age such as 15min
    #[arg(long, value_name = position::FORMS, value_parser = position::parse)]
    to: Position,
    /// The topic to move in [default: each one in which the group has an offset]
    #[arg(short, long, value_parser = parse_text)]
    topic: Option<String>,
    /// Move in this partition only
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
}

pub fn run(Arguments { action, json, network }: Arguments) -> Result<()> {
    network.run(|mut cluster, output| match action {
        Action::List => list(&mut cluster, output, json),
        Action::Describe { group } => describe(&mut cluster, output, json, &group),
        Action::Seek(arguments) => seek(&mut cluster, output, json, arguments),
        Action::Delete { group } => {
            cluster.groups().delete(&group)?;
            output.report(json, &json!({ "group": group }), &format!("Deleted group {group}."))
        }
    })
}

#[derive(Serialize)]
struct Summary {
    group: String,
    #[serde(rename = "type")]
    kind: String,
    state: String,
    member_count: Option<usize>,
    lag: Option<i64>,
}

impl Summary {
    const HEADINGS: [&str; 5] = ["GROUP", "TYPE", "STATE", "MEMBERS", "LAG"];

    fn row(&self) -> [String; 5] {
        let Self { group, kind, state, member_count, lag } = self;
        [group.clone(), kind.clone(), state.clone(), cell(*member_count), cell(*lag)]
    }
}

#[derive(Serialize)]
struct Member {
    member_id: String,
    client_id: String,
    host: String,
    assignment: BTreeMap<String, Vec<i32>>,
}

impl Member {
    fn of(member: &GroupMember) -> Self {
        let topics = member.assignment.iter();
        Self {
            member_id: member.id.to_string(),
            client_id: member.client_id.to_string(),
            host: member.host.to_string(),
            assignment: topics.map(|it| (it.topic.to_string(), it.partitions.clone())).collect(),
        }
    }
}

#[derive(Default, Serialize)]
struct Partition {
    topic: String,
    partition: i32,
    current_offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<i64>,
    member_id: Option<String>,
}

#[derive(Serialize)]
struct Description {
    #[serde(flatten)]
    summary: Summary,
    partitions: Vec<Partition>,
    members: Vec<Member>,
}

impl Description {
    fn gather(cluster: &mut Cluster, group: &GroupSummary) -> Result<Self> {
        let members: Vec<_> = group.members.iter().flatten().map(Member::of).collect();
        let mut topics = BTreeMap::<String, BTreeMap<i32, Partition>>::new();
        for (topic, offsets) in cluster.groups().committed(&group.name)? {
            let rows = topics.entry(topic.to_string()).or_default();
            for (partition, offset) in offsets {
                rows.entry(partition).or_default().current_offset = Some(offset);
            }
        }
        for member in &members {
            for (topic, partitions) in &member.assignment {
                let rows = topics.entry(topic.clone()).or_default();
                for &partition in partitions {
                    rows.entry(partition).or_default().member_id = Some(member.member_id.clone());
                }
            }
        }
        let mut partitions = Vec::new();
        for (topic, rows) in topics {
            let ends = end_offsets(cluster, &topic)?;
            partitions.extend(rows.into_iter().map(|(partition, row)| {
                let end_offset = ends.get(&partition).copied();
                let lag = end_offset
                    .zip(row.current_offset)
                    .map(|(end, at)| end.saturating_sub(at).max(0));
                Partition { topic: topic.clone(), partition, end_offset, lag, ..row }
            }));
        }
        let lag = partitions.iter().filter_map(|it| it.lag).reduce(i64::saturating_add);
        let is_whole = partitions.iter().all(|it| it.lag.is_some() || it.current_offset.is_none());
        let summary = Summary {
            group: group.name.to_string(),
            kind: group.kind.to_string(),
            state: group.state.to_string(),
            member_count: group.members.as_ref().map(Vec::len),
            lag: lag.filter(|lag| is_whole || *lag > 0),
        };
        Ok(Self { summary, partitions, members })
    }
}

/// A topic that is gone, or a partition with no leader, has no end to show.
fn end_offsets(cluster: &mut Cluster, name: &str) -> Result<Offsets> {
    let led = match cluster.topic(name) {
        Err(ClientError::NoTopic(_)) => return Ok(Offsets::new()),
        topic => topic?.led_partitions(),
    };
    Ok(cluster.offsets().find(name, &led, Position::End, Isolation::ReadUncommitted)?)
}

fn list(cluster: &mut Cluster, output: &mut Output, json: bool) -> Result<()> {
    let mut summaries = Vec::new();
    for group in cluster.groups().list()? {
        summaries.push(Description::gather(cluster, &group)?.summary);
    }
    if json {
        return output.json(&summaries);
    }
    output.table(Summary::HEADINGS, summaries.iter().map(Summary::row))
}

fn describe(cluster: &mut Cluster, output: &mut Output, json: bool, name: &str) -> Result<()> {
    let group = cluster.groups().describe(name)?;
    let description = Description::gather(cluster, &group)?;
    if json {
        return output.json(&description);
    }
    let Description { summary, partitions, members } = description;
    output.table(Summary::HEADINGS, [summary.row()])?;
    output.line("")?;
    let rows = partitions.into_iter().map(|it| {
        let (current, end) = (cell(it.current_offset), cell(it.end_offset));
        [it.topic, it.partition.to_string(), current, end, cell(it.lag), cell(it.member_id)]
    });
    output.table(["TOPIC", "PARTITION", "CURRENT-OFFSET", "END-OFFSET", "LAG", "MEMBER"], rows)?;
    if members.is_empty() {
        return Ok(());
    }
    output.line("")?;
    let rows = members.into_iter().map(|member| {
        let topics = member.assignment.iter();
        let share =
            joined(topics.map(|(topic, partitions)| format!("{topic}[{}]", joined(partitions))));
        [member.member_id, member.client_id, member.host, share]
    });
    output.table(["MEMBER", "CLIENT", "HOST", "ASSIGNMENT"], rows)
}

#[derive(Serialize)]
struct Move<'a> {
    topic: &'a str,
    partition: i32,
    previous_offset: Option<i64>,
    current_offset: i64,
}

fn seek(cluster: &mut Cluster, output: &mut Output, json: bool, seek: Seek) -> Result<()> {
    let Seek { group, to, topic, partition } = seek;
    let previous = cluster.groups().committed(&group)?;
    let names: Vec<Str> = match topic {
        Some(topic) => vec![topic.into()],
        None => previous.keys().cloned().collect(),
    };
    ensure!(!names.is_empty(), "group {group:?} has no offsets; name a topic with --topic");
    ensure!(
        names.len() == 1 || (partition.is_none() && !matches!(to, Position::Offset(_))),
        "group {group:?} reads several topics ({}); choose one with --topic",
        joined(&names)
    );
    let mut targets = GroupOffsets::new();
    for name in names {
        let topic = cluster.topic(&name)?;
        position::require_one_partition(to, &topic, partition)?;
        let partitions = topic.select(partition)?;
        let offsets = cluster.offsets().find(&name, &partitions, to, Isolation::ReadUncommitted)?;
        targets.insert(name, offsets);
    }
    if let Err(error) = cluster.groups().commit(&group, None, &targets) {
        if let Some(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::REBALANCE_IN_PROGRESS) = error.code()
        {
            bail!("group {group:?} has members, who would overwrite the offsets; stop them first");
        }
        return Err(error.into());
    }
    print_moves(output, json, &previous, &targets)
}

fn print_moves(
    output: &mut Output,
    json: bool,
    previous: &GroupOffsets,
    current: &GroupOffsets,
) -> Result<()> {
    let mut moves = Vec::new();
    for (topic, offsets) in current {
        for (&partition, &current_offset) in offsets {
            let previous_offset = previous.get(topic).and_then(|it| it.get(&partition)).copied();
            moves.push(Move { topic, partition, previous_offset, current_offset });
        }
    }
    if json {
        return output.json(&moves);
    }
    let rows = moves.iter().map(|it| {
        let (previous, current) = (cell(it.previous_offset), it.current_offset.to_string());
        [it.topic.to_owned(), it.partition.to_string(), previous, current]
    });
    output.table(["TOPIC", "PARTITION", "PREVIOUS-OFFSET", "CURRENT-OFFSET"], rows)
}

//! `corelog drive`: list, move, drain, undrain and fill. The broker does the copying, so a command
//! may be interrupted and run again.

mod plan;
mod wait;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Subcommand;
use serde_json::json;

use self::plan::{Moves, check_room, plan_drain, plan_fill};
use self::wait::carry_out;
use super::network::{Network, parse_text};
use super::output::{Output, cell, counted};
use crate::client::{Cluster, Cordon, Drive, Replica};

/// The arguments of `corelog drive`.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The node whose drives are meant [default: the only one]
    #[arg(long, global = true, value_name = "ID")]
    node: Option<i32>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    network: Network,
}

#[derive(Subcommand)]
enum Action {
    /// Show each data directory and what it holds
    List,
    /// Move a topic's replicas to a directory, while they serve
    Move {
        #[arg(value_parser = parse_text)]
        topic: String,
        /// The directory, as `list` shows it
        directory: String,
        /// Only this partition
        #[arg(short, long, value_name = "N")]
        partition: Option<i32>,
    },
    /// Move every replica off a directory, and give it no new ones
    Drain { directory: String },
    /// Let a drained directory have replicas again
    Undrain { directory: String },
    /// Move replicas from fuller directories to this one, until it has its share
    Fill { directory: String },
}

pub fn run(Arguments { action, node, json, network }: Arguments) -> Result<()> {
    network.run(|mut cluster, output| {
        let (cluster, nodes) = (&mut cluster, &mut Vec::new());
        nodes
            .extend(cluster.brokers().keys().copied().filter(|id| node.is_none_or(|it| it == *id)));
        ensure!(!nodes.is_empty(), "that node is not running; see `corelog cluster status`");
        let (directory, node) = match (&action, &nodes[..]) {
            (Action::List, _) => return list(cluster, output, nodes, json),
            (
                Action::Move { directory, .. }
                | Action::Drain { directory }
                | Action::Undrain { directory }
                | Action::Fill { directory },
                &[node],
            ) => (directory, node),
            _ => bail!("the cluster has several nodes; name one with --node"),
        };
        let drives = cluster.drives().list(node)?;
        let place = drives
            .iter()
            .position(|it| it.path.trim_end_matches('/') == directory.trim_end_matches('/'));
        let place = place.with_context(|| {
            format!("node {node} has no directory {directory}; give its whole path, as `corelog drive list` shows it")
        })?;
        let path = &drives[place].path;
        let (moved, sentence) = match &action {
            Action::Move { topic, partition, .. } => {
                let named = |it: &&Replica| {
                    *it.topic == **topic && partition.is_none_or(|index| index == it.partition)
                };
                let replicas = drives.iter().flat_map(|it| &it.replicas).filter(named);
                let moves = Moves::from_iter(replicas.map(|it| (it.clone(), path.clone())));
                ensure!(
                    !moves.is_empty(),
                    "node {node} has no such replica; see `corelog topic describe`"
                );
                (carry_out(cluster, node, &moves, true)?, "It has them now.")
            }
            Action::Drain { .. } => {
                (drain(cluster, node, &drives, place)?, "It is empty, and gets no new ones.")
            }
            Action::Fill { .. } => {
                (carry_out(cluster, node, &plan_fill(&drives, place), false)?, "It has its share.")
            }
            _ => (cordon(cluster, node, path, false).map(|()| 0)?, "It may get new ones."),
        };
        let document = json!({ "node": node, "path": &**path, "moved": moved });
        output.report(
            json,
            &document,
            &format!("{path}: {} moved. {sentence}", counted(moved as u64, "replica")),
        )
    })
}

fn list(cluster: &mut Cluster, output: &mut Output, nodes: &[i32], json: bool) -> Result<()> {
    let (mut rows, mut documents) = (Vec::new(), Vec::new());
    for &node in nodes {
        for Drive { path, is_online, is_cordoned, free_bytes, replicas, arriving } in
            cluster.drives().list(node)?
        {
            let state = if !is_online {
                "offline"
            } else if is_cordoned {
                "drained"
            } else {
                "open"
            };
            let (bytes, held, arriving) =
                (replicas.iter().map(|it| it.bytes).sum::<u64>(), replicas.len(), arriving.len());
            documents.push(json!({
                "node": node, "path": &*path, "state": state, "replicas": held, "arriving": arriving,
                "bytes": bytes, "free_bytes": free_bytes,
            }));
            let (size, free) = (ByteSize(bytes).to_string(), cell(free_bytes.map(ByteSize)));
            rows.push([
                node.to_string(),
                path.to_string(),
                state.to_owned(),
                held.to_string(),
                arriving.to_string(),
                size,
                free,
            ]);
        }
    }
    match json {
        true => output.json(&documents),
        false => output
            .table(["NODE", "DIRECTORY", "STATE", "REPLICAS", "ARRIVING", "SIZE", "FREE"], rows),
    }
}

fn cordon(cluster: &mut Cluster, node: i32, path: &str, is_cordoned: bool) -> Result<()> {
    let cordon = cluster.retry(|cluster| cluster.broker_configs().cordon(node))?;
    let Cordon::Directories(mut paths) = cordon else {
        bail!("all of node {node} is drained; run `corelog cluster undrain {node}` first");
    };
    paths.retain(|it| it != path);
    paths.extend(is_cordoned.then(|| path.to_owned()));
    Ok(cluster.broker_configs().set_cordon(node, &Cordon::Directories(paths))?)
}

fn drain(cluster: &mut Cluster, node: i32, drives: &[Drive], place: usize) -> Result<usize> {
    // A drain that plainly cannot finish is refused before it has changed anything.
    check_room(drives, &plan_drain(drives, place)?)?;
    cordon(cluster, node, &drives[place].path, true)?;
    let mut moved = 0;
    loop {
        match plan_drain(&cluster.drives().list(node)?, place)? {
            moves if moves.is_empty() => return Ok(moved),
            moves => moved += carry_out(cluster, node, &moves, false)?,
        }
    }
}

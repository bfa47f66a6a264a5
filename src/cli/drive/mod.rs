//! `corelog drive`: list, move, drain, undrain and fill. The broker does the copying, so a command
//! may be interrupted and run again.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Subcommand;
use serde_json::json;

use super::network::{Network, parse_text};
use super::output::{Output, cell, counted};
use crate::client::{Cluster, Drive, Replica};
use crate::protocol::Str;

const POLL: Duration = Duration::from_millis(250);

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

type Moves = Vec<(Replica, Str)>;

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
        let drives = cluster.drives(node)?;
        let place = drives
            .iter()
            .position(|it| it.path.trim_end_matches('/') == directory.trim_end_matches('/'));
        let place = place.with_context(|| {
            format!("node {node} has no directory {directory}; see `corelog drive list`")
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
                (carry_out(cluster, node, &moves)?, "It has them now.")
            }
            Action::Drain { .. } => {
                (drain(cluster, node, &drives, place)?, "It is empty, and gets no new ones.")
            }
            Action::Fill { .. } => {
                (carry_out(cluster, node, &plan_fill(&drives, place))?, "It has its share.")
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
            cluster.drives(node)?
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
    let listed = cluster.retry(|cluster| cluster.cordon(node))?;
    ensure!(
        listed != "*",
        "all of node {node} is drained; run `corelog cluster undrain {node}` first"
    );
    let others = listed.split(',').filter(|it| !it.is_empty() && *it != path);
    Ok(cluster
        .set_cordon(node, &Vec::from_iter(others.chain(is_cordoned.then_some(path))).join(","))?)
}

fn drain(cluster: &mut Cluster, node: i32, drives: &[Drive], place: usize) -> Result<usize> {
    // A drain that cannot finish is refused before it has changed anything.
    plan_drain(drives, place)?;
    cordon(cluster, node, &drives[place].path, true)?;
    let mut moved = 0;
    loop {
        match plan_drain(&cluster.drives(node)?, place)? {
            moves if moves.is_empty() => return Ok(moved),
            moves => moved += carry_out(cluster, node, &moves)?,
        }
    }
}

/// An empty replica weighs a little too, so that those spread by their number.
fn weight(replica: &Replica) -> u64 {
    replica.bytes.saturating_add(4096)
}

fn loads(drives: &[Drive]) -> Vec<u64> {
    drives.iter().map(|drive| drive.replicas.iter().map(weight).sum()).collect()
}

/// The largest first, each to the emptiest drive. One that is already on its way goes on.
fn plan_drain(drives: &[Drive], leaving: usize) -> Result<Moves> {
    let source = drives
        .get(leaving)
        .filter(|it| it.is_online)
        .context("the directory is offline, so nothing can be read from it")?;
    let open = Vec::from_iter(
        (0..drives.len())
            .filter(|&it| it != leaving && drives[it].is_online && !drives[it].is_cordoned),
    );
    ensure!(!open.is_empty(), "the node has no other open directory; add one with --data-dir");
    let key = |it: &Replica| (it.topic.clone(), it.partition);
    let arriving: Vec<HashSet<_>> =
        drives.iter().map(|it| it.arriving.iter().map(key).collect()).collect();
    let (mut loads, mut replicas, mut moves) =
        (loads(drives), source.replicas.clone(), Moves::new());
    replicas.sort_by_key(|it| Reverse(it.bytes));
    for replica in replicas {
        let rank = |it: &usize| (!arriving[*it].contains(&key(&replica)), loads[*it]);
        let heir = open.iter().copied().min_by_key(rank).unwrap_or(open[0]);
        loads[heir] += weight(&replica);
        moves.push((replica, drives[heir].path.clone()));
    }
    // Sending a replica to where it is calls off its move to the drive.
    let homes = drives
        .iter()
        .flat_map(|drive| drive.replicas.iter().map(|it| (it.clone(), drive.path.clone())));
    moves.extend(homes.filter(|(replica, _)| arriving[leaving].contains(&key(replica))));
    Ok(moves)
}

/// Takes from the fullest drive, the largest first, while that leaves the giver no emptier.
fn plan_fill(drives: &[Drive], filling: usize) -> Moves {
    let (mut loads, mut moves) = (loads(drives), Moves::new());
    let mut offers = Vec::from_iter(drives.iter().map(|it| it.replicas.clone()));
    offers.iter_mut().for_each(|replicas| replicas.sort_by_key(|it| it.bytes));
    offers[filling].clear();
    while let Some(giver) =
        (0..drives.len()).filter(|it| !offers[*it].is_empty()).max_by_key(|it| loads[*it])
    {
        if let Some(replica) = offers[giver]
            .pop()
            .filter(|it| loads[giver] - weight(it) >= loads[filling] + weight(it))
        {
            (loads[giver], loads[filling]) =
                (loads[giver] - weight(&replica), loads[filling] + weight(&replica));
            moves.push((replica, drives[filling].path.clone()));
        }
    }
    moves
}

/// Starts the moves, waits for them, and says how many there were.
fn carry_out(cluster: &mut Cluster, node: i32, moves: &Moves) -> Result<usize> {
    cluster.transfer(node, moves)?;
    let wanted: HashSet<_> =
        moves.iter().map(|(it, path)| (&*it.topic, it.partition, &**path)).collect();
    let mut shown = 0;
    loop {
        let (drives, mut left, mut arrived) = (cluster.drives(node)?, 0, 0);
        for drive in &drives {
            let count = |list: &[Replica]| {
                list.iter()
                    .filter(|it| wanted.contains(&(&*it.topic, it.partition, &*drive.path)))
                    .count()
            };
            (left, arrived) = (left + count(&drive.arriving), arrived + count(&drive.replicas));
        }
        if left == 0 {
            let missing = moves.len().saturating_sub(arrived) as u64;
            ensure!(
                missing == 0,
                "{} did not arrive: a drive failed, or a topic was deleted or sent elsewhere; run this again",
                counted(missing, "replica")
            );
            return Ok(arrived);
        }
        if std::mem::replace(&mut shown, left) != left {
            let _ = writeln!(std::io::stderr(), "replicas left to move: {left}");
        }
        std::thread::sleep(POLL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drives(sizes: &[&[u64]]) -> Vec<Drive> {
        let drive = |(index, sizes): (usize, &&[u64])| {
            let replica = |(&mib, partition): (&u64, i32)| Replica {
                topic: index.to_string().into(),
                partition,
                bytes: mib << 20,
            };
            let replicas = sizes.iter().zip(0..).map(replica).collect();
            Drive {
                path: format!("/{index}").into(),
                is_online: true,
                replicas,
                ..Drive::default()
            }
        };
        sizes.iter().enumerate().map(drive).collect()
    }

    fn outline(moves: Moves) -> Vec<String> {
        moves.iter().map(|(it, path)| format!("{}{path}", it.bytes >> 20)).collect()
    }

    #[test]
    fn a_drain_evens_out_the_other_drives() {
        assert_eq!(
            outline(plan_drain(&drives(&[&[1, 5, 3], &[4], &[]]), 0).unwrap()),
            ["5/2", "3/1", "1/2"]
        );
        assert!(plan_drain(&drives(&[&[1]]), 0).is_err());
    }

    #[test]
    fn a_fill_stops_at_an_even_share() {
        assert_eq!(outline(plan_fill(&drives(&[&[2, 2, 2], &[2, 2, 2], &[]]), 2)), ["2/2", "2/2"]);
        assert_eq!(outline(plan_fill(&drives(&[&[9, 1], &[]]), 1)), ["1/1"]);
    }
}

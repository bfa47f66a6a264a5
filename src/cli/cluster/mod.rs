//! `corelog cluster`: dev, status, config, rebalance, drain, undrain, remove and rebuild.

mod config;
mod dev;
mod drain;
mod rebalance;
mod rebuild;
mod status;

use anyhow::Result;
use clap::{Subcommand, value_parser};
use serde_json::json;

use super::network::Network;

/// The arguments of `corelog cluster`.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run three nodes on loopback, until interrupted
    Dev(dev::Arguments),
    /// Show the nodes, the controller and the partitions that lack replicas
    Status(CommonFlags),
    /// Show the settings in force and where each comes from, or change some while the nodes run
    Config(config::Arguments),
    /// Show, run, pause or cancel the moves that balance the cluster
    Rebalance(rebalance::Arguments),
    /// Move every replica off a node, and give it no new ones
    Drain {
        #[command(flatten)]
        target: Target,
        /// Where no other node can take a replica, drop it and leave the partition with fewer
        #[arg(long)]
        reduce: bool,
    },
    /// Let a drained node have new replicas again
    Undrain(Target),
    /// Forget a node that has been drained and stopped, and take away its vote
    Remove(Target),
    /// Make a stopped voter the only one, after most have lost their disks
    Rebuild(rebuild::Arguments),
}

#[derive(clap::Args)]
struct CommonFlags {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    network: Network,
}

#[derive(clap::Args)]
struct Target {
    /// The node's id
    #[arg(value_parser = value_parser!(i32).range(0..))]
    node: i32,
    #[command(flatten)]
    common: CommonFlags,
}

pub fn run(arguments: Arguments) -> Result<()> {
    match arguments.action {
        Action::Dev(arguments) => dev::run(arguments),
        Action::Config(arguments) => config::run(arguments),
        Action::Rebalance(arguments) => rebalance::run(arguments),
        Action::Rebuild(arguments) => rebuild::run(arguments),
        Action::Status(CommonFlags { json, network }) => {
            network.run(|mut cluster, output| status::show(&mut cluster, output, json))
        }
        Action::Drain { target: Target { node, common }, reduce } => {
            common.network.run(|mut cluster, output| {
                drain::drain(&mut cluster, node, reduce)?;
                output.report(
                    common.json,
                    &json!({ "node": node }),
                    &format!("Node {node} has no replicas, and gets no new ones."),
                )
            })
        }
        Action::Undrain(Target { node, common }) => common.network.run(|mut cluster, output| {
            cluster.broker_configs().uncordon_node(node)?;
            output.report(
                common.json,
                &json!({ "node": node }),
                &format!("Node {node} may get new replicas."),
            )
        }),
        Action::Remove(Target { node, common }) => common.network.run(|mut cluster, output| {
            cluster.nodes().unregister(node)?;
            output.report(common.json, &json!({ "node": node }), &format!("Removed node {node}."))
        }),
    }
}

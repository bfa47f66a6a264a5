//! `corelog cluster config`.

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;

use super::CommonFlags;
use crate::cli::network::parse_text;
use crate::cli::output::{Output, cell};
use crate::cli::topic::parse_setting;
use crate::client::Cluster;
use crate::config::Source;

/// The arguments of `corelog cluster config`.
#[derive(clap::Args)]
pub struct Arguments {
    /// Show or change one node's settings [default: change those of all, and show any node's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    node: Option<i32>,
    /// Change a setting while the nodes run, such as retention.ms=3d; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
    /// Undo such a change; may be repeated
    #[arg(long, value_name = "KEY", value_parser = parse_text)]
    unset: Vec<String>,
    /// Include the settings that are at their defaults
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    common: CommonFlags,
}

#[derive(Serialize)]
struct Row {
    name: String,
    value: Option<String>,
    source: &'static str,
}

pub fn run(Arguments { node, set, unset, all, common }: Arguments) -> Result<()> {
    common.network.run(|mut cluster, output| {
        let set = set.iter().map(|(name, value)| (name.as_str(), Some(value.as_str())));
        let changes: Vec<_> = set.chain(unset.iter().map(|name| (name.as_str(), None))).collect();
        if changes.is_empty() {
            return show(&mut cluster, output, node, (all, common.json));
        }
        cluster.broker_configs().alter(node, &changes)?;
        let whose = node.map_or("the cluster".to_owned(), |node| format!("node {node}"));
        let document = serde_json::json!({ "node": node });
        output.report(common.json, &document, &format!("Changed the settings of {whose}."))
    })
}

fn show(
    cluster: &mut Cluster,
    output: &mut Output,
    node: Option<i32>,
    (all, json): (bool, bool),
) -> Result<()> {
    let node = match node {
        Some(node) => node,
        None => cluster.nodes().list()?.1.iter().find(|it| it.is_active).map_or(-1, |it| it.id),
    };
    let sources = [(Source::Node, "node"), (Source::Cluster, "cluster"), (Source::Broker, "file")];
    let rows = cluster.broker_configs().describe(node)?.into_iter().filter_map(|it| {
        let source = sources.iter().find(|known| known.0 as i8 == it.config_source);
        let source = source.map(|known| known.1).or(all.then_some("default"))?;
        Some(Row { name: it.name.to_string(), value: it.value.map(|it| it.to_string()), source })
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    if json {
        return output.json(&rows);
    }
    output.line(format!("The settings in force on node {node}:\n"))?;
    let cells = rows.into_iter().map(|it| [it.name, it.source.to_owned(), cell(it.value)]);
    output.table(["SETTING", "SOURCE", "VALUE"], cells)
}

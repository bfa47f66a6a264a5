//! `corelog cluster rebuild`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::value_parser;

use crate::cli::offline;
use crate::cli::output::{Output, joined};
use crate::shard;

/// The arguments of `corelog cluster rebuild`.
#[derive(clap::Args)]
pub struct Arguments {
    /// Every data directory of the stopped voter that is to carry on
    #[arg(value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,
    /// The nodes whose data is gone for good, separated by commas. None may ever start on it again
    #[arg(long, value_name = "N", required = true, value_delimiter = ',')]
    #[arg(value_parser = value_parser!(i32).range(0..))]
    lost: Vec<i32>,
}

pub fn run(Arguments { directories, lost }: Arguments) -> Result<()> {
    let listed = joined(&lost);
    let node = offline::run(&directories, true, async move |runtime, drives| {
        // Its source would be printed a second time.
        shard::rebuild_quorum(&*runtime, &drives, &lost).await.map_err(|error| anyhow!("{error}"))
    })?;
    let mut output = Output::new();
    output.line(format!(
        "Node {node} is now the only voter. Start it, and then nodes {listed} with empty directories \
         and, if clients log in, its join token."
    ))?;
    output.flush()
}

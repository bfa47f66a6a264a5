//! `corelog bench`.

use std::io::Write;

use anyhow::ensure;

use super::bench_flags::{BrokerFlags, LoadFlags, interrupt_on_signal};
use super::bench_report::{clear_progress, show_progress, write_summary};
use crate::bench::{self, Workload};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: BrokerFlags,
    #[command(flatten)]
    load: LoadFlags,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let cancel = interrupt_on_signal();
    let workload = arguments.load.apply(Workload::default());
    workload.validate()?;
    let (target, _scratch) = arguments.broker.start()?;
    let outcome = bench::run(&target, &workload, &mut show_progress, &cancel);
    clear_progress();
    let (outcome, mut output) = (outcome?, std::io::stdout().lock());
    if arguments.json {
        writeln!(output, "{}", serde_json::to_string_pretty(&outcome)?)?;
    } else {
        write_summary(&mut output, &outcome)?;
    }
    let is_clean = outcome.check.is_none_or(|check| check.is_clean());
    ensure!(is_clean, "records were lost, duplicated or reordered");
    Ok(())
}

//! `corelog import`.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;

use super::output::{Output, counted, escape};
use super::serve::Setup;
use crate::config::{Problems, Role, Values};
use crate::import::{self, Summary};

const PROGRESS_PAUSE: Duration = Duration::from_secs(2);

/// The arguments of `corelog import`.
#[derive(clap::Args)]
pub struct Arguments {
    /// Each of Kafka's log.dirs, and its metadata.log.dir if that is another
    #[arg(required = true, value_name = "KAFKA_LOG_DIR")]
    sources: Vec<PathBuf>,
    #[command(flatten)]
    setup: Setup,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { sources, setup, json }: Arguments) -> Result<()> {
    let mut problems = Problems::default();
    let (flags, config, mut due) = (setup.flags(), setup.config(&mut problems), Instant::now());
    if config.resolve(&mut Problems::default()).kraft.role != Role::Both {
        problems.add("an import makes a node that is both broker and controller: set process.roles=broker,controller and list it among the voters, or copy with MirrorMaker");
    }
    problems.finish()?;
    // A file may only be repeating corelog's defaults, but a flag is meant.
    let mut told = Values::shared(config.settings());
    flags.iter().for_each(|(name, _)| told.adopt(name, &flags));
    let mut show = |done: u64, total: u64| {
        if Instant::now() >= due {
            due = Instant::now() + PROGRESS_PAUSE;
            let percent = done * 100 / total.max(1);
            let _ = writeln!(
                std::io::stderr(),
                "read {} of {} ({percent}%)",
                ByteSize(done),
                ByteSize(total)
            );
        }
    };
    let summary = import::run(&sources, (config.settings(), &told), &mut show)
        .map_err(|error| anyhow!(escape(format!("{error:#}"))))?;
    let mut output = Output::new();
    if json { output.json(&summary) } else { describe(&mut output, &summary) }?;
    output.flush()?;
    ensure!(
        summary.failures.is_empty(),
        "the import is incomplete; mend what has failed, and run it again to go on from there"
    );
    Ok(())
}

fn describe(output: &mut Output, summary: &Summary) -> Result<()> {
    let Summary { topics, partitions, records, groups, users, acls, quotas, left_behind, failures } =
        summary;
    let [topics, partitions, records, groups] =
        [(topics, "topic"), (partitions, "partition"), (records, "new record"), (groups, "group")]
            .map(|(count, noun)| counted(*count, noun));
    output.line(format!(
        "Imported {topics} with {partitions} and {records}, and the offsets of {groups}."
    ))?;
    if users + acls + quotas > 0 {
        let [users, acls, quotas] = [(users, "user"), (acls, "ACL"), (quotas, "quota")]
            .map(|(count, noun)| counted(*count, noun));
        output.line(format!("Imported {users}, {acls} and {quotas}."))?;
    }
    left_behind
        .iter()
        .try_for_each(|note| output.line(format!("Not carried: {}", escape(note))))?;
    failures.iter().try_for_each(|note| output.line(format!("Failed: {}", escape(note))))
}

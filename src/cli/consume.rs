//! `corelog consume`: prints a topic's records, alone or as a member of a group.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, bail};
use clap::value_parser;
use jiff::Timestamp;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::json_record::JsonRecord;
use super::network::{Network, parse_text};
use super::output::{Output, cell, escape, joined, warn};
use super::position;
use crate::client::{ClientError, Consumer, Event, Fetched, Interrupt, Isolation, Position};
use crate::record::Record;

/// The arguments of `corelog consume`.
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = parse_text)]
    topic: String,
    /// Where to begin; in a group, only where it has no offset yet. TIME is 2026-01-31T09:00:00Z,
    /// @MILLISECONDS or an age such as 15min
    #[arg(long, value_name = position::FORMS, default_value = "start")]
    #[arg(value_parser = position::parse)]
    from: Position,
    /// Stop after this many records [default: go on until interrupted]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Share the partitions with this group's members, and commit what has been printed
    #[arg(short, long, conflicts_with = "partition", value_parser = parse_text)]
    group: Option<String>,
    /// Read this partition only
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Also print each record's topic, partition, offset, timestamp, key and headers
    #[arg(long)]
    meta: bool,
    /// Print JSON Lines, which `produce --json` reads
    #[arg(long)]
    json: bool,
    /// Leave out aborted transactions, and wait for open ones
    #[arg(long)]
    read_committed: bool,
    #[command(flatten)]
    network: Network,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { from, partition, .. } = arguments;
    if arguments.group.is_some() && matches!(from, Position::Offset(_)) {
        bail!("a group resumes at its own offsets; move them with `corelog group seek`");
    }
    let isolation = match arguments.read_committed {
        true => Isolation::ReadCommitted,
        false => Isolation::ReadUncommitted,
    };
    arguments.network.run(|mut cluster, output| {
        let topic = cluster.topic(&arguments.topic)?;
        position::require_one_partition(from, &topic, partition)?;
        let mut consumer = match &arguments.group {
            Some(group) => Consumer::in_group(cluster, &topic, group, from, isolation),
            None => Consumer::assigned(cluster, &topic, partition, from, isolation)?,
        };
        let interrupt = catch_signals().context("cannot handle signals")?;
        consumer.set_interrupt(interrupt);
        let remaining = arguments.count.unwrap_or(u64::MAX);
        let is_terminal = io::stdout().is_terminal();
        let mut printer = Printer { arguments: &arguments, output, remaining, is_terminal };
        let outcome = printer.follow(&mut consumer);
        if !consumer.close().context("the last records printed were not committed")? {
            warn("the group rebalanced before the last commit, so some records will be read again");
        }
        outcome
    })
}

/// The first signal ends the command in good order, and a second ends it at once.
fn catch_signals() -> io::Result<Interrupt> {
    let interrupt = Interrupt::default();
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, interrupt.0.clone())?;
        flag::register(signal, interrupt.0.clone())?;
    }
    Ok(interrupt)
}

struct Printer<'a> {
    arguments: &'a Arguments,
    output: &'a mut Output,
    remaining: u64,
    is_terminal: bool,
}

impl Printer<'_> {
    fn follow(&mut self, consumer: &mut Consumer) -> Result<()> {
        if self.arguments.meta && !self.arguments.json {
            self.output.line("TOPIC\tPARTITION\tOFFSET\tTIMESTAMP\tKEY\tHEADERS\tVALUE")?;
            self.output.flush()?;
        }
        while self.remaining > 0 {
            match consumer.poll() {
                Ok(Event::Batch(batch)) => {
                    let next_offset = self.print_batch(&batch)?;
                    self.output.flush()?;
                    consumer.mark_done(batch.partition, next_offset);
                }
                Ok(Event::Reset { partition, from, to }) => warn(&format!(
                    "partition {partition} no longer holds offset {from}; going on from {to}"
                )),
                Ok(Event::Idle) => self.output.check_reader()?,
                Err(ClientError::Interrupted) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Returns the first offset that has not been printed.
    fn print_batch(&mut self, batch: &Fetched) -> Result<i64> {
        for record in batch.records() {
            let record = record?;
            if self.remaining == 0 {
                return Ok(record.offset.0);
            }
            self.print(batch.partition, &record)?;
            self.remaining -= 1;
        }
        Ok(batch.next_offset())
    }

    fn print(&mut self, partition: i32, record: &Record<'_>) -> Result<()> {
        let Arguments { topic, meta, json, .. } = self.arguments;
        let value = record.value.unwrap_or_default();
        match (json, meta) {
            (true, _) => {
                let source = meta.then_some((topic.as_str(), partition));
                self.output.json(&JsonRecord { source, record })
            }
            (false, true) => self.output.line(row(topic, partition, record)),
            (false, false) if self.is_terminal => self.output.line(escape(value)),
            (false, false) => self.output.line(value),
        }
    }
}

/// Rows are printed as they come, so they are separated by tabs and not aligned.
fn row(topic: &str, partition: i32, record: &Record<'_>) -> String {
    let field = |bytes: Option<&[u8]>| cell(bytes.map(escape));
    let time = Timestamp::from_millisecond(record.timestamp).ok().filter(|_| record.timestamp >= 0);
    let time = cell(time.map(|time| format!("{time:.3}")));
    let headers =
        record.headers.clone().map(|it| format!("{}={}", escape(it.key), field(it.value)));
    let (key, headers, value) = (field(record.key), joined(headers), field(record.value));
    format!("{topic}\t{partition}\t{}\t{time}\t{key}\t{headers}\t{value}", record.offset.0)
}

//! `corelog inspect`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::output::counted;
use super::remote_store::StoreFlags;
use super::{inspect_remote, offline};
use crate::quorum::log::MetadataLog;
use crate::record::{self, Records};
use crate::storage;
use crate::storage::inspect::{self, Dumped, InspectError, Report, Task};

const DECOMPRESSED_MAX_BYTES: usize = 1 << 30;
/// A field's name, and its name when its bytes are not UTF-8.
const KEY: [&str; 2] = ["key", "key_base64"];
const VALUE: [&str; 2] = ["value", "value_base64"];

/// The arguments of `corelog inspect`.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("task").args(["list", "batches", "records", "repair"]))]
pub struct Arguments {
    /// The data directories of one broker, or an object store's URL. Nothing in them is changed without --repair
    #[arg(value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,
    /// Also show each partition's offsets and size
    #[arg(long)]
    list: bool,
    /// Print the header and the place of each of a partition's batches
    #[arg(long, value_name = "TOPIC-N")]
    batches: Option<String>,
    /// Print each of a partition's records
    #[arg(long, value_name = "TOPIC-N")]
    records: Option<String>,
    /// Keep every whole batch, move damaged bytes to DIR/damaged, and lift the fences
    #[arg(long)]
    repair: bool,
    /// Print JSON: a line for each batch or record, or else one report
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreFlags,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    if let Some(url) = arguments.directories[0].to_str().filter(|it| it.contains("://")) {
        return arguments.inspect_store(url);
    }
    offline::run(
        &arguments.directories.clone(),
        arguments.repair,
        async move |runtime, disks: Vec<_>| {
            let mut out = BufWriter::new(io::stdout());
            let mut dump = |dumped: Dumped<'_>| match arguments.records {
                Some(_) => print_records(&mut out, &dumped, arguments.json),
                None => print_batch(&mut out, &dumped, arguments.json),
            };
            let task = match arguments.batches.as_ref().or(arguments.records.as_ref()) {
                Some(name) => Task::Dump(name, &mut dump),
                None if arguments.repair => Task::Repair,
                None => Task::Verify,
            };
            let reports = inspect::inspect::<MetadataLog>(&runtime, &disks, task).await;
            arguments.conclude(&mut out, reports)
        },
    )
}

impl Arguments {
    fn inspect_store(&self, url: &str) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.directories.len() == 1 && !self.repair,
            "an object store is named alone, and cannot be repaired"
        );
        let (store, survey) = self.store.survey(url)?;
        let Some(name) = self.batches.as_ref().or(self.records.as_ref()) else {
            return inspect_remote::report(&*store, &survey, self.list, self.json);
        };
        let mut out = BufWriter::new(io::stdout());
        let dumped =
            inspect_remote::dump(&*store, &survey, name, &mut |dumped| match self.records {
                Some(_) => print_records(&mut out, &dumped, self.json),
                None => print_batch(&mut out, &dumped, self.json),
            });
        match dumped.and_then(|()| Ok(out.flush()?)) {
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) =>
            {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn conclude(
        &self,
        out: &mut impl Write,
        reports: Result<Vec<Report>, InspectError>,
    ) -> anyhow::Result<()> {
        let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
        let reports = match reports {
            Err(InspectError::Storage(storage::Error::Io { source, .. })) if is_closed(&source) => {
                return Ok(());
            }
            // Its source would be printed a second time.
            reports => reports.map_err(|error| anyhow!("{error}"))?,
        };
        let printed = if self.batches.is_some() || self.records.is_some() {
            reports.iter().flat_map(Report::lines).for_each(|line| eprintln!("{line}"));
            Ok(())
        } else if self.json {
            writeln!(out, "{}", json!({ "directories": serde_json::to_value(&reports)? }))
        } else {
            reports.iter().try_for_each(|report| self.print_report(out, report))
        };
        printed
            .and_then(|()| out.flush())
            .or_else(|e| if is_closed(&e) { Ok(()) } else { Err(e) })?;
        if !self.repair && reports.iter().any(Report::is_damaged) {
            bail!(
                "there is damage; restore a backup, or run this with --repair to keep what is whole"
            );
        }
        Ok(())
    }

    fn print_report(&self, out: &mut impl Write, report: &Report) -> io::Result<()> {
        if self.list {
            print_partitions(out, report)?;
        }
        report.lines().iter().try_for_each(|line| writeln!(out, "{line}"))?;
        let verdict = match (&report.damaged_bytes_in, report.problems.len()) {
            (Some(home), _) => format!("repaired; the damaged bytes are in {}", home.display()),
            (None, 0) => "no damage".to_owned(),
            (None, 1) => "1 problem".to_owned(),
            (None, count) => format!("{count} problems"),
        };
        let records: u64 = report.partitions.iter().map(|partition| partition.records).sum();
        let (records, partitions) =
            (counted(records, "record"), counted(report.partitions.len() as u64, "partition"));
        writeln!(out, "{}: {records} in {partitions}, {verdict}", report.directory.display())
    }
}

fn print_partitions(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let mut rows =
        vec![["PARTITION", "START", "END", "RECORDS", "BYTES", "STATE"].map(String::from)];
    rows.extend(report.partitions.iter().map(|it| {
        [
            format!("{}-{}", it.topic, it.partition),
            it.start_offset.to_string(),
            it.end_offset.to_string(),
            it.records.to_string(),
            it.bytes.to_string(),
            if it.damaged { "damaged" } else { "whole" }.to_owned(),
        ]
    }));
    let widths: [usize; 6] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{}", cells.collect::<String>().trim_end())
    })
}

fn print_batch(out: &mut impl Write, dumped: &Dumped<'_>, json: bool) -> io::Result<()> {
    let header = &dumped.batch.header;
    let fields = [
        ("base_offset", json!(header.base_offset.0)),
        ("last_offset", json!(header.last_offset().0)),
        ("records", json!(header.record_count)),
        ("bytes", json!(header.size())),
        ("leader_epoch", json!(header.leader_epoch.0)),
        ("max_timestamp", json!(header.max_timestamp)),
        ("compression", json!(header.compression().to_string())),
        ("producer_id", json!(header.producer_id)),
        ("producer_epoch", json!(header.producer_epoch)),
        ("base_sequence", json!(header.base_sequence)),
        ("file", json!(dumped.file.to_string_lossy())),
        ("position", json!(dumped.position)),
    ];
    print_fields(out, dumped, &fields, json)
}

fn print_records(out: &mut impl Write, dumped: &Dumped<'_>, json: bool) -> io::Result<()> {
    let plain =
        record::decompress(dumped.batch, DECOMPRESSED_MAX_BYTES).map_err(io::Error::other)?;
    for record in Records::new(&dumped.batch.header, &plain) {
        let record = record.map_err(io::Error::other)?;
        let headers = record.headers.map(|header| {
            Value::from_iter([text(KEY, Some(header.key)), text(VALUE, header.value)])
        });
        let fields = [
            ("offset", json!(record.offset.0)),
            ("timestamp", json!(record.timestamp)),
            text(KEY, record.key),
            text(VALUE, record.value),
            ("headers", headers.collect()),
        ];
        print_fields(out, dumped, &fields, json)?;
    }
    Ok(())
}

fn text([plain, encoded]: [&'static str; 2], bytes: Option<&[u8]>) -> (&'static str, Value) {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => (plain, json!(text)),
        Err(_) => (encoded, json!(bytes.map(|bytes| BASE64_STANDARD.encode(bytes)))),
    }
}

/// Values are JSON in either form, which keeps a record's control characters off the terminal.
fn print_fields(
    out: &mut impl Write,
    dumped: &Dumped<'_>,
    fields: &[(&str, Value)],
    json: bool,
) -> io::Result<()> {
    if json {
        write!(out, r#"{{"topic":{},"partition":{}"#, json!(dumped.topic), dumped.partition)?;
        fields.iter().try_for_each(|(name, value)| write!(out, r#","{name}":{value}"#))?;
        return writeln!(out, "}}");
    }
    let fields: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={value}")).collect();
    writeln!(out, "{}", fields.join(" "))
}

//! Reads the OpenMessaging Benchmark's workload files: YAML, one flat map of settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use yaml_rust2::parser::{Event, Parser};

use super::{Keys, Mode, Workload};
use crate::config::quote;
use crate::io::text;

const FILE_BYTES_MAX: u64 = 1 << 20;
const KEY_COUNT: u32 = 10_000;
const WHOLE: &str = "a whole number, in digits alone";
const NUMBER: &str = "a number, with a point and no unit";

/// A workload as an OpenMessaging Benchmark file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadFile {
    pub name: String,
    pub workload: Workload,
    /// The fields that mean nothing. The benchmark itself ignores them, but one may be a slip.
    pub unknown: Vec<String>,
}

impl WorkloadFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = text::read(path, FILE_BYTES_MAX).map_err(Into::into).and_then(|text| {
            Self::parse(&text, path)
                .map_err(|error| anyhow::anyhow!("{error:#}{}", text::odd_space_note(&text)))
        });
        read.with_context(|| format!("cannot use the workload file {}", path.display()))
    }

    fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        let mut fields = Fields::parse(text)?;
        let mut workload = Workload {
            topics: fields.required("topics", WHOLE)?,
            partitions: Some(fields.required("partitionsPerTopic", WHOLE)?),
            record_bytes: fields.required("messageSize", WHOLE)?,
            producers: fields.required("producersPerTopic", WHOLE)?,
            rate: Some(fields.required::<u32>("producerRate", WHOLE)?.into())
                .filter(|&it| it > 0.0),
            duration: Some(minutes(fields.required("testDurationMinutes", WHOLE)?)),
            warmup: minutes(fields.take("warmupDurationMinutes", WHOLE)?.unwrap_or(1)),
            key_count: KEY_COUNT,
            ..Workload::default()
        };
        workload.keys = match fields.take::<String>("keyDistributor", "")?.as_deref() {
            None | Some("NO_KEY") => Keys::None,
            Some("KEY_ROUND_ROBIN" | "RANDOM_NANO") => Keys::Uniform,
            Some(other) => bail!(
                "keyDistributor is {}; it takes NO_KEY, KEY_ROUND_ROBIN or RANDOM_NANO",
                quote(other)
            ),
        };
        read_consumers(&mut fields, &mut workload)?;
        read_payload(&mut fields, &mut workload, path)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = fields.take("name", "")?.unwrap_or_else(|| stem.into_owned());
        Ok(Self { name, workload, unknown: fields.0.into_keys().collect() })
    }
}

fn read_consumers(fields: &mut Fields, workload: &mut Workload) -> anyhow::Result<()> {
    let subscriptions: u32 = fields.required("subscriptionsPerTopic", WHOLE)?;
    let consumers: u32 = fields.required("consumerPerSubscription", WHOLE)?;
    let backlog: u32 = fields.take("consumerBacklogSizeGB", WHOLE)?.unwrap_or(0);
    let drained = fields.take("backlogDrainRatio", NUMBER)?.unwrap_or(1.0);
    ensure!(drained == 1.0, "the whole backlog is always drained: remove backlogDrainRatio");
    workload.backlog_bytes = u64::from(backlog) << 30;
    if subscriptions > 0 && consumers > 0 {
        (workload.subscriptions, workload.consumers) = (subscriptions, consumers);
        workload.mode = if backlog > 0 { Mode::Backlog } else { Mode::EndToEnd };
    }
    Ok(())
}

fn read_payload(fields: &mut Fields, workload: &mut Workload, path: &Path) -> anyhow::Result<()> {
    let file: Option<PathBuf> = fields.take("payloadFile", "")?;
    let random_share: f64 = fields.take("randomBytesRatio", NUMBER)?.unwrap_or(0.0);
    ensure!(
        (0.0..=1.0).contains(&random_share),
        "randomBytesRatio takes 0 to 1, not {random_share}"
    );
    // The pool here is sized so that no batch repeats a value.
    fields.take::<u32>("randomizedPayloadPoolSize", WHOLE)?;
    let is_random = fields.take::<String>("useRandomizedPayloads", "")?;
    match is_random.map(|word| word.to_lowercase()).as_deref() {
        Some("true" | "yes" | "on") => workload.compressibility = 1.0 - random_share,
        None | Some("false" | "no" | "off") => {
            // The benchmark's files name it from the top of its tree, above their own directory.
            workload.payload_file = file.map(|file| {
                let above = path.ancestors().skip(1).map(|directory| directory.join(&file));
                [file.clone()].into_iter().chain(above).find(|it| it.is_file()).unwrap_or(file)
            });
        }
        Some(other) => bail!("useRandomizedPayloads is {}; it takes true or false", quote(other)),
    }
    Ok(())
}

fn minutes(count: u32) -> Duration {
    Duration::from_secs(60 * u64::from(count))
}

/// Each field's line and value.
struct Fields(BTreeMap<String, (usize, String)>);

impl Fields {
    fn parse(text: &str) -> anyhow::Result<Self> {
        let mut parser = Parser::new_from_str(text);
        let (mut fields, mut key, mut maps) = (BTreeMap::new(), None, 0);
        loop {
            let (event, at) = parser.next_token().map_err(|error| anyhow!("{error}"))?;
            match event {
                Event::StreamEnd => return Ok(Self(fields)),
                Event::StreamStart
                | Event::DocumentStart
                | Event::DocumentEnd
                | Event::MappingEnd => {}
                Event::MappingStart(..) if maps == 0 => maps += 1,
                Event::Scalar(text, ..) if maps > 0 => match key.take() {
                    None => key = Some((at.line(), text)),
                    Some((line, key)) => {
                        let earlier = fields.insert(key.clone(), (line, text));
                        ensure!(earlier.is_none(), "line {line} gives {} again", quote(&key));
                    }
                },
                _ => bail!("line {} is not of the form `name: value`", at.line()),
            }
        }
    }

    fn take<T: FromStr>(&mut self, name: &str, form: &str) -> anyhow::Result<Option<T>> {
        let is_set = |field: &(usize, String)| !["", "~", "null"].contains(&field.1.as_str());
        let Some((line, text)) = self.0.remove(name).filter(is_set) else { return Ok(None) };
        let value = text.trim().parse().ok().map(Some);
        value
            .with_context(|| format!("on line {line}, {name} is {}; it takes {form}", quote(&text)))
    }

    fn required<T: FromStr>(&mut self, name: &str, form: &str) -> anyhow::Result<T> {
        self.take(name, form)?.with_context(|| format!("it has no value for {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "name: two topics\ntopics: 2\npartitionsPerTopic: 16\nmessageSize: 100\n\
        keyDistributor: \"RANDOM_NANO\"\nuseRandomizedPayloads: true\nrandomBytesRatio: 0.25\n\
        subscriptionsPerTopic: 3\nconsumerPerSubscription: 4\nproducersPerTopic: 5\n\
        producerRate: 50000 # in all\nconsumerBacklogSizeGB: 2\ntestDurationMinutes: 15\n";

    fn parse(text: &str) -> Result<WorkloadFile, String> {
        WorkloadFile::parse(text, Path::new("load.yaml")).map_err(|error| error.to_string())
    }

    #[test]
    fn every_field_finds_its_place() {
        let workload = Workload {
            mode: Mode::Backlog,
            topics: 2,
            partitions: Some(16),
            record_bytes: 100,
            keys: Keys::Uniform,
            key_count: 10_000,
            compressibility: 0.75,
            subscriptions: 3,
            consumers: 4,
            producers: 5,
            rate: Some(50_000.0),
            backlog_bytes: 2 << 30,
            warmup: Duration::from_secs(60),
            duration: Some(Duration::from_secs(900)),
            ..Workload::default()
        };
        let expected =
            WorkloadFile { name: "two topics".into(), workload, unknown: vec!["a".into()] };
        assert_eq!(parse(&format!("{TEXT}a: 1\n")), Ok(expected.clone()));
        assert_eq!(parse(&format!("---\n{TEXT}a:\n").replace('\n', "\r\n")), Ok(expected));
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        let faults = [
            (TEXT.replace("50000", "50,000"), "on line 11, producerRate is \"50,000\""),
            (TEXT.replace("messageSize", "size"), "it has no value for messageSize"),
            (format!("{TEXT}topics: 3\n"), "line 14 gives \"topics\" again"),
            (format!("{TEXT}more: [1]\n"), "line 14 is not of the form"),
        ];
        for (text, start) in faults {
            let error = parse(&text).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}

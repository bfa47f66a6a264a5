//! A workload file, of the benchmark itself or of a fork.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::fields::{self, Fields, NUMBER, WHOLE};
use crate::bench::{Keys, Mode, SizeShare, Workload};
use crate::config::quote;

const KEY_COUNT: u32 = 10_000;
/// Fields that change the load and cannot be followed, with what happens instead.
const NOT_APPLIED: [(&str, &str); 4] = [
    ("producerRateList", "producerRate holds throughout"),
    ("partitionsPerTopicList", "every topic has partitionsPerTopic"),
    ("producersPerTopicList", "every topic has producersPerTopic"),
    ("thresholds", "judge the result by its JSON"),
];
/// Fields that change only how the benchmark itself works or prints.
const WITHOUT_EFFECT: [&str; 3] =
    ["randomizedPayloadPoolSize", "sampleRateMillis", "logIntervalMillis"];

/// A workload as an OpenMessaging Benchmark file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadFile {
    pub name: String,
    pub workload: Workload,
    /// A sentence on each field that is unknown or is not followed.
    pub warnings: Vec<String>,
}

impl WorkloadFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        fields::read(path, "workload", |text| Self::parse(text, path))
    }

    fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        let (mut fields, mut warnings) = (Fields::parse(text)?, Vec::new());
        ensure!(
            !fields.discard("nameFormat"),
            "it is a template; give one of the workloads that are made from it"
        );
        let mut workload = Workload {
            topics: fields.required("topics", WHOLE)?,
            partitions: Some(fields.required("partitionsPerTopic", WHOLE)?),
            producers: fields.required("producersPerTopic", WHOLE)?,
            warmup: minutes(fields.take("warmupDurationMinutes", WHOLE)?.unwrap_or(1)),
            key_count: KEY_COUNT,
            ..Workload::default()
        };
        read_sizes(&mut fields, &mut workload)?;
        read_rate(&mut fields, &mut workload, &mut warnings)?;
        read_keys(&mut fields, &mut workload)?;
        read_consumers(&mut fields, &mut workload)?;
        read_payload(&mut fields, &mut workload, path)?;
        if fields.take("backlogDrainRatio", NUMBER)?.is_some_and(|ratio: f64| ratio != 1.0) {
            warnings.push(not_applied("backlogDrainRatio", "the whole backlog is drained"));
        }
        let given = NOT_APPLIED.into_iter().filter(|(name, _)| fields.discard(name));
        warnings.extend(given.map(|(name, instead)| not_applied(name, instead)));
        WITHOUT_EFFECT.into_iter().for_each(|name| _ = fields.discard(name));
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = fields.take("name", "")?.unwrap_or_else(|| stem.into_owned());
        warnings.extend(fields.unknown());
        Ok(Self { name, workload, warnings })
    }
}

fn not_applied(name: &str, instead: &str) -> String {
    format!("field {name} cannot be applied: {instead}")
}

/// The benchmark sends the middle size of each range.
fn read_sizes(fields: &mut Fields, workload: &mut Workload) -> anyhow::Result<()> {
    for [range, weight] in fields.take_pairs("messageSizeDistribution")? {
        let (least, most) = range.split_once('-').unwrap_or((&range, &range));
        let bounds = size(least).zip(size(most)).filter(|(least, most)| least <= most);
        let ((least, most), weight) = bounds.zip(weight.trim().parse().ok()).with_context(|| {
            let (range, weight) = (quote(&range), quote(&weight));
            format!("messageSizeDistribution has {range}: {weight}; it takes lines such as \"1KB-4KB\": 3")
        })?;
        workload.record_sizes.push(SizeShare { bytes: least.midpoint(most), weight });
    }
    if workload.record_sizes.is_empty() {
        workload.record_bytes = fields.required("messageSize", WHOLE)?;
        return Ok(());
    }
    fields.discard("messageSize");
    workload.record_sizes.retain(|size| size.weight > 0);
    ensure!(!workload.record_sizes.is_empty(), "every weight in messageSizeDistribution is 0");
    let sum = |of: fn(&SizeShare) -> f64| workload.record_sizes.iter().map(of).sum::<f64>();
    let mean = sum(|it| f64::from(it.bytes) * f64::from(it.weight)) / sum(|it| it.weight.into());
    workload.record_bytes = mean.round() as usize;
    Ok(())
}

/// A kilobyte is 1,024 bytes there.
fn size(text: &str) -> Option<u32> {
    let text = text.trim().to_uppercase();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["B", "KB", "MB"].iter().position(|&it| it == unit.trim() || unit.is_empty())?;
    digits.parse::<u32>().ok()?.checked_mul(1 << (10 * power))
}

fn number(pairs: &[[String; 2]], within: &str, name: &str) -> anyhow::Result<f64> {
    let value =
        pairs.iter().find(|[key, _]| key == name).and_then(|[_, it]| it.trim().parse().ok());
    value.with_context(|| format!("{within} needs {name}, which takes {NUMBER}"))
}

fn read_rate(
    fields: &mut Fields,
    workload: &mut Workload,
    warnings: &mut Vec<String>,
) -> anyhow::Result<()> {
    let (mut records, mut length) = (0.0, 0.0);
    for stage in fields.take_pairs("stages")?.chunks(2) {
        let minutes = number(stage, "each stage", "durationMinutes")?;
        (records, length) =
            (records + minutes * number(stage, "each stage", "targetRate")?, length + minutes);
    }
    if length > 0.0 {
        warnings.push(not_applied("stages", "their mean rate holds throughout"));
        (workload.rate, workload.duration) = (Some(records / length), Some(minutes(length as u32)));
        ["producerRate", "testDurationMinutes"]
            .into_iter()
            .for_each(|name| _ = fields.discard(name));
        return Ok(());
    }
    workload.rate =
        Some(fields.required::<u32>("producerRate", WHOLE)?.into()).filter(|&it| it > 0.0);
    workload.duration = Some(minutes(fields.required("testDurationMinutes", WHOLE)?));
    Ok(())
}

fn read_keys(fields: &mut Fields, workload: &mut Workload) -> anyhow::Result<()> {
    let (kind, shape) =
        (fields.take::<String>("keyDistributor", "")?, fields.take_pairs("keyDistribution")?);
    workload.keys = match kind.map(|it| it.to_uppercase()).as_deref() {
        None | Some("NO_KEY") => Keys::None,
        Some("KEY_ROUND_ROBIN" | "RANDOM_NANO") => Keys::Uniform,
        Some("ZIPFIAN") if shape.is_empty() => {
            workload.zipf_exponent = 0.99;
            Keys::Zipf
        }
        Some("ZIPFIAN") => {
            workload.key_count = number(&shape, "keyDistribution", "keys")? as u32;
            workload.zipf_exponent = number(&shape, "keyDistribution", "exponent")?;
            Keys::Zipf
        }
        Some(other) => bail!(
            "keyDistributor is {}; it takes NO_KEY, KEY_ROUND_ROBIN, RANDOM_NANO or ZIPFIAN",
            quote(other)
        ),
    };
    Ok(())
}

fn read_consumers(fields: &mut Fields, workload: &mut Workload) -> anyhow::Result<()> {
    let subscriptions: u32 = fields.required("subscriptionsPerTopic", WHOLE)?;
    let consumers: u32 = fields.required("consumerPerSubscription", WHOLE)?;
    let backlog: u32 = fields.take("consumerBacklogSizeGB", WHOLE)?.unwrap_or(0);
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
    let is_random = fields.take::<String>("useRandomizedPayloads", "")?;
    let generator = fields.take_pairs("payloadGenerator")?;
    match is_random.map(|word| word.to_lowercase()).as_deref() {
        _ if !generator.is_empty() => {
            workload.compressibility =
                1.0 - number(&generator, "payloadGenerator", "targetCompressionRatio")?;
        }
        Some("true" | "yes" | "on") => workload.compressibility = 1.0 - random_share,
        None | Some("false" | "no" | "off") if !workload.record_sizes.is_empty() => {
            workload.compressibility = 1.0;
        }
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
        let warnings = vec!["field \"a\" is unknown, and has no effect".to_owned()];
        let expected = WorkloadFile { name: "two topics".into(), workload, warnings };
        assert_eq!(parse(&format!("{TEXT}a: 1\n")), Ok(expected.clone()));
        assert_eq!(parse(&format!("---\n{TEXT}a:\n").replace('\n', "\r\n")), Ok(expected));
    }

    #[test]
    fn a_mix_of_sizes_sends_the_middle_of_each_range() {
        let mix = "messageSizeDistribution:\n  \"100-300\": 9\n  1kb-3KB: 1\n  5MB-6MB: 0\n";
        let workload = parse(&TEXT.replace("messageSize: 100\n", mix)).unwrap().workload;
        let sizes = [SizeShare { bytes: 200, weight: 9 }, SizeShare { bytes: 2048, weight: 1 }];
        assert_eq!((workload.record_bytes, &workload.record_sizes[..]), (385, &sizes[..]));
    }

    #[test]
    fn a_million_topics_share_a_thousand_sets_of_clients() {
        let text = TEXT.replace("topics: 2", "topics: 1000000").replace(": 16", ": 1");
        let file = parse(&format!("{text}producerRateList:\n  - [4, 0, 9]\n")).unwrap();
        file.workload.validate().unwrap();
        assert_eq!(file.workload.topic_sets(), 1000);
        assert!(file.warnings[0].starts_with("field producerRateList cannot be applied"));
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        let faults = [
            (TEXT.replace("50000", "50,000"), "on line 11, producerRate is \"50,000\""),
            (TEXT.replace("messageSize", "size"), "it has no value for messageSize"),
            (format!("{TEXT}topics: 3\n"), "line 14 gives \"topics\" again"),
            (TEXT.replace("topics: 2", "topics: [1, 2]"), "on line 2, topics has several values"),
            (
                format!("{TEXT}messageSizeDistribution:\n  9-1: 1\n"),
                "messageSizeDistribution has \"9-1\"",
            ),
            ("- 1\n".to_owned(), "line 1 is not of the form"),
        ];
        for (text, start) in faults {
            let error = parse(&text).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}

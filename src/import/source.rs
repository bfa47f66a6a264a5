//! A Kafka broker's log directories. They are only ever opened for reading.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Notes;
use crate::io::system;
use crate::protocol::{Str, Uuid};
use crate::record::Offset;

pub struct Segment {
    pub base: Offset,
    pub path: PathBuf,
    pub bytes: u64,
}

/// One partition's directory.
pub struct Replica {
    pub path: PathBuf,
    /// Kafka has kept it here since 2.8.
    pub topic_id: Option<Uuid>,
    /// In order.
    pub segments: Vec<Segment>,
    /// DeleteRecords may have put it past the first segment's base.
    pub start: Offset,
    /// Whether Kafka stopped without closing the log, whose last write may then be torn.
    pub may_be_torn: bool,
}

#[derive(Default)]
pub struct Source {
    pub cluster_id: String,
    pub topics: BTreeMap<Str, BTreeMap<i32, Replica>>,
}

impl Source {
    pub fn scan(directories: &[PathBuf], notes: &mut Notes) -> Result<Self> {
        let mut source = Self::default();
        for directory in directories {
            source
                .add(directory, notes)
                .with_context(|| format!("cannot import {}", directory.display()))?;
        }
        Ok(source)
    }

    fn add(&mut self, directory: &Path, notes: &mut Notes) -> Result<()> {
        let properties = fs::read_to_string(directory.join("meta.properties"));
        let properties = properties
            .context("it has no meta.properties to read; name a directory from Kafka's log.dirs")?;
        let cluster_id = value_of(&properties, "cluster.id=").unwrap_or_default();
        ensure!(
            ["", cluster_id].contains(&&*self.cluster_id),
            "it is of another cluster than the one before; import them apart"
        );
        self.cluster_id = cluster_id.to_owned();
        let is_running =
            File::open(directory.join(".lock")).is_ok_and(|file| system::is_locked(&file));
        ensure!(!is_running, "Kafka is running on it; stop Kafka first");
        let starts = read_starts(&directory.join("log-start-offset-checkpoint"))?;
        let may_be_torn = !directory.join(".kafka_cleanshutdown").exists();
        for (name, path) in entries(directory)? {
            // Those that end in -delete, -future or -stray hold nothing that Kafka serves.
            let named = name
                .rsplit_once('-')
                .and_then(|(topic, index)| Some((Str::from(topic), index.parse().ok()?)));
            let Some(key) = named.filter(|_| path.is_dir()) else { continue };
            let replica = Replica::scan(path, starts.get(&key).copied(), may_be_torn)?;
            let partitions = self.topics.entry(key.0).or_default();
            match partitions.get(&key.1) {
                Some(first) => notes.push(format!(
                    "{}: {} is taken instead",
                    replica.path.display(),
                    first.path.display()
                )),
                None => drop(partitions.insert(key.1, replica)),
            }
        }
        Ok(())
    }

    /// The partitions of one of Kafka's own topics, which is then no longer among the others.
    pub fn take(&mut self, topic: &str) -> Vec<Replica> {
        self.topics.remove(topic).unwrap_or_default().into_values().collect()
    }
}

impl Replica {
    fn scan(path: PathBuf, start: Option<Offset>, may_be_torn: bool) -> Result<Self> {
        let mut segments = Vec::new();
        for (name, path) in entries(&path)? {
            ensure!(
                !name.ends_with(".swap"),
                "Kafka stopped while it was replacing {}; start and stop it once more",
                path.display()
            );
            if let Some(base) = name
                .strip_suffix(".log")
                .and_then(|base| base.parse().ok())
                .filter(|base| *base >= 0)
            {
                segments.push(Segment {
                    base: Offset(base),
                    bytes: fs::metadata(&path)?.len(),
                    path,
                });
            }
        }
        segments.sort_by_key(|it| it.base);
        let described = fs::read_to_string(path.join("partition.metadata")).unwrap_or_default();
        let topic_id = value_of(&described, "topic_id:").and_then(|id| id.parse().ok());
        let start = start.max(segments.first().map(|it| it.base)).unwrap_or_default();
        Ok(Self { path, topic_id, segments, start, may_be_torn })
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|it| it.bytes).sum()
    }
}

/// In the order of their names.
pub fn entries(directory: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let named =
        |entry: fs::DirEntry| (entry.file_name().to_string_lossy().into_owned(), entry.path());
    let listed =
        fs::read_dir(directory).and_then(|entries| entries.map(|it| it.map(named)).collect());
    listed.with_context(|| format!("cannot list {}", directory.display()))
}

fn value_of<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// After a version and a count, each line has a topic, a partition and an offset.
fn read_starts(path: &Path) -> Result<BTreeMap<(Str, i32), Offset>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        Some((
            (words.next()?.into(), words.next()?.parse().ok()?),
            Offset(words.next()?.parse().ok()?),
        ))
    };
    let starts = text.lines().skip(2).map(parse).collect::<Option<_>>();
    starts.with_context(|| {
        format!("{} is malformed; remove it, and deleted records may come back", path.display())
    })
}

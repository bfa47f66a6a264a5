//! A Kafka broker's log directories. They are only ever opened for reading.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Notes;
use crate::io::system;
use crate::protocol::{Str, Uuid};
use crate::record::Offset;

/// No real log comes near it, and it leaves room for sums.
const OFFSET_MAX: i64 = 1 << 61;

type Key = (Str, i32);

/// One of Kafka's `.log` files.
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
    /// How far Kafka last noted that it was committed.
    pub high_watermark: Offset,
    /// Whether Kafka stopped without closing the log, whose last write may then be torn.
    pub may_be_torn: bool,
}

/// The partitions that a stopped Kafka broker's directories hold.
#[derive(Default)]
pub struct Source {
    pub cluster_id: String,
    pub topics: BTreeMap<Str, BTreeMap<i32, Replica>>,
    /// Further replicas of those partitions, until [`Source::choose`] has been called.
    rivals: Vec<(Key, Replica)>,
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
        let starts = read_offsets(
            &directory.join("log-start-offset-checkpoint"),
            "deleted records may come back",
        )?;
        let watermarks = read_offsets(
            &directory.join("replication-offset-checkpoint"),
            "missing records may go unnoticed",
        )?;
        let may_be_torn = !directory.join(".kafka_cleanshutdown").exists();
        for (name, path) in entries(directory)? {
            // Those that end in -delete, -future or -stray hold nothing that Kafka serves.
            if name.ends_with("-stray") {
                notes.push(format!("{}: Kafka had set it aside", path.display()));
            }
            let named = name
                .rsplit_once('-')
                .and_then(|(topic, index)| Some((Str::from(topic), index.parse().ok()?)));
            let Some(key) = named.filter(|_| path.is_dir()) else { continue };
            let offsets = (starts.get(&key).copied(), watermarks.get(&key).copied());
            let replica = Replica::scan(path, offsets, may_be_torn)?;
            match self.topics.entry(key.0.clone()).or_default().entry(key.1) {
                Entry::Occupied(_) => self.rivals.push((key, replica)),
                Entry::Vacant(place) => _ = place.insert(replica),
            }
        }
        Ok(())
    }

    /// Keeps of each partition of those topics the replica that ranks highest, or of equals the
    /// first named.
    pub fn choose<R: Ord>(
        &mut self,
        is_meant: impl Fn(&str) -> bool,
        rank: impl Fn(&Replica) -> R,
        notes: &mut Notes,
    ) {
        for ((topic, index), mut rival) in self.rivals.extract_if(.., |(key, _)| is_meant(&key.0)) {
            let chosen = self.topics.get_mut(&topic).and_then(|it| it.get_mut(&index));
            let chosen = chosen.expect("a topic is taken only after its replicas are chosen");
            if rank(&rival) > rank(chosen) {
                std::mem::swap(chosen, &mut rival);
            }
            notes.push(format!(
                "{}: {} is taken instead",
                rival.path.display(),
                chosen.path.display()
            ));
        }
    }

    /// The partitions of one of Kafka's own topics, which is then no longer among the others.
    pub fn take(&mut self, topic: &str) -> Vec<Replica> {
        self.topics.remove(topic).unwrap_or_default().into_values().collect()
    }
}

impl Replica {
    fn scan(
        path: PathBuf,
        (start, high_watermark): (Option<Offset>, Option<Offset>),
        may_be_torn: bool,
    ) -> Result<Self> {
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
                ensure!(
                    base < OFFSET_MAX,
                    "{} is named for an impossible offset; restore or remove it",
                    path.display()
                );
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
        let high_watermark = high_watermark.unwrap_or_default();
        Ok(Self { path, topic_id, segments, start, high_watermark, may_be_torn })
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
fn read_offsets(path: &Path, risk_without: &str) -> Result<BTreeMap<Key, Offset>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        Some((
            (words.next()?.into(), words.next()?.parse().ok()?),
            Offset(words.next()?.parse().ok().filter(|it| (0..OFFSET_MAX).contains(it))?),
        ))
    };
    let offsets = text.lines().skip(2).map(parse).collect::<Option<_>>();
    offsets
        .with_context(|| format!("{} is malformed; remove it, and {risk_without}", path.display()))
}

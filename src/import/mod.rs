//! Brings a stopped Kafka broker's topics, committed offsets, settings, users, ACLs and quotas into
//! data directories.
//!
//! Topics keep Kafka's ids and records keep their offsets, so what has arrived shows where to go on:
//! an import keeps no state of its own, beyond a marker that stops a broker from serving half of one.

mod catalog;
mod coordinators;
mod copy;
mod defaults;
mod reader;
mod security;
mod source;
mod target;
mod topics;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::catalog::Catalog;
use self::coordinators::{Commits, Committers};
use self::source::{Replica, Source};
use self::target::Target;
use crate::config::{Settings, Values};
use crate::metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, record, stored_values};
use crate::protocol::Str;
use crate::protocol::peer::ImportRequest;
use crate::server::IMPORT_MARKER;

const TOPICS_PER_REQUEST: usize = 100;
const SHARE_GROUPS_TOPIC: &str = "__share_group_state";

type Notes = Vec<String>;

/// What an import has brought over, and what it has not.
#[derive(Default, Serialize)]
pub struct Summary {
    pub topics: u64,
    pub partitions: u64,
    /// Those that this run has copied.
    pub records: u64,
    pub groups: u64,
    pub users: u64,
    pub acls: u64,
    pub quotas: u64,
    /// What has not been carried over, and does not keep the broker from serving.
    pub left_behind: Notes,
    /// What another run could bring, once its cause is mended.
    pub failures: Notes,
}

/// `told` is what the operator has said of Kafka's own defaults. `progress` is told
/// how many of how many bytes have been read.
pub fn run(
    sources: &[PathBuf],
    (settings, told): (&Settings, &Values),
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Summary> {
    ensure!(
        settings.voters.is_empty(),
        "an import goes into a single broker; leave out voters, and grow it into a cluster afterwards"
    );
    let mut summary = Summary::default();
    let mut source = Source::scan(sources, &mut summary.left_behind)?;
    settings.data_dirs.iter().try_for_each(|directory| check_apart(sources, directory))?;
    let catalog = read_catalog(&mut source, &mut summary.left_behind)?;
    let rank = |it: &Replica| (topics::is_current(it, catalog.as_ref()), reader::progress(it));
    source.choose(|_| true, rank, &mut summary.left_behind);
    let (committers, commits) = read_coordinators(&mut source, catalog.as_ref(), &mut summary)?;
    let mut topics = topics::plan(&mut source, catalog.as_ref(), &mut summary.left_behind);
    let notes = &mut summary.left_behind;
    let mut defaults =
        catalog.as_ref().map(|it| defaults::plan(it, told, &topics, notes)).unwrap_or_default();
    let security =
        catalog.as_ref().map(|it| security::records(it, &mut summary)).unwrap_or_default();
    if summary.acls > 0 && !settings.acl_enable {
        let note =
            "Kafka's authorizer and super.users: the ACLs bind nobody until you set acl.enable";
        summary.left_behind.push(note.to_owned());
    }

    let target = Target::start(settings)?;
    settings.data_dirs.iter().try_for_each(|directory| set_marker(directory, true))?;
    if !defaults.is_empty() && target.has_topics_beside(&topics)? {
        defaults::pin(&std::mem::take(&mut defaults), &mut topics);
        let note = "the brokers' settings, as this broker has other topics: each imported one has them as its own";
        summary.left_behind.push(note.to_owned());
    }
    // Without the metadata, the ids that Kafka has given out can only be overestimated.
    let next_producer_id = catalog.map_or(1 << 40, |it| it.next_producer_id);
    let (live, security) = (stored_values(&defaults), record::pack(&security));
    target.create(ImportRequest {
        next_producer_id,
        topics: Vec::new(),
        settings: live,
        security,
    })?;
    for some in topics.chunks(TOPICS_PER_REQUEST) {
        for refusal in
            target.create(ImportRequest { topics: some.to_vec(), ..Default::default() })?
        {
            source.topics.remove(&refusal.name);
            summary.failures.push(format!("topic {}: {}", refusal.name, refusal.error_message));
        }
    }
    let compacted = topics::compacted(&topics, &defaults);
    copy_topics(&source, &target, (&committers, &compacted), &mut summary, progress);
    commit_offsets(&source, &target, commits, &mut summary)?;
    if summary.failures.is_empty() {
        settings.data_dirs.iter().try_for_each(|directory| set_marker(directory, false))?;
    }
    target.stop().map(|()| summary)
}

fn check_apart(sources: &[PathBuf], directory: &Path) -> Result<()> {
    let existing =
        std::path::absolute(directory)?.ancestors().find_map(|it| it.canonicalize().ok());
    for source in sources {
        ensure!(
            !existing
                .as_ref()
                .is_some_and(|it| source.canonicalize().is_ok_and(|source| it.starts_with(source))),
            "{} is in Kafka's directory, which must stay untouched; name another --data-dir",
            directory.display()
        );
    }
    Ok(())
}

fn set_marker(directory: &Path, is_set: bool) -> Result<()> {
    let path = directory.join(IMPORT_MARKER);
    let changed = if is_set { File::create(&path).map(drop) } else { fs::remove_file(&path) };
    changed
        .and_then(|()| File::open(directory)?.sync_all())
        .with_context(|| format!("cannot write {}", path.display()))
}

fn read_catalog(source: &mut Source, notes: &mut Notes) -> Result<Option<Catalog>> {
    source.choose(|topic| topic == catalog::TOPIC, reader::progress, notes);
    let Some(log) = source.take(catalog::TOPIC).pop() else {
        let remedy = "the topics keep everything until you change that, or import into an empty directory with Kafka's metadata.log.dir too";
        notes.push(format!(
            "settings, users, ACLs and quotas: these directories have no {}-0; {remedy}",
            catalog::TOPIC
        ));
        return Ok(None);
    };
    Catalog::read(&log).map(Some).with_context(|| format!("cannot read {}", log.path.display()))
}

fn read_coordinators(
    source: &mut Source,
    catalog: Option<&Catalog>,
    summary: &mut Summary,
) -> Result<(Committers, Commits)> {
    let [states, offsets] = [TRANSACTIONS_TOPIC, OFFSETS_TOPIC].map(|name| {
        let logs = source.take(name);
        let known = catalog.and_then(|it| it.topics.values().find(|(topic, _)| topic == name));
        let absent = known.map_or(0, |(_, count)| (*count as usize).saturating_sub(logs.len()));
        summary.left_behind.extend((absent > 0).then(|| {
            format!("{name}: these directories lack {absent} of its partitions; name more brokers' directories")
        }));
        (logs, absent == 0)
    });
    let mut committers = Committers { ids: HashSet::new(), is_whole: states.1 };
    let (mut commits, unreadable) =
        (Commits::new(), |log: &Replica| format!("cannot read {}", log.path.display()));
    for log in states.0 {
        coordinators::read_committers(&log, &mut committers).with_context(|| unreadable(&log))?;
    }
    for log in offsets.0 {
        match coordinators::read_commits(&log, &committers) {
            Ok(own) => commits.extend(own),
            Err(error) => summary.failures.push(format!("{}: {error:#}", unreadable(&log))),
        }
    }
    if !source.take(SHARE_GROUPS_TOPIC).is_empty() {
        summary.left_behind.push("share groups, which corelog does not have".to_owned());
    }
    Ok((committers, commits))
}

fn copy_topics(
    source: &Source,
    target: &Target,
    (committers, compacted): (&Committers, &HashSet<&Str>),
    summary: &mut Summary,
    progress: &mut dyn FnMut(u64, u64),
) {
    let replicas = source
        .topics
        .iter()
        .flat_map(|(name, it)| it.iter().map(move |(index, replica)| (name, *index, replica)));
    let (mut done, total) = (0, replicas.clone().map(|(.., it)| it.bytes()).sum());
    for (name, index, replica) in replicas {
        let mut read = done;
        let outcome =
            copy::copy(replica, &target.partition(name, index), committers, &mut |bytes| {
                read += bytes;
                progress(read, total);
            });
        done += replica.bytes();
        progress(done, total);
        let copied = match outcome {
            Ok(copied) => copied,
            Err(error) => {
                summary.failures.push(format!("{name}-{index}: {error:#}"));
                continue;
            }
        };
        (summary.partitions, summary.records) =
            (summary.partitions + 1, summary.records + copied.records);
        let torn = (copied.torn_bytes > 0).then(|| {
            format!(
                "{name}-{index}: {} bytes of a last write that was cut short",
                copied.torn_bytes
            )
        });
        let aborted = (copied.aborted > 0)
            .then(|| format!("{name}-{index}: open transactions, now aborted: {}", copied.aborted));
        let missing = copied.missing.filter(|_| !compacted.contains(name)).map(|(count, first)| {
            format!("{name}-{index}: offsets that Kafka's files lack, from {first} on: {count}")
        });
        summary.left_behind.extend(torn.into_iter().chain(aborted).chain(missing));
    }
    summary.topics = source.topics.len() as u64;
}

fn commit_offsets(
    source: &Source,
    target: &Target,
    mut commits: Commits,
    summary: &mut Summary,
) -> Result<()> {
    for (group, offsets) in &mut commits {
        // An offset in a partition that has come over empty would be past its end.
        let count = offsets.len();
        offsets.retain(|(topic, index), _| {
            source.topics.get(topic).is_some_and(|it| it.contains_key(index))
        });
        if offsets.len() < count {
            summary.left_behind.push(format!(
                "group {group}: offsets in partitions that are not here: {}",
                count - offsets.len()
            ));
        }
    }
    commits.retain(|_, offsets| !offsets.is_empty());
    pull_back(target, &mut commits, &mut summary.left_behind);
    if !commits.is_empty() {
        target.create_offsets_topic()?;
    }
    for (group, offsets) in commits {
        match target
            .commit(&group, offsets.into_iter().map(|(key, (_, value))| (key, value)).collect())?
            .first()
        {
            Some(code) => {
                summary.failures.push(format!("group {group}: an offset was refused with {code}"))
            }
            None => summary.groups += 1,
        }
    }
    Ok(())
}

/// A group past a log's end would skip the records that are written up to there.
fn pull_back(target: &Target, commits: &mut Commits, notes: &mut Notes) {
    let mut ends = HashMap::new();
    for (group, offsets) in commits {
        for ((topic, index), (_, commit)) in offsets {
            // A partition that cannot be read is among the failures already.
            let find = || target.partition(topic, *index).tail().map_or(i64::MAX, |(end, _)| end.0);
            let (end, offset) = (*ends.entry((topic, *index)).or_insert_with(find), commit.offset);
            if offset > end {
                notes.push(format!("group {group}: offset {offset} in {topic}-{index}, which ends at {end}; it resumes there"));
                commit.offset = end;
            }
        }
    }
}

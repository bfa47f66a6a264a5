//! What Kafka's coordinators had recorded: which transactions were to commit, and groups' offsets.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result};

use super::reader::{Reader, for_each_record};
use super::source::Replica;
use crate::group::{Change, OffsetCommitKey, OffsetCommitValue};
use crate::protocol::Str;
use crate::record::Offset;
use crate::transaction::records::{self, COMPLETE_COMMIT, PREPARE_COMMIT};

/// The producers whose latest transaction was decided to commit.
pub struct Committers {
    pub ids: HashSet<i64>,
    /// False if some coordinator's log is known to be missing.
    pub is_whole: bool,
}

/// By group, topic and partition, with the place of each commit in its log.
pub type Commits = BTreeMap<Str, BTreeMap<(Str, i32), (Offset, OffsetCommitValue)>>;

type Commit = (Offset, OffsetCommitKey, Option<OffsetCommitValue>);

pub fn read_committers(log: &Replica, committers: &mut Committers) -> Result<()> {
    let (mut reader, mut latest) = (Reader::from(log, Offset(0)), HashMap::new());
    while let Some(batch) = reader.next()? {
        for_each_record(&batch, |_, key, value| {
            if let Some((id, state)) =
                records::decode(&key.context("it has no key")?, value.as_ref())?
            {
                let committed =
                    state.filter(|it| [PREPARE_COMMIT, COMPLETE_COMMIT].contains(&it.status));
                latest.insert(id, committed.map(|it| it.producer_id));
            }
            Ok(())
        })?;
    }
    committers.ids.extend(latest.into_values().flatten());
    Ok(())
}

/// It gives all or nothing, because any part of the log may undo what comes before it.
pub fn read_commits(log: &Replica, committers: &Committers) -> Result<Commits> {
    let mut commits = Commits::new();
    let (mut reader, mut pending) =
        (Reader::from(log, Offset(0)), HashMap::<i64, Vec<Commit>>::new());
    while let Some(batch) = reader.next()? {
        let header = batch.header;
        if header.is_control() {
            let ended = batch
                .marker()
                .and_then(|it| pending.remove(&header.producer_id).filter(|_| it.committed));
            ended.into_iter().flatten().for_each(|commit| apply(&mut commits, commit));
            continue;
        }
        for_each_record(&batch, |place, key, value| {
            // The other records tell of members, who join afresh.
            let Some(key) = key.filter(|key| matches!(key[..], [0, 0 | 1, ..])) else {
                return Ok(());
            };
            if let Some(Change::Offset(key, value)) = Change::decode(&key, value.as_ref())? {
                match header.is_transactional() {
                    true => {
                        pending.entry(header.producer_id).or_default().push((place, key, value))
                    }
                    false => apply(&mut commits, (place, key, value)),
                }
            }
            Ok(())
        })?;
    }
    let decided = pending.into_iter().filter(|(producer, _)| committers.ids.contains(producer));
    decided.flat_map(|(_, held)| held).for_each(|commit| apply(&mut commits, commit));
    Ok(commits)
}

/// A transaction's commit does not replace one that was written after it.
fn apply(commits: &mut Commits, (place, key, value): Commit) {
    let (group, partition) = (commits.entry(key.group).or_default(), (key.topic, key.partition));
    match value {
        _ if group.get(&partition).is_some_and(|(later, _)| *later > place) => None,
        Some(value) => group.insert(partition, (place, value)),
        None => group.remove(&partition),
    };
}

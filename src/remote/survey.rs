//! Finds the topics in a store from its objects alone.

use std::collections::{BTreeMap, HashSet};
use std::io;

use bytes::Bytes;

use super::Store;
use super::layout::{self, Home, Kind};
use super::manifest::reaching;
use super::objects::{Indexes, Manifest, Page, decode};
use crate::protocol::Uuid;
use crate::protocol::remote::{ObjectId, RemoteSegment};

/// A partition as its newest whole manifest has it.
pub struct StoredPartition {
    pub home: Home,
    pub id: ObjectId,
    pub manifest: Manifest,
    /// Those of its pages too.
    pub segments: Vec<RemoteSegment>,
}

/// What a store holds.
#[derive(Default)]
pub struct Survey {
    /// In order of cluster, topic and partition.
    pub partitions: Vec<StoredPartition>,
    /// The partitions that have manifests, none of which can be used, and why.
    pub unreadable: Vec<(Home, String)>,
}

/// The objects of one partition that a listing has shown.
#[derive(Default)]
struct Found {
    manifests: Vec<ObjectId>,
    logs: HashSet<u64>,
}

/// Of one cluster, or of all.
pub fn survey(store: &(dyn Store + 'static), cluster: Option<Uuid>) -> io::Result<Survey> {
    let mut found = BTreeMap::<_, Found>::new();
    store.for_each_key(&cluster.map(|it| format!("{it}/")).unwrap_or_default(), |key| {
        match layout::parse(&key) {
            Some((home, id, Some(Kind::Manifest))) => {
                found.entry(home).or_default().manifests.push(id)
            }
            Some((home, id, Some(Kind::Log))) => {
                _ = found.entry(home).or_default().logs.insert(id.nonce)
            }
            _ => {}
        }
    })?;
    let mut survey = Survey::default();
    for (home, mut found) in found.into_iter().filter(|(_, it)| !it.manifests.is_empty()) {
        // One that was never committed names only committed records too, but may have lost some since.
        found.manifests.sort_by_key(|it| std::cmp::Reverse((it.revision, it.leader_epoch)));
        let mut causes = Vec::new();
        for &id in &found.manifests {
            match read(store, home, id, &found.logs) {
                Ok(partition) => {
                    survey.partitions.push(partition);
                    causes.clear();
                    break;
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::InvalidData
                    ) =>
                {
                    causes.push(error.to_string());
                }
                Err(error) => return Err(error),
            }
        }
        survey.unreadable.extend(causes.into_iter().next().map(|cause| (home, cause)));
    }
    Ok(survey)
}

fn read(
    store: &(dyn Store + 'static),
    home: Home,
    id: ObjectId,
    logs: &HashSet<u64>,
) -> io::Result<StoredPartition> {
    let key = home.key(id, Kind::Manifest);
    let (manifest, mut segments): (Manifest, Vec<RemoteSegment>) =
        (decode(&key, &store.get(&key)?)?, Vec::new());
    for key in manifest.pages.iter().map(|page| home.key(page.id, Kind::Page)) {
        segments.extend(reaching(
            &decode::<Page>(&key, &store.get(&key)?)?.segments,
            manifest.dropped_end,
        ));
    }
    segments.extend(&manifest.segments);
    match segments.iter().find(|it| !logs.contains(&it.id.nonce)) {
        Some(absent) => Err(io::Error::new(
            io::ErrorKind::NotFound,
            format!("{} is missing", home.key(absent.id, Kind::Log)),
        )),
        None => Ok(StoredPartition { home, id, manifest, segments }),
    }
}

impl StoredPartition {
    /// A segment's batches and its indexes, verified.
    pub fn read(
        &self,
        store: &(dyn Store + 'static),
        segment: &RemoteSegment,
    ) -> io::Result<(Bytes, Bytes)> {
        let [log, indexes] = [Kind::Log, Kind::Indexes].map(|kind| self.home.key(segment.id, kind));
        let stored = (store.get(&log)?, store.get(&indexes)?);
        decode::<Indexes>(&indexes, &stored.1)?.verify(segment, &log, &stored.0).map(|()| stored)
    }
}

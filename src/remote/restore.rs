//! Copies a topic's objects to another cluster's part of the store. The source is only read, so the
//! cluster that wrote it comes to no harm even if it still runs.

use std::collections::HashSet;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::layout::{Home, Kind, topic_prefix};
use super::manifest::PAGE_SEGMENTS;
use super::objects::{Manifest, encode};
use super::survey::StoredPartition;
use super::{Call, Store};
use crate::protocol::Uuid;
use crate::protocol::remote::{ObjectId, RemoteLog, Restoration};

const THREADS: usize = 8;
const PARTITIONS_MAX: i32 = 1_000_000;

/// One topic on its way to the cluster with this id.
pub struct TopicCopy<'a> {
    pub store: &'a (dyn Store + 'static),
    pub cluster: Uuid,
    /// Those of one topic. There is at least one.
    pub partitions: &'a [StoredPartition],
}

impl TopicCopy<'_> {
    /// It holds the copy's topic id, so that a second run goes on where the first has stopped.
    fn marker(&self) -> String {
        format!("{}/restoring/{}", self.cluster, self.partitions[0].home.topic)
    }

    /// `progress` is told the size of each segment that is done.
    pub fn run(&self, progress: &(dyn Fn(u64) + Sync)) -> io::Result<Restoration> {
        let topic_id = self.topic_id()?;
        let mut present = HashSet::new();
        self.store
            .for_each_key(&topic_prefix(self.cluster, topic_id), |key| _ = present.insert(key))?;
        let home =
            |it: &StoredPartition| Home { cluster: self.cluster, topic: topic_id, ..it.home };
        let all = Vec::from_iter(
            self.partitions
                .iter()
                .flat_map(|it| it.segments.iter().map(move |segment| (it, segment))),
        );
        let next = AtomicUsize::new(0);
        let copy = || {
            while let Some(&(partition, segment)) = all.get(next.fetch_add(1, Relaxed)) {
                let [log, indexes] =
                    [Kind::Log, Kind::Indexes].map(|kind| home(partition).key(segment.id, kind));
                if !present.contains(&indexes) {
                    let stored = partition.read(self.store, segment)?;
                    self.store.call(&Call::Put(log, vec![stored.0]))?;
                    self.store.call(&Call::Put(indexes, vec![stored.1]))?;
                }
                progress(segment.bytes);
            }
            io::Result::Ok(())
        };
        std::thread::scope(|scope| {
            let stop = |_: &io::Error| next.store(all.len(), Relaxed);
            let threads =
                Vec::from_iter((0..THREADS).map(|_| scope.spawn(move || copy().inspect_err(stop))));
            threads.into_iter().try_for_each(|it| {
                it.join().unwrap_or(Err(io::Error::other("a thread has failed")))
            })
        })?;
        let counts = self
            .partitions
            .iter()
            .map(|it| it.manifest.partition_count.max(it.home.partition.saturating_add(1)));
        let count = counts.max().filter(|count| (1..=PARTITIONS_MAX).contains(count));
        let mut partitions = vec![
            RemoteLog::default();
            count.ok_or(io::Error::other("it has too many partitions"))?
                as usize
        ];
        for partition in self.partitions.iter().filter(|it| it.home.partition >= 0) {
            partitions[partition.home.partition as usize] =
                self.write_manifest(partition, home(partition))?;
        }
        Ok(Restoration { name: self.partitions[0].manifest.topic.clone(), topic_id, partitions })
    }

    /// The copy has become a topic, so its id is not to be used again.
    pub fn finish(&self) -> io::Result<()> {
        self.store.call(&Call::Delete(self.marker())).map(drop)
    }

    fn topic_id(&self) -> io::Result<Uuid> {
        match self.store.get(&self.marker()) {
            Ok(stored) => String::from_utf8_lossy(&stored)
                .parse()
                .map_err(|_| super::objects::damaged(&self.marker())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let id =
                    Uuid::from_random(crate::io::system::entropy()?, crate::io::system::entropy()?);
                self.store.call(&Call::Put(self.marker(), vec![id.to_string().into()])).map(|_| id)
            }
            Err(error) => Err(error),
        }
    }

    fn write_manifest(&self, from: &StoredPartition, home: Home) -> io::Result<RemoteLog> {
        let mut manifest = Manifest {
            pages: Vec::new(),
            segments: from.segments.clone(),
            ..from.manifest.clone()
        };
        let id = || ObjectId { nonce: fastrand::u64(..), ..from.id };
        while let Some((id, page)) = manifest.seal(PAGE_SEGMENTS, id()) {
            self.store.call(&Call::Put(home.key(id, Kind::Page), vec![encode(&page)]))?;
        }
        let id = id();
        self.store.call(&Call::Put(home.key(id, Kind::Manifest), vec![encode(&manifest)]))?;
        Ok(manifest.summary(id, from.segments.first().copied()))
    }
}

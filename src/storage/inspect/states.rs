//! Checks a directory's manifest, checkpoints and journals, and gets each log's state from them.

use std::collections::BTreeMap;
use std::path::Path;

use super::partition::{Knowledge, Subject};
use super::report::Problem;
use super::{Directory, InspectError, marker, reader};
use crate::metadata::Image;
use crate::record::LeaderEpoch;
use crate::storage::checkpoint::{self, Snapshot};
use crate::storage::error::{Damage, Error, Result};
use crate::storage::format::layout::Layout;
use crate::storage::format::layout::LogId;
use crate::storage::format::manifest::Manifest;
use crate::storage::format::mirror;
use crate::storage::log::LogState;
use crate::storage::recovery;

type Checked<T> = std::result::Result<T, InspectError>;
type Logs = BTreeMap<LogId, (LogState, Knowledge)>;

/// The logs that a directory's checkpoints and journals describe.
#[derive(Default)]
pub struct States {
    pub subjects: Vec<Subject>,
    /// Logs of deleted topics, which the broker removes.
    pub deleted: Vec<(LogId, LogState)>,
    pub generation: u32,
    /// No journal file has a higher number, or was to have.
    pub newest_file: u64,
    pub salts: Vec<u64>,
}

impl Directory {
    /// Notes damage, which includes a file that the drive will not give back.
    fn unless_damaged<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let problem = match result {
            Ok(value) => return Ok(Some(value)),
            Err(Error::Damaged(damage)) => (*damage).into(),
            Err(Error::Io { path, source, .. }) if crate::io::system::is_bad_sector(&source) => {
                Damage::new(path, 0, source).into()
            }
            Err(error) => return Err(error),
        };
        self.note(problem);
        Ok(None)
    }

    /// Adds a problem, unless its place has one already.
    pub(super) fn note(&mut self, problem: Problem) {
        let place = (problem.position, problem.file.as_os_str());
        if !self.problems.iter().any(|known| (known.position, known.file.as_os_str()) == place) {
            self.problems.push(problem);
        }
    }

    /// The copies may differ after a crash. The first is written first, so it is never the only
    /// one missing.
    async fn check_copies(&mut self, path: &Path) -> Result<()> {
        for (index, copy) in mirror::copies(path).into_iter().enumerate() {
            match mirror::read_copy(&*self.disk, &copy).await {
                Err(error) if error.is_not_found() => {
                    let first_start = index == 1 && self.is_new && path == self.layout.manifest();
                    if !first_start {
                        self.note(Damage::new(copy, 0, "it is missing").into());
                    }
                }
                content => _ = self.unless_damaged(content)?,
            }
        }
        Ok(())
    }

    /// Replays the directory's journals without writing, and notes what is damaged.
    pub(super) async fn load(&mut self, image: &Image) -> Checked<States> {
        let names = reader::list(&*self.disk, &self.layout.journal()).await?;
        let files = names.iter().filter_map(|name| Layout::parse_journal_file(name));
        let mut states = States { newest_file: files.max().unwrap_or(0), ..States::default() };
        let generations = names.iter().filter_map(|name| Layout::parse_checkpoint(name));
        states.generation = generations.max().unwrap_or(0);
        let manifest = Manifest::read(&*self.disk, &self.layout).await;
        let segments = reader::list(&*self.disk, &self.layout.segments()).await?;
        if matches!(manifest, Ok(None)) && self.is_new && segments.is_empty() {
            return Ok(states);
        }
        self.check_copies(&self.layout.manifest()).await?;
        let mut logs = Logs::new();
        match self.unless_damaged(manifest)?.flatten() {
            Some(manifest) => self.replay(manifest, image, &mut states, &mut logs).await?,
            None => {
                self.gather_checkpoints(&names, &mut states, &mut logs).await?;
                self.doubt(image, &mut logs, |_, _| true);
            }
        }
        for (id, (state, knowledge)) in logs {
            states.add(image, id, state, knowledge)?;
        }
        let marker = marker::read(self).await;
        let noted = self.unless_damaged(marker)?.unwrap_or_else(|| {
            Some(states.subjects.iter().map(|subject| (subject.id, Vec::new())).collect())
        });
        if let Some(noted) = noted {
            self.note(Problem::new(self.layout.repair(), 0, 0, "a repair was interrupted"));
            marker::apply(noted, &mut states.subjects);
        }
        states.subjects.sort_by(|a, b| (&a.state.topic, a.id).cmp(&(&b.state.topic, b.id)));
        Ok(states)
    }

    async fn replay(
        &mut self,
        manifest: Manifest,
        image: &Image,
        states: &mut States,
        logs: &mut Logs,
    ) -> Result<()> {
        states.generation = states.generation.max(manifest.generation);
        states.salts.push(manifest.salt);
        states.newest_file = states.newest_file.max(manifest.first_file);
        let (mut journals, mut whole) = (Vec::new(), Vec::new());
        for shard in 0..manifest.shards as usize {
            self.check_copies(&self.layout.checkpoint(manifest.generation, shard)).await?;
            let (runtime, journal) = (&self.runtime, (manifest, shard));
            let replayed =
                recovery::replay_with(runtime, &self.disk, &self.layout, journal, self.repairing)
                    .await;
            let replayed = self.unless_damaged(replayed)?;
            whole.push(replayed.as_ref().is_some_and(|replayed| replayed.lost.is_none()));
            journals.push(replayed.unwrap_or_default());
        }
        recovery::drop_superseded(&mut journals);
        self.clean = journals.iter().all(|journal| journal.clean);
        for (recovery::Replayed { logs: found, lost, .. }, whole) in
            journals.into_iter().zip(&whole)
        {
            lost.into_iter().for_each(|damage| self.note((*damage).into()));
            for (id, state) in found {
                let knowledge = match &state.damage {
                    _ if !whole => Knowledge::Partial,
                    None => Knowledge::Exact,
                    Some(damage) => self.note_fence(&state, id, damage),
                };
                logs.insert(id, (state, knowledge));
            }
        }
        if whole.contains(&false) {
            // One that has a directory may have come from another core.
            let directories = recovery::partition_directories(&*self.disk, &self.layout).await?;
            self.doubt(image, logs, |name, slot| {
                !whole[slot as usize % whole.len()] || directories.contains(name)
            });
        }
        Ok(())
    }

    /// A fence that names one batch or one segment leaves the rest of the state true.
    fn note_fence(&mut self, state: &LogState, id: LogId, damage: &Damage) -> Knowledge {
        // The directory may have been moved since the broker wrote the path down.
        let (name, home) =
            (damage.file.file_name(), damage.file.parent().and_then(Path::file_name));
        let (name, home) = (name.unwrap_or_default(), home.unwrap_or_default());
        let in_segment = damage.file.extension().is_some_and(|extension| extension == "log");
        let file = match in_segment {
            true => self.layout.segments().join(home).join(name),
            false => self.layout.journal().join(name),
        };
        // A fence for want of a log's first entry names the whole directory.
        let bytes = damage.file.extension().map_or(Some(0), |_| None);
        let problem = Problem { bytes, ..Damage { file, ..damage.clone() }.into() };
        if in_segment || damage.is_of_batch() {
            let partition = Some(format!("{}-{}", state.topic, id.partition));
            self.note(Problem { partition, bytes: Some(0), ..problem });
            Knowledge::Fenced
        } else {
            self.note(problem);
            Knowledge::Partial
        }
    }

    /// Adds, as only partly known, those of the directory's partitions that no journal has and whose
    /// names and slots are chosen.
    fn doubt(&self, image: &Image, logs: &mut Logs, chosen: impl Fn(&str, u32) -> bool) {
        for topic in image.topics() {
            for (partition, placed) in (0..).zip(&topic.partitions) {
                if placed.directories.contains(&self.stamp.directory_id)
                    && chosen(&format!("{}-{partition}", topic.name), placed.slot)
                {
                    let id = LogId { topic: topic.id, partition };
                    logs.entry(id).or_insert((LogState::default(), Knowledge::Partial));
                }
            }
        }
    }

    /// With no manifest, any checkpoint that can be read is a hint.
    async fn gather_checkpoints(
        &mut self,
        names: &[String],
        states: &mut States,
        logs: &mut Logs,
    ) -> Result<()> {
        for name in names.iter().filter(|name| Layout::parse_checkpoint(name).is_some()) {
            let content = mirror::read_copy(&*self.disk, &self.layout.journal().join(name)).await;
            let content = if name.ends_with(".new") { None } else { self.unless_damaged(content)? };
            let Some((header, snapshots)) = content.as_deref().and_then(checkpoint::parse) else {
                continue;
            };
            states.salts.push(header.salt);
            for Snapshot { id, state, .. } in snapshots {
                if logs.get(&id).is_none_or(|(known, _)| known.end < state.end) {
                    logs.insert(id, (state, Knowledge::Partial));
                }
            }
        }
        states.salts.dedup();
        Ok(())
    }
}

impl States {
    fn add(
        &mut self,
        image: &Image,
        id: LogId,
        mut state: LogState,
        knowledge: Knowledge,
    ) -> Checked<()> {
        let topic = image.topic_by_id(id.topic);
        match topic.and_then(|topic| Some((topic, topic.partition(id.partition)?))) {
            Some((topic, partition)) => {
                state.topic = topic.name.clone();
                let leader_epoch = partition.leader_epoch.max(LeaderEpoch(0));
                let (compacted, lost) = (topic.config.cleanup_compact, Vec::new());
                self.subjects.push(Subject { id, state, knowledge, compacted, leader_epoch, lost });
            }
            None if topic.is_some() || state.metadata_version > image.version() => {
                return Err(InspectError::MetadataBehind(state.topic.to_string()));
            }
            // Its directory may be that of a new topic of the same name by now.
            None if knowledge == Knowledge::Partial && image.topic(&state.topic).is_some() => {}
            None => self.deleted.push((id, state)),
        }
        Ok(())
    }
}

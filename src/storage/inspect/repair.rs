//! Makes a damaged directory serve again, in steps of which each is durable before the next:
//!
//! 1. Copy the damaged bytes and the report to `damaged/`.
//! 2. Write the marker, which keeps the broker out.
//! 3. Replace each damaged segment by a whole one, and move the damaged logs out of the journal.
//! 4. Commit a new generation, whose checkpoint has no fence, and remove the marker.
//!
//! Nothing that a second run needs is removed before the last step.

use std::path::{Path, PathBuf};

use bytes::{Bytes, BytesMut};

use super::merge::{Merge, Stretch};
use super::partition::{Examined, Knowledge, Planned, Subject};
use super::reader::{self, Reader, WINDOW_BYTES};
use super::report::{Problem, Report};
use super::states::States;
use super::{Directory, marker};
use crate::io::Mode;
use crate::metadata::Image;
use crate::record::Offset;
use crate::storage::checkpoint::{self, Snapshot};
use crate::storage::error::{Action, Damage, Doing, Result};
use crate::storage::format::address::Address;
use crate::storage::format::layout::Part;
use crate::storage::format::manifest::Manifest;
use crate::storage::log::LogState;
use crate::storage::segment::Indexer;

const INDEX_INTERVAL_BYTES: u64 = 4096;

impl Directory {
    /// Step 1. Gives the directory that holds the copies.
    pub(super) async fn set_aside(&self, report: &Report, generation: u32) -> Result<PathBuf> {
        let home = self.layout.damaged().join(generation.to_string());
        for problem in report.problems.iter().filter(|problem| problem.bytes != Some(0)) {
            self.keep_bytes(&home, problem).await?;
        }
        self.create_directories(&home).await?;
        // An earlier report of the same generation is that of an interrupted run.
        let taken = reader::list(&*self.disk, &home).await?;
        let mut names = (1..).map(|count| format!("report-{count}.txt"));
        let name = names.find(|name| !taken.contains(name)).expect("the numbers never end");
        let mut text = Some(Bytes::from(report.lines().join("\n") + "\n"));
        self.replace(&home.join(name), async || Ok(text.take())).await?;
        Ok(home)
    }

    async fn keep_bytes(&self, home: &Path, problem: &Problem) -> Result<()> {
        let Ok(relative) = problem.file.strip_prefix(self.layout.root()) else { return Ok(()) };
        let mut source = Reader::open(&*self.disk, &problem.file).await?;
        let mut position = if problem.bytes.is_some() { problem.position } else { 0 };
        let end = problem.bytes.map_or(source.size, |bytes| (position + bytes).min(source.size));
        if position >= end {
            return Ok(());
        }
        let mut target = home.join(relative).into_os_string();
        target.push(format!("@{position}"));
        let target = PathBuf::from(target);
        self.create_directories(target.parent().expect("it is under the root")).await?;
        let next = async || {
            let bytes = source.read(position, WINDOW_BYTES.min(end - position)).await?;
            position += bytes.len() as u64;
            Ok(Some(bytes).filter(|bytes| !bytes.is_empty()))
        };
        self.replace(&target, next).await
    }

    async fn create_directories(&self, path: &Path) -> Result<()> {
        let below_root = path.ancestors().take_while(|ancestor| *ancestor != self.layout.root());
        for directory in below_root.collect::<Vec<_>>().into_iter().rev() {
            self.disk.create_dir(directory).await.doing(Action::Create, || directory.to_owned())?;
            self.sync_parent(directory).await?;
        }
        Ok(())
    }

    async fn sync_parent(&self, path: &Path) -> Result<()> {
        let parent = path.parent().expect("it is under the root");
        self.disk.sync_dir(parent).await.doing(Action::Sync, || parent.to_owned())
    }

    /// Puts a file of all the pieces in place, durably, or leaves the old one.
    async fn replace(
        &self,
        path: &Path,
        mut next: impl AsyncFnMut() -> Result<Option<Bytes>>,
    ) -> Result<()> {
        let staged = path.with_file_name("repair.new");
        let at = || staged.clone();
        self.disk.remove_file(&staged).await.doing(Action::Remove, at)?;
        let file = self.disk.create(&staged, Mode::Buffered).await.doing(Action::Create, at)?;
        let mut position = 0;
        while let Some(piece) = next().await? {
            let len = piece.len() as u64;
            file.write(position, piece).await.doing(Action::Write, at)?;
            position += len;
        }
        file.sync().await.doing(Action::Sync, at)?;
        self.disk.rename(&staged, path).await.doing(Action::Rename, at)?;
        self.sync_parent(path).await
    }

    /// Steps 2 to 4. Each of the damaged logs comes with its index among the subjects.
    pub(super) async fn rebuild(
        &self,
        (image, states): (&Image, &States),
        damaged: Vec<(usize, Examined<'_>)>,
    ) -> Result<()> {
        self.create_directories(&self.layout.journal()).await?;
        self.create_directories(&self.layout.segments()).await?;
        let note = |(index, examined): &(usize, Examined<'_>)| {
            (states.subjects[*index].id, examined.report.lost.clone())
        };
        marker::write(self, damaged.iter().map(note)).await?;
        let mut logs: Vec<_> = states.subjects.iter().map(|it| (it.id, it.state.clone())).collect();
        for (index, examined) in damaged {
            let (subject, report) = (&states.subjects[index], &examined.report);
            let partition = image.partition(subject.id.topic, subject.id.partition);
            let may_have_lost =
                subject.state.repaired || !report.lost.is_empty() || !report.end_known;
            let mut state = self.rebuild_log(subject, examined).await?;
            if may_have_lost && partition.is_some_and(|it| it.is_replicated()) {
                // Even a log that is left empty must be known for one that lacks records.
                (state.topic, state.repaired, state.untidy) =
                    (subject.state.topic.clone(), true, true);
            }
            logs[index].1 = state;
        }
        logs.extend(
            states
                .deleted
                .iter()
                .cloned()
                .map(|(id, state)| (id, LogState { damage: None, ..state })),
        );
        let manifest = Manifest {
            generation: states.generation.wrapping_add(1),
            shards: 1,
            first_file: states.newest_file.saturating_add(1),
            block_bytes: self.disk.block_size() as u32,
            salt: self.runtime.random(),
        };
        let used = logs.into_iter().filter(|(_, state)| !state.topic.is_empty());
        let snapshots = used.map(|(id, state)| Snapshot { id, head: Address::default(), state });
        checkpoint::write_offline(&*self.disk, &self.layout, &manifest, snapshots).await?;
        manifest.commit(&*self.disk, &self.layout).await?;
        marker::remove(self).await
    }

    async fn rebuild_log(&self, subject: &Subject, mut examined: Examined<'_>) -> Result<LogState> {
        let (old, plan) = (&subject.state, std::mem::take(&mut examined.plan));
        let home = self.layout.partition(&old.topic, subject.id.partition);
        let (start, end) = (examined.report.start_offset, examined.report.end_offset);
        if end == 0 {
            return Ok(LogState::default());
        }
        self.create_directories(&home).await?;
        self.remove_leftovers(&home, &plan).await?;
        for planned in &plan {
            self.rebuild_segment(&home, planned, &mut examined).await?;
        }
        examined.context.epochs.advance(Offset(start));
        Ok(LogState {
            topic: old.topic.clone(),
            metadata_version: old.metadata_version,
            start: Offset(start),
            end: Offset(end),
            clean_end: old.clean_end,
            segments: plan.iter().map(|planned| planned.segment).collect(),
            producers: examined.producers,
            transactions: examined.transactions,
            abort_files: if subject.knowledge == Knowledge::Partial {
                Vec::new()
            } else {
                old.abort_files.clone()
            },
            epochs: examined.context.epochs,
            must_roll: true,
            // The broker removes the files that are no part of it.
            untidy: true,
            ..LogState::default()
        })
    }

    /// A second run would take a file that starts within a planned segment for that one's end.
    async fn remove_leftovers(&self, home: &Path, plan: &[Planned]) -> Result<()> {
        for name in reader::list(&*self.disk, home).await? {
            let Some((base, Part::Log)) = Part::parse(&name) else { continue };
            let later = plan.partition_point(|planned| planned.segment.base <= base);
            let within = later.checked_sub(1).map(|index| &plan[index]);
            if within.is_some_and(|it| it.segment.base < base && it.stretch.file.is_none()) {
                let path = home.join(name);
                self.disk.remove_file(&path).await.doing(Action::Remove, || path.clone())?;
                self.sync_parent(&path).await?;
            }
        }
        Ok(())
    }

    async fn rebuild_segment(
        &self,
        home: &Path,
        Planned { stretch, segment, rewrite, reindex }: &Planned,
        Examined { context, .. }: &mut Examined<'_>,
    ) -> Result<()> {
        if !reindex {
            return Ok(());
        }
        let path = |part: Part| home.join(part.file_name(segment.base));
        let (log, at) = (path(Part::Log), || path(Part::Log));
        if let Some(cleaned) = stretch.file.as_ref().filter(|file| **file != log) {
            self.disk.rename(cleaned, &log).await.doing(Action::Rename, at)?;
            self.sync_parent(&log).await?;
        }
        let file = stretch.file.as_ref().map(|_| log.clone());
        let stretch = Stretch { file, ..stretch.clone() };
        let (mut merge, mut indexer) =
            (Merge::open(context, &stretch).await?, Indexer::resume(None));
        let mut position = 0;
        let mut next = async || {
            let mut piece = BytesMut::new();
            while (piece.len() as u64) < WINDOW_BYTES
                && let Some(item) = merge.next(context).await?
            {
                indexer.observe(segment.base, position, &item.batch.header, INDEX_INTERVAL_BYTES);
                position += item.batch.header.size() as u32;
                item.batch.write_to(&mut piece);
            }
            Ok(Some(piece.freeze()).filter(|piece| !piece.is_empty()))
        };
        if *rewrite {
            self.replace(&log, &mut next).await?;
        } else {
            while next().await?.is_some() {}
            // A killed broker leaves padding, and bytes that only the page cache has.
            let file = self.disk.open(&log, Mode::Buffered).await.doing(Action::Open, at)?;
            file.set_size(segment.size.into()).await.doing(Action::Trim, at)?;
            file.sync().await.doing(Action::Sync, at)?;
        }
        if position != segment.size {
            let cause = "it read differently the second time; check the drive and run this again";
            return Err(Damage::new(log, position.into(), cause).into());
        }
        indexer.close(segment);
        for (part, entries) in [Part::Index, Part::TimeIndex].into_iter().zip(indexer.take()) {
            let mut entries = Some(Bytes::from(entries));
            self.replace(&path(part), async || Ok(entries.take())).await?;
        }
        Ok(())
    }
}

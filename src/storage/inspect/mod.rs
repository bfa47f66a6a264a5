//! Verifies, dumps and repairs data directories that no broker is using.
//!
//! The logs' states come from the broker's own replay. Everything after that trusts no file: see
//! [`partition`] for how a log is read, and [`repair`] for the only code here that writes.

mod indexes;
mod marker;
mod merge;
mod partition;
mod reader;
mod repair;
mod report;
mod salvage;
mod scan;
mod stamps;
mod states;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use self::partition::{Examined, Knowledge};
use self::report::Problem;
use self::salvage::Salvage;
use self::states::States;
use super::error::{Action, Damage, Doing, Error};
use super::format::layout::Layout;
use super::identity::{self, Identity, IdentityError, Stamp};
use crate::io::{Disk, Runtime};
use crate::metadata::Image;
use crate::protocol::Uuid;
use crate::record::Batch;

pub use report::Report;

/// Why directories could not be inspected. Damage is no such error: it is in the report.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant is for")]
pub enum InspectError {
    #[error("{0} is not a corelog data directory: give the one that --data-dir names")]
    NotDataDirectory(PathBuf),
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Metadata(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Storage(#[from] Error),
    #[error(
        "the journal has records of topic {0}, which is newer than the metadata: give the \
         broker's other data directories too"
    )]
    MetadataBehind(String),
    #[error("no partition with records is called {0}: see the names that --list gives")]
    NoSuchPartition(String),
}

impl InspectError {
    fn metadata(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Metadata(Box::new(error))
    }
}

/// The copies of the metadata log, which share the directories and whose format is the quorum's.
pub trait MetadataCopies {
    /// Why they cannot be read or written.
    type Error: std::error::Error + Send + Sync + 'static;

    /// The newest image, and what is wrong with any copy. It writes nothing.
    fn examine(
        drives: &[(Rc<dyn Disk>, PathBuf)],
    ) -> impl Future<Output = Result<(Image, Vec<Damage>), Self::Error>>;

    /// Writes every copy again from the best one, durably.
    fn rewrite(
        drives: &[(Rc<dyn Disk>, PathBuf)],
        identity: &Identity,
        random: u64,
    ) -> impl Future<Output = Result<(), Self::Error>>;
}

/// A whole batch, and where it was found.
pub struct Dumped<'a> {
    /// Its topic's name.
    pub topic: &'a str,
    /// Its partition's index.
    pub partition: i32,
    /// The segment or the journal file that has it.
    pub file: &'a Path,
    /// Where it starts there.
    pub position: u64,
    /// The batch.
    pub batch: &'a Batch,
}

/// What a dump calls with each batch.
pub type Visitor<'a> = dyn FnMut(Dumped<'_>) -> io::Result<()> + 'a;

/// What an inspection is to do.
pub enum Task<'a> {
    /// Reads everything, and changes nothing.
    Verify,
    /// Verifies the partition called `TOPIC-N`, and shows each of its batches.
    Dump(&'a str, &'a mut Visitor<'a>),
    /// Sets the damaged bytes aside, and leaves directories that a broker can start from, durably.
    Repair,
}

struct Directory {
    runtime: Rc<dyn Runtime>,
    disk: Rc<dyn Disk>,
    layout: Layout,
    stamp: Stamp,
    /// Whether the metadata has yet to hear of it.
    is_new: bool,
    repairing: bool,
    clean: bool,
    problems: Vec<Problem>,
}

/// Gives a report for each directory. They must be one broker's, and locked. Only
/// [`Task::Repair`] writes, and what it has written is durable on return.
pub async fn inspect<M: MetadataCopies>(
    runtime: &Rc<dyn Runtime>,
    drives: &[(Rc<dyn Disk>, PathBuf)],
    mut task: Task<'_>,
) -> Result<Vec<Report>, InspectError> {
    let stamps = stamps::read(drives).await?;
    let (image, metadata_damage) = M::examine(drives).await.map_err(InspectError::metadata)?;
    let new_id = Uuid::from_random(runtime.random(), runtime.random());
    let (mut reports, mut ids) = (Vec::new(), Vec::new());
    for (drive, found) in drives.iter().zip(&stamps) {
        let mut directory = Directory::open(runtime, drive, (found, &stamps), &image, new_id)?;
        let own = metadata_damage.iter().filter(|damage| damage.file.starts_with(&drive.1));
        directory.problems.extend(own.cloned().map(Problem::from));
        ids.push(directory.stamp);
        reports.push(directory.run(&image, &mut task).await?);
    }
    match (task, ids.first()) {
        (Task::Dump(name, _), _) if reports.iter().all(|it| it.partitions.is_empty()) => {
            return Err(InspectError::NoSuchPartition(name.to_owned()));
        }
        (Task::Repair, Some(&Stamp { cluster_id, node_id, .. })) if !metadata_damage.is_empty() => {
            let directories = ids.iter().map(|stamp| stamp.directory_id).collect();
            let identity = Identity { cluster_id, node_id, directories };
            M::rewrite(drives, &identity, runtime.random())
                .await
                .map_err(InspectError::metadata)?;
        }
        _ => {}
    }
    Ok(reports)
}

impl Directory {
    fn open(
        runtime: &Rc<dyn Runtime>,
        (disk, root): &(Rc<dyn Disk>, PathBuf),
        (found, all): (&stamps::Found, &[stamps::Found]),
        image: &Image,
        new_id: Uuid,
    ) -> Result<Self, IdentityError> {
        let (stamp, problems) = match found {
            Ok(stamp) => (*stamp, Vec::new()),
            Err((damage, text)) => {
                let mut problem = Problem::from(damage.clone());
                let (stamp, made_up) = stamps::reconstruct((root, text), all, image, new_id)
                    .ok_or_else(|| IdentityError::Lost { path: damage.file.clone() })?;
                if made_up {
                    problem.cause += ", and the cluster id is lost: a repair makes a new one";
                }
                (stamp, vec![problem])
            }
        };
        let known = image.broker(stamp.node_id).into_iter().flat_map(|it| &it.directories);
        let is_new = !known.map(|known| known.id).any(|id| id == stamp.directory_id);
        let (runtime, disk, layout) = (runtime.clone(), disk.clone(), Layout::new(root.clone()));
        Ok(Self { runtime, disk, layout, stamp, is_new, repairing: false, clean: false, problems })
    }

    async fn run(&mut self, image: &Image, task: &mut Task<'_>) -> Result<Report, InspectError> {
        self.repairing = matches!(task, Task::Repair);
        let states = self.load(image).await?;
        let mut report = Report {
            directory: self.layout.root().to_owned(),
            stopped_cleanly: self.clean,
            problems: self.problems.clone(),
            ..Report::default()
        };
        let (mut damaged, mut salvage) = (Vec::new(), None);
        for (index, subject) in states.subjects.iter().enumerate() {
            let visitor = match task {
                Task::Dump(name, _) if *name != subject.name() => continue,
                Task::Dump(_, visitor) => Some(&mut **visitor),
                _ => None,
            };
            let mut examined = self.examine(&states, index, &mut salvage, visitor).await?;
            report.problems.append(&mut examined.problems);
            report.partitions.push(examined.report.clone());
            if examined.report.damaged && self.repairing {
                damaged.push((index, examined));
            }
        }
        if self.repairing && report.is_damaged() {
            report.damaged_bytes_in = Some(self.set_aside(&report, states.generation).await?);
            // It mends a damaged identity, and keeps older releases from what is written next.
            let root = self.layout.root();
            identity::update(&*self.disk, root, self.stamp).await?;
            self.disk.sync_dir(root).await.doing(Action::Sync, || root.to_owned())?;
            self.rebuild((image, &states), damaged).await?;
        }
        Ok(report)
    }

    /// The journal files are searched once, and only if some log may have a use for what they hold.
    async fn examine(
        &self,
        states: &States,
        index: usize,
        salvage: &mut Option<Salvage>,
        visitor: Option<&mut Visitor<'_>>,
    ) -> Result<Examined<'_>, Error> {
        let (subject, ignore) = (&states.subjects[index], &mut |_: Dumped<'_>| Ok(()));
        if subject.knowledge == Knowledge::Exact {
            let examined = subject.examine(self, None, ignore).await?;
            if examined.report.lost.is_empty() {
                let Some(visitor) = visitor else { return Ok(examined) };
                return subject.examine(self, None, visitor).await;
            }
        }
        if salvage.is_none() {
            *salvage = Some(salvage::search(&*self.disk, &self.layout, &states.salts).await?);
        }
        let salvaged = salvage.as_ref().and_then(|salvage| salvage.get(&subject.id));
        match visitor {
            Some(visitor) => subject.examine(self, salvaged, visitor).await,
            None => subject.examine(self, salvaged, ignore).await,
        }
    }
}

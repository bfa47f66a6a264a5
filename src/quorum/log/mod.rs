//! The metadata log: the durable form of the [`State`], whole and twice over on every drive.
//!
//! A copy is a snapshot and the entries since. Opening the log takes the newest whole copy and
//! rewrites all of them from it. That one step cuts a torn tail, mends damage, brings a stale or
//! new drive up to date, and makes durable whatever a killed process left in the page cache.

mod format;
mod recovery;
mod replica;
mod state;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::join_all;

use self::format::{History, Mark};
use self::replica::Replica;
use crate::config::Settings;
use crate::io::Disk;
use crate::metadata::{Image, Record, record};
use crate::protocol::peer::Entry;
use crate::protocol::{ApiError, ErrorCode};
use crate::storage::Damage;
use crate::storage::identity::Identity;
use crate::storage::inspect::MetadataCopies;

pub use state::{Ballot, MemberChanges, State, Update};

/// Why the metadata log cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum MetadataLogError {
    #[error(
        "could not {action} the metadata log at {path}: {source}; check the drive and its free space"
    )]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "{path} is damaged at byte {position}: {cause}. No whole copy has all that it held: give \
         the broker's other data directories too, or restore this one from a backup"
    )]
    Damaged { path: PathBuf, position: u64, cause: &'static str },
    #[error("{path} cannot be replayed at byte {position}: {cause}; run the release that wrote it")]
    Unreadable { path: PathBuf, position: u64, cause: String },
    #[error(
        "the metadata logs in {first} (up to entry {first_index}) and {second} (up to entry \
         {second_index}) have diverged: the broker has run on each drive without the other. Move \
         one of those two directories away; the changes to topics that only it holds are lost"
    )]
    Diverged { first: PathBuf, first_index: u64, second: PathBuf, second_index: u64 },
    #[error(
        "{root} holds records, but no data directory has the metadata log that names their \
         topics: give the broker's other data directories too, or restore it from a backup"
    )]
    Missing { root: PathBuf },
    #[error(
        "every drive that held the metadata log has failed; see the broker's log, and restart it"
    )]
    Offline,
    #[error("a change does not fit the metadata: {0}")]
    Misfit(String),
}

impl From<MetadataLogError> for ApiError {
    fn from(error: MetadataLogError) -> Self {
        Self::new(ErrorCode::KAFKA_STORAGE_ERROR, error.to_string())
    }
}

/// A node's Raft log and ballot, with two copies on every drive.
pub struct MetadataLog {
    replicas: Vec<Replica>,
    state: State,
    history: History,
    run: u64,
}

impl MetadataLog {
    /// Loads the log, or starts one if the directories are new. The image is durable on return.
    ///
    /// Call it before anything else is put in a new directory. `random` must differ at each start.
    pub async fn open(
        drives: &[(Rc<dyn Disk>, PathBuf)],
        identity: &Identity,
        random: u64,
    ) -> Result<(Self, Image), MetadataLogError> {
        let replicas = drives.iter().map(|(disk, root)| Replica::new(disk.clone(), root));
        let recovery::Recovered { replicas, mut state, history } =
            recovery::recover(replicas.collect(), Image::new(Default::default())).await?;
        warn_of_absent_directories(&state.image, identity);
        if state.ballot.member_id == 0 {
            state.ballot.member_id = random.max(1);
        }
        let mut log = Self { replicas, state, history, run: random };
        let snapshot = log.snapshot();
        log.on_each_drive(async |replica| replica.rewrite(&snapshot).await).await?;
        let image = log.state.image.clone();
        Ok((log, image))
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Has the image lay the cluster's settings over this node's own.
    pub fn set_own_settings(&mut self, settings: Arc<Settings>) {
        self.state.image = self.state.image.for_node(settings);
    }

    /// Commits records on this node's word alone, as the founding of a cluster does, and returns
    /// the image that follows.
    pub async fn append(&mut self, records: &[Record]) -> Result<Image, MetadataLogError> {
        let old = &self.state.ballot;
        let ballot = Ballot { term: old.term.max(1), commit: old.commit + 1, ..old.clone() };
        let (term, index, records) = (ballot.term, ballot.commit, record::pack(records));
        let entries = vec![Entry { term, index, changes_members: false, records }];
        self.write(&Update { ballot, snapshot: None, entries }).await?;
        Ok(self.state.image.clone())
    }

    /// Sets [`Ballot::doubted_epoch`]. It is durable on return.
    pub async fn doubt(&mut self, doubted_epoch: i64) -> Result<(), MetadataLogError> {
        let ballot = Ballot { doubted_epoch, ..self.state.ballot.clone() };
        self.write(&Update { ballot, ..Update::default() }).await.map(drop)
    }

    /// The image with the entries too that are not known here to be committed.
    pub fn with_every_entry(&self) -> Result<Image, MetadataLogError> {
        let (mut state, old) = (self.state.clone(), &self.state.ballot);
        let ballot = Ballot { commit: old.commit + state.uncommitted.len() as u64, ..old.clone() };
        state.apply(&Update { ballot, ..Update::default() }).map_err(MetadataLogError::Misfit)?;
        Ok(state.image)
    }

    /// Replaces the log by `image`, so many entries and terms on. It is durable on return.
    pub async fn restart(&mut self, image: Image, ahead: u64) -> Result<(), MetadataLogError> {
        let old = &self.state.ballot;
        let (term, commit) = (old.term + ahead, old.commit + ahead);
        let ballot = Ballot { term, commit, vote: 0, ..old.clone() };
        let state = State { ballot, image, commit_term: term, uncommitted: Default::default() };
        self.write(&state.whole()).await.map(drop)
    }

    /// Adds one entry to the copies. It is then durable on every drive that still works.
    ///
    /// A drive that fails is dropped until the next start, and one that is full until it has room.
    /// An error means that no drive took the entry, though it may still show up after a restart.
    /// Dropping the future midway drops every drive.
    pub async fn write(&mut self, update: &Update) -> Result<MemberChanges, MetadataLogError> {
        let mut state = self.state.clone();
        let changes = state.apply(update).map_err(MetadataLogError::Misfit)?;
        let mark = Mark { run: self.run, index: self.history.last().index + 1 };
        let entry = format::entry(mark, &update.encode());
        let snapshot = self.replicas.iter().any(Replica::wants_snapshot).then(|| self.snapshot());
        let outcome = self
            .on_each_drive(async |replica| replica.append(snapshot.as_ref(), mark, &entry).await);
        if let Err(error) = outcome.await {
            // The entry may be on a drive, so another with its index must not pass for it.
            self.run = self.run.wrapping_add(1);
            return Err(error);
        }
        self.history.advance(mark);
        self.state = state;
        Ok(changes)
    }

    fn snapshot(&self) -> bytes::Bytes {
        format::snapshot(&self.history, &self.state.whole().encode())
    }

    /// Runs `step` on all drives at once. It is an error only if it fails on all of them.
    async fn on_each_drive(
        &mut self,
        step: impl AsyncFn(&mut Replica) -> io::Result<()>,
    ) -> Result<(), MetadataLogError> {
        let mut replicas = std::mem::take(&mut self.replicas);
        let results = join_all(replicas.iter_mut().map(|replica| step(replica))).await;
        let mut outcome = Err(MetadataLogError::Offline);
        for (replica, result) in replicas.into_iter().zip(results) {
            let Err(source) = result else {
                outcome = Ok(());
                self.replicas.push(replica);
                continue;
            };
            let path = replica.directory().to_owned();
            let until = if replica::is_full(&source) {
                self.replicas.push(replica);
                "the drive has room"
            } else {
                "the next start"
            };
            let error = MetadataLogError::Io { action: "write", path, source };
            tracing::error!("{error}. That copy is left behind until {until}");
            outcome = outcome.or(Err(error));
        }
        outcome
    }
}

/// The drives at hand cannot know whether the broker has since run on the others alone.
fn warn_of_absent_directories(image: &Image, identity: &Identity) {
    let known = image.broker(identity.node_id).map_or(&[][..], |broker| &broker.directories);
    // A drained one is expected to go.
    for directory in
        known.iter().filter(|it| !it.cordoned && !identity.directories.contains(&it.id))
    {
        tracing::warn!(
            "the data directory {} (last at {}) is absent. If the broker has run on it without \
             the present ones, their topics are out of date, and it will refuse to join the two",
            directory.id,
            directory.path,
        );
    }
}

impl MetadataCopies for MetadataLog {
    type Error = MetadataLogError;

    /// The image that opening the log would give, and each copy that it would mend. It writes
    /// nothing.
    async fn examine(
        drives: &[(Rc<dyn Disk>, PathBuf)],
    ) -> Result<(Image, Vec<Damage>), MetadataLogError> {
        let replicas = || drives.iter().map(|(disk, root)| Replica::new(disk.clone(), root));
        let image = Image::new(Default::default());
        let image = recovery::recover(replicas().collect(), image).await?.state.image;
        let mut damage = Vec::new();
        for replica in replicas() {
            let copies = replica.read().await;
            // A first start may be killed before it has made them.
            let expected = replica.holds_records().await.unwrap_or(true);
            for path in replica.paths() {
                match copies.iter().find(|copy| copy.0 == path).map(|copy| &copy.1) {
                    None if expected => damage.push(Damage::new(path, 0, "it is missing")),
                    None => {}
                    Some(Err(error)) => damage.push(Damage::new(path, 0, error)),
                    Some(Ok(bytes)) => {
                        if let format::State::Damaged(position, cause) = format::scan(bytes).state {
                            damage.push(Damage::new(path, position, cause));
                        }
                    }
                }
            }
        }
        Ok((image, damage))
    }

    async fn rewrite(
        drives: &[(Rc<dyn Disk>, PathBuf)],
        identity: &Identity,
        random: u64,
    ) -> Result<(), MetadataLogError> {
        Self::open(drives, identity, random).await.map(drop)
    }
}

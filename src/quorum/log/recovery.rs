//! Chooses among the copies of the metadata log at start-up, and writes nothing.
//!
//! The newest whole copy is taken only if it contains every other whole copy, and all that a
//! damaged one vouches for. Anything else is for the operator to decide.

use std::path::{Path, PathBuf};

use futures_util::future::join_all;

use super::MetadataLogError as Error;
use super::format::{self, History, Mark, Scan, State};
use super::replica::Replica;
use super::state::{self, Update};
use crate::metadata::Image;

/// The newest log that the drives have between them.
pub struct Recovered {
    /// The drives that could be read. One that could not may hold a newer log, so it is left alone.
    pub replicas: Vec<Replica>,
    pub state: state::State,
    pub history: History,
}

struct Copy {
    path: PathBuf,
    scan: Scan,
}

pub async fn recover(replicas: Vec<Replica>, empty: Image) -> Result<Recovered, Error> {
    let contents = join_all(replicas.iter().map(Replica::read)).await;
    let mut recovered = Recovered {
        replicas: Vec::new(),
        state: state::State::new(empty),
        history: History::default(),
    };
    let (mut copies, mut read_errors) = (Vec::new(), Vec::new());
    for (replica, files) in replicas.into_iter().zip(contents) {
        if files.is_empty() || files.iter().any(|(_, content)| content.is_ok()) {
            recovered.replicas.push(replica);
        }
        for (path, content) in files {
            match content {
                Ok(bytes) => copies.push(Copy { path, scan: format::scan(&bytes) }),
                Err(source) => read_errors.push(Error::Io { action: "read", path, source }),
            }
        }
    }
    copies.iter().try_for_each(Copy::check_format)?;

    let whole = copies.iter().filter(|copy| copy.damage().is_none());
    let Some(newest) = whole.max_by_key(|copy| copy.end().index) else {
        let problem = copies.iter().find_map(Copy::damage).or(read_errors.into_iter().next());
        problem.map_or(Ok(()), Err)?;
        check_all_new(&recovered.replicas).await?;
        return Ok(recovered);
    };
    newest.replay(&mut recovered)?;
    if let Some(other) = copies.iter().find(|copy| !recovered.history.contains(copy.end())) {
        return Err(other.damage().unwrap_or_else(|| Error::Diverged {
            first: newest.directory().to_owned(),
            first_index: newest.end().index,
            second: other.directory().to_owned(),
            second_index: other.end().index,
        }));
    }
    read_errors.iter().for_each(|error| tracing::warn!("{error}. Another copy is used"));
    copies.iter().for_each(|copy| copy.report(newest));
    Ok(recovered)
}

/// Starting an empty log beside records would make orphans of them all.
async fn check_all_new(replicas: &[Replica]) -> Result<(), Error> {
    for replica in replicas {
        let root = replica.root().to_owned();
        match replica.holds_records().await {
            Ok(false) => {}
            Ok(true) => return Err(Error::Missing { root }),
            Err(source) => return Err(Error::Io { action: "look for", path: root, source }),
        }
    }
    Ok(())
}

impl Copy {
    fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// The last entry that the chosen copy must have for this one to be overwritten.
    fn end(&self) -> Mark {
        match (self.scan.state, self.scan.frames.last()) {
            (State::Whole | State::Torn(_), Some(last)) => last.mark,
            _ => self.scan.vouched,
        }
    }

    fn damage(&self) -> Option<Error> {
        let State::Damaged(position, cause) = self.scan.state else { return None };
        Some(Error::Damaged { path: self.path.clone(), position, cause })
    }

    fn check_format(&self) -> Result<(), Error> {
        let State::NewerFormat(format) = self.scan.state else { return Ok(()) };
        let cause = format!("it is in format {format}");
        Err(Error::Unreadable { path: self.path.clone(), position: 0, cause })
    }

    fn replay(&self, recovered: &mut Recovered) -> Result<(), Error> {
        for (count, frame) in self.scan.frames.iter().enumerate() {
            let unreadable = |cause: &dyn ToString| Error::Unreadable {
                path: self.path.clone(),
                position: frame.position,
                cause: cause.to_string(),
            };
            let malformed = || unreadable(&"an entry is malformed");
            let mut payload = frame.payload.clone();
            if count == 0 {
                recovered.history = format::take_history(&mut payload).ok_or_else(malformed)?;
            } else {
                recovered.history.advance(frame.mark);
            }
            let applied =
                Update::decode(&payload).and_then(|update| recovered.state.apply(&update));
            applied.map_err(|cause| unreadable(&cause))?;
        }
        Ok(())
    }

    /// Logs what is about to be done to this copy.
    fn report(&self, newest: &Self) {
        let (path, source) = (self.path.display(), newest.path.display());
        match self.scan.state {
            State::Damaged(position, cause) => {
                tracing::warn!(
                    "{path} is damaged at byte {position}: {cause}; mending it from {source}"
                );
            }
            State::Torn(position) => {
                tracing::info!("cutting an unfinished write from {path} at byte {position}");
            }
            _ if self.end() != newest.end() => {
                tracing::info!("{path} is behind; bringing it up to date from {source}");
            }
            _ => {}
        }
    }
}

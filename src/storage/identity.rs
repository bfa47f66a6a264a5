//! The file that says whose a data directory is, so that a wrong one is refused before any of it
//! is read.
//!
//! It is text, for an operator to read. In every format the second line gives the format's number
//! and the last is the CRC-32C of those before it.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_util::future::join_all;

use crate::io::{Disk, Mode};
use crate::protocol::Uuid;
use crate::record::crc_append;

/// The version of everything in a data directory. Each reads whatever those before it have written.
pub const FORMAT: u32 = 2;

pub(super) const FILE: &str = "identity";
const STAGED_FILE: &str = "identity.new";
const FILE_BYTES_MAX: usize = 4096;

/// The entries of a data directory that hold records. They are made only after the metadata log.
pub const DATA_ENTRIES: [&str; 2] = ["journal", "segments"];
/// The entry that holds the metadata log.
pub const METADATA_ENTRY: &str = "metadata";
/// Any of these marks a directory as Kafka's.
pub const KAFKA_ENTRIES: [&str; 4] = [
    "meta.properties",
    "recovery-point-offset-checkpoint",
    "replication-offset-checkpoint",
    "__cluster_metadata-0",
];

/// Whose the data directories of one broker are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The cluster that they belong to.
    pub cluster_id: Uuid,
    /// The node that they belong to.
    pub node_id: i32,
    /// One id for each directory, in the order that they were given.
    pub directories: Vec<Uuid>,
}

/// The content of one directory's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub cluster_id: Uuid,
    pub node_id: i32,
    pub directory_id: Uuid,
}

/// Why a set of data directories cannot be used. Nothing in them has been changed, unless the
/// error is from writing.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant is for")]
pub enum IdentityError {
    #[error("could not {action} {path}: {source}; check the drive, its free space and permissions")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "{root} is in format {format}, and this corelog reads format {FORMAT}: run the newer \
         release that wrote it"
    )]
    NewerFormat { root: PathBuf, format: u32 },
    #[error(
        "{path} is damaged: run `corelog inspect` on the data directories, or restore it \
         from a backup"
    )]
    Damaged { path: PathBuf },
    #[error(
        "{path} is lost, and the metadata knows no directory there: move the directory back to \
         where the broker used it"
    )]
    Lost { path: PathBuf },
    #[error(
        "{root} holds corelog data but no {FILE} file: restore that file from a backup, or give \
         an empty directory"
    )]
    Unmarked { root: PathBuf },
    #[error(
        "{root} is a Kafka data directory, which corelog cannot take over: give an empty \
         directory, and fill it with `corelog import`"
    )]
    Kafka { root: PathBuf },
    #[error(
        "{root} belongs to node {found}, not {node_id}: set node.id={found}, or give another directory"
    )]
    OtherNode { root: PathBuf, found: i32, node_id: i32 },
    #[error(
        "{first} belongs to cluster {first_id} and {second} to cluster {second_id}: give the \
         directories of one cluster only"
    )]
    OtherCluster { first: PathBuf, first_id: Uuid, second: PathBuf, second_id: Uuid },
    #[error("{first} and {second} are one data directory, or copies of one: give only one of them")]
    Duplicate { first: PathBuf, second: PathBuf },
}

/// Whether any of the directories has been claimed.
pub async fn is_claimed(drives: &[(Rc<dyn Disk>, PathBuf)]) -> Result<bool, IdentityError> {
    let found = join_all(drives.iter().map(|(disk, root)| read(&**disk, root))).await;
    found.into_iter().try_fold(false, |claimed, stamp| Ok(stamp?.is_some() || claimed))
}

/// Whose the directories are, or else the first that is nobody's. It writes nothing.
pub async fn find(
    drives: &[(Rc<dyn Disk>, PathBuf)],
) -> Result<Result<Identity, PathBuf>, IdentityError> {
    let mut claimed = Vec::new();
    for (disk, root) in drives {
        let Some(stamp) = read(&**disk, root).await? else { return Ok(Err(root.clone())) };
        claimed.push((root, stamp));
    }
    let Some(&(_, Stamp { cluster_id, node_id, .. })) = claimed.first() else {
        return Ok(Err(PathBuf::new()));
    };
    check_together(&claimed, node_id)?;
    let directories = claimed.iter().map(|(_, stamp)| stamp.directory_id).collect();
    Ok(Ok(Identity { cluster_id, node_id, directories }))
}

/// Whether a broker has ever opened its stores in any of the directories.
pub async fn holds_data(drives: &[(Rc<dyn Disk>, PathBuf)]) -> Result<bool, IdentityError> {
    for (disk, root) in drives {
        let entries = disk.list(root).await.map_err(failed("list", root))?;
        if entries.iter().any(|entry| DATA_ENTRIES.contains(&entry.as_str())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Checks that the directories belong together and to this node, claims those that are new, and
/// closes the others to releases of an older format. Every identity is durable on return. The roots must exist and be locked. If all are new, the
/// first of `new_id` is the cluster's.
pub async fn establish(
    drives: &[(Rc<dyn Disk>, PathBuf)],
    node_id: i32,
    new_id: &dyn Fn() -> Uuid,
) -> Result<Identity, IdentityError> {
    let found = join_all(drives.iter().map(|(disk, root)| read(&**disk, root))).await;
    let found = found.into_iter().collect::<Result<Vec<_>, _>>()?;
    let claimed: Vec<_> = drives
        .iter()
        .zip(&found)
        .filter_map(|((_, root), stamp)| Some((root, (*stamp)?)))
        .collect();
    check_together(&claimed, node_id)?;

    let cluster_id = claimed.first().map_or_else(new_id, |(_, stamp)| stamp.cluster_id);
    let claim = async |(disk, root): &(Rc<dyn Disk>, PathBuf), found: Option<Stamp>| {
        let stamp = found.unwrap_or_else(|| Stamp { cluster_id, node_id, directory_id: new_id() });
        update(&**disk, root, stamp).await?;
        // Also for a file that was found: its writer may have been killed before this point.
        disk.sync_dir(root).await.map_err(failed("sync", root))?;
        Ok(stamp.directory_id)
    };
    let ids = join_all(drives.iter().zip(found).map(|(drive, found)| claim(drive, found))).await;
    Ok(Identity { cluster_id, node_id, directories: ids.into_iter().collect::<Result<_, _>>()? })
}

/// Fails unless the directories are distinct, and all of this node and one cluster.
pub(super) fn check_together(
    claimed: &[(&PathBuf, Stamp)],
    node_id: i32,
) -> Result<(), IdentityError> {
    for (count, &(root, stamp)) in claimed.iter().enumerate() {
        for &(earlier_root, earlier) in &claimed[..count] {
            let (first, second) = (earlier_root.clone(), root.clone());
            if earlier.cluster_id != stamp.cluster_id {
                let (first_id, second_id) = (earlier.cluster_id, stamp.cluster_id);
                return Err(IdentityError::OtherCluster { first, first_id, second, second_id });
            }
            if earlier.directory_id == stamp.directory_id {
                return Err(IdentityError::Duplicate { first, second });
            }
        }
        if stamp.node_id != node_id {
            let (root, found) = (root.clone(), stamp.node_id);
            return Err(IdentityError::OtherNode { root, found, node_id });
        }
    }
    Ok(())
}

/// A directory's stamp, or `None` if it is free to be claimed.
pub(super) async fn read(disk: &dyn Disk, root: &Path) -> Result<Option<Stamp>, IdentityError> {
    let entries = disk.list(root).await.map_err(failed("list", root))?;
    let has = |name: &str| entries.iter().any(|entry| entry == name);
    let (path, root) = (root.join(FILE), root.to_owned());
    if has(FILE) {
        let file = disk.open(&path, Mode::Buffered).await.map_err(failed("open", &path))?;
        let bytes = file.read(0, FILE_BYTES_MAX).await.map_err(failed("read", &path))?;
        let text = String::from_utf8_lossy(&bytes);
        match value(&text, "format") {
            Some(format) if format > FORMAT && Stamp::mend(&bytes).is_none() => {
                Err(IdentityError::NewerFormat { root, format })
            }
            _ => Stamp::parse(&text).map(Some).ok_or(IdentityError::Damaged { path }),
        }
    } else if KAFKA_ENTRIES.into_iter().any(has) {
        Err(IdentityError::Kafka { root })
    } else if has(METADATA_ENTRY) || DATA_ENTRIES.into_iter().any(has) {
        Err(IdentityError::Unmarked { root })
    } else {
        Ok(None)
    }
}

/// Like [`write`], unless the file has that stamp in this format already.
pub(super) async fn update(
    disk: &dyn Disk,
    root: &Path,
    stamp: Stamp,
) -> Result<(), IdentityError> {
    let present =
        async { disk.open(&root.join(FILE), Mode::Buffered).await?.read(0, FILE_BYTES_MAX).await };
    match present.await {
        Ok(bytes) if bytes == stamp.to_text(FORMAT) => {
            // A power cut during the rename can leave both names. A drive that cannot remove the
            // other must not keep the rest from starting.
            let _ = disk.remove_file(&root.join(STAGED_FILE)).await;
            Ok(())
        }
        _ => write(disk, root, stamp).await,
    }
}

/// Puts the whole file in place or none of it. Its name is durable after the root's next sync.
async fn write(disk: &dyn Disk, root: &Path, stamp: Stamp) -> Result<(), IdentityError> {
    let staged = root.join(STAGED_FILE);
    let steps = async {
        disk.remove_file(&staged).await?;
        let file = disk.create(&staged, Mode::Buffered).await?;
        file.write(0, stamp.to_text(FORMAT).into()).await?;
        file.sync().await?;
        disk.rename(&staged, &root.join(FILE)).await
    };
    steps.await.map_err(failed("write", &staged))
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> IdentityError {
    move |source| IdentityError::Io { action, path: path.to_owned(), source }
}

/// The value on a `key=value` line.
pub(super) fn value<T: std::str::FromStr>(text: &str, key: &str) -> Option<T> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?.parse().ok()
}

impl Stamp {
    fn to_text(self, format: u32) -> String {
        let Self { cluster_id, node_id, directory_id } = self;
        let text = format!(
            "# A corelog data directory. Do not edit this file.\nformat={format}\n\
             cluster.id={cluster_id}\nnode.id={node_id}\ndirectory.id={directory_id}\n"
        );
        format!("{text}crc32c={:08x}\n", crc_append(0, text.as_bytes()))
    }

    /// The stamp that differs from `bytes` by one bit, if there is one.
    pub(super) fn mend(bytes: &[u8]) -> Option<Self> {
        (0..bytes.len() * 8).find_map(|bit| {
            let mut bytes = bytes.to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            Self::parse(str::from_utf8(&bytes).ok()?)
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let stamp = Self {
            cluster_id: value(text, "cluster.id")?,
            node_id: value(text, "node.id")?,
            directory_id: value(text, "directory.id")?,
        };
        (1..=FORMAT).any(|format| stamp.to_text(format) == text).then_some(stamp)
    }
}

#[cfg(test)]
mod tests;

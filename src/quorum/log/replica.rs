//! The metadata log on one drive: two files with the same bytes, so that a lone drive can mend a
//! bad sector.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::future::{join, join_all};

use super::format::{self, Mark};
use crate::io::{Disk, File, Mode};
use crate::storage::identity::{DATA_ENTRIES, METADATA_ENTRY};

const COPIES: [&str; 2] = ["copy-0", "copy-1"];

/// A copy is compacted when its entries outweigh both this and its snapshot.
pub const ENTRY_BYTES_MIN: u64 = 256 << 10;

/// Many times the size that a million partitions reach.
const FILE_BYTES_MAX: u64 = 4 << 30;

/// The metadata log's files on one drive.
pub struct Replica {
    disk: Rc<dyn Disk>,
    root: PathBuf,
    directory: PathBuf,
    /// `None` while the files may lack an entry or hold one that failed.
    open: Option<Open>,
}

struct Open {
    files: Vec<Rc<dyn File>>,
    size: u64,
    compact_at: u64,
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Waits for every operation, so that none is still in flight when an error is acted on.
async fn all<T>(
    steps: impl IntoIterator<Item: Future<Output = io::Result<T>>>,
) -> io::Result<Vec<T>> {
    join_all(steps).await.into_iter().collect()
}

impl Replica {
    pub fn new(disk: Rc<dyn Disk>, root: &Path) -> Self {
        Self { disk, root: root.to_owned(), directory: root.join(METADATA_ENTRY), open: None }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub async fn holds_records(&self) -> io::Result<bool> {
        let entries = self.disk.list(&self.root).await?;
        Ok(entries.iter().any(|entry| DATA_ENTRIES.contains(&entry.as_str())))
    }

    /// Each copy that exists.
    pub async fn read(&self) -> Vec<(PathBuf, io::Result<Bytes>)> {
        let read = async |path: &Path| {
            let file = self.disk.open(path, Mode::Buffered).await?;
            match file.size().await? {
                size @ ..=FILE_BYTES_MAX => file.read(0, size as usize).await,
                _ => Err(io::ErrorKind::FileTooLarge.into()),
            }
        };
        let paths = self.paths();
        let contents = join_all(paths.iter().map(|path| read(path))).await;
        let absent = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        paths
            .into_iter()
            .zip(contents)
            .filter(|(_, read)| !read.as_ref().is_err_and(absent))
            .collect()
    }

    pub fn wants_snapshot(&self) -> bool {
        self.open.as_ref().is_none_or(|open| open.size >= open.compact_at)
    }

    /// Replaces both copies, durably. A crash leaves each of them old or new, and whole.
    pub async fn rewrite(&mut self, snapshot: &Bytes) -> io::Result<()> {
        let paths = self.paths();
        let staged = paths.clone().map(|path| path.with_extension("new"));
        self.disk.create_dir(&self.directory).await?;
        let files = all(staged.iter().map(|path| self.stage(path, snapshot))).await;
        if files.is_err() {
            // Gives back the space. What cannot be removed now is removed by the next attempt.
            join_all(staged.iter().map(|path| self.disk.remove_file(path))).await;
        }
        let files = files?;
        self.open = None;
        all(staged.iter().zip(&paths).map(|(from, to)| self.disk.rename(from, to))).await?;
        let synced =
            join(self.disk.sync_dir(&self.directory), self.disk.sync_dir(&self.root)).await;
        synced.0.and(synced.1)?;
        let size = snapshot.len() as u64;
        self.open = Some(Open { files, size, compact_at: size + size.max(ENTRY_BYTES_MIN) });
        Ok(())
    }

    /// Makes an entry durable in both copies. If this drive wants a snapshot, `snapshot` must be
    /// the log up to the entry before.
    pub async fn append(
        &mut self,
        snapshot: Option<&Bytes>,
        mark: Mark,
        entry: &Bytes,
    ) -> io::Result<()> {
        if let Some(snapshot) = snapshot.filter(|_| self.wants_snapshot()) {
            match self.rewrite(snapshot).await {
                // The entry may be what frees space, and the old copies can still take it.
                Err(error) if is_full(&error) && self.open.is_some() => {}
                outcome => outcome?,
            }
        }
        let mut open = self.open.take().expect("a drive that is behind gets a snapshot");
        all(open.files.iter().map(|file| file.write(open.size, entry.clone()))).await?;
        all(open.files.iter().map(|file| file.sync())).await?;
        // True whenever it reaches the disk, so it needs no sync of its own.
        all(open.files.iter().map(|file| file.write(0, format::header(mark)))).await?;
        open.size += entry.len() as u64;
        self.open = Some(open);
        Ok(())
    }

    async fn stage(&self, path: &Path, snapshot: &Bytes) -> io::Result<Rc<dyn File>> {
        self.disk.remove_file(path).await?;
        let file = self.disk.create(path, Mode::Buffered).await?;
        file.write(0, snapshot.clone()).await?;
        file.sync().await?;
        Ok(file)
    }

    pub fn paths(&self) -> [PathBuf; 2] {
        COPIES.map(|name| self.directory.join(name))
    }
}

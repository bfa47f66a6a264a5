//! Reads a file that may be missing, short, or unreadable in places.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::{Bytes, BytesMut};

use crate::io::{Disk, File, Mode, system};
use crate::storage::error::{Action, Doing, Result};

pub const WINDOW_BYTES: u64 = 1 << 20;

/// A missing file reads as an empty one, and a bad sector as zeros, which no check passes.
pub struct Reader {
    pub path: PathBuf,
    pub size: u64,
    file: Option<Rc<dyn File>>,
    block: u64,
    window: Bytes,
    window_position: u64,
}

impl Reader {
    /// A file that is missing reads as empty.
    pub async fn open(disk: &dyn Disk, path: &Path) -> Result<Self> {
        let at = || path.to_owned();
        let file = match disk.open(path, Mode::Direct).await.doing(Action::Open, at) {
            Err(error) if error.is_not_found() => None,
            file => Some(file?),
        };
        let size = match &file {
            Some(file) => file.size().await.doing(Action::Measure, at)?,
            None => 0,
        };
        let block = disk.block_size() as u64;
        Ok(Self { path: at(), size, file, block, window: Bytes::new(), window_position: 0 })
    }

    /// Whether there is no such file.
    pub fn is_missing(&self) -> bool {
        self.file.is_none()
    }

    /// `len` bytes, or fewer if the file ends first.
    pub async fn read(&mut self, position: u64, len: u64) -> Result<Bytes> {
        self.read_ahead(position, len, WINDOW_BYTES).await
    }

    /// Up to `len` bytes. If that takes a read, it reads at least `ahead`.
    pub async fn read_ahead(&mut self, position: u64, len: u64, ahead: u64) -> Result<Bytes> {
        let end = position.saturating_add(len).min(self.size);
        let Some(file) = self.file.clone().filter(|_| position < end) else {
            return Ok(Bytes::new());
        };
        if position < self.window_position || end > self.window_position + self.window.len() as u64
        {
            let start = position / self.block * self.block;
            let stop = end.max(position + ahead).min(self.size).next_multiple_of(self.block);
            self.window = match file.read(start, (stop - start) as usize).await {
                Err(error) if system::is_bad_sector(&error) => {
                    self.read_blocks(&*file, start, stop).await
                }
                bytes => bytes,
            }
            .doing(Action::Read, || self.path.clone())?;
            self.window_position = start;
        }
        let within = |at: u64| ((at - self.window_position) as usize).min(self.window.len());
        Ok(self.window.slice(within(position)..within(end)))
    }

    async fn read_blocks(&self, file: &dyn File, start: u64, stop: u64) -> std::io::Result<Bytes> {
        let mut bytes = BytesMut::new();
        for position in (start..stop).step_by(self.block as usize) {
            match file.read(position, self.block as usize).await {
                Err(error) if system::is_bad_sector(&error) => {}
                block => bytes.extend_from_slice(&block?),
            }
            bytes.resize((position + self.block - start) as usize, 0);
        }
        Ok(bytes.freeze())
    }
}

/// The names in a directory, or none if it is missing.
pub async fn list(disk: &dyn Disk, directory: &Path) -> Result<Vec<String>> {
    match disk.list(directory).await.doing(Action::List, || directory.to_owned()) {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        names => names,
    }
}

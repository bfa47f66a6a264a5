//! Small files that nothing could rebuild: each is checksummed, replaced atomically, and kept
//! twice.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::io::{Disk, Mode};
use crate::record::crc_append;
use crate::storage::error::{Action, Damage, Doing, Result};

/// The paths of a file and of its copy.
pub fn copies(path: &Path) -> [PathBuf; 2] {
    [path.to_owned(), path.with_extension("copy")]
}

/// Replaces the file's content. Both copies are durable on return; after a crash before that,
/// each has either the old content or the new.
pub async fn write(disk: &dyn Disk, path: &Path, mut pieces: Vec<Bytes>) -> Result<()> {
    let crc = pieces.iter().fold(0, |crc, piece| crc_append(crc, piece));
    pieces.push(Bytes::copy_from_slice(&crc.to_be_bytes()));
    let directory = path.parent().expect("a file has a directory");
    for copy in copies(path) {
        let temporary = path.with_extension("new");
        let at = || temporary.clone();
        disk.remove_file(&temporary).await.doing(Action::Remove, at)?;
        let file = disk.create(&temporary, Mode::Buffered).await.doing(Action::Create, at)?;
        let mut position = 0;
        for piece in &pieces {
            file.write(position, piece.clone()).await.doing(Action::Write, at)?;
            position += piece.len() as u64;
        }
        file.sync().await.doing(Action::Sync, at)?;
        disk.rename(&temporary, &copy).await.doing(Action::Rename, at)?;
        disk.sync_dir(directory).await.doing(Action::Sync, || directory.to_owned())?;
    }
    Ok(())
}

/// The content of the first whole copy, or `None` if there is neither.
pub async fn read(disk: &dyn Disk, path: &Path) -> Result<Option<Bytes>> {
    let mut problem = None;
    for copy in copies(path) {
        match read_copy(disk, &copy).await {
            Ok(content) => {
                if let Some(problem) = problem {
                    tracing::warn!("{problem}; its copy is whole and is used instead");
                }
                return Ok(Some(content));
            }
            Err(error) if error.is_not_found() => {}
            Err(error) => problem = problem.or(Some(error)),
        }
    }
    problem.map_or(Ok(None), Err)
}

/// The checked content of one of the two.
pub async fn read_copy(disk: &dyn Disk, path: &Path) -> Result<Bytes> {
    let at = || path.to_owned();
    let file = disk.open(path, Mode::Buffered).await.doing(Action::Open, at)?;
    let size = file.size().await.doing(Action::Measure, at)?;
    let bytes = file.read(0, size as usize).await.doing(Action::Read, at)?;
    match bytes.split_last_chunk() {
        Some((content, crc)) if crc_append(0, content) == u32::from_be_bytes(*crc) => {
            Ok(bytes.slice(..content.len()))
        }
        _ => Err(Damage::new(at(), 0, "its checksum does not match").into()),
    }
}

//! Runs a command's work on data directories that no broker is using.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use anyhow::{Result, anyhow, bail};

use crate::io::drive::{Drive, DriveError};
use crate::io::{Core, Disk, Runtime, cpu, system};

type Drives = Vec<(Rc<dyn Disk>, PathBuf)>;

/// Locks the directories, and runs `work` on a core of its own.
pub fn run<T: Send + 'static>(
    directories: &[PathBuf],
    to_write: bool,
    work: impl AsyncFnOnce(Rc<dyn Runtime>, Drives) -> Result<T> + Send + 'static,
) -> Result<T> {
    system::check_io_uring()?;
    let drives = directories.iter().map(|path| lock(path, to_write));
    let drives = drives.collect::<Result<Vec<_>>>()?;
    let (cpu, (sender, outcome)) = (cpu::allowed().first().map_or(0, |it| it.id), mpsc::channel());
    let thread = Core::spawn("offline".into(), cpu, move |core| async move {
        let paths = drives.iter().map(|drive| drive.path.clone());
        let disks = core.disks(drives.clone())?.into_iter().zip(paths).collect();
        let _ = sender.send(work(core, disks).await);
        Ok(())
    })?;
    thread.join().map_err(|_| anyhow!("the command panicked"))?.map_err(system::explain)?;
    outcome.recv()?
}

fn lock(path: &Path, to_write: bool) -> Result<Arc<Drive>> {
    let locked = Drive::lock_to_read(path).and_then(|drive| {
        // A wrong directory is refused later, and must not be given a lock file meanwhile.
        if to_write && ["identity", "journal"].iter().any(|name| path.join(name).exists()) {
            drop(drive);
            return Drive::lock(path);
        }
        Ok(drive)
    });
    match locked {
        Err(DriveError::Locked(path)) => {
            bail!("{} is locked by another corelog: stop the broker first", path.display())
        }
        locked => Ok(Arc::new(locked?)),
    }
}

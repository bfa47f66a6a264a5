//! The [`Disk`] and [`File`] traits over a simulated drive: what each operation does, and what it
//! does when it fails.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytes::Bytes;

use super::content::{Content, Stamp};
use super::directory::SharedContent;
use super::drive::{Drive, Effect};
use super::faults::{Fate, OpKind};
use super::loss::Loss;
use super::volume::{Volume, os_error};
use crate::io::buffer::PAGE;
use crate::io::recheck::Verify;
use crate::io::{Chunk, Disk, File, Mode, Op, Space};

/// The effect of an operation that does nothing when it fails.
fn atomic<T>(action: impl FnOnce(&mut Volume) -> io::Result<T> + 'static) -> impl Effect<T> {
    move |volume: &mut Volume, fate, _| match fate {
        Fate::Fail => os_error(libc::EIO),
        _ => action(volume),
    }
}

impl Drive {
    fn on_path<T: 'static>(
        &self,
        kind: OpKind,
        path: &Path,
        action: impl FnOnce(&mut Volume, &Path) -> io::Result<T> + 'static,
    ) -> Op<T> {
        let owned = path.to_owned();
        self.submit(kind, path, atomic(move |volume| action(volume, &owned)))
    }

    fn open_file(&self, kind: OpKind, path: &Path, mode: Mode) -> Op<Rc<dyn File>> {
        let (drive, generation) = (self.clone(), self.0.generation.get());
        self.on_path(kind, path, move |volume, path| {
            let content =
                if kind == OpKind::Create { volume.create(path) } else { volume.file(path) };
            let file = OpenFile { drive, generation, path: path.into(), mode, content: content? };
            Ok(Rc::new(file) as Rc<dyn File>)
        })
    }
}

impl Disk for Drive {
    fn block_size(&self) -> usize {
        PAGE
    }

    fn bypasses_cache(&self) -> bool {
        true
    }

    fn open(&self, path: &Path, mode: Mode) -> Op<Rc<dyn File>> {
        self.open_file(OpKind::Open, path, mode)
    }

    fn create(&self, path: &Path, mode: Mode) -> Op<Rc<dyn File>> {
        self.open_file(OpKind::Create, path, mode)
    }

    fn create_dir(&self, path: &Path) -> Op<()> {
        self.on_path(OpKind::CreateDir, path, Volume::create_dir)
    }

    fn remove_file(&self, path: &Path) -> Op<()> {
        self.on_path(OpKind::RemoveFile, path, Volume::remove_file)
    }

    fn discard(&self, path: &Path) -> Op<()> {
        match self.is_file(path) {
            true => self.remove_file(path),
            false => self.on_path(OpKind::RemoveDir, path, Volume::remove_dir),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> Op<()> {
        assert_eq!(from.parent(), to.parent(), "a rename stays within its directory");
        let from = from.to_owned();
        self.on_path(OpKind::Rename, to, move |volume, to| volume.rename(&from, to))
    }

    fn list(&self, path: &Path) -> Op<Vec<String>> {
        self.on_path(OpKind::List, path, |volume, path| {
            Ok(volume.directory(path)?.borrow().entries().keys().cloned().collect())
        })
    }

    fn sync_dir(&self, path: &Path) -> Op<()> {
        let owned = path.to_owned();
        self.submit(OpKind::SyncDir, path, move |volume: &mut Volume, fate, started| {
            let directory = volume.directory(&owned)?;
            sync(fate, || directory.borrow_mut().sync(started), || ())
        })
    }

    fn sync_all(&self) -> Op<()> {
        self.submit(OpKind::SyncAll, &self.0.root, |volume: &mut Volume, fate, started| {
            sync(fate, || volume.sync_all(started), || volume.fail_sync_all(started))?;
            match volume.has_foreign_errors || volume.has_unreported_errors() {
                true => os_error(libc::EIO),
                false => Ok(()),
            }
        })
    }

    fn space(&self) -> Op<Space> {
        self.on_path(OpKind::Space, &self.0.root, |volume, _| Ok(volume.space()))
    }
}

fn sync(fate: Fate, succeed: impl FnOnce(), fail: impl FnOnce()) -> io::Result<()> {
    match fate {
        Fate::Fail => {
            fail();
            return os_error(libc::EIO);
        }
        Fate::Succeed => succeed(),
        _ => {}
    }
    Ok(())
}

#[derive(Clone)]
struct OpenFile {
    drive: Drive,
    generation: u64,
    path: PathBuf,
    mode: Mode,
    content: SharedContent,
}

impl OpenFile {
    fn submit<T: 'static>(&self, kind: OpKind, effect: impl Effect<T>) -> Op<T> {
        let (drive, generation) = (self.drive.clone(), self.generation);
        self.drive.submit(kind, &self.path, move |volume: &mut Volume, fate, started| {
            if drive.0.generation.get() != generation {
                return os_error(libc::EBADF);
            }
            effect(volume, fate, started)
        })
    }

    fn assert_aligned(&self, what: &str, value: u64) {
        let aligned = self.mode == Mode::Buffered || value.is_multiple_of(PAGE as u64);
        assert!(aligned, "direct I/O on {}: {what} {value} is unaligned", self.path.display());
    }

    /// Moves the file's end to where `choose` says, given where it is, if the drive has room.
    fn resize(&self, kind: OpKind, choose: impl FnOnce(u64) -> u64 + 'static) -> Op<()> {
        let content = self.content.clone();
        let resize = move |volume: &mut Volume| {
            let size = choose(content.borrow().size());
            if size > volume.max_size(&content) {
                return os_error(libc::ENOSPC);
            }
            content.borrow_mut().set_size(volume.stamp(), size);
            Ok(())
        };
        self.submit(kind, atomic(resize))
    }
}

impl File for OpenFile {
    fn read(&self, position: u64, len: usize) -> Op<Bytes> {
        self.assert_aligned("position", position);
        self.assert_aligned("length", len as u64);
        let content = self.content.clone();
        let read = if self.mode == Mode::Direct { Content::read } else { Content::read_cached };
        self.submit(OpKind::Read, atomic(move |_| Ok(read(&content.borrow(), position, len))))
    }

    fn write(&self, position: u64, bytes: Bytes) -> Op<()> {
        self.assert_aligned("position", position);
        self.assert_aligned("length", bytes.len() as u64);
        if !bytes.is_empty() {
            self.assert_aligned("buffer address", bytes.as_ptr().addr() as u64);
        }
        let content = self.content.clone();
        self.submit(OpKind::Write, move |volume: &mut Volume, fate, _| {
            let fits = volume.max_size(&content).saturating_sub(position).min(bytes.len() as u64);
            let loss = match fate {
                Fate::Fail => Loss::choose(&mut volume.rng),
                Fate::Interrupt(loss) => loss,
                _ => Loss::KeepAll,
            };
            for part in loss.surviving(&mut volume.rng, position, fits as usize) {
                let at = position + part.start as u64;
                content.borrow_mut().write(volume.stamp(), at, &bytes[part]);
            }
            match fate {
                Fate::Fail => os_error(libc::EIO),
                _ if fits < bytes.len() as u64 => os_error(libc::ENOSPC),
                _ => Ok(()),
            }
        })
    }

    fn write_durably(&self, position: u64, bytes: Bytes) -> Op<()> {
        let is_durable = self.content.borrow().has_written(position, bytes.len());
        let (written, file) = (self.write(position, bytes), self.clone());
        Box::pin(async move {
            written.await?;
            if is_durable { file.sync().await } else { Ok(()) }
        })
    }

    fn sync(&self) -> Op<()> {
        let content = self.content.clone();
        self.submit(OpKind::Sync, move |_: &mut Volume, fate, started: Stamp| {
            let succeed = || content.borrow_mut().sync(started);
            sync(fate, succeed, || content.borrow_mut().fail_sync(started))?;
            if content.borrow_mut().take_error() { os_error(libc::EIO) } else { Ok(()) }
        })
    }

    fn size(&self) -> Op<u64> {
        let content = self.content.clone();
        self.submit(OpKind::Size, atomic(move |_| Ok(content.borrow().size())))
    }

    fn set_size(&self, size: u64) -> Op<()> {
        self.resize(OpKind::SetSize, move |_| size)
    }

    fn allocate(&self, position: u64, len: u64) -> Op<()> {
        self.resize(OpKind::Allocate, move |size| size.max(position + len))
    }

    fn prefetch(&self, _: u64, _: usize) -> Op<()> {
        self.submit(OpKind::Read, atomic(|_| Ok(())))
    }

    fn read_ahead(&self, _: u64, _: usize) -> Op<()> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// Every other page passes for cached, so that both ways to read are taken.
    fn is_cached(&self, position: u64, _: usize) -> bool {
        (position / PAGE as u64).is_multiple_of(2)
    }

    fn cache_misses(&self) -> u64 {
        self.content.borrow().evictions()
    }

    fn evict(&self) -> Op<()> {
        self.content.borrow_mut().evict();
        Box::pin(std::future::ready(Ok(())))
    }

    fn lend(&self, position: u64, len: usize, mut verify: Verify) -> Chunk {
        let path = self.path.display();
        assert_eq!(self.mode, Mode::Buffered, "only a buffered file can be lent: {path}");
        let bytes = self.content.borrow().read_cached(position, len);
        assert_eq!(bytes.len(), len, "the range lent at {position} passes the end of {path}");
        let read = |position, len| Some(self.content.borrow().read_cached(position, len).to_vec());
        let is_sound = verify(&read, position + len as u64 / 2..position + len as u64);
        assert!(is_sound, "the range lent at {position} of {path} fails its own check");
        Chunk::Memory(bytes)
    }
}

//! A drive's file system: paths, space, and operations that take effect at once.

use std::io;
use std::path::{Component, Path, PathBuf};

use fastrand::Rng;

use super::content::Stamp;
use super::directory::{Node, SharedContent, SharedDirectory};
use super::loss::Loss;
use crate::io::Space;
use crate::io::buffer::PAGE;

const BLOCK: u64 = PAGE as u64;
/// What a drive without a capacity reports.
const ROOMY_BYTES: u64 = 1 << 40;

pub(super) fn os_error<T>(code: i32) -> io::Result<T> {
    Err(io::Error::from_raw_os_error(code))
}

/// The names along a path. A relative path starts at the root too.
fn names(path: &Path) -> Vec<String> {
    let names = path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_string_lossy().into_owned()),
        Component::ParentDir => panic!("{} climbs out of its directory", path.display()),
        _ => None,
    });
    names.collect()
}

/// A simulated file system, with its capacity.
pub(super) struct Volume {
    pub rng: Rng,
    pub capacity_bytes: Option<u64>,
    pub has_foreign_errors: bool,
    root: SharedDirectory,
    mount: PathBuf,
    next_stamp: Stamp,
}

impl Volume {
    pub fn new(rng: Rng, mount: &Path) -> Self {
        let mut volume = Self {
            rng,
            capacity_bytes: None,
            has_foreign_errors: false,
            root: SharedDirectory::default(),
            mount: mount.into(),
            next_stamp: 0,
        };
        let mut path = PathBuf::new();
        for name in names(mount) {
            path.push(name);
            volume.create_dir(&path).expect("its parent was just made");
        }
        volume.sync_all(Stamp::MAX);
        volume
    }

    pub fn stamp(&mut self) -> Stamp {
        self.next_stamp += 1;
        self.next_stamp
    }

    fn find(&self, names: &[String]) -> io::Result<Node> {
        names.iter().try_fold(Node::Directory(self.root.clone()), |node, name| {
            let Node::Directory(directory) = node else { return os_error(libc::ENOTDIR) };
            let child = directory.borrow().entries().get(name).cloned();
            child.map_or_else(|| os_error(libc::ENOENT), Ok)
        })
    }

    pub fn directory(&self, path: &Path) -> io::Result<SharedDirectory> {
        match self.find(&names(path))? {
            Node::Directory(directory) => Ok(directory),
            Node::File(_) => os_error(libc::ENOTDIR),
        }
    }

    pub fn file(&self, path: &Path) -> io::Result<SharedContent> {
        match self.find(&names(path))? {
            Node::File(content) => Ok(content),
            Node::Directory(_) => os_error(libc::EISDIR),
        }
    }

    /// Binds or removes names in the directory that holds them all, atomically.
    fn rebind(&mut self, bindings: &[(&Path, Option<Node>)]) -> io::Result<()> {
        let Some(parent) = bindings[0].0.parent() else { return os_error(libc::EBUSY) };
        let name = |path| names(path).pop().expect("a path with a parent has a name");
        let change = bindings.iter().map(|(path, node)| (name(path), node.clone())).collect();
        self.directory(parent)?.borrow_mut().change(self.stamp(), change);
        Ok(())
    }

    pub fn create(&mut self, path: &Path) -> io::Result<SharedContent> {
        if if_found(self.file(path))?.is_none() {
            self.rebind(&[(path, Some(Node::File(SharedContent::default())))])?;
        }
        self.file(path)
    }

    pub fn create_dir(&mut self, path: &Path) -> io::Result<()> {
        match if_found(self.directory(path))? {
            Some(_) => Ok(()),
            None => self.rebind(&[(path, Some(Node::Directory(SharedDirectory::default())))]),
        }
    }

    pub fn remove_file(&mut self, path: &Path) -> io::Result<()> {
        if_found(self.file(path))?.map_or(Ok(()), |_| self.rebind(&[(path, None)]))
    }

    pub fn remove_dir(&mut self, path: &Path) -> io::Result<()> {
        let Some(directory) = if_found(self.directory(path))? else { return Ok(()) };
        directory.borrow_mut().empty(self.stamp());
        self.rebind(&[(path, None)])
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let content = self.file(from)?;
        if_found(self.file(to))?;
        self.rebind(&[(from, None), (to, Some(Node::File(content)))])
    }

    /// Every file under the mount point with its size, in order of path.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        let mut files = Vec::new();
        let mut pending =
            Vec::from_iter(self.find(&names(&self.mount)).map(|mount| (self.mount.clone(), mount)));
        while let Some((path, node)) = pending.pop() {
            match node {
                Node::File(content) => files.push((path, content.borrow().size())),
                Node::Directory(directory) => {
                    let directory = directory.borrow();
                    let children = directory.entries().iter().rev();
                    pending.extend(children.map(|(name, node)| (path.join(name), node.clone())));
                }
            }
        }
        files
    }

    /// Each named file takes its length in whole blocks, holes included.
    pub fn space(&self) -> Space {
        let total = self.capacity_bytes.unwrap_or(ROOMY_BYTES);
        let used: u64 = self.files().iter().map(|(_, size)| size.next_multiple_of(BLOCK)).sum();
        Space { total, available: total.saturating_sub(used) }
    }

    /// How long `content` may become before the drive is full.
    pub fn max_size(&self, content: &SharedContent) -> u64 {
        self.capacity_bytes.map_or(u64::MAX, |_| {
            content.borrow().size().next_multiple_of(BLOCK) + self.space().available / BLOCK * BLOCK
        })
    }

    pub fn sync_all(&self, before: Stamp) {
        visit(&self.root, |node| match node {
            Node::File(content) => content.borrow_mut().sync(before),
            Node::Directory(directory) => directory.borrow_mut().sync(before),
        });
    }

    pub fn fail_sync_all(&self, before: Stamp) {
        visit(&self.root, |node| {
            if let Node::File(content) = node {
                content.borrow_mut().fail_write_back(before);
            }
        });
    }

    pub fn has_unreported_errors(&self) -> bool {
        let mut found = false;
        visit(&self.root, |node| {
            found |= matches!(node, Node::File(content) if content.borrow().has_unreported_error());
        });
        found
    }

    /// No later process can count on hearing of them.
    pub fn forget_errors(&self) {
        visit(&self.root, |node| {
            if let Node::File(content) = node {
                content.borrow_mut().take_error();
            }
        });
    }

    pub fn lose_power(&mut self, loss: Loss) {
        visit(&self.root, |node| match node {
            Node::File(content) => content.borrow_mut().lose_power(loss, &mut self.rng),
            Node::Directory(directory) => directory.borrow_mut().lose_power(loss, &mut self.rng),
        });
    }
}

/// Visits all that a power cut could leave, each directory before its children.
fn visit(root: &SharedDirectory, mut action: impl FnMut(&Node)) {
    let mut pending = vec![Node::Directory(root.clone())];
    while let Some(node) = pending.pop() {
        action(&node);
        if let Node::Directory(directory) = node {
            pending.extend(directory.borrow().possible_children());
        }
    }
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

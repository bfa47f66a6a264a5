//! Keeps a data directory from every account but the broker's.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub const FILE_MODE: u32 = 0o600;
pub const DIRECTORY_MODE: u32 = 0o700;
const GROUP_AND_OTHERS: u32 = 0o077;
const STICKY: u32 = 0o1000;

/// What a broker keeps in a data directory. Anything else there is somebody else's.
const OWN_ENTRIES: [&str; 8] = [
    ".lock",
    "identity",
    "join.token",
    "import.unfinished",
    "metadata",
    "journal",
    "segments",
    "damaged",
];

/// Takes away the rights of group and others. An entry that is private already is not looked into,
/// so that a start does not visit every partition's files.
pub fn restrict(root: &Path) {
    let entries = OWN_ENTRIES.map(|name| root.join(name)).into_iter().filter(|it| is_open(it));
    // A directory such as /tmp is everyone's by design.
    let is_shared = fs::metadata(root).is_ok_and(|it| it.permissions().mode() & STICKY != 0);
    let own = (!is_shared).then(|| (restrict_one(root), root.to_owned()));
    for (outcome, path) in own.into_iter().chain(entries.map(|it| (restrict_tree(&it), it))) {
        if let Err(error) = outcome {
            let path = path.display();
            tracing::warn!(
                "{path} stays open to other accounts: {error}; make the broker its owner"
            );
        }
    }
}

fn is_open(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.permissions().mode() & GROUP_AND_OTHERS != 0)
}

fn restrict_one(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.permissions().mode() {
        mode if mode & GROUP_AND_OTHERS == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS)),
    }
}

/// The top comes last, so that the next start finishes what this one does not. Links below the top
/// are not followed.
fn restrict_tree(top: &Path) -> io::Result<()> {
    let mut directories = Vec::from_iter(top.is_dir().then(|| top.to_owned()));
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            if !kind.is_symlink() {
                restrict_one(&entry.path())?;
            }
            directories.extend(kind.is_dir().then(|| entry.path()));
        }
    }
    restrict_one(top)
}

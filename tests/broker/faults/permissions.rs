//! A data directory is for the broker's account alone.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::{Launch, batch};

fn tree(path: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(path).into_iter().flatten().map(|entry| entry.unwrap().path());
    children.flat_map(|child| tree(&child)).chain([path.to_owned()]).collect()
}

fn open_to_others(root: &Path) -> Vec<PathBuf> {
    let is_open = |path: &PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o077 != 0;
    tree(root).into_iter().filter(is_open).collect()
}

#[test]
fn a_new_directory_is_private_and_an_open_one_is_made_so() {
    let launch = Launch::new().ulimit("-c 0 && umask 000");
    let (broker, root) = (launch.start(), launch.data_directory());
    let topic = broker.client().create_topic("t", 1, &[]);
    broker.client().append(&topic, 0, batch::of(["secret"]));
    broker.stop();
    assert_eq!(open_to_others(&root), [""; 0].map(PathBuf::from));

    for spared in [None, Some(&root)] {
        for path in tree(&root).iter().filter(|path| Some(*path) != spared) {
            let mode = if path.is_dir() { 0o755 } else { 0o644 };
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
        launch.start().stop();
        assert_eq!(open_to_others(&root), [""; 0].map(PathBuf::from));
    }
}

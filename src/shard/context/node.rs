//! The little that the cores of one broker share.

use std::path::PathBuf;
use std::sync::atomic::AtomicI32;
use std::sync::{Arc, OnceLock};

use super::parts::Message;
use super::rate::SharedRate;
use crate::config::{Address, Settings};
use crate::group;
use crate::io::mailbox::Mailbox;
use crate::protocol::Uuid;
use crate::protocol::peer::Advertised;
use crate::storage::SharedDrive;

/// What every core of one broker knows.
pub struct Node {
    /// What its file and flags say. `CoreContext::settings` gives what is in force.
    pub settings: Settings,
    /// The data directories that could be opened.
    pub roots: Vec<PathBuf>,
    /// One for each core.
    pub mailboxes: Vec<Mailbox<Message>>,
    /// Each core's share of memory.
    pub memory_bytes: usize,
    /// Each core's share of descriptors for files.
    pub files: usize,
    /// The address that clients of the main listener are told.
    pub advertised: Address,
    /// The addresses that clients of the named listeners are told.
    pub listeners: Vec<Advertised>,
    /// Random for each start.
    pub incarnation: u64,
    /// The controller as the first core last saw it, or -1.
    pub controller_id: AtomicI32,
    /// How many groups the cores coordinate between them.
    pub groups: group::GroupCount,
    /// What its throttled leaders send.
    pub leader_throttle: SharedRate,
    /// What its throttled followers copy.
    pub follower_throttle: SharedRate,
    /// What it copies between its drives.
    pub drive_throttle: SharedRate,
    /// Set by the first core as it boots.
    pub storage: OnceLock<Storage>,
}

/// What the data directories turned out to hold.
pub struct Storage {
    /// The cluster that they belong to.
    pub cluster_id: Uuid,
    /// One for each root.
    pub drives: Vec<Arc<SharedDrive>>,
}

impl Node {
    /// How many cores the broker runs on.
    pub fn cores(&self) -> usize {
        self.mailboxes.len()
    }

    /// What the data directories hold. It is known early in the boot.
    pub fn storage(&self) -> &Storage {
        self.storage.get().expect("no request is taken before the broker has started")
    }

    /// The index of the drive with this id, if it is present and working.
    pub fn online_drive(&self, id: Uuid) -> Option<usize> {
        self.storage().drives.iter().position(|drive| drive.id() == id && !drive.has_failed())
    }

    pub(in crate::shard) fn failed_directories(&self) -> Vec<Uuid> {
        let drives = self.storage().drives.iter();
        drives.filter(|drive| drive.has_failed()).map(|drive| drive.id()).collect()
    }
}

//! One directory: the names that a lookup sees, the durable ones, and the changes between.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;

use super::content::{Content, Stamp};
use super::loss::Loss;

/// A file, held by its names and its open handles.
pub(super) type SharedContent = Rc<RefCell<Content>>;
/// A directory, held by its parent.
pub(super) type SharedDirectory = Rc<RefCell<Directory>>;

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Node {
    File(SharedContent),
    Directory(SharedDirectory),
}

type Entries = BTreeMap<String, Node>;
/// Names that are bound or removed in one atomic step.
type Change = Vec<(String, Option<Node>)>;

fn apply(entries: &mut Entries, change: Change) {
    for (name, node) in change {
        match node {
            Some(node) => entries.insert(name, node),
            None => entries.remove(&name),
        };
    }
}

/// A directory's names as they are listed, and as a power cut would leave them.
#[derive(Default)]
pub(super) struct Directory {
    visible: Entries,
    durable: Entries,
    unsynced: Vec<(Stamp, Change)>,
}

impl Directory {
    pub fn entries(&self) -> &Entries {
        &self.visible
    }

    pub fn change(&mut self, stamp: Stamp, change: Change) {
        apply(&mut self.visible, change.clone());
        self.unsynced.push((stamp, change));
    }

    /// Removes all that it holds, a name at a time, so that a power cut can undo any part of that.
    pub fn empty(&mut self, stamp: Stamp) {
        for (name, node) in self.visible.clone() {
            if let Node::Directory(child) = node {
                child.borrow_mut().empty(stamp);
            }
            self.change(stamp, vec![(name, None)]);
        }
    }

    pub fn sync(&mut self, before: Stamp) {
        let covered = self.unsynced.partition_point(|(stamp, _)| *stamp < before);
        self.unsynced.drain(..covered).for_each(|(_, change)| apply(&mut self.durable, change));
    }

    /// Every child that could be here after a power cut.
    pub fn possible_children(&self) -> Vec<Node> {
        let unsynced = self.unsynced.iter().flat_map(|(_, change)| change);
        let unsynced = unsynced.filter_map(|(_, node)| node.as_ref());
        self.durable.values().chain(unsynced).cloned().collect()
    }

    /// Changes to one name keep their order. Otherwise losing a rename and keeping what followed
    /// could leave its file under both names or neither.
    pub fn lose_power(&mut self, loss: Loss, rng: &mut Rng) {
        let mut stuck = BTreeSet::new();
        for (_, change) in self.unsynced.drain(..) {
            if loss.keeps(rng) && !change.iter().any(|(name, _)| stuck.contains(name)) {
                apply(&mut self.durable, change);
            } else {
                stuck.extend(change.into_iter().map(|(name, _)| name));
            }
        }
        self.visible = self.durable.clone();
    }
}

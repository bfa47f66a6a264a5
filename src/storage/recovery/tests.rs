//! Each test is a row of the table in `replay.rs`, on a journal of three commits.

use std::rc::Rc;

use bytes::BytesMut;

use super::{Replayed, replay};
use crate::io::sim::Loss;
use crate::record::Offset;
use crate::storage::checkpoint::{self, Header, Snapshot};
use crate::storage::entry::{kind, prefix};
use crate::storage::format::address::Address;
use crate::storage::format::layout::LogId;
use crate::storage::format::stored::Stored;
use crate::storage::journal::Journal;
use crate::storage::log::{Change, LogState};
use crate::storage::testing::{Fixture, LOG, batch};

/// How far into an entry its records are, and a byte of its batch's header.
const RECORDS: usize = 90;
const HEADER: usize = 30;

struct Scene {
    fixture: Fixture,
    journal: Rc<Journal<()>>,
    /// The entry of each commit for partition 0.
    entries: Vec<Address>,
}

impl Scene {
    /// Each commit has one record for each of two partitions.
    fn new() -> Self {
        let fixture = Fixture::new();
        let journal = fixture.journal();
        let logs = [LogId { partition: 1, ..LOG }, LOG];
        let mut create = BytesMut::new();
        Change::Create { topic: "t".into(), metadata_version: 1 }.put(&mut create);
        logs.iter().for_each(|log| journal.add(&[&prefix(kind::CHANGE, *log), &create]));
        let commit = |offset| {
            let batch = batch(offset, &["key=a value of some length"]);
            let add = |log| {
                let front = [&prefix(kind::APPEND, log)[..], &batch.header.to_bytes()];
                journal.add_batch(&front, &batch.body, |()| {})
            };
            let [_, entry] = logs.map(add);
            fixture.commit(&journal);
            entry
        };
        let scene = Self { entries: (0..3).map(commit).collect(), fixture, journal };
        scene.checkpoint(&[]);
        scene
    }

    /// One from which replay starts at the first frame.
    fn checkpoint(&self, snapshots: &[Snapshot]) {
        let Fixture { sim, dir, manifest, .. } = &self.fixture;
        let (salt, address, mut bytes) = (manifest.salt, Address::journal(1, 0), BytesMut::new());
        let header = Header { salt, shard: 0, address, sequence: 1, synced: 0, clean: false };
        snapshots.iter().for_each(|snapshot| snapshot.put(&mut bytes));
        let header = (manifest.generation, header);
        sim.block_on(checkpoint::write(&**dir.disk(), dir.layout(), header, vec![bytes.freeze()]))
            .unwrap();
    }

    fn flip(&self, commit: usize, within: usize) {
        let position = (self.entries[commit] + within).position() as u64;
        self.fixture.drive.flip_bit(self.fixture.dir.layout().journal_file(1), position, 0);
    }

    fn replay(&self) -> Replayed {
        let Fixture { sim, drive, dir, manifest } = &self.fixture;
        sim.power_cut_with(Loss::DropAll);
        let (runtime, disk) = (sim.runtime(), drive.disk());
        let mut replayed =
            sim.block_on(replay(&runtime, &disk, dir.layout(), (*manifest, 0))).unwrap();
        replayed.logs.sort_by_key(|(id, _)| *id);
        replayed
    }
}

/// Each partition's end, and whether it is fenced.
fn outcome(replayed: &Replayed) -> Vec<(i64, bool)> {
    replayed.logs.iter().map(|(_, state)| (state.end.0, state.damage.is_some())).collect()
}

#[test]
fn whole_frames_are_applied_and_an_entry_with_no_commit_is_not() {
    let scene = Scene::new();
    scene.journal.add(&[&prefix(kind::CHANGE, LOG), &[9]]);
    let replayed = scene.replay();
    assert_eq!(outcome(&replayed), [(3, false), (3, false)]);
    assert!(!replayed.torn && replayed.lost.is_none());
}

#[test]
fn damaged_records_that_were_synced_fence_their_own_log_alone() {
    let scene = Scene::new();
    scene.flip(1, RECORDS);
    let replayed = scene.replay();
    assert_eq!(outcome(&replayed), [(3, true), (3, false)]);
    assert!(replayed.lost.is_none());
}

#[test]
fn an_unreadable_frame_that_was_synced_is_reported_and_replay_goes_on() {
    let scene = Scene::new();
    scene.flip(1, HEADER);
    let replayed = scene.replay();
    assert!(replayed.lost.as_ref().is_some_and(|lost| lost.cause.contains("frame 2")));
    assert!(replayed.logs.iter().all(|(_, state)| state.end == Offset(3) && state.unwritten == 2));
}

#[test]
fn a_bad_last_frame_is_a_torn_tail() {
    for within in [RECORDS, HEADER] {
        let scene = Scene::new();
        scene.flip(2, within);
        let replayed = scene.replay();
        assert_eq!(outcome(&replayed), [(2, false), (2, false)]);
        assert!(replayed.torn && replayed.lost.is_none());
    }
}

#[test]
fn entries_that_a_snapshot_covers_are_not_applied_again() {
    let scene = Scene::new();
    let mut state = LogState { topic: "t".into(), ..LogState::default() };
    state.apply(&Change::Restart(Offset(2)));
    scene.checkpoint(&[Snapshot { id: LOG, head: scene.entries[2], state }]);
    let replayed = scene.replay();
    assert_eq!(outcome(&replayed), [(3, false), (3, false)]);
    assert_eq!([0, 1].map(|index| replayed.logs[index].1.unwritten), [1, 3]);
}

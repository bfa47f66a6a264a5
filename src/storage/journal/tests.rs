use std::collections::BTreeSet;
use std::time::Duration;

use super::JournalReader;
use super::format::{EntrySize, FrameHeader, read_frame};
use crate::io::sim::{Loss, OpKind};
use crate::storage::error::Error;
use crate::storage::format::address::{Address, Extent};
use crate::storage::testing::{Fixture, batch};

/// The frame that the disk has at `address`, if it is whole and made of entries of `len` bytes.
fn frame_at(fixture: &Fixture, address: Address, len: usize) -> Option<FrameHeader> {
    let file = fixture.drive.contents(fixture.dir.layout().journal_file(address.file()))?;
    let size = EntrySize { covered: len, total: len };
    read_frame(&file[address.position()..], (fixture.manifest.salt, address), |_, _| Some(size))
}

#[test]
fn one_sync_makes_many_entries_durable_and_gives_back_their_notes() {
    let fixture = Fixture::new();
    let journal = fixture.journal::<Vec<u8>>();
    fixture.sim.advance(Duration::from_secs(1));
    let (start, syncs) = (journal.durable(), fixture.dir.stats().syncs);
    for n in 0..100 {
        journal.add_batch(&[&[n; 8]], &[], |note| note.push(n));
    }
    assert_eq!(journal.durable(), start, "nothing is written before a commit");
    assert_eq!(fixture.commit(&journal), [Vec::from_iter(0..100)]);
    assert_eq!(fixture.dir.stats().syncs, syncs + 1);
    fixture.sim.power_cut_with(Loss::DropAll);
    assert_eq!(frame_at(&fixture, start, 8).map(|frame| frame.sequence), Some(1));
}

#[test]
fn an_empty_frame_vouches_for_the_last_commit_of_a_journal_that_falls_idle() {
    let fixture = Fixture::new();
    let journal = fixture.journal::<()>();
    journal.add(&[b"entry"]);
    fixture.commit(&journal);
    let next = journal.durable();
    fixture.sim.block_on(journal.commit_next()).unwrap();
    assert_eq!(frame_at(&fixture, next, 5).map(|it| (it.sequence, it.synced)), Some((2, 1)));
    let idle = fixture.sim.runtime();
    let third = idle.timeout(Duration::from_secs(60), journal.commit_next());
    assert!(fixture.sim.block_on(third).is_none(), "an empty frame needs no other");
}

#[test]
fn a_commit_with_a_deadline_waits_for_company() {
    let fixture = Fixture::new();
    let (journal, runtime) = (fixture.journal::<()>(), fixture.sim.runtime());
    let deadline = runtime.now() + Duration::from_secs(5);
    journal.add(&[b"entry"]);
    let commit = journal.commit_by(deadline);
    fixture.sim.block_on(journal.commit_next()).unwrap();
    assert!(commit.is_finished() && runtime.now() >= deadline);
}

#[test]
fn entries_go_on_in_the_next_file_and_are_read_back_from_either() {
    let fixture = Fixture::new();
    let journal = fixture.journal::<()>();
    let record = format!("key={}", "v".repeat(100 << 10));
    let add = |offset| {
        let batch = batch(offset, &[&record]);
        let address = journal.add_batch(&[&batch.header.to_bytes()], &batch.body, |()| {});
        let (base_offset, len) = (batch.header.base_offset, batch.header.size() as u32);
        Extent { base_offset, last_offset_delta: 0, len, address }
    };
    let extents = [0, 1, 2].map(add);
    assert_eq!(extents.map(|extent| extent.address.file()), [1, 1, 2]);
    fixture.commit(&journal);

    let (file, rotten) = (fixture.dir.layout().journal_file(1), extents[1].address + 500);
    fixture.drive.flip_bit(file, rotten.position() as u64, 0);
    let reader = JournalReader::new(&fixture.dir);
    let (read, outcome) = fixture.sim.block_on(reader.read(extents.to_vec()));
    let is_whole = |extent: Extent| read.get(extent.address, extent.len as usize).is_some();
    assert_eq!(extents.map(is_whole), [true, false, true]);
    assert!(matches!(outcome, Err(Error::Damaged(_))));
}

#[test]
fn a_freed_file_is_used_again_unless_it_is_needed() {
    let fixture = Fixture::new();
    let journal = fixture.journal::<()>();
    let fill_file = || {
        journal.add(&[&vec![1; 200 << 10]]);
        fixture.commit(&journal);
        fixture.sim.advance(Duration::from_secs(1));
    };
    (0..3).for_each(|_| fill_file());
    fixture.sim.block_on(journal.files().free(3, &BTreeSet::from([1]), u64::MAX)).unwrap();
    fill_file();
    let exists = |file| fixture.drive.contents(fixture.dir.layout().journal_file(file)).is_some();
    assert_eq!([1, 2, 3, 4, 5].map(exists), [true, false, true, true, true]);
    assert_eq!(fixture.dir.stats().journal_wraps, 1);
    assert_eq!(frame_at(&fixture, Address::journal(5, 0), 200 << 10), None, "an old frame passed");
}

#[test]
fn a_failed_sync_fails_its_commit_and_every_later_one() {
    let fixture = Fixture::new();
    let journal = fixture.journal::<()>();
    fixture.sim.advance(Duration::from_secs(1));
    fixture.drive.fail_when(|kind, _| kind == OpKind::Sync);
    journal.add(&[b"first"]);
    let (start, first) = (journal.durable(), journal.commit_now());
    assert!(fixture.sim.block_on(journal.commit_next()).is_err());
    fixture.drive.heal();
    journal.add(&[b"second"]);
    for commit in [first, journal.commit_now()] {
        assert!(matches!(fixture.sim.block_on(commit.durable()), Err(Error::Offline)));
    }
    assert!(fixture.dir.status().has_failed() && journal.durable() == start);
}

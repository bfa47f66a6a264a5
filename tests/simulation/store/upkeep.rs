//! Work on a store's files that meets an error, a shortage, a stop or a caller that gives up.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use corelog::config::TopicConfig;
use corelog::io::sim::OpKind;
use corelog::record::Offset;
use corelog::storage::{Error, Limits, ReadLimit};
use futures_util::future::{join, select};

use super::{LENDING, Rig, limits};

const SECOND: Duration = Duration::from_secs(1);

/// With this many logs a checkpoint syncs the whole file system.
#[test]
fn another_programs_error_does_not_take_the_drive_offline() {
    let mut rig = Rig::new(TopicConfig::default(), limits());
    (0..200).for_each(|partition| rig.append(partition, 1, 10));
    rig.drive.report_foreign_errors();
    rig.restart();
    assert_eq!(rig.files(".log").iter().filter(|(_, size)| *size > 0).count(), 200);
}

#[test]
fn a_failed_sync_of_the_whole_drive_that_lost_our_writes_is_not_passed_over() {
    let mut rig = Rig::new(TopicConfig::default(), limits());
    (0..200).for_each(|partition| rig.append(partition, 1, 10));
    rig.drive.fail_when(|kind, _| kind == OpKind::SyncAll);
    assert!(rig.sim.block_on(rig.store.stop()).is_err());
    rig.drive.heal();
    rig.cut_power();
    assert!(rig.read(0, LENDING).unwrap().bytes > 0);
}

#[test]
fn an_index_rebuild_outlives_the_fetch_that_began_it() {
    let limits = Limits { write_buffer_bytes: 4 << 20, ..limits() };
    let mut rig = Rig::new(TopicConfig::default(), limits);
    rig.append(0, 20, 50_000);
    rig.sim.block_on(rig.store.stop()).unwrap();
    rig.sim.block_on(rig.drive.disk().sync_all()).unwrap();
    rig.cut_power();
    let (index, size) = rig.files(".index").remove(0);
    rig.drive.flip_bit(&index, size - 1, 0);
    let is_emptied = async {
        while rig.files(".index")[0].1 > 0 {
            rig.sim.runtime().sleep(Duration::from_micros(10)).await;
        }
    };
    let limit = ReadLimit { max_bytes: 1, at_least_one: true, reader: LENDING };
    let log = rig.log(0);
    rig.sim.block_on(async {
        select(pin!(rig.store.reader().read(&log, Offset(19), limit)), pin!(is_emptied)).await;
    });
    rig.sim.advance(SECOND);
    assert_eq!(rig.files(".index")[0].1, size);
}

/// The shortage is over before the store next looks at the free space.
#[test]
fn the_ballast_comes_back_after_a_passing_shortage() {
    let mut rig = Rig::new(TopicConfig::default(), limits());
    rig.append(0, 1, 10_000);
    rig.drive.fill_leaving(0);
    let lookup = rig.sim.block_on(rig.store.find_time(&rig.log(0), 0));
    assert!(matches!(lookup, Err(Error::Full)) && rig.files("ballast").is_empty());
    rig.drive.clear_capacity();
    rig.sim.advance(3 * SECOND);
    assert_eq!(rig.files("ballast").len(), 1);
    rig.restart();
}

#[test]
fn a_failed_write_of_compaction_takes_the_drive_offline() {
    for failing in [OpKind::Write, OpKind::SetSize, OpKind::Sync] {
        let config =
            TopicConfig { segment_bytes: 1024, cleanup_compact: true, ..Default::default() };
        let rig = Rig::new(config, limits());
        rig.append(0, 10, 400);
        rig.drive.fail_when(move |kind, path| {
            kind == failing && path.extension().is_some_and(|it| it == "cleaned")
        });
        rig.sim.block_on(rig.store.cleaner().compact());
        assert!(matches!(rig.log(0).check(), Err(Error::Offline)), "{failing:?}");
    }
}

#[test]
fn a_move_leaves_the_room_that_another_has_booked() {
    let rig = Rig::new(TopicConfig::default(), limits());
    (0..2).for_each(|partition| rig.append(partition, 30, 100_000));
    let target = rig.neighbour();
    // Beyond the reserve there is room for one of the logs, and not for both.
    target.drive.fill_leaving(5 << 20);
    rig.sim.advance(2 * SECOND);
    let files_made = Rc::new(Cell::new(0));
    let counter = files_made.clone();
    target.drive.fail_when(move |kind, path| {
        let is_segment = path.extension().is_some_and(|it| it == "log");
        counter.update(|count| count + u32::from(kind == OpKind::Create && is_segment));
        false
    });
    let (mut first, mut second) = (rig.transfer(0, &target), rig.transfer(1, &target));
    let outcomes = rig.sim.block_on(join(first.catch_up(&()), second.catch_up(&())));
    assert!(matches!(outcomes, (Ok(()), Err(Error::Full)) | (Err(Error::Full), Ok(()))));
    assert_eq!(files_made.get(), 1, "the move that could not fit began to copy");
}

#[test]
fn a_discard_that_meets_a_stop_leaves_the_fence() {
    let mut rig = Rig::new(TopicConfig::default(), limits());
    rig.append(0, 3, 1000);
    rig.sim.advance(SECOND);
    rig.drive.flip_bit(&rig.files(".journal")[0].0, 500, 0);
    rig.cut_power();
    let log = rig.log(0);
    assert!(matches!(log.check(), Err(Error::Damaged(_))));
    let (stopped, discarded) =
        rig.sim.block_on(join(rig.store.stop(), rig.store.truncator().discard(&log)));
    assert!(stopped.is_ok() && discarded.is_err());
    rig.cut_power();
    assert!(matches!(rig.log(0).check(), Err(Error::Damaged(_))));
    assert!(log.state().has_damage());
}

//! Producers that have left memory for their log's files.

use std::time::Duration;

use corelog::config::TopicConfig;
use corelog::record::{Batch, BatchBuilder, Compression, Offset};
use corelog::storage::Limits;

use super::{Rig, limits};

const SECOND: Duration = Duration::from_secs(1);

fn rig(config: TopicConfig) -> Rig {
    Rig::new(config, Limits { producers_per_log: 40, ..limits() })
}

fn batch(rig: &Rig, id: i64, sequence: i32) -> Batch {
    let mut batch = BatchBuilder::new(Compression::None).producer(id, 0, sequence);
    batch.push(rig.leader().now_ms, Some(b"key"), Some(b"value"), &[]);
    batch.finish()
}

fn send_to(rig: &Rig, partition: i32, id: i64, sequence: i32) -> i64 {
    rig.sim.block_on(rig.store.producers().load(&rig.log(partition), id)).unwrap();
    rig.append_batch(partition, batch(rig, id, sequence))
}

/// Sends each producer's first batch, which is or will be at the offset of its id.
fn assert_stored_once(rig: &Rig, count: i64) {
    (0..count).for_each(|id| assert_eq!(send_to(rig, 0, id, 0), id));
    rig.sim.advance(SECOND);
}

fn in_memory(rig: &Rig, partition: i32) -> usize {
    rig.log(partition).state().producers.entries().len()
}

/// Ids come from two blocks in turn, as they do from two cores.
#[test]
fn new_producers_cost_next_to_no_searches_and_files_stay_few() {
    let rig = rig(TopicConfig::default());
    (0..2000).for_each(|n| _ = send_to(&rig, 0, n % 2 * 1000 + n / 2, 0));
    rig.sim.advance(SECOND);
    assert!(in_memory(&rig, 0) <= 40 && rig.files(".producers").len() < 16);
    assert!(rig.store.stats().producer_searches < 100);
}

#[test]
fn many_logs_share_one_bound_and_idle_producers_leave_without_one() {
    let rig = Rig::new(TopicConfig::default(), Limits { producers: 400, ..limits() });
    for id in 0..2000 {
        assert_eq!(send_to(&rig, id as i32 % 20, id, 0), id / 20);
        assert!((0..20).map(|partition| in_memory(&rig, partition)).sum::<usize>() <= 400);
    }
    (0..2000).for_each(|id| assert_eq!(send_to(&rig, id as i32 % 20, id, 0), id / 20));

    let roomy = Rig::new(TopicConfig::default(), limits());
    assert_stored_once(&roomy, 100);
    roomy.sim.advance(130 * SECOND);
    assert_eq!(in_memory(&roomy, 0), 0);
}

/// Each producer's two batches are far enough apart to be in different files.
#[test]
fn a_follower_that_becomes_leader_knows_every_retry() {
    let mut rig = rig(TopicConfig::default());
    for offset in 0..600 {
        let mut batch = batch(&rig, offset % 300, offset as i32 / 300);
        (batch.header.base_offset, batch.header.leader_epoch) =
            (Offset(offset), rig.leader().epoch);
        let commit =
            rig.store.appender().append_as_follower(&rig.log(0), batch, rig.leader()).unwrap();
        rig.sim.block_on(commit.durable()).unwrap();
    }
    assert_eq!(rig.store.stats().producer_searches, 0);
    rig.sim.block_on(rig.store.truncator().cut(&rig.log(0), Offset(450))).unwrap();
    rig.cut_power();
    (0..600).for_each(|at| assert_eq!(send_to(&rig, 0, at % 300, at as i32 / 300), at));
    assert_eq!(rig.log(0).state().end, Offset(600));
}

#[test]
fn a_damaged_or_missing_file_is_rebuilt_from_the_log() {
    let mut rig = rig(TopicConfig::default());
    assert_stored_once(&rig, 300);
    rig.restart();
    let files = rig.files(".producers");
    rig.sim.block_on(rig.drive.disk().remove_file(&files[0].0)).unwrap();
    files[1..].iter().for_each(|(path, size)| rig.drive.flip_bit(path, size / 2, 0));
    assert_stored_once(&rig, 300);
    assert!(rig.store.stats().damage_found > 1 && !rig.log(0).state().has_damage());
}

#[test]
fn a_move_to_another_drive_takes_the_files_along() {
    let rig = rig(TopicConfig::default());
    assert_stored_once(&rig, 300);
    let mut target = rig.neighbour();
    rig.sim.block_on(rig.transfer(0, &target).catch_up(&())).unwrap();
    target.cut_power();
    assert_stored_once(&target, 300);
    assert_eq!(target.store.stats().damage_found, 0);
}

/// A new replica learns of producers from these.
#[test]
fn compaction_keeps_the_last_batches_of_producers_in_files() {
    let mut rig =
        rig(TopicConfig { segment_bytes: 4096, cleanup_compact: true, ..Default::default() });
    assert_stored_once(&rig, 300);
    rig.sim.block_on(rig.store.cleaner().compact());
    assert!(rig.log(0).state().clean_end > Offset(200));
    rig.restart();
    let batches =
        |(path, _)| corelog::record::Batches::new(rig.drive.contents(path).unwrap()).count();
    assert_eq!(rig.files(".log").into_iter().map(batches).sum::<usize>(), 300);
}

#[test]
fn files_go_when_their_producers_have_expired() {
    let rig = rig(TopicConfig::default());
    assert_stored_once(&rig, 300);
    rig.sim.step_wall_clock(rig.limits.producer_expiry_ms.get() + 1);
    rig.sim.advance(130 * SECOND);
    assert_eq!(rig.files(".producers"), []);
}

#[test]
fn a_listing_has_those_in_files_too() {
    let rig = rig(TopicConfig::default());
    assert_stored_once(&rig, 300);
    let list = |filed_max| rig.sim.block_on(rig.store.producers().list(&rig.log(0), filed_max));
    assert!(list(1000).iter().map(|producer| producer.id).eq(0..300));
    assert_eq!(list(10).len(), in_memory(&rig, 0) + 10);
}

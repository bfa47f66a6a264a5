//! The journal's files: their numbers, and blocks that have never been written.

use corelog::config::TopicConfig;
use corelog::io::Mode;

use super::{LENDING, ROOT, Rig, limits};

#[test]
fn a_commit_into_a_new_file_survives_a_power_cut() {
    let mut rig = Rig::new(TopicConfig::default(), limits());
    let mut end = 0;
    for (count, value_bytes) in [(1, 10), (2, 10), (70, 10), (1, 100_000), (300, 5000)] {
        rig.append(0, count, value_bytes);
        end += count as i64;
        rig.cut_power();
        assert_eq!(rig.log(0).state().end.0, end);
    }
}

/// A start numbers its files past the highest that it finds.
#[test]
fn file_numbers_do_not_run_out() {
    for highest in [(1_u64 << 30) - 2, (1 << 31) - 3, (1 << 32) - 3, 1 << 40] {
        let mut rig = Rig::new(TopicConfig::default(), limits());
        let path = format!("{ROOT}/journal/{highest:010}.journal");
        rig.sim.block_on(rig.drive.disk().create(path.as_ref(), Mode::Direct)).unwrap();
        rig.restart();
        for life in 1..=3 {
            rig.append(0, 25, 30_000);
            rig.cut_power();
            assert_eq!(rig.log(0).state().end.0, 25 * life);
            assert!((0..25 * life).all(|offset| rig.read(offset, LENDING).unwrap().bytes > 0));
        }
        let number = |path: &std::path::Path| path.file_stem()?.to_str()?.parse::<u64>().ok();
        assert!(rig.files(".journal").iter().all(|(path, _)| number(path) > Some(highest)));
    }
}

//! What a power cut or a kill may leave, and what it may not.

use futures_util::future::join;

use super::*;

#[test]
fn each_unsynced_sector_is_any_version_since_the_last_sync() {
    assert_outcomes(&["aa", "ab", "ac", "ba", "bb", "bc", "ca", "cb", "cc"], |rig| {
        rig.write_and_sync("aa");
        rig.ok(rig.write("bb"));
        rig.ok(rig.write("cc"));
        rig.after_power_cut()
    });
}

#[test]
fn a_length_and_its_data_are_lost_apart() {
    assert_outcomes(&["", "0", "a"], |rig| {
        rig.ok(rig.write("a"));
        rig.after_power_cut()
    });
    assert_outcomes(&["ab", "a", "a0"], |rig| {
        rig.write_and_sync("ab");
        rig.ok(rig.file.set_size(SECTOR as u64));
        rig.ok(rig.file.set_size(2 * SECTOR as u64));
        rig.after_power_cut()
    });
}

#[test]
fn small_writes_to_one_sector_survive_in_order() {
    assert_outcomes(&["aa", "ba", "bc"], |rig| {
        rig.write_and_sync("a");
        rig.ok(rig.file.write(0, Bytes::from("b")));
        rig.ok(rig.file.write(1, Bytes::from("c")));
        rig.sim.power_cut();
        String::from_utf8_lossy(&rig.drive.contents(FILE).unwrap()[..2]).into()
    });
}

#[test]
fn a_sync_does_not_cover_a_write_that_was_in_flight_when_it_started() {
    assert_outcomes(&["a"], |rig| {
        rig.write_and_sync("a");
        let (write, sync) = rig.sim.block_on(join(rig.write("b"), rig.file.sync()));
        write.and(sync).unwrap();
        rig.sim.power_cut_with(Loss::DropAll);
        rig.letters(FILE)
    });
}

#[test]
fn a_halt_leaves_its_operation_in_flight() {
    let halted_at = |operation, rig: &Rig| {
        rig.write_and_sync("aa");
        let before = rig.sim.operations();
        rig.sim.halt_after(operation);
        let work = async {
            rig.write("bb").await.unwrap();
            rig.file.sync().await.unwrap();
            rig.file.size().await.unwrap();
        };
        assert_eq!(rig.sim.run(work), Err(Stop::Halted));
        assert_eq!(rig.sim.operations() - before, operation);
        rig.after_power_cut()
    };
    assert_outcomes(&["aa", "ab", "ba", "bb"], |rig| halted_at(1, rig));
    assert_outcomes(&["aa", "ab", "ba", "bb"], |rig| halted_at(2, rig));
    assert_outcomes(&["bb"], |rig| halted_at(3, rig));
}

#[test]
fn a_kill_keeps_completed_writes_for_a_later_power_cut_to_lose() {
    assert_outcomes(&["a", "b"], |rig| {
        rig.write_and_sync("a");
        rig.ok(rig.write("b"));
        rig.sim.kill();
        assert_eq!(rig.letters(FILE), "b");
        assert_eq!(rig.error(rig.file.sync()), Some(libc::EBADF));
        rig.after_power_cut()
    });
}

#[test]
fn a_kill_may_cut_a_write_short() {
    assert_outcomes(&["", "a", "ab"], |rig| {
        rig.sim.halt_after(1);
        assert!(rig.sim.run(rig.write("ab")).is_err());
        rig.sim.kill();
        rig.letters(FILE)
    });
}

#[test]
fn a_rename_is_atomic_but_durable_only_with_its_directory() {
    let replace = |rig: &Rig| {
        rig.write_and_sync("a");
        let new = rig.ok(rig.drive.create(path("/data/new"), Mode::Buffered));
        rig.ok(new.write(0, vec![b'b'; SECTOR].into()));
        rig.ok(new.sync());
        rig.ok(rig.drive.rename(path("/data/new"), path(FILE)));
    };
    assert_outcomes(&["a-", "ab", "b-"], |rig| {
        replace(rig);
        rig.after_power_cut() + &rig.letters("/data/new")
    });
    assert_outcomes(&["b-"], |rig| {
        replace(rig);
        rig.ok(rig.drive.sync_dir(path("/data")));
        rig.after_power_cut() + &rig.letters("/data/new")
    });
}

#[test]
fn a_renamed_file_keeps_exactly_one_name() {
    assert_outcomes(&["a--", "-a-", "--a"], |rig| {
        rig.write_and_sync("a");
        rig.ok(rig.drive.rename(path(FILE), path("/data/second")));
        rig.ok(rig.drive.rename(path("/data/second"), path("/data/third")));
        rig.after_power_cut() + &rig.letters("/data/second") + &rig.letters("/data/third")
    });
}

fn nested_file(rig: &Rig) {
    rig.ok(rig.drive.create_dir(path("/data/topic")));
    let file = rig.ok(rig.drive.create(path("/data/topic/log"), Mode::Buffered));
    rig.ok(file.write(0, vec![b'a'; SECTOR].into()));
}

#[test]
fn a_file_is_lost_with_its_directory_unless_the_drive_was_synced() {
    assert_outcomes(&["-", "a"], |rig| {
        nested_file(rig);
        rig.ok(rig.ok(rig.drive.open(path("/data/topic/log"), Mode::Direct)).sync());
        rig.ok(rig.drive.sync_dir(path("/data/topic")));
        rig.sim.power_cut();
        rig.letters("/data/topic/log")
    });
    assert_outcomes(&["a"], |rig| {
        nested_file(rig);
        rig.ok(rig.drive.sync_all());
        rig.sim.power_cut();
        rig.letters("/data/topic/log")
    });
}

#[test]
fn a_removed_directory_may_come_back_whole_or_emptied() {
    assert_outcomes(&["file -", "file topic -", "file topic a"], |rig| {
        nested_file(rig);
        rig.ok(rig.drive.sync_all());
        rig.ok(rig.drive.discard(path("/data/topic")));
        rig.sim.power_cut();
        rig.ok(rig.drive.list(path("/data"))).join(" ") + " " + &rig.letters("/data/topic/log")
    });
}

#[test]
fn a_failed_sync_cannot_be_retried() {
    assert_outcomes(&["ca"], |rig| {
        rig.write_and_sync("aa");
        rig.ok(rig.write("bb"));
        rig.drive.fail_when(|kind, _| kind.is_sync());
        assert_eq!(rig.error(rig.file.sync()), Some(libc::EIO));
        rig.drive.heal();
        rig.write_and_sync("c");
        assert_eq!(rig.letters(FILE), "cb");
        rig.after_power_cut()
    });
}

#[test]
fn only_the_chosen_syncs_are_skipped() {
    for (skipped, expected) in [(FILE, ""), ("/data/other", "a")] {
        let rig = Rig::new(1);
        rig.drive.skip_syncs_when(move |_, name| name == path(skipped));
        rig.write_and_sync("a");
        rig.sim.power_cut_with(Loss::DropAll);
        assert_eq!(rig.letters(FILE), expected);
    }
}

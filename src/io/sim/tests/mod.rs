//! Tests of the twin itself. Most run a scenario over many seeds and compare the set of outcomes
//! with the set that the fault model allows, so that both too much and too little loss fail.

mod crashes;
mod files;
mod tasks;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::loss::SECTOR;
use super::*;
use crate::io::{Disk, File, Mode, Op};

const FILE: &str = "/data/file";

/// A machine with one drive, on which `FILE` is empty, durable and open.
struct Rig {
    sim: Sim,
    drive: Drive,
    file: Rc<dyn File>,
}

impl Rig {
    fn new(seed: u64) -> Self {
        let sim = Sim::new(seed);
        let drive = sim.drive("/data");
        let file = sim.block_on(drive.create(path(FILE), Mode::Buffered)).unwrap();
        sim.block_on(drive.sync_dir(path("/data"))).unwrap();
        Self { sim, drive, file }
    }

    #[track_caller]
    fn ok<T>(&self, operation: Op<T>) -> T {
        self.sim.block_on(operation).unwrap()
    }

    fn error<T>(&self, operation: Op<T>) -> Option<i32> {
        self.sim.block_on(operation).err()?.raw_os_error()
    }

    /// Writes a sector full of each letter, from the start of the file.
    fn write(&self, letters: &str) -> Op<()> {
        self.file.write(0, letters.bytes().flat_map(|letter| [letter; SECTOR]).collect())
    }

    fn write_and_sync(&self, letters: &str) {
        self.ok(self.write(letters));
        self.ok(self.file.sync());
    }

    /// The letter that fills each sector of a file, with `0` for zeros; or `-` if there is no file.
    fn letters(&self, name: &str) -> String {
        let Some(bytes) = self.drive.contents(name) else { return "-".into() };
        let letter = |sector: &[u8]| {
            assert_eq!(sector, [sector[0]; SECTOR], "a sector is never torn");
            char::from(sector[0].max(b'0'))
        };
        bytes.chunks(SECTOR).map(letter).collect()
    }

    fn after_power_cut(&self) -> String {
        self.sim.power_cut();
        self.letters(FILE)
    }
}

fn path(text: &str) -> &Path {
    Path::new(text)
}

#[track_caller]
fn assert_outcomes(expected: &[&str], scenario: impl Fn(&Rig) -> String) {
    let mut seen = BTreeSet::new();
    for seed in 0..400 {
        let outcome = scenario(&Rig::new(seed));
        assert!(expected.contains(&outcome.as_str()), "seed {seed} gave {outcome:?}");
        seen.insert(outcome);
    }
    assert_eq!(seen, expected.iter().map(|outcome| outcome.to_string()).collect());
}

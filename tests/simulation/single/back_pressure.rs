//! The journal's limit, against writers that are not producers.

use std::rc::Rc;
use std::time::Duration;

use corelog::io::sim::{OpKind, Sim};
use fastrand::Rng;

use crate::harness::{coverage, root};
use crate::single::audit::Auditor;
use crate::single::machine::Machine;
use crate::single::plan::Plan;
use crate::single::{admin, marks};

/// A consumer's heartbeats wait behind its commit, and must not be late.
const PATIENCE: Duration = Duration::from_secs(6);
/// Each commit takes a block of the journal, so these would fill that of four cores twice.
const COMMITS: usize = 4000;

#[test]
fn offset_commits_wait_for_a_slow_flush() {
    for seed in 0..3 {
        let (sim, rng) = (Sim::new(seed), &mut Rng::with_seed(seed));
        coverage::begin(sim.runtime(), marks::LOGGED);
        // On the direct route a commit would itself be a slow write.
        let plan = Rc::new(Plan { direct_bytes: vec![1 << 30], ..Plan::new(seed) });
        let drives = [sim.drive(root(0))];
        let mut auditor = Auditor::new(&drives);
        let machine = Machine::new(&sim, &plan, &Rc::default(), &drives, rng);
        sim.block_on(machine.process.boot()).unwrap();
        sim.block_on(admin::create_missing_topics(&machine, rng));
        drives[0].slow_when(|kind, path| {
            kind == OpKind::Write && path.extension().is_some_and(|it| it == "log")
        });
        for _ in 0..COMMITS {
            let commit = admin::commit_offset(&machine, 0);
            let committed = sim.block_on(sim.runtime().timeout(PATIENCE, commit));
            assert_eq!(committed, Some(true), "seed {seed}");
            auditor.watch_journals(&machine);
        }
    }
}

//! One run: several lives that each end badly, and then one without faults, in which everything
//! must work and every file must be accounted for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::Duration;

use corelog::io::sim::{Drive, OpKind, Sim, Stop};
use fastrand::Rng;
use futures_util::future::join_all;

use crate::harness::coverage::{self, Coverage};
use crate::harness::pick;
use crate::harness::root;
use crate::single::audit::{self, Auditor};
use crate::single::machine::{Machine, bounds};
use crate::single::marks::{self, Mark, count, reach};
use crate::single::model::Model;
use crate::single::plan::{FLUSH_MS, Plan, SkippedSync};
use crate::single::{admin, consumers, producers, reshapes, rot, wire_clients};
use crate::wire;

/// What a broker that makes progress does takes far less virtual time than this.
const PATIENCE: Duration = Duration::from_secs(20);

struct Scenario {
    sim: Sim,
    plan: Rc<Plan>,
    model: Rc<RefCell<Model>>,
    drives: Vec<Drive>,
    rng: Rng,
    cores: usize,
    /// Once the clients on sockets have their topics.
    wire: Option<Rc<wire::Model>>,
}

pub fn run(plan: Plan) -> Coverage {
    let sim = Sim::new(plan.seed);
    coverage::begin(sim.runtime(), marks::LOGGED);
    tracing::debug!("{plan:?}");
    let drives: Vec<_> = (0..plan.drives).map(|index| sim.drive(root(index))).collect();
    drives.iter().for_each(|drive| drive.set_latency(plan.latency));
    let rng = Rng::with_seed(sim.runtime().random());
    let mut scenario = Scenario {
        sim,
        plan: Rc::new(plan),
        model: Rc::default(),
        drives,
        rng,
        cores: 0,
        wire: None,
    };
    for _ in 0..scenario.plan.lives {
        while scenario.rng.u8(..3) == 0 {
            scenario.crash_in_recovery();
        }
        scenario.live_through_faults();
    }
    scenario.live_in_peace();
    count(Mark::DiskOperations, scenario.sim.operations());
    reach(Mark::SeedsPassed);
    coverage::end()
}

impl Scenario {
    fn new_machine(&mut self) -> Rc<Machine> {
        let machine = Machine::new(&self.sim, &self.plan, &self.model, &self.drives, &mut self.rng);
        let (cores, node) = (machine.process.shards.len(), &machine.process.shards[0].node);
        tracing::debug!("starting {cores} cores with {} bytes each", node.memory_bytes);
        count(Mark::CoreCountChanges, u64::from(self.cores != 0 && self.cores != cores));
        self.cores = cores;
        for drive in &self.drives {
            drive.heal();
            drive.clear_capacity();
            if let Some(skipped) = self.plan.skipped {
                let (machine, mut made) = (Rc::downgrade(&machine), BTreeSet::new());
                drive.skip_syncs_when(move |kind, path| {
                    // A journal file's first sync is part of its making, and not of a commit.
                    is_sync(skipped, &machine, kind, path)
                        && (skipped != SkippedSync::Journal || !made.insert(path.to_owned()))
                });
            }
        }
        machine
    }

    /// `None` if the world was halted first.
    fn finish<F: Future>(&self, what: &str, future: F) -> Option<F::Output> {
        let outcome = self.sim.run(self.sim.runtime().timeout(PATIENCE, future));
        // Until the bits that end a run are flipped, the broker must never say that a byte is damaged.
        if let Some(report) = coverage::take_damage_report() {
            panic!("the broker found damage: {report}");
        }
        match outcome {
            Ok(output) => Some(output.unwrap_or_else(|| panic!("{what} makes no progress"))),
            Err(Stop::Halted) => None,
            Err(stop) => panic!("{what}: {stop}"),
        }
    }

    /// False if the world was halted first.
    fn pass_time(&self, duration: Duration) -> bool {
        self.finish("the clock", self.sim.runtime().sleep(duration)).is_some()
    }

    /// Starts the broker, and checks what it has recovered.
    fn boot(&mut self) -> (Rc<Machine>, Auditor) {
        let (machine, auditor) = (self.new_machine(), Auditor::new(&self.drives));
        let booted = self.finish("the start", machine.process.boot()).unwrap();
        booted.unwrap_or_else(|error| panic!("the start failed: {error}"));
        self.model.borrow_mut().topics.recover(&machine.process.shards[0].image());
        for id in machine.logs() {
            let (_, led) = machine.lead(id).expect("every partition is in service");
            tracing::debug!("{} came back with {:?}", led.log, bounds(&led));
            machine.partition(id).recover(bounds(&led), machine.now_ms());
        }
        (machine, auditor)
    }

    fn crash_in_recovery(&mut self) {
        let machine = self.new_machine();
        if self.rng.u8(..4) == 0 {
            // A start that cannot read the newest metadata is an operator's matter.
            machine.given_io_errors.set(true);
            self.fail_at_random(0.02, |kind, path| {
                kind.is_sync() || !path.to_string_lossy().contains("metadata")
            });
        }
        self.sim
            .halt_after(self.rng.u64(1..(40 + 40 * self.cores as u64) * self.drives.len() as u64));
        match self.finish("the start", machine.process.boot()) {
            None => reach(Mark::CrashesInRecovery),
            Some(Err(error)) => assert!(machine.is_troubled(), "the start failed: {error}"),
            Some(Ok(())) => {}
        }
        self.crash(&machine);
    }

    fn fail_at_random(&mut self, rate: f64, may_fail: fn(OpKind, &Path) -> bool) {
        let (drive, mut rng) = (pick(&mut self.rng, &self.drives), self.rng.fork());
        drive.fail_when(move |kind, path| may_fail(kind, path) && rng.f64() < rate);
    }

    fn live_through_faults(&mut self) {
        let (machine, auditor) = self.boot();
        self.start_clients(&machine, auditor);
        // A few lives are long enough to go round the journal.
        let scale = if self.rng.u8(..16) == 0 { 6 } else { 1 };
        self.sim.halt_after(self.rng.u64(1..3000) * u64::from(scale));
        let stretch = self.plan.pause * self.rng.u32(5..50) * scale;
        let running = self.pass_time(stretch) && self.do_harm(&machine, stretch);
        if running && self.rng.u8(..4) == 0 {
            self.stop(&machine);
        } else if running {
            // The halt comes at the start of some operation, and not between two.
            self.sim.halt_after(self.rng.u64(1..30));
            self.pass_time(stretch);
        }
        self.crash(&machine);
    }

    /// False if the world was halted meanwhile.
    fn do_harm(&mut self, machine: &Machine, stretch: Duration) -> bool {
        match self.rng.u8(..10) {
            0 => {
                machine.given_io_errors.set(true);
                self.fail_at_random(0.02, |_, _| true);
            }
            1 => {
                machine.given_io_errors.set(true);
                self.fail_at_random(0.1, |kind, _| matches!(kind, OpKind::Sync | OpKind::Write));
            }
            2 | 3 => {
                machine.given_full_disk.set(true);
                let drive = pick(&mut self.rng, &self.drives);
                drive.fill_leaving(pick(&mut self.rng, &[0, 8 << 10, 200 << 10]));
                if !self.pass_time(stretch) {
                    return false;
                }
                if self.rng.bool() {
                    drive.clear_capacity();
                    return self.check_progress(machine);
                }
            }
            _ => {}
        }
        self.pass_time(stretch)
    }

    /// Every partition must take a batch. False if the world was halted first.
    fn check_progress(&self, machine: &Machine) -> bool {
        let produce = async |id| {
            let mut rng = machine.rng();
            while machine.logs().contains(&id)
                && !producers::produce_to(machine, id, &mut rng).await
            {
                machine.runtime.sleep(Duration::from_millis(50)).await;
            }
        };
        self.finish("a producer", join_all(machine.logs().into_iter().map(produce))).is_some()
    }

    fn start_clients(&mut self, machine: &Rc<Machine>, mut auditor: Auditor) {
        let rng = &mut self.rng;
        self.sim.block_on(admin::create_missing_topics(machine, rng));
        if wire::joins(self.plan.seed) {
            let create =
                || self.sim.block_on(wire::Model::create(&machine.process, &machine.runtime, 1, 1));
            wire_clients::start(machine, self.wire.get_or_insert_with(create), rng);
        }
        for id in machine.logs() {
            let scanner = machine.clone();
            machine.process.shards[0].spawn(async move { _ = consumers::scan(&scanner, id).await });
        }
        for _ in 0..rng.usize(1..=3) {
            machine.repeat(1, producers::produce);
        }
        for slot in 0..rng.usize(0..=3) {
            machine.repeat(1, async move |machine, rng| {
                producers::produce_idempotently(machine, slot, rng).await;
            });
        }
        for group in 0..rng.usize(0..=2) {
            machine
                .repeat(3, async move |machine, _| _ = admin::commit_offset(machine, group).await);
        }
        // Each life has its own mix, so that no kind of request always hides another's faults.
        machine.repeat(pick(rng, &[1, 4]), consumers::fetch);
        machine.repeat(pick(rng, &[4, 1000]), producers::replicate);
        machine.repeat(pick(rng, &[5, 50, 1000]), consumers::look_up_time);
        machine.repeat(pick(rng, &[5, 30, 1000]), reshapes::reshape);
        machine.repeat(pick(rng, &[15, 60, 1000]), admin::administer);
        machine.repeat(3, async move |machine, rng| {
            auditor.watch_logs(machine);
            if rng.u8(..4) == 0 {
                auditor.watch_journals(machine);
            }
        });
    }

    /// A clean stop promises everything, whatever a topic's durability.
    fn stop(&self, machine: &Machine) {
        tracing::debug!("stopping");
        let troubled = machine.is_troubled();
        machine.stopping.set(true);
        match self.finish("the stop", machine.process.stop()) {
            Some(Ok(())) => {
                let partitions = &mut self.model.borrow_mut().partitions;
                partitions.values_mut().for_each(|partition| partition.promise(partition.end));
                reach(Mark::CleanStops);
            }
            Some(Err(error)) => assert!(troubled, "the stop failed: {error}"),
            None => {}
        }
    }

    fn crash(&mut self, machine: &Machine) {
        audit::check_drives(machine);
        if self.rng.u8(..3) == 0 {
            self.sim.kill();
            tracing::debug!("killed");
            reach(Mark::Kills);
        } else {
            let loss = self.sim.power_cut();
            tracing::debug!("the power was cut: {loss:?}");
            reach(Mark::PowerCuts);
        }
    }

    fn live_in_peace(&mut self) {
        let (machine, auditor) = self.boot();
        self.sim.block_on(admin::create_missing_topics(&machine, &mut self.rng));
        self.check_progress(&machine);
        for group in 0..2 {
            let committed = self.finish("a commit", admin::commit_offset(&machine, group));
            assert_eq!(committed, Some(true), "group {group} cannot commit");
        }
        // A relaxed topic promises what is older than `flush.ms`, if the drive keeps up.
        self.pass_time(Duration::from_millis(FLUSH_MS as u64) + self.plan.latency * 200);
        for (_, led) in machine.logs().into_iter().filter_map(|id| machine.lead(id)) {
            assert_eq!(led.log.durable_end().0, bounds(&led).1, "{} is not flushed", led.log);
        }
        self.stop(&machine);
        auditor.check_no_orphans(&machine);
        self.crash(&machine);

        let (machine, _) = self.boot();
        if let Some(model) = &self.wire {
            self.finish("a client on a socket", wire::check_at_rest(&*machine, model));
        }
        for id in machine.logs() {
            // Retention may move the start from under a scan.
            self.finish("a scan", async {
                while !consumers::scan(&machine, id).await {
                    machine.runtime.yield_now().await;
                }
            });
        }
        for id in machine.logs() {
            self.sim.block_on(rot::flip_and_read(&machine, id, &mut self.rng));
        }
        self.crash(&machine);
    }
}

fn is_sync(skipped: SkippedSync, machine: &Weak<Machine>, kind: OpKind, path: &Path) -> bool {
    let is_file = |wanted| kind == OpKind::Sync && path.extension().is_some_and(|it| it == wanted);
    // The log of the file, if nothing but appends is being done to it.
    let is_log = |direct| {
        let stores =
            machine.upgrade().into_iter().flat_map(|machine| machine.process.shards.clone());
        stores.flat_map(|shard| shard.stores().all()).flat_map(|store| store.logs()).any(|log| {
            let state = log.state();
            path.parent().is_some_and(|directory| directory.ends_with(log.to_string()))
                && (state.direct, state.untidy, state.segments.len()) == (direct, false, 1)
        })
    };
    match skipped {
        SkippedSync::Journal => is_file("journal"),
        SkippedSync::DirectWrite => is_file("log") && is_log(true),
        SkippedSync::BeforeCheckpoint => is_file("log") && is_log(false),
        SkippedSync::Directory => {
            kind == OpKind::SyncDir && path.parent().is_some_and(|it| it.ends_with("segments"))
        }
    }
}

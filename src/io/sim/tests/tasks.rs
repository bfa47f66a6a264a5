//! The executor and its clock.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::task::Poll;

use super::*;
use crate::io::Priority;

const DAY: Duration = Duration::from_secs(86_400);

/// The order and times at which three tasks start and finish a write.
fn trace(seed: u64) -> Vec<(u8, Duration)> {
    let rig = Rig::new(seed);
    let trace = Rc::new(RefCell::new(Vec::new()));
    for task in 0..3 {
        let (trace, core, file) = (trace.clone(), rig.sim.runtime(), rig.file.clone());
        let work = async move {
            trace.borrow_mut().push((task, core.now()));
            file.write(0, Bytes::from("x")).await.unwrap();
            trace.borrow_mut().push((task, core.now()));
        };
        rig.sim.runtime().spawn(Priority::Foreground, Box::pin(work));
    }
    rig.sim.advance(DAY);
    trace.take()
}

#[test]
fn a_seed_repeats_its_schedule_and_seeds_cover_every_order() {
    let mut orders = BTreeSet::new();
    for seed in 0..500 {
        assert_eq!(trace(seed), trace(seed), "seed {seed}");
        orders.insert(trace(seed).iter().map(|(task, _)| *task).collect::<Vec<_>>());
    }
    assert_eq!(orders.len(), 6 * 6);
}

#[test]
fn the_clock_jumps_to_the_next_timer_and_the_wall_clock_can_step_back() {
    let sim = Sim::new(1);
    let core = sim.runtime();
    let start_ms = core.wall_ms();
    assert_eq!(sim.block_on(core.timeout(DAY, core.sleep(2 * DAY))), None);
    sim.step_wall_clock(-5);
    assert_eq!((core.now(), core.wall_ms() - start_ms), (DAY, 86_400_000 - 5));

    assert_eq!(sim.run(core.sleep(Duration::MAX)), Err(Stop::Deadlock));
    assert_eq!(core.now(), DAY, "a dropped timer does not move the clock");
}

#[test]
#[should_panic(expected = "seed 9, at 0ns: deadlock")]
fn a_deadlock_is_reported_with_its_seed() {
    Sim::new(9).block_on(pending::<()>());
}

#[test]
fn a_future_that_spins_for_ever_is_a_livelock() {
    let spin = poll_fn(|context| {
        context.waker().wake_by_ref();
        Poll::<()>::Pending
    });
    assert_eq!(Sim::new(1).run(spin), Err(Stop::Livelock));
}

#[test]
fn a_waker_works_from_another_thread() {
    let mut polls = 0;
    Sim::new(1).block_on(poll_fn(|context| {
        polls += 1;
        let waker = context.waker().clone();
        std::thread::spawn(move || waker.wake()).join().unwrap();
        if polls < 2 { Poll::Pending } else { Poll::Ready(()) }
    }));
    assert_eq!(polls, 2);
}

#[test]
fn yielding_lets_tasks_and_the_disk_progress() {
    let rig = Rig::new(1);
    let (core, write) = (rig.sim.runtime(), rig.write("a"));
    core.spawn(Priority::Background, Box::pin(async { write.await.unwrap() }));
    rig.sim.block_on(async {
        while rig.letters(FILE).is_empty() {
            core.yield_now().await;
        }
    });
    assert_eq!(rig.letters(FILE), "a");
}

#[test]
fn a_crash_drops_tasks_and_ignores_what_their_destructors_do() {
    struct WritesOnDrop(Rc<dyn Runtime>, Rc<dyn File>);
    impl Drop for WritesOnDrop {
        fn drop(&mut self) {
            let write = self.1.write(0, vec![b'a'; SECTOR].into());
            self.0.spawn(Priority::Foreground, Box::pin(async { write.await.unwrap() }));
        }
    }
    assert_outcomes(&[""], |rig| {
        let guard = WritesOnDrop(rig.sim.runtime(), rig.file.clone());
        let task = async move {
            guard.0.sleep(DAY).await;
            drop(guard)
        };
        rig.sim.runtime().spawn(Priority::Foreground, Box::pin(task));
        rig.sim.advance(DAY / 2);
        rig.sim.kill();
        assert_eq!(Rc::strong_count(&rig.file), 1);
        rig.sim.advance(DAY);
        rig.letters(FILE)
    });
}

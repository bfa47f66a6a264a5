//! The threads of one machine's generator, and the orders that they take.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::event_loop::{EventLoop, Report};
use super::job::{Job, Plan};
use super::routes::{Router, Routes};
use crate::bench::Target;
use crate::bench::topics::Offsets;
use crate::client::{Cluster, Interrupt, Security};

/// What the leader of a run tells the threads, once they have started.
#[derive(Clone, Serialize, Deserialize)]
pub enum Order {
    StopSending,
    /// The producers have finished. The consumers finish there.
    FinalEnds(Offsets),
    /// Ends every thread at once.
    End,
}

/// The threads of a run, as their leader sees them.
pub trait Threads {
    /// Starts the clock in a moment, and gives that time.
    fn start(&self) -> anyhow::Result<Instant>;
    fn order(&self, order: Order);
    /// How far the clocks of two threads may have differed, in microseconds. `None` if they have one.
    fn clock_error_us(&self) -> anyhow::Result<Option<f64>> {
        Ok(None)
    }
}

/// Which of a run's threads a generator has. Thread `n` takes every `total`th client from `n` on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Share {
    pub first: usize,
    pub count: usize,
    pub total: usize,
}

/// The leader's orders, and what else the threads share. Only a failure takes a lock more often
/// than once a tick.
pub struct Shared {
    pub router: Router,
    pub security: Security,
    pub cluster: Mutex<Cluster>,
    pub epoch: OnceLock<Instant>,
    pub stop_sending: AtomicBool,
    pub final_ends: OnceLock<Offsets>,
    pub end: Interrupt,
}

impl Threads for Shared {
    fn start(&self) -> anyhow::Result<Instant> {
        // Time for the threads to notice before the first record is due.
        const DELAY: std::time::Duration = std::time::Duration::from_millis(5);
        Ok(*self.epoch.get_or_init(|| Instant::now() + DELAY))
    }

    fn order(&self, order: Order) {
        match order {
            Order::StopSending => self.stop_sending.store(true, Ordering::Relaxed),
            Order::FinalEnds(ends) => _ = self.final_ends.set(ends),
            Order::End => self.end.0.store(true, Ordering::Relaxed),
        }
    }
}

/// Runs the threads for as long as `lead` does.
pub fn generate<T>(
    job: &Job,
    target: &Target,
    share: Share,
    reports: Sender<Report>,
    lead: impl FnOnce(&Shared) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let plan = &Plan::new(job)?;
    let connect = || Cluster::connect(&target.bootstrap, &target.security, plan.workload.timeout);
    let mut cluster = connect()?;
    let shared = &Shared {
        router: Router::new(Routes::find(&mut cluster, &plan.topics, plan.partitions_per_topic)?),
        cluster: connect()?.into(),
        security: target.security.clone(),
        epoch: OnceLock::new(),
        stop_sending: false.into(),
        final_ends: OnceLock::new(),
        end: Interrupt::default(),
    };
    let threads = (share.first..).take(share.count);
    let loops =
        threads.map(|it| EventLoop::connect(plan, shared, (it, share.total), reports.clone()));
    let loops = loops.collect::<anyhow::Result<Vec<_>>>()?;
    drop(reports);
    std::thread::scope(|scope| {
        let (topics, partitions) = (&plan.topics, plan.partitions_per_topic);
        scope.spawn(move || shared.router.serve(cluster, topics, partitions, &shared.end));
        for (event_loop, &cpu) in loops.into_iter().zip(&target.generator_cpus) {
            scope.spawn(move || event_loop.run(cpu));
        }
        let led = lead(shared);
        shared.order(Order::End);
        led
    })
}

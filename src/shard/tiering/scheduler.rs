//! Looks at the core's tiered partitions at an interval, and works on a few at a time.

use std::cell::RefCell;
use std::io;
use std::num::NonZero;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::revision::Revision;
use super::sweep::{purge, sweep};
use crate::io::sync::{Budget, Permit};
use crate::io::{Pacer, Priority};
use crate::metadata::Image;
use crate::record::LeaderEpoch;
use crate::shard::context::CoreContext;
use crate::shard::partitions::PartitionHost;
use crate::shard::remote::{Backoff, RemoteStorage};
use crate::storage::LogId;

const REVISIONS_MAX: usize = 8;
const SWEEPS_MAX: usize = 2;
const DELETES_AT_ONCE: usize = 4;
/// A call that has been given up may go on for this many timeouts, through its retries.
const CALL_TIMEOUTS_MAX: u32 = 4;
/// A partition is swept this often even if nothing has gone wrong here, for a deposed leader's late uploads.
const SWEEP_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// What is remembered of a partition that is led here and has had objects.
#[derive(Default)]
struct Upkeep {
    is_busy: bool,
    backoff: Backoff,
    retry_at: Duration,
    /// What a revision that failed has written. It goes before anything more is.
    abandoned: Vec<String>,
    /// As of which epoch and revision it is known to have no dead objects, and since when.
    swept: Option<(LeaderEpoch, u64, Duration)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Job {
    Revise,
    Sweep,
}

/// Runs until its core ends.
pub struct TieringScheduler {
    core: Rc<CoreContext>,
    partitions: Rc<PartitionHost>,
    remote: Rc<RemoteStorage>,
    upkeep: RefCell<FxHashMap<LogId, Upkeep>>,
    revisions: Rc<Budget>,
    sweeps: Rc<Budget>,
}

impl TieringScheduler {
    /// It does nothing on a broker that has no object store.
    pub fn start(core: &Rc<CoreContext>, partitions: Rc<PartitionHost>, remote: Rc<RemoteStorage>) {
        if remote.client.counters().is_none() {
            return;
        }
        let (revisions, sweeps) = (Budget::new(REVISIONS_MAX), Budget::new(SWEEPS_MAX));
        let this = Rc::new(Self {
            core: core.clone(),
            partitions,
            remote,
            upkeep: RefCell::default(),
            revisions,
            sweeps,
        });
        if core.index == 0 {
            core.runtime.spawn(Priority::Background, Box::pin(this.clone().purge_deleted_topics()));
        }
        core.runtime.spawn(Priority::Background, Box::pin(this.run()));
    }

    async fn run(self: Rc<Self>) {
        let runtime = &*self.core.runtime;
        loop {
            runtime.sleep(self.core.settings().remote_interval).await;
            let (image, mut pacer, mut led) =
                (self.core.image(), Pacer::new(runtime), FxHashSet::default());
            for (count, topic) in image.topics().enumerate() {
                // A topic that has been turned off still has objects to delete.
                let is_tiered = topic.config.remote_storage || topic.partitions[0].remote.is_some();
                for (partition, index) in topic.partitions.iter().zip(0..).take_while(|_| is_tiered)
                {
                    let id = LogId { topic: topic.id, partition: index };
                    if partition.leader == self.core.node_id()
                        && self.core.owner(id, partition) == self.core.index
                    {
                        led.insert(id);
                        self.look_at(id);
                    }
                    if index % 64 == 63 {
                        pacer.breathe().await;
                    }
                }
                if count % 64 == 63 {
                    pacer.breathe().await;
                }
            }
            self.upkeep.borrow_mut().retain(|id, it| it.is_busy || led.contains(id));
            self.remote.lags.retain(|id| led.contains(&id));
        }
    }

    fn look_at(self: &Rc<Self>, id: LogId) {
        let now = self.core.runtime.now();
        if self.upkeep.borrow().get(&id).is_some_and(|it| it.is_busy || now < it.retry_at) {
            return;
        }
        let Some(job) = self.due_job(id) else { return };
        // A revision waits in line, so none is passed over. Sweeps go a few to each look, so that a
        // restart makes no storm of listings.
        let place = match job {
            Job::Sweep if self.sweeps.has_room_for(1) => Some(self.sweeps.take(1)),
            Job::Sweep => return,
            Job::Revise => None,
        };
        self.upkeep.borrow_mut().entry(id).or_default().is_busy = true;
        self.core.runtime.spawn(Priority::Background, Box::pin(self.clone().work(id, place)));
    }

    fn due_job(&self, id: LogId) -> Option<Job> {
        let leader = self.partitions.leader_log(id).ok()?;
        let epoch = leader.epoch;
        if leader.log.config().remote_storage && Revision::new(self.core.clone(), leader).is_due() {
            self.remote.lags.note_due(id);
            return Some(Job::Revise);
        }
        self.remote.lags.note_success(id);
        self.needs_sweep(id, epoch).then_some(Job::Sweep)
    }

    fn needs_sweep(&self, id: LogId, epoch: LeaderEpoch) -> bool {
        let remote =
            self.core.image().partition(id.topic, id.partition).and_then(|it| it.remote.clone());
        let swept = self.upkeep.borrow().get(&id).and_then(|it| it.swept);
        let is_fresh = |since| self.core.runtime.now() < since + SWEEP_INTERVAL;
        remote.is_some_and(|it| {
            swept.is_none_or(|swept| {
                (swept.0, swept.1) != (epoch, it.revision) || !is_fresh(swept.2)
            })
        })
    }

    /// With a place among the sweeps it sweeps, and otherwise it revises.
    async fn work(self: Rc<Self>, id: LogId, sweep_place: Option<Permit>) {
        let outcome = match sweep_place {
            Some(_place) => self.sweep(id).await,
            None => {
                let _place = self.revisions.reserve(1).await;
                self.revise(id).await
            }
        };
        let mut all = self.upkeep.borrow_mut();
        let upkeep = all.entry(id).or_default();
        upkeep.is_busy = false;
        let Err(error) = outcome else { return upkeep.backoff = Backoff::default() };
        (upkeep.retry_at, upkeep.swept) =
            (self.core.runtime.now() + upkeep.backoff.next(&*self.core.runtime), None);
        if let Ok(leader) = self.partitions.leader_log(id) {
            self.remote.lags.note_failure(id, error.to_string());
            if upkeep.backoff.is_news() {
                tracing::warn!(partition = %leader.log, "the object store is behind, and local records are kept: {error}");
            }
        }
    }

    /// It goes on for as long as there is more and nobody else waits.
    async fn revise(&self, id: LogId) -> io::Result<()> {
        while let Ok(leader) = self.partitions.leader_log(id) {
            let (epoch, revision) = (leader.epoch, Revision::new(self.core.clone(), leader));
            let outcome = if revision.is_due() { self.attempt(id, revision).await? } else { None };
            let Some(number) = outcome else { break };
            self.remote.lags.note_success(id);
            if let Some(swept) =
                self.upkeep.borrow_mut().get_mut(&id).and_then(|it| it.swept.as_mut())
                && (swept.0, swept.1 + 1) == (epoch, number)
            {
                swept.1 = number;
            }
            // A partition that is always due would otherwise never be swept.
            if self.needs_sweep(id, epoch) {
                self.sweep(id).await?;
            }
            if self.revisions.is_contended() {
                break;
            }
        }
        Ok(())
    }

    async fn attempt(&self, id: LogId, revision: Revision) -> io::Result<Option<u64>> {
        let swap = |keys| {
            std::mem::replace(&mut self.upkeep.borrow_mut().entry(id).or_default().abandoned, keys)
        };
        let mut abandoned = swap(Vec::new());
        // The store may be full, and expiry is then what makes room.
        let may_upload = abandoned.is_empty() || !revision.would_drop();
        let outcome = async {
            while let Some(count) = NonZero::new(abandoned.len().min(DELETES_AT_ONCE)) {
                self.remote.client.delete(&abandoned[..count.get()]).await?;
                abandoned.drain(..count.get());
            }
            revision.run(may_upload, &mut abandoned).await
        };
        let outcome = outcome.await;
        swap(abandoned);
        outcome
    }

    async fn sweep(&self, id: LogId) -> io::Result<()> {
        let known = self
            .core
            .image()
            .partition(id.topic, id.partition)
            .and_then(|it| Some((it.remote.clone()?, it.leader_epoch)));
        let Some((remote, epoch)) = known else { return Ok(()) };
        sweep(&self.remote, id, &remote, epoch).await?;
        self.upkeep.borrow_mut().entry(id).or_default().swept =
            Some((epoch, remote.revision, self.core.runtime.now()));
        Ok(())
    }

    /// One broker does it. A topic is forgotten only when nothing has turned up for as long as a call
    /// may take, since an upload may have been under way.
    async fn purge_deleted_topics(self: Rc<Self>) {
        let (core, mut backoff, mut empty_since) =
            (&self.core, Backoff::default(), FxHashMap::default());
        let is_ours = |image: &Image| {
            let mut brokers =
                image.brokers().filter(|it| it.is_active() && !it.is_controller_only());
            image.purges().next().is_some()
                && brokers.next().is_some_and(|it| it.node_id == core.node_id())
        };
        loop {
            core.until_image(|| is_ours(&core.image())).await;
            let (topics, timeout) = (
                Vec::from_iter(core.image().purges()),
                core.settings().remote_timeout * CALL_TIMEOUTS_MAX,
            );
            empty_since.retain(|topic, _| topics.contains(topic));
            for topic in topics {
                let since = empty_since.get(&topic).copied();
                if since.is_some_and(|since| core.runtime.now() < since + timeout) {
                    continue;
                }
                match purge(&self.remote, core.node.storage().cluster_id, topic).await {
                    Ok(true) if since.is_some() => self.remote.committer.report_purged(topic).await,
                    Ok(_) => {
                        (_, backoff) =
                            (empty_since.insert(topic, core.runtime.now()), Backoff::default())
                    }
                    Err(error) => {
                        let pause = backoff.next(&*core.runtime);
                        if backoff.is_news() {
                            tracing::warn!(
                                "cannot remove a deleted topic from the object store yet: {error}"
                            );
                        }
                        core.runtime.sleep(pause).await;
                    }
                }
            }
            core.runtime.sleep(core.settings().remote_interval).await;
        }
    }
}

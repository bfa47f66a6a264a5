//! One partition's coordinator, from the start of a leader epoch to its end.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;

use super::committed::{CommittedCopy, Snapshot};
use super::loaded::{Barrier, CoordinatorAccess, Loaded};
use super::machine::StateMachine;
use crate::group::{Output, Time};
use crate::io::sync::Notify;
use crate::metadata::Image;
use crate::protocol::ErrorCode;
use crate::record::{Batch, LeaderEpoch};
use crate::shard::context::CoreContext;
use crate::shard::partitions::{LeaderLog, PartitionHost};
use crate::shard::replica::Pending;

/// How long a coordinator that could not load or write stays unavailable.
const RELOAD_WAIT: Duration = Duration::from_millis(500);
/// How long a reply waits for the followers. It is Kafka's `offsets.commit.timeout.ms`.
pub const COMMIT_TIME_MAX: Duration = Duration::from_secs(5);
/// How long a read waits for the newest records before it is answered without them.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

type Job<M> = Box<dyn FnOnce(&Rc<HostedCoordinator<M>>)>;

/// Work that follows from a coordinator's records, and reaches beyond its log.
pub trait AfterWrite<M> {
    /// Starts whatever is to follow the records that have just been appended.
    fn after_write(&self, host: &Rc<HostedCoordinator<M>>, loaded: &mut Loaded<M>);
}

enum State<M> {
    /// With the requests that came meanwhile, in order.
    Loading(VecDeque<Job<M>>),
    Ready(Box<Loaded<M>>),
    Unavailable,
    /// Its leader epoch is over.
    Retired,
}

/// Loads a coordinator, runs its handlers and timers, and loads it again after a failure.
pub struct HostedCoordinator<M> {
    core: Rc<CoreContext>,
    partitions: Rc<PartitionHost>,
    after_write: Option<Rc<dyn AfterWrite<M>>>,
    /// Signalled when the coordinator leaves service, and by whoever has unblocked a request.
    changed: Notify,
    epoch: LeaderEpoch,
    state: RefCell<State<M>>,
    /// When the timer will fire, so that it is woken only for an earlier deadline.
    alarm_ms: Cell<u64>,
    wake: Notify,
    committed: CommittedCopy<M>,
}

impl<M: StateMachine> HostedCoordinator<M> {
    /// Its task owns it, and ends when it is retired.
    pub(super) fn start(
        core: Rc<CoreContext>,
        partitions: Rc<PartitionHost>,
        after_write: Option<Rc<dyn AfterWrite<M>>>,
        partition: i32,
        epoch: LeaderEpoch,
    ) -> Weak<Self> {
        let state = RefCell::new(State::Loading(VecDeque::new()));
        let (changed, alarm_ms, wake, committed) = Default::default();
        let host = Rc::new(Self {
            core: core.clone(),
            partitions,
            after_write,
            changed,
            epoch,
            state,
            alarm_ms,
            wake,
            committed,
        });
        let handle = Rc::downgrade(&host);
        core.spawn(async move { host.serve(partition).await });
        handle
    }

    pub(super) fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Waits until `is_blocked` no longer holds, or the coordinator has left service.
    pub async fn wait_while(&self, is_blocked: impl Fn(&M) -> bool) {
        self.changed.until(|| self.inspect(&is_blocked) != Some(true)).await;
    }

    /// Has whatever is in [`Self::wait_while`] look again.
    pub fn wake_waiters(&self) {
        self.changed.notify();
    }

    /// Looks at the coordinator at once, if it is in service.
    pub fn inspect<T>(&self, look: impl FnOnce(&M) -> T) -> Option<T> {
        match &*self.state.borrow() {
            State::Ready(loaded) => Some(look(loaded.coordinator())),
            State::Loading(_) | State::Unavailable | State::Retired => None,
        }
    }

    fn now(&self) -> Time {
        Time {
            monotonic_ms: self.core.runtime.now().as_millis() as u64,
            unix_ms: self.core.runtime.wall_ms(),
        }
    }

    pub(super) fn is_retired(&self) -> bool {
        matches!(*self.state.borrow(), State::Retired)
    }

    pub(super) fn retire(self: &Rc<Self>) {
        match self.state.replace(State::Retired) {
            State::Loading(waiting) => waiting.into_iter().for_each(|job| job(self)),
            State::Ready(mut loaded) => loaded.fail_parked(ErrorCode::NOT_COORDINATOR),
            State::Unavailable | State::Retired => {}
        }
        self.wake.notify();
        self.changed.notify();
    }

    /// Runs the job now, or in its order once the coordinator has loaded.
    pub(super) fn submit(self: &Rc<Self>, job: Job<M>) {
        if let State::Loading(waiting) = &mut *self.state.borrow_mut() {
            return waiting.push_back(job);
        }
        job(self);
    }

    /// Runs a handler now, and appends the records that it makes.
    pub fn run<T>(
        self: &Rc<Self>,
        handle: impl FnOnce(&mut CoordinatorAccess<'_, M>) -> T,
    ) -> Result<(T, Barrier), ErrorCode> {
        let state = &mut *self.state.borrow_mut();
        let loaded = match state {
            State::Ready(loaded) => loaded,
            State::Retired => return Err(ErrorCode::NOT_COORDINATOR),
            State::Loading(_) | State::Unavailable => {
                return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
            }
        };
        let (image, now) = (self.core.image(), self.now());
        let end = loaded.leader_log().log.state().end;
        let value = handle(&mut loaded.access(&image, now));
        let Output { records, producer, replies } = loaded.coordinator_mut().drain();
        if let Err(error) = loaded.write(&records, producer, now.unix_ms) {
            tracing::warn!(partition = %loaded.leader_log().log, "a coordinator cannot write: {error}");
            loaded.fail_parked(ErrorCode::COORDINATOR_NOT_AVAILABLE);
            *state = State::Unavailable;
            self.changed.notify();
            self.wake.notify();
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        if let Some(after_write) = &self.after_write {
            after_write.after_write(self, loaded);
        }
        let LeaderLog { store, log, .. } = loaded.leader_log();
        let barrier = Barrier {
            pending: loaded.written(),
            deadline: Duration::from_millis(now.monotonic_ms) + COMMIT_TIME_MAX,
            written_to: (log.state().end > end).then(|| store.clone()),
        };
        for (token, reply) in replies {
            loaded.answer_parked(token, reply, barrier.clone());
        }
        if loaded
            .coordinator()
            .next_deadline()
            .is_some_and(|deadline| deadline < self.alarm_ms.get())
        {
            self.alarm_ms.set(0);
            self.wake.notify();
        }
        Ok((value, barrier))
    }

    async fn serve(self: &Rc<Self>, partition: i32) {
        loop {
            let loaded = self.load(partition).await;
            if self.is_retired() {
                return;
            }
            let next = loaded.map_or(State::Unavailable, State::Ready);
            if let State::Loading(waiting) = self.state.replace(next) {
                waiting.into_iter().for_each(|job| job(self));
            }
            self.run_timers().await;
            self.core.runtime.timeout(RELOAD_WAIT, self.wake.until(|| self.is_retired())).await;
            if self.is_retired() {
                return;
            }
            self.state.replace(State::Loading(VecDeque::new()));
        }
    }

    async fn load(&self, partition: i32) -> Option<Box<Loaded<M>>> {
        let core = &self.core;
        let (id, _) = core.locate(&core.image(), M::TOPIC, partition).ok()?;
        let leader =
            self.partitions.leader_log(id).ok().filter(|leader| leader.epoch == self.epoch)?;
        let mut coordinator = M::new(core);
        let replay = |batch: &Batch, key: &[u8], value: Option<&[u8]>| {
            let copy = Bytes::copy_from_slice;
            coordinator.replay(batch, &copy(key), value.map(copy).as_ref())
        };
        if let Err(error) = leader.store.replay_records(&leader.log, replay).await {
            tracing::error!(partition = %leader.log, "its coordinator is unavailable: {error}");
            return None;
        }
        coordinator.loaded(&core.image(), self.now());
        Some(Loaded::new(coordinator, leader))
    }

    /// Fires the coordinator's timers for as long as it is in service.
    async fn run_timers(self: &Rc<Self>) {
        let next_deadline = |access: &mut CoordinatorAccess<'_, M>| {
            access.coordinator.expire(access.topics, access.now);
            access.coordinator.next_deadline().unwrap_or(u64::MAX)
        };
        while let Ok((deadline_ms, _)) = self.run(next_deadline) {
            self.alarm_ms.set(deadline_ms);
            let changed = self.wake.until(|| {
                self.alarm_ms.get() != deadline_ms
                    || !matches!(*self.state.borrow(), State::Ready(_))
            });
            match deadline_ms.saturating_sub(self.now().monotonic_ms) {
                0 => self.core.runtime.yield_now().await,
                _ if deadline_ms == u64::MAX => changed.await,
                wait_ms => {
                    _ = self.core.runtime.timeout(Duration::from_millis(wait_ms), changed).await
                }
            }
        }
    }

    /// Gives `value` if what led to it is committed in time, or else what `look` finds in a copy of
    /// what is.
    pub(super) async fn finish_read<T>(
        self: &Rc<Self>,
        value: T,
        pending: Pending,
        look: &impl Fn(&M, &Image, Time) -> T,
    ) -> Result<T, ErrorCode> {
        let leader = self.leader_log()?;
        let end = leader.log.high_watermark();
        let timeout = self.committed.reaching(end).map_or(READ_TIMEOUT, |_| Duration::ZERO);
        match pending.committed(self.core.runtime.now() + timeout).await {
            Ok(()) => return Ok(value),
            Err(error) if error.code == ErrorCode::NOT_LEADER_OR_FOLLOWER => {
                return Err(ErrorCode::NOT_COORDINATOR);
            }
            // A new leader cannot tell what the last one has acknowledged.
            Err(_) if !leader.knows_high_watermark() => {
                return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
            }
            Err(_) => drop(value),
        }
        let snapshot = self.core.detach(self.clone().snapshot(leader)).await;
        let snapshot = snapshot.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        self.leader_log()?;
        Ok(look(snapshot.coordinator(), &self.core.image(), self.now()))
    }

    fn leader_log(&self) -> Result<LeaderLog, ErrorCode> {
        match &*self.state.borrow() {
            State::Ready(loaded) => Ok(loaded.leader_log().clone()),
            State::Retired => Err(ErrorCode::NOT_COORDINATOR),
            State::Loading(_) | State::Unavailable => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        }
    }

    async fn snapshot(self: Rc<Self>, leader: LeaderLog) -> Option<Rc<Snapshot<M>>> {
        let host = self.clone();
        self.committed.load(&self.core, leader, move || host.leader_log().is_ok()).await
    }
}

//! Hosts the group coordinators of this core's partitions of `__consumer_offsets`.
//!
//! A coordinator's records go through the same group commit as any produce, and nothing that it
//! says is sent until every record before it is committed. A host lasts one leader epoch.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use slab::Slab;

use super::replica::Pending;
use super::{Led, Shard};
use crate::group::{
    self, Budget, Coordinator, Output, Record, Reply, Time, Token, TopicInfo, Topics,
};
use crate::io::LocalFuture;
use crate::io::sync::{Notify, Promise};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::record::{BatchBuilder, Compression, LeaderEpoch};
use crate::storage;

/// A run of tombstones is cut into batches of about this size.
const BATCH_BYTES: usize = 1 << 20;
/// How long a coordinator that could not load or write stays away.
const RELOAD_WAIT: Duration = Duration::from_millis(500);
/// How long a reply waits for the followers. It is Kafka's `offsets.commit.timeout.ms`.
const COMMIT_TIME_MAX: Duration = Duration::from_secs(5);

impl Topics for Image {
    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.topic(name)
            .map(|topic| TopicInfo { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn name_of(&self, id: Uuid) -> Option<Str> {
        self.topic_by_id(id).map(|topic| topic.name.clone())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &Str> + '_> {
        Box::new(self.topics().map(|topic| &topic.name))
    }

    fn version(&self) -> u64 {
        Image::version(self)
    }
}

/// What a handler is given.
pub struct Turn<'a> {
    pub coordinator: &'a mut Coordinator,
    pub topics: &'a Image,
    pub now: Time,
    parked: &'a mut Slab<Rc<Answer<Reply>>>,
}

/// A value, and what must be committed, by when, before it is told.
type Answer<T> = Promise<Result<(T, Barrier), ErrorCode>>;
type Barrier = (Pending, Duration);
type Job = Box<dyn FnOnce(&Host)>;

impl Turn<'_> {
    /// Runs a handler that may park its request. The future gives the reply either way.
    pub fn park(
        &mut self,
        handle: impl FnOnce(&mut Coordinator, Token) -> Option<Reply>,
    ) -> LocalFuture<Result<Reply, ErrorCode>> {
        let answer = Promise::new();
        let key = self.parked.insert(answer.clone());
        if let Some(reply) = handle(self.coordinator, Token(key as u64)) {
            self.parked.remove(key).fulfil(Ok((reply, Barrier::default())));
        }
        Box::pin(when_durable(answer))
    }
}

async fn when_durable<T>(answer: Rc<Answer<T>>) -> Result<T, ErrorCode> {
    let (value, (pending, deadline)) = answer.take().await?;
    pending.committed(deadline).await.map_err(|error| match error.code {
        ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
        _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    })?;
    Ok(value)
}

enum State {
    /// With the requests that came meanwhile, in order.
    Loading(VecDeque<Job>),
    Ready(Box<Loaded>),
    Away,
    /// Its leader epoch is over.
    Retired,
}

struct Loaded {
    coordinator: Coordinator,
    led: Led,
    parked: Slab<Rc<Answer<Reply>>>,
    /// All of the log so far.
    written: Pending,
}

struct Host {
    shard: Rc<Shard>,
    epoch: LeaderEpoch,
    state: RefCell<State>,
    /// When the timer will fire, so that it is woken only for an earlier deadline.
    alarm_ms: Cell<u64>,
    wake: Notify,
}

pub(super) struct Groups {
    hosts: RefCell<BTreeMap<i32, std::rc::Weak<Host>>>,
    budget: Budget,
}

impl Groups {
    pub fn new(memory_bytes: usize, max_groups: usize) -> Self {
        Self { hosts: RefCell::default(), budget: Budget::new(memory_bytes, max_groups) }
    }

    pub fn used_bytes(&self) -> usize {
        self.budget.used_bytes()
    }

    /// Looks at a coordinator at once, if it is in service.
    pub fn inspect<T>(&self, partition: i32, look: impl FnOnce(&Coordinator) -> T) -> Option<T> {
        match &*self.host(partition)?.state.borrow() {
            State::Ready(loaded) => Some(look(&loaded.coordinator)),
            State::Loading(_) | State::Away | State::Retired => None,
        }
    }

    fn host(&self, partition: i32) -> Option<Rc<Host>> {
        self.hosts.borrow().get(&partition)?.upgrade()
    }
}

impl Shard {
    /// The partition of `__consumer_offsets` that holds a group, and the core that owns it.
    pub fn locate_group(&self, group_id: &str) -> Result<(i32, usize), ErrorCode> {
        let image = self.image.borrow();
        let topic = image.topic(OFFSETS_TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let partition = group::partition_for(group_id, topic.partitions.len() as i32);
        Ok((partition, self.owner(&topic.partitions[partition as usize])))
    }

    /// The partitions of `__consumer_offsets` that this core leads.
    pub fn group_partitions(&self) -> Vec<i32> {
        self.groups.hosts.borrow().keys().copied().collect()
    }

    /// Runs `handle` on a coordinator of this core's, in the order of the calls. The future gives
    /// its result once everything that led to it is durable.
    pub fn coordinate<T: 'static, H: FnOnce(&mut Turn<'_>) -> T + 'static>(
        &self,
        partition: i32,
        handle: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<T, H> {
        let answer = Promise::new();
        match self.groups.host(partition) {
            Some(host) => {
                let promise = answer.clone();
                host.submit(Box::new(move |host| promise.fulfil(host.run(handle))));
            }
            None => answer.fulfil(Err(ErrorCode::NOT_COORDINATOR)),
        }
        when_durable(answer)
    }

    /// Starts and ends coordinators as the image says, and tells them of deleted topics.
    pub(super) fn update_groups(self: &Rc<Self>, topics_deleted: bool) {
        let image = self.image();
        let partitions = image
            .topic(OFFSETS_TOPIC)
            .into_iter()
            .flat_map(|topic| topic.partitions.iter().zip(0..));
        for (partition, index) in partitions.filter(|(it, _)| self.owner(it) == self.index) {
            let leads = partition.leader == self.node_id() && self.registration().is_some();
            let epoch = leads.then_some(partition.leader_epoch);
            match self.groups.host(index).filter(|host| !host.is_retired()) {
                Some(host) if Some(host.epoch) == epoch => {
                    if topics_deleted {
                        drop(self.coordinate(index, |turn| {
                            turn.coordinator.forget_deleted_topics(turn.topics)
                        }));
                    }
                    continue;
                }
                Some(host) => host.retire(),
                None => {}
            }
            self.groups.hosts.borrow_mut().remove(&index);
            let Some(epoch) = epoch else { continue };
            let (state, alarm_ms) = (RefCell::new(State::Loading(VecDeque::new())), Cell::new(0));
            let host = Rc::new(Host {
                shard: self.clone(),
                epoch,
                state,
                alarm_ms,
                wake: Notify::default(),
            });
            self.groups.hosts.borrow_mut().insert(index, Rc::downgrade(&host));
            self.spawn(async move { host.serve(index).await });
        }
    }
}

impl Host {
    fn now(&self) -> Time {
        Time {
            monotonic_ms: self.shard.runtime.now().as_millis() as u64,
            unix_ms: self.shard.runtime.wall_ms(),
        }
    }

    fn is_retired(&self) -> bool {
        matches!(*self.state.borrow(), State::Retired)
    }

    fn retire(&self) {
        match self.state.replace(State::Retired) {
            State::Loading(waiting) => waiting.into_iter().for_each(|job| job(self)),
            State::Ready(mut loaded) => loaded.fail_parked(ErrorCode::NOT_COORDINATOR),
            State::Away | State::Retired => {}
        }
        self.wake.notify();
    }

    fn submit(&self, job: Job) {
        if let State::Loading(waiting) = &mut *self.state.borrow_mut() {
            return waiting.push_back(job);
        }
        job(self);
    }

    fn run<T>(&self, handle: impl FnOnce(&mut Turn<'_>) -> T) -> Result<(T, Barrier), ErrorCode> {
        let state = &mut *self.state.borrow_mut();
        let loaded = match state {
            State::Ready(loaded) => loaded,
            State::Retired => return Err(ErrorCode::NOT_COORDINATOR),
            State::Loading(_) | State::Away => return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        };
        let (image, now) = (self.shard.image(), self.now());
        let value = handle(&mut Turn {
            coordinator: &mut loaded.coordinator,
            topics: &image,
            now,
            parked: &mut loaded.parked,
        });
        let Output { records, replies } = loaded.coordinator.drain();
        if let Err(error) = loaded.write(&records, now.unix_ms) {
            tracing::warn!(partition = %loaded.led.log, "a group coordinator cannot write: {error}");
            loaded.fail_parked(ErrorCode::COORDINATOR_NOT_AVAILABLE);
            *state = State::Away;
            self.wake.notify();
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        let barrier =
            (loaded.written.clone(), Duration::from_millis(now.monotonic_ms) + COMMIT_TIME_MAX);
        for (Token(key), reply) in replies {
            loaded.parked.remove(key as usize).fulfil(Ok((reply, barrier.clone())));
        }
        if loaded.coordinator.next_deadline().is_some_and(|deadline| deadline < self.alarm_ms.get())
        {
            self.alarm_ms.set(0);
            self.wake.notify();
        }
        Ok((value, barrier))
    }

    async fn serve(&self, partition: i32) {
        loop {
            let loaded = self.load(partition).await;
            if self.is_retired() {
                return;
            }
            let next = loaded.map_or(State::Away, State::Ready);
            if let State::Loading(waiting) = self.state.replace(next) {
                waiting.into_iter().for_each(|job| job(self));
            }
            self.keep_time().await;
            self.shard.runtime.timeout(RELOAD_WAIT, self.wake.until(|| self.is_retired())).await;
            if self.is_retired() {
                return;
            }
            self.state.replace(State::Loading(VecDeque::new()));
        }
    }

    async fn load(&self, partition: i32) -> Option<Box<Loaded>> {
        let shard = &self.shard;
        let (id, _) = shard.locate(&shard.image(), OFFSETS_TOPIC, partition).ok()?;
        let led = shard.lead(id).ok().filter(|led| led.epoch == self.epoch)?;
        let mut coordinator = Coordinator::new(
            shard.settings().into(),
            shard.groups.budget.clone(),
            shard.runtime.random(),
        );
        let replay = |key: &[u8], value: Option<&[u8]>| {
            let copy = bytes::Bytes::copy_from_slice;
            coordinator
                .replay(&copy(key), value.map(copy).as_ref())
                .map_err(|error| error.to_string())
        };
        if let Err(error) = led.store.replay_records(&led.log, replay).await {
            tracing::error!(partition = %led.log, "its groups are unavailable: {error}");
            return None;
        }
        coordinator.loaded(self.now());
        coordinator.forget_deleted_topics(&*shard.image());
        // An earlier leader's last records may not be committed yet.
        let written = led.pending(led.log.unsettled(), led.log.state().end);
        Some(Box::new(Loaded { coordinator, led, parked: Slab::new(), written }))
    }

    /// Fires the coordinator's timers for as long as it is in service.
    async fn keep_time(&self) {
        let next_deadline = |turn: &mut Turn<'_>| {
            turn.coordinator.expire(turn.topics, turn.now);
            turn.coordinator.next_deadline().unwrap_or(u64::MAX)
        };
        while let Ok((deadline_ms, _)) = self.run(next_deadline) {
            self.alarm_ms.set(deadline_ms);
            let changed = self.wake.until(|| {
                self.alarm_ms.get() != deadline_ms
                    || !matches!(*self.state.borrow(), State::Ready(_))
            });
            match deadline_ms.saturating_sub(self.now().monotonic_ms) {
                0 => self.shard.runtime.yield_now().await,
                _ if deadline_ms == u64::MAX => changed.await,
                wait_ms => {
                    _ = self.shard.runtime.timeout(Duration::from_millis(wait_ms), changed).await
                }
            }
        }
    }
}

impl Loaded {
    fn fail_parked(&mut self, code: ErrorCode) {
        self.parked.drain().for_each(|answer| answer.fulfil(Err(code)));
    }

    fn write(&mut self, records: &[Record], now_ms: i64) -> storage::Result<()> {
        let Led { store, log, .. } = &self.led;
        let mut records = records.iter().peekable();
        while records.peek().is_some() {
            let mut batch = BatchBuilder::new(Compression::None);
            for record @ Record { key, value } in records.by_ref() {
                batch.push(now_ms, Some(key), value.as_deref(), &[]);
                if record.may_end_batch() && batch.size() >= BATCH_BYTES {
                    break;
                }
            }
            let commit = store.append(log, batch.finish(), self.led.leader(now_ms))?.commit;
            self.written = self.led.pending(commit, log.state().end);
        }
        store.check(log)
    }
}

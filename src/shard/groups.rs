//! Hosts the group coordinators of this core's partitions of `__consumer_offsets`.
//!
//! A coordinator's records go through the same group commit as any produce, and nothing that it
//! says is sent until every record before it is durable.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use slab::Slab;

use super::{Led, Shard};
use crate::group::{
    self, Budget, Coordinator, Output, Record, Reply, Time, Token, TopicInfo, Topics,
};
use crate::io::LocalFuture;
use crate::io::sync::{Notify, Promise};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::record::{BatchBuilder, Compression};
use crate::storage::{self, Commit};

/// A run of tombstones is cut into batches of about this size.
const BATCH_BYTES: usize = 1 << 20;
/// How long a coordinator that could not load or write stays away.
const RELOAD_WAIT: Duration = Duration::from_secs(1);

impl Topics for Image {
    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.topic(name)
            .map(|topic| TopicInfo { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn name_of(&self, id: Uuid) -> Option<Str> {
        self.topic_by_id(id).map(|topic| topic.name.clone())
    }
}

/// What a handler is given.
pub struct Turn<'a> {
    pub coordinator: &'a mut Coordinator,
    pub topics: &'a Image,
    pub now: Time,
    parked: &'a mut Slab<Rc<Answer<Reply>>>,
}

/// A value, and the commit that must be durable before it is told.
type Answer<T> = Promise<Result<(T, Option<Commit>), ErrorCode>>;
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
            self.parked.remove(key).fulfil(Ok((reply, None)));
        }
        Box::pin(when_durable(answer))
    }
}

async fn when_durable<T>(answer: Rc<Answer<T>>) -> Result<T, ErrorCode> {
    let (value, commit) = answer.take().await?;
    if let Some(commit) = commit {
        commit.durable().await.map_err(|_| ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
    }
    Ok(value)
}

enum State {
    /// With the requests that came meanwhile, in order.
    Loading(VecDeque<Job>),
    Ready(Box<Loaded>),
    Away,
}

struct Loaded {
    coordinator: Coordinator,
    led: Led,
    parked: Slab<Rc<Answer<Reply>>>,
    last_commit: Option<Commit>,
}

struct Host {
    shard: Rc<Shard>,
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
            State::Loading(_) | State::Away => None,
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

    /// The partitions of `__consumer_offsets` that this core owns.
    pub fn group_partitions(&self) -> Vec<i32> {
        let image = self.image.borrow();
        let partitions = image
            .topic(OFFSETS_TOPIC)
            .into_iter()
            .flat_map(|topic| topic.partitions.iter().zip(0..));
        partitions
            .filter(|(partition, _)| self.owner(partition) == self.index)
            .map(|(_, index)| index)
            .collect()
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

    /// Starts the coordinators that the image gives this core, and tells them of deleted topics.
    pub(super) fn update_groups(self: &Rc<Self>, topics_deleted: bool) {
        if !topics_deleted && !self.groups.hosts.borrow().is_empty() {
            return;
        }
        for partition in self.group_partitions() {
            if self.groups.host(partition).is_some() {
                drop(self.coordinate(partition, |turn| {
                    turn.coordinator.forget_deleted_topics(turn.topics)
                }));
                continue;
            }
            let (state, alarm_ms) = (RefCell::new(State::Loading(VecDeque::new())), Cell::new(0));
            let host =
                Rc::new(Host { shard: self.clone(), state, alarm_ms, wake: Notify::default() });
            self.groups.hosts.borrow_mut().insert(partition, Rc::downgrade(&host));
            self.spawn(async move { host.serve(partition).await });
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

    fn submit(&self, job: Job) {
        if let State::Loading(waiting) = &mut *self.state.borrow_mut() {
            return waiting.push_back(job);
        }
        job(self);
    }

    fn run<T>(
        &self,
        handle: impl FnOnce(&mut Turn<'_>) -> T,
    ) -> Result<(T, Option<Commit>), ErrorCode> {
        let state = &mut *self.state.borrow_mut();
        let State::Ready(loaded) = state else { return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE) };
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
            loaded
                .parked
                .drain()
                .for_each(|answer| answer.fulfil(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE)));
            *state = State::Away;
            self.wake.notify();
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        for (Token(key), reply) in replies {
            loaded.parked.remove(key as usize).fulfil(Ok((reply, loaded.last_commit.clone())));
        }
        if loaded.coordinator.next_deadline().is_some_and(|deadline| deadline < self.alarm_ms.get())
        {
            self.alarm_ms.set(0);
            self.wake.notify();
        }
        Ok((value, loaded.last_commit.clone()))
    }

    async fn serve(&self, partition: i32) {
        loop {
            let loaded = self.load(partition).await;
            let next = loaded.map_or(State::Away, State::Ready);
            if let State::Loading(waiting) = self.state.replace(next) {
                waiting.into_iter().for_each(|job| job(self));
            }
            self.keep_time().await;
            self.shard.runtime.sleep(RELOAD_WAIT).await;
            self.state.replace(State::Loading(VecDeque::new()));
        }
    }

    async fn load(&self, partition: i32) -> Option<Box<Loaded>> {
        let shard = &self.shard;
        let (id, _) = shard.locate(&shard.image(), OFFSETS_TOPIC, partition).ok()?;
        let led = shard.lead(id).ok()?;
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
        Some(Box::new(Loaded { coordinator, led, parked: Slab::new(), last_commit: None }))
    }

    /// Fires the coordinator's timers for as long as it is in service.
    async fn keep_time(&self) {
        let next_deadline = |turn: &mut Turn<'_>| {
            turn.coordinator.expire(turn.now);
            turn.coordinator.next_deadline().unwrap_or(u64::MAX)
        };
        while let Ok((deadline_ms, _)) = self.run(next_deadline) {
            self.alarm_ms.set(deadline_ms);
            let changed = self.wake.until(|| {
                self.alarm_ms.get() != deadline_ms || matches!(*self.state.borrow(), State::Away)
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
    fn write(&mut self, records: &[Record], now_ms: i64) -> storage::Result<()> {
        let Led { store, log, .. } = &self.led;
        let mut records = records.iter().peekable();
        while records.peek().is_some() {
            let mut batch = BatchBuilder::new(Compression::None);
            for Record { key, value } in records.by_ref() {
                batch.push(now_ms, Some(key), value.as_deref(), &[]);
                if value.is_none() && batch.size() >= BATCH_BYTES {
                    break;
                }
            }
            self.last_commit = store.append(log, batch.finish(), self.led.leader(now_ms))?.commit;
        }
        store.check(log)
    }
}

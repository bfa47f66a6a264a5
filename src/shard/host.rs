//! Hosts the coordinators, of groups or of transactions, of the partitions of an internal topic
//! that this core leads.
//!
//! A coordinator's records go through the same group commit as any produce, and nothing that it
//! says is sent until every record before it is committed. A host lasts one leader epoch.

mod committed;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use slab::Slab;

use self::committed::Committed;
use super::replica::Pending;
use super::{Led, Shard};
use crate::group::{self, Output, Record, Reply, Time, Token};
use crate::io::LocalFuture;
use crate::io::sync::{Notify, Promise};
use crate::metadata::Image;
use crate::protocol::{ApiError, ErrorCode};
use crate::record::{Batch, BatchBuilder, Compression, LeaderEpoch};
use crate::storage;
use bytes::Bytes;

/// A run of tombstones is cut into batches of about this size.
const BATCH_BYTES: usize = 1 << 20;
/// How long a coordinator that could not load or write stays away.
const RELOAD_WAIT: Duration = Duration::from_millis(500);
/// How long a reply waits for the followers. It is Kafka's `offsets.commit.timeout.ms`.
pub(super) const COMMIT_TIME_MAX: Duration = Duration::from_secs(5);

/// A coordinator, as its host drives it.
pub trait Machine: Sized + 'static {
    const TOPIC: &'static str;

    fn new(shard: &Shard) -> Self;
    /// One that is only loaded and asked, beside the one in service.
    fn new_copy(shard: &Shard) -> Self {
        Self::new(shard)
    }
    fn replay(&mut self, batch: &Batch, key: &Bytes, value: Option<&Bytes>) -> Result<(), String>;
    fn loaded(&mut self, topics: &Image, now: Time);
    fn expire(&mut self, topics: &Image, now: Time);
    fn next_deadline(&self) -> Option<u64>;
    fn drain(&mut self) -> Output;

    /// Starts whatever is to follow the records that have just been appended.
    fn follow_up(_host: &Rc<Host<Self>>, _loaded: &mut Loaded<Self>) {}
}

/// What a handler is given.
pub struct Turn<'a, M = group::Coordinator> {
    pub coordinator: &'a mut M,
    pub topics: &'a Image,
    pub now: Time,
    pub(super) led: &'a Led,
    /// A handler that appends to the log itself must move this on.
    pub(super) written: &'a mut Pending,
    parked: &'a mut Slab<Rc<Answer<Reply>>>,
}

/// A value, and what must be committed, by when, before it is told.
type Answer<T> = Promise<Result<(T, Barrier), ErrorCode>>;
type Barrier = (Pending, Duration);
type Job<M> = Box<dyn FnOnce(&Rc<Host<M>>)>;

impl<M> Turn<'_, M> {
    /// Refuses a change that could not be committed as things stand. Once appended, it would hold
    /// up every later answer, and take effect when the replicas are back.
    pub fn check_in_sync(&self) -> Result<(), ErrorCode> {
        self.led.check_in_sync().map_err(|error| refusal(&error))
    }
}

impl Turn<'_> {
    /// Runs a handler that may park its request. The future gives the reply either way.
    pub fn park(
        &mut self,
        handle: impl FnOnce(&mut group::Coordinator, Token) -> Option<Reply>,
    ) -> LocalFuture<Result<Reply, ErrorCode>> {
        let answer = Promise::new();
        let key = self.parked.insert(answer.clone());
        if let Some(reply) = handle(self.coordinator, Token(key as u64)) {
            self.parked.remove(key).fulfil(Ok((reply, Barrier::default())));
        }
        Box::pin(when_committed(answer))
    }
}

async fn when_committed<T>(answer: Rc<Answer<T>>) -> Result<T, ErrorCode> {
    let (value, (pending, deadline)) = answer.take().await?;
    pending.committed(deadline).await.map_err(|error| refusal(&error))?;
    Ok(value)
}

fn refusal(error: &ApiError) -> ErrorCode {
    match error.code {
        ErrorCode::NOT_LEADER_OR_FOLLOWER => ErrorCode::NOT_COORDINATOR,
        _ => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    }
}

enum State<M> {
    /// With the requests that came meanwhile, in order.
    Loading(VecDeque<Job<M>>),
    Ready(Box<Loaded<M>>),
    Away,
    /// Its leader epoch is over.
    Retired,
}

pub struct Loaded<M> {
    pub coordinator: M,
    pub led: Led,
    /// All of the log so far.
    pub written: Pending,
    /// Work on this coordinator's behalf ends when this is dropped.
    pub life: Rc<()>,
    parked: Slab<Rc<Answer<Reply>>>,
}

pub struct Host<M> {
    pub shard: Rc<Shard>,
    /// Signalled when the coordinator leaves service, and by whoever has unblocked a request.
    pub changed: Notify,
    epoch: LeaderEpoch,
    state: RefCell<State<M>>,
    /// When the timer will fire, so that it is woken only for an earlier deadline.
    alarm_ms: Cell<u64>,
    wake: Notify,
    committed: Committed<M>,
}

/// By partition.
pub(super) struct Hosts<M>(RefCell<BTreeMap<i32, std::rc::Weak<Host<M>>>>);

impl<M: Machine> Hosts<M> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    /// The partition that holds a key, and the core that owns it.
    pub fn locate(&self, shard: &Shard, key: &str) -> Result<(i32, usize), ErrorCode> {
        let image = shard.image.borrow();
        let topic = image.topic(M::TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let partition = group::partition_for(key, topic.partitions.len() as i32);
        Ok((partition, shard.owner(&topic.partitions[partition as usize])))
    }

    pub fn partitions(&self) -> Vec<i32> {
        self.0.borrow().keys().copied().collect()
    }

    pub fn get(&self, partition: i32) -> Option<Rc<Host<M>>> {
        self.0.borrow().get(&partition)?.upgrade()
    }

    /// Looks at a coordinator at once, if it is in service.
    pub fn inspect<T>(&self, partition: i32, look: impl FnOnce(&M) -> T) -> Option<T> {
        self.get(partition)?.inspect(look)
    }

    /// Runs `handle` on a coordinator, in the order of the calls. The future gives its result once
    /// everything that led to it is committed.
    pub fn coordinate<T: 'static, H: FnOnce(&mut Turn<'_, M>) -> T + 'static>(
        &self,
        partition: i32,
        handle: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<M, T, H> {
        when_committed(self.submit(partition, handle))
    }

    /// Runs `change` on every coordinator, also on those that are still loading.
    pub fn change_all(&self, change: impl Fn(&mut Turn<'_, M>) + Clone + 'static) {
        self.partitions().into_iter().for_each(|it| drop(self.submit(it, change.clone())));
    }

    fn submit<T: 'static>(
        &self,
        partition: i32,
        handle: impl FnOnce(&mut Turn<'_, M>) -> T + 'static,
    ) -> Rc<Answer<T>> {
        let answer = Promise::new();
        match self.get(partition) {
            Some(host) => {
                let promise = answer.clone();
                host.submit(Box::new(move |host| promise.fulfil(host.run(handle))));
            }
            None => answer.fulfil(Err(ErrorCode::NOT_COORDINATOR)),
        }
        answer
    }

    /// Starts and ends coordinators as the image says.
    pub fn update(&self, shard: &Rc<Shard>) {
        let image = shard.image();
        let partitions =
            image.topic(M::TOPIC).into_iter().flat_map(|topic| topic.partitions.iter().zip(0..));
        for (partition, index) in partitions.filter(|(it, _)| shard.owner(it) == shard.index) {
            let leads = partition.leader == shard.node_id() && shard.registration().is_some();
            let epoch = leads.then_some(partition.leader_epoch);
            match self.get(index).filter(|host| !host.is_retired()) {
                Some(host) if Some(host.epoch) == epoch => continue,
                Some(host) => host.retire(),
                None => {}
            }
            self.0.borrow_mut().remove(&index);
            let Some(epoch) = epoch else { continue };
            let state = RefCell::new(State::Loading(VecDeque::new()));
            let (changed, alarm_ms, wake, committed) = Default::default();
            let host = Rc::new(Host {
                shard: shard.clone(),
                changed,
                epoch,
                state,
                alarm_ms,
                wake,
                committed,
            });
            self.0.borrow_mut().insert(index, Rc::downgrade(&host));
            shard.spawn(async move { host.serve(index).await });
        }
    }
}

impl<M: Machine> Host<M> {
    pub fn inspect<T>(&self, look: impl FnOnce(&M) -> T) -> Option<T> {
        match &*self.state.borrow() {
            State::Ready(loaded) => Some(look(&loaded.coordinator)),
            State::Loading(_) | State::Away | State::Retired => None,
        }
    }

    fn now(&self) -> Time {
        Time {
            monotonic_ms: self.shard.runtime.now().as_millis() as u64,
            unix_ms: self.shard.runtime.wall_ms(),
        }
    }

    fn is_retired(&self) -> bool {
        matches!(*self.state.borrow(), State::Retired)
    }

    fn retire(self: &Rc<Self>) {
        match self.state.replace(State::Retired) {
            State::Loading(waiting) => waiting.into_iter().for_each(|job| job(self)),
            State::Ready(mut loaded) => loaded.fail_parked(ErrorCode::NOT_COORDINATOR),
            State::Away | State::Retired => {}
        }
        self.wake.notify();
        self.changed.notify();
    }

    fn submit(self: &Rc<Self>, job: Job<M>) {
        if let State::Loading(waiting) = &mut *self.state.borrow_mut() {
            return waiting.push_back(job);
        }
        job(self);
    }

    pub fn run<T>(
        self: &Rc<Self>,
        handle: impl FnOnce(&mut Turn<'_, M>) -> T,
    ) -> Result<(T, Barrier), ErrorCode> {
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
            led: &loaded.led,
            written: &mut loaded.written,
            parked: &mut loaded.parked,
        });
        let Output { records, producer, replies } = loaded.coordinator.drain();
        if let Err(error) = loaded.write(&records, producer, now.unix_ms) {
            tracing::warn!(partition = %loaded.led.log, "a coordinator cannot write: {error}");
            loaded.fail_parked(ErrorCode::COORDINATOR_NOT_AVAILABLE);
            *state = State::Away;
            self.changed.notify();
            self.wake.notify();
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
        }
        M::follow_up(self, loaded);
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

    async fn serve(self: &Rc<Self>, partition: i32) {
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

    async fn load(&self, partition: i32) -> Option<Box<Loaded<M>>> {
        let shard = &self.shard;
        let (id, _) = shard.locate(&shard.image(), M::TOPIC, partition).ok()?;
        let led = shard.lead(id).ok().filter(|led| led.epoch == self.epoch)?;
        let mut coordinator = M::new(shard);
        let replay = |batch: &Batch, key: &[u8], value: Option<&[u8]>| {
            let copy = Bytes::copy_from_slice;
            coordinator.replay(batch, &copy(key), value.map(copy).as_ref())
        };
        if let Err(error) = led.store.replay_records(&led.log, replay).await {
            tracing::error!(partition = %led.log, "its coordinator is unavailable: {error}");
            return None;
        }
        coordinator.loaded(&shard.image(), self.now());
        // An earlier leader's last records may not be committed yet.
        let written = led.pending(led.log.unsettled(), led.log.state().end);
        Some(Box::new(Loaded { coordinator, led, written, life: Rc::new(()), parked: Slab::new() }))
    }

    /// Fires the coordinator's timers for as long as it is in service.
    async fn keep_time(self: &Rc<Self>) {
        let next_deadline = |turn: &mut Turn<'_, M>| {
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

impl<M> Loaded<M> {
    fn fail_parked(&mut self, code: ErrorCode) {
        self.parked.drain().for_each(|answer| answer.fulfil(Err(code)));
    }

    fn write(
        &mut self,
        records: &[Record],
        producer: Option<(i64, i16)>,
        now_ms: i64,
    ) -> storage::Result<()> {
        let Led { store, log, .. } = &self.led;
        let mut records = records.iter().peekable();
        while records.peek().is_some() {
            let mut batch = BatchBuilder::new(Compression::None);
            if let Some((id, epoch)) = producer {
                let state = log.state();
                let known = state.producers.get(id).filter(|known| known.epoch == epoch);
                let sequence = known.map_or(0, |known| known.next_sequence.max(0));
                batch = batch.producer(id, epoch, sequence).transactional();
            }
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

//! Rates of bytes and of time for users and client ids, and the account that holds clients to one.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use imbl::OrdMap;

use crate::protocol::{Str, messages};

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";
/// By [`Direction`].
pub const KEYS: [&str; 3] = ["producer_byte_rate", "consumer_byte_rate", "request_percentage"];
/// The rate that 1 of each key stands for. One per cent is so many nanoseconds in each second.
pub const UNITS: [f64; 3] = [1.0, 1.0, 1e7];
/// How far ahead of its rate a client may run before it is paused.
const BURST: Duration = Duration::from_secs(1);

/// Which of a client's rates is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Produce = 0,
    Fetch = 1,
    /// The time that its connections take of their cores, in nanoseconds.
    Request = 2,
}

messages! {
    /// The rates of a user, a client id or a pair of them.
    /// A name that is `None` is no part of the entity, and an empty one is the default.
    pub struct Quota {
        user: Option<Str>,
        client_id: Option<Str>,
        /// In bytes a second, or zero for none.
        produce_rate: u64,
        fetch_rate: u64,
        /// In nanoseconds a second.
        request_rate: u64 [0.., tag 0],
    }
}

impl Quota {
    /// The rates go by [`Direction`].
    pub fn new(
        (user, client_id): Entity,
        [produce_rate, fetch_rate, request_rate]: [u64; 3],
    ) -> Self {
        Self { user, client_id, produce_rate, fetch_rate, request_rate }
    }

    pub fn rates(&self) -> [u64; 3] {
        [self.produce_rate, self.fetch_rate, self.request_rate]
    }
}

/// A user and a client id, as in a [`Quota`].
pub type Entity = (Option<Str>, Option<Str>);

/// All of the cluster's rates, by user and client id.
#[derive(Clone, Debug, Default)]
pub struct Quotas(OrdMap<Entity, [u64; 3]>);

impl Quotas {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By [`Direction`].
    pub fn rates(&self, entity: &Entity) -> [u64; 3] {
        self.0.get(entity).copied().unwrap_or_default()
    }

    pub fn all(&self) -> impl Iterator<Item = Quota> {
        self.0.iter().map(|(entity, rates)| Quota::new(entity.clone(), *rates))
    }

    pub fn set(&mut self, quota: &Quota) {
        let [user, client_id] =
            [&quota.user, &quota.client_id].map(|it| it.as_ref().map(Str::detached));
        match quota.rates() {
            [0, 0, 0] => self.0.remove(&(user, client_id)),
            rates => self.0.insert((user, client_id), rates),
        };
    }

    /// The most particular rate for a client, and who shares it: a default gives each its own.
    pub fn find(&self, user: &Str, client_id: &Str, direction: Direction) -> Option<(u64, Entity)> {
        let choices = |name: &Str| [Some(name.clone()), Some(Str::default()), None];
        let mut entities = choices(user)
            .into_iter()
            .flat_map(|user| choices(client_id).map(|id| (user.clone(), id)));
        entities.find_map(|entity| {
            let rate = Some(self.rates(&entity)[direction as usize]).filter(|rate| *rate > 0)?;
            Some((
                rate,
                (entity.0.map(|_| user.detached()), entity.1.map(|_| client_id.detached())),
            ))
        })
    }
}

/// The time, in nanoseconds, by which all that has been charged will have been paid for.
#[derive(Default)]
pub struct Account(AtomicU64);

impl Account {
    /// Gives how long the client must now pause.
    pub fn charge(&self, amount: usize, rate: u64, now: Duration) -> Duration {
        let cost_ns =
            (amount as u128 * 1_000_000_000 / u128::from(rate)).min(u64::MAX.into()) as u64;
        let next = |due_ns: u64| due_ns.max(now.as_nanos() as u64).saturating_add(cost_ns);
        let (Ok(was) | Err(was)) =
            self.0.fetch_update(Relaxed, Relaxed, |due_ns| Some(next(due_ns)));
        Duration::from_nanos(next(was)).saturating_sub(now + BURST)
    }

    pub fn is_paid_up(&self, now: Duration) -> bool {
        Duration::from_nanos(self.0.load(Relaxed)) <= now
    }
}

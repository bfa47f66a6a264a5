//! Holds clients to their quotas. A client that is ahead is told for how long, and nothing more is
//! read from it until then.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::api::Client;
use crate::io::LocalFuture;
use crate::protocol::Str;
use crate::security::quota::{Account, Direction, Entity};

/// How soon a paused client gains by a change of its quota.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// The broker's accounts. A quota holds for all cores together, and outlasts a connection. Each rate
/// has an account of its own, so that a debt under a mistaken quota ends with that quota.
pub struct Accounts {
    began: Instant,
    open: Mutex<HashMap<(Entity, Direction, u64), Arc<Account>>>,
}

impl Accounts {
    pub fn new() -> Self {
        Self { began: Instant::now(), open: Mutex::default() }
    }

    fn find(&self, entity: Entity, direction: Direction, rate: u64) -> Arc<Account> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if open.len() == open.capacity() {
            let now = self.began.elapsed();
            open.retain(|_, account| Arc::strong_count(account) > 1 || !account.is_paid_up(now));
        }
        open.entry((entity, direction, rate)).or_default().clone()
    }
}

/// What holds a client id of one connection to a rate.
#[derive(Clone)]
pub struct Allowance {
    /// In bytes or nanoseconds a second.
    pub rate: u64,
    account: Arc<Account>,
    client_id: Str,
    direction: Direction,
}

/// A metadata version and a client id, and what was found for them.
type Known = (u64, Str, Option<Allowance>);

/// One connection's part.
#[derive(Default)]
pub struct Throttle {
    /// By direction.
    known: RefCell<[Option<Known>; 3]>,
    /// A pause that the connection has yet to begin, by its end.
    due: Cell<Option<(Duration, Allowance)>>,
    has_fetched: Cell<bool>,
    /// The client id of its last produce.
    producer: RefCell<Option<Str>>,
    /// The quota on time that binds the client id of its last request.
    timed: RefCell<Option<Allowance>>,
    /// The pause that that has brought, until a reply has told of it.
    untold_ms: Cell<i32>,
}

impl Client {
    pub(super) fn has_quotas(&self) -> bool {
        self.shard.image().policy().quotas.count() > 0
    }

    pub(super) fn allowance(&self, client_id: &Str, direction: Direction) -> Option<Allowance> {
        if !self.has_quotas() {
            return None;
        }
        let image = self.shard.image();
        let known = &mut self.throttle.known.borrow_mut()[direction as usize];
        known.take_if(|(version, id, _)| *version != image.version() || id != client_id);
        let find = || {
            let user = self.principal().strip_prefix("User:").unwrap_or_default().into();
            let client_id = client_id.detached();
            let found = image.policy().quotas.find(&user, &client_id, direction);
            let allowance = found.map(|(rate, entity)| {
                let account = self.endpoint.accounts.find(entity, direction, rate);
                Allowance { rate, account, client_id: client_id.clone(), direction }
            });
            (image.version(), client_id, allowance)
        };
        known.get_or_insert_with(find).2.clone()
    }

    /// Says whose the time is that the connection takes from now on.
    pub(super) fn note_client_id(&self, client_id: &Option<Str>) {
        let allowance =
            self.allowance(client_id.as_ref().unwrap_or(&Str::default()), Direction::Request);
        self.throttle.timed.replace(allowance);
    }

    pub(super) fn charge_time(&self, took: Duration) {
        let allowance = self.throttle.timed.borrow().clone();
        self.throttle
            .untold_ms
            .update(|ms| ms.max(self.pay(allowance, || took.as_nanos() as usize)));
    }

    /// Gives the reply's `throttle_time_ms`.
    pub(super) fn charge(
        &self,
        allowance: Option<Allowance>,
        bytes: impl FnOnce() -> usize,
    ) -> i32 {
        self.pay(allowance, bytes).max(self.throttle.untold_ms.take())
    }

    fn pay(&self, allowance: Option<Allowance>, amount: impl FnOnce() -> usize) -> i32 {
        // The quota may have changed while the request was waiting.
        let current = allowance.and_then(|it| self.allowance(&it.client_id, it.direction));
        let Some(allowance) = current else { return 0 };
        let now = self.endpoint.accounts.began.elapsed();
        let pause = allowance.account.charge(amount(), allowance.rate, now);
        let pause = pause.min(Duration::from_millis(i32::MAX as u64));
        if !pause.is_zero() {
            let due = self
                .throttle
                .due
                .take()
                .into_iter()
                .chain([(self.shard.runtime.now() + pause, allowance)]);
            self.throttle.due.set(due.max_by_key(|(until, _)| *until));
        }
        pause.as_millis() as i32
    }

    /// The pause that the last charge has brought, if it has not been taken yet.
    pub(super) fn take_pause(self: &Rc<Self>) -> Option<LocalFuture<()>> {
        let ((until, allowance), client) = (self.throttle.due.take()?, self.clone());
        Some(Box::pin(async move { client.pause(until, &allowance).await }))
    }

    /// The `throttle_time_ms` with which to turn away a connection's first fetch, if others have left
    /// a debt. Connecting anew would otherwise be a way round the quota.
    pub(super) fn arrears(&self, allowance: &Option<Allowance>) -> Option<i32> {
        let is_first = !self.throttle.has_fetched.replace(true);
        is_first.then(|| self.pay(allowance.clone(), || 0)).filter(|ms| *ms > 0)
    }

    /// Whether a produce must stay unread for a pause, because it is the connection's first under
    /// its client id and others have left a debt. It cannot be turned away as a fetch is: with
    /// `acks=0` its records would be lost.
    pub(super) fn pauses_before_produce(&self, client_id: &[u8]) -> bool {
        let mut last = self.throttle.producer.borrow_mut();
        let Ok(client_id) = str::from_utf8(client_id) else { return false };
        if last.as_deref() == Some(client_id) {
            return false;
        }
        self.pay(self.allowance(last.insert(client_id.into()), Direction::Produce), || 0) > 0
    }

    async fn pause(&self, until: Duration, allowance: &Allowance) {
        let Allowance { rate, client_id, direction, .. } = allowance;
        let holds = || self.allowance(client_id, *direction).is_some_and(|it| it.rate == *rate);
        while let Some(left) = until.checked_sub(self.shard.runtime.now()).filter(|_| holds()) {
            self.shard.runtime.sleep(left.min(REVIEW_INTERVAL)).await;
            if left <= REVIEW_INTERVAL {
                return;
            }
        }
    }
}

//! Holds clients to their quotas. A client that is ahead is told for how long, and nothing more is
//! read from it until then.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::api::Call;
use crate::protocol::Str;
use crate::security::quota::{Account, Direction, Entity};

/// The broker's accounts. A quota holds for all cores together, and outlasts a connection.
pub struct Accounts {
    began: Instant,
    open: Mutex<HashMap<(Entity, Direction), Arc<Account>>>,
}

impl Accounts {
    pub fn new() -> Self {
        Self { began: Instant::now(), open: Mutex::default() }
    }

    fn find(&self, entity: Entity, direction: Direction) -> Arc<Account> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if open.len() == open.capacity() {
            let now = self.began.elapsed();
            open.retain(|_, account| Arc::strong_count(account) > 1 || !account.is_settled(now));
        }
        open.entry((entity, direction)).or_default().clone()
    }
}

/// A rate in bytes a second, and the account that is held to it.
pub type Allowance = Option<(u64, Arc<Account>)>;

/// One connection's part.
#[derive(Default)]
pub struct Throttle {
    /// For each direction, with the metadata version and the client id that it was found for.
    known: RefCell<[Option<(u64, Str, Allowance)>; 2]>,
    pub paused_until: Cell<Option<Duration>>,
}

impl Call {
    pub(super) fn allowance(&self, direction: Direction) -> Allowance {
        let (client, image) = (&self.client, self.shard().image());
        if image.policy().quotas.count() == 0 {
            return None;
        }
        let client_id = self.header.client_id.clone().unwrap_or_default();
        let known = &mut client.throttle.known.borrow_mut()[direction as usize];
        known.take_if(|(version, id, _)| *version != image.version() || *id != client_id);
        let find = || {
            let user = client.principal().strip_prefix("User:").unwrap_or_default().into();
            let found = image.policy().quotas.find(&user, &client_id, direction);
            let allowance = found
                .map(|(rate, entity)| (rate, client.endpoint.accounts.find(entity, direction)));
            (image.version(), client_id.detached(), allowance)
        };
        known.get_or_insert_with(find).2.clone()
    }
}

impl super::api::Client {
    /// Gives the reply's `throttle_time_ms`.
    pub(super) fn charge(&self, allowance: Allowance, bytes: impl FnOnce() -> usize) -> i32 {
        let Some((rate, account)) = allowance else { return 0 };
        let pause = account.charge(bytes(), rate, self.endpoint.accounts.began.elapsed());
        let pause = pause.min(Duration::from_millis(i32::MAX as u64));
        if !pause.is_zero() {
            self.throttle.paused_until.set(Some(self.shard.runtime.now() + pause));
        }
        pause.as_millis() as i32
    }
}

//! Logs what the ACLs refuse, at a bounded rate.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::api::Client;
use crate::protocol::ApiKey;
use crate::security::{Operation, Resource};

/// For each core.
const LINES_PER_INTERVAL: u32 = 10;
const INTERVAL: Duration = Duration::from_secs(10);
/// No topic's name is longer.
const NAME_BYTES_MAX: usize = 255;

#[derive(Clone, Copy, Default)]
struct Rate {
    interval_ends: Duration,
    lines: u32,
    unlogged: u64,
}

thread_local! {
    static RATE: Cell<Rate> = Cell::default();
}

/// The first check that has failed for the requests in flight. It is logged only with a reply that
/// has an error, because checks also fail when a list is merely cut to what its client may see.
#[derive(Default)]
pub struct Denial(RefCell<Option<(Operation, Resource, String)>>);

impl Denial {
    pub fn note(&self, operation: Operation, resource: Resource, name: &str) {
        let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
        self.0.borrow_mut().get_or_insert_with(|| (operation, resource, name.to_owned()));
    }

    pub fn forget(&self) {
        self.0.take();
    }

    pub fn log(&self, client: &Client, key: i16) {
        let Some((operation, resource, name)) = self.0.take() else { return };
        let (now, mut rate) = (client.shard.runtime.now(), RATE.get());
        if now >= rate.interval_ends {
            (rate.interval_ends, rate.lines) = (now + INTERVAL, 0);
        }
        if rate.lines == LINES_PER_INTERVAL {
            return RATE.set(Rate { unlogged: rate.unlogged + 1, ..rate });
        }
        RATE.set(Rate { lines: rate.lines + 1, unlogged: 0, ..rate });
        tracing::warn!(
            principal = ?client.principal(),
            peer = %client.peer,
            api = ApiKey::from_i16(key).map(|key| key.name()),
            ?operation,
            ?resource,
            ?name,
            unlogged_before = rate.unlogged,
            "denied a request that no ACL allows"
        );
    }
}

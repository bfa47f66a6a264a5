//! Transactions: their coordinators on this core, and what passes between those and the leaders of
//! a transaction's partitions.

mod claims;
mod courier;
mod markers;
mod offsets;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use rustc_hash::FxHashMap;

use super::Shard;
use super::host::{Host, Hosts, Loaded, Machine, Turn};
use crate::group::{Output, Time};
use crate::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::protocol::list_transactions::TransactionState;
use crate::protocol::{ErrorCode, Str};
use crate::record::Batch;
use crate::transaction::{Coordinator, Filter, NEEDS_PRODUCER_ID};

/// How long a request waits for the markers of its id's last transaction. Kafka refuses it at once,
/// and the client's pause before it tries again is then most of a short transaction's time.
const MARKERS_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Transactions {
    pub hosts: Hosts<Coordinator>,
    /// By producer id.
    lines: RefCell<FxHashMap<i64, Rc<claims::Line>>>,
    /// By node id.
    couriers: RefCell<FxHashMap<i32, Rc<courier::Courier>>>,
    served_links: Cell<usize>,
}

impl Transactions {
    pub fn new() -> Self {
        let (lines, couriers, served_links) = Default::default();
        Self { hosts: Hosts::new(), lines, couriers, served_links }
    }
}

impl Machine for Coordinator {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn new(shard: &Shard) -> Self {
        Self::new((&*shard.settings()).into(), shard.coordinator_memory.clone())
    }

    fn replay(&mut self, _: &Batch, key: &Bytes, value: Option<&Bytes>) -> Result<(), String> {
        self.replay(key, value).map_err(|error| error.to_string())
    }

    fn loaded(&mut self, _: &Image, now: Time) {
        self.loaded(now);
    }

    fn expire(&mut self, _: &Image, now: Time) {
        self.expire(now);
    }

    fn next_deadline(&self) -> Option<u64> {
        self.next_deadline()
    }

    fn drain(&mut self) -> Output {
        Output { records: self.take_records(), ..Output::default() }
    }

    fn follow_up(host: &Rc<Host<Self>>, loaded: &mut Loaded<Self>) {
        for delivery in loaded.coordinator.take_deliveries() {
            host.shard.spawn(markers::deliver(host.clone(), loaded, delivery));
        }
    }
}

impl Shard {
    /// Runs `handle` on the id's coordinator if this broker has that, and gives its result once
    /// everything that led to it is committed. It runs again if it was refused for a moment only.
    pub async fn transact<T: Send + 'static>(
        self: &Rc<Self>,
        id: &Str,
        handle: impl Fn(&mut Turn<'_, Coordinator>, &Str) -> Result<T, ErrorCode> + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let (id, (partition, core)) = (id.clone(), self.transactions.hosts.locate(self, id)?);
        self.call(core, move |shard| shard.clone().persevere(partition, id, Rc::new(handle))).await
    }

    async fn persevere<T: 'static>(
        self: Rc<Self>,
        partition: i32,
        id: Str,
        handle: Rc<impl Fn(&mut Turn<'_, Coordinator>, &Str) -> Result<T, ErrorCode> + 'static>,
    ) -> Result<T, ErrorCode> {
        let (hosts, deadline) = (&self.transactions.hosts, self.runtime.now() + MARKERS_PATIENCE);
        let mut producer_id = None;
        loop {
            let (handle, own_id, spare) = (handle.clone(), id.clone(), producer_id.take());
            let outcome = hosts.coordinate(partition, move |turn| {
                spare.inspect(|spare| turn.coordinator.supply_producer_id(*spare));
                handle(turn, &own_id)
            });
            match outcome.await? {
                Err(NEEDS_PRODUCER_ID) => {
                    producer_id = Some(self.new_producer_id().await.or(Err(NEEDS_PRODUCER_ID))?);
                }
                Err(ErrorCode::CONCURRENT_TRANSACTIONS) if self.runtime.now() < deadline => {
                    let host = hosts.get(partition).ok_or(ErrorCode::NOT_COORDINATOR)?;
                    let ended =
                        host.changed.until(|| host.inspect(|it| it.is_ending(&id)) != Some(true));
                    self.runtime.timeout(deadline.saturating_sub(self.runtime.now()), ended).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// The transactional ids that this broker coordinates.
    pub async fn list_transactions(
        self: &Rc<Self>,
        filter: Arc<Filter>,
    ) -> Result<Vec<TransactionState>, ErrorCode> {
        let lists = self.call_all(move |shard| {
            let hosts = &shard.transactions.hosts;
            join_all(hosts.partitions().into_iter().map(|partition| {
                let filter = filter.clone();
                hosts.read(partition, move |coordinator, _, now| coordinator.list(&filter, now))
            }))
        });
        let lists: Vec<_> = lists.await.into_iter().flatten().collect::<Result<_, _>>()?;
        Ok(lists.into_iter().flatten().collect())
    }
}

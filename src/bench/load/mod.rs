//! The generator. Each thread runs one event loop, and allocates nothing for a record.
//!
//! A [`Plan`] says what to do, [`drive`] leads the threads through it, and a [`Measured`] comes
//! back. Times are nanoseconds from the start of the warm-up.

mod batcher;
mod checker;
mod consumer;
mod context;
mod lead;
mod link;
mod producer;
mod routes;
mod schedule;
mod stamp;
mod tally;
mod wire;
mod worker;

pub use batcher::key_bytes;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, SystemTime};

pub(super) use lead::{Measured, Observer, drive};
pub(super) use routes::Routes;
pub(super) use stamp::STAMP_BYTES;

use self::batcher::KeyTables;
use self::routes::Router;
use super::topics::{Offsets, Topics};
use super::{Mode, Workload};
use crate::client::{Cluster, Interrupt, Security, check};
use crate::protocol::init_producer_id::InitProducerIdRequest;

const SECOND_NS: u64 = 1_000_000_000;

/// A workload made ready to run: its topics, producer ids, keys and starting offsets.
pub(super) struct Plan<'a> {
    workload: &'a Workload,
    topics: Vec<String>,
    partitions: u32,
    run: u32,
    /// The number in the stamps of a topic's first producer. Those below wrote the backlog.
    pub first_producer: u32,
    /// The id and epoch of every producer.
    identities: Vec<(i64, i16)>,
    key_tables: KeyTables,
    /// Where the consumers start.
    from: &'a Offsets,
    /// The ends at the start, if the consumers start before them.
    pub backlog_ends: Option<&'a Offsets>,
    warmup_ns: u64,
    end_ns: Option<u64>,
    linger_ns: u64,
    timeout_ns: u64,
}

impl<'a> Plan<'a> {
    /// Asks the broker for producer ids, if the workload needs them.
    pub fn new(
        workload: &'a Workload,
        topics: &mut Topics,
        run: u32,
        from: &'a Offsets,
    ) -> anyhow::Result<Self> {
        let producers =
            if workload.mode.produces() { workload.producers * workload.topics } else { 0 };
        let identity =
            |_| if workload.idempotent { identify(&mut topics.cluster) } else { Ok((-1, -1)) };
        let identities = (0..producers).map(identity).collect::<anyhow::Result<_>>()?;
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        Ok(Self {
            workload,
            topics: topics.names.clone(),
            partitions: topics.partitions,
            run,
            first_producer: 0,
            identities,
            key_tables: KeyTables::new(workload, topics.partitions),
            from,
            backlog_ends: None,
            warmup_ns: nanoseconds(workload.warmup),
            end_ns: workload.duration.map(|duration| nanoseconds(workload.warmup + duration)),
            linger_ns: nanoseconds(workload.linger),
            timeout_ns: nanoseconds(workload.timeout),
        })
    }

    fn consumers(&self) -> usize {
        self.topics.len() * (self.workload.consumers * self.workload.subscriptions) as usize
    }

    /// How many producers write to a topic, in the backlog and after it.
    fn stamped_producers(&self) -> u32 {
        self.first_producer + (self.identities.len() / self.topics.len()) as u32
    }

    /// A backlog is not touched during the warm-up.
    fn consumers_start_ns(&self) -> u64 {
        if self.workload.mode == Mode::Backlog { self.warmup_ns } else { 0 }
    }

    fn first_second(&self) -> i64 {
        -(self.warmup_ns.div_ceil(SECOND_NS) as i64)
    }
}

fn identify(cluster: &mut Cluster) -> anyhow::Result<(i64, i16)> {
    let request = InitProducerIdRequest { transactional_id: None, ..Default::default() };
    Ok(cluster.retry(|cluster| {
        let node = cluster.brokers().keys().next().copied().unwrap_or(-1);
        let reply = cluster.call(node, &request)?;
        check(reply.error_code, None).map(|()| (reply.producer_id, reply.producer_epoch))
    })?)
}

/// The leading thread's orders, and what else the threads share. Only a failure takes a lock more
/// often than once a tick.
struct Shared {
    router: Router,
    security: Security,
    cluster: Mutex<Cluster>,
    stop_sending: AtomicBool,
    /// Set when the producers have finished. The consumers finish there.
    final_ends: OnceLock<Offsets>,
    /// Ends every thread at once.
    end: Interrupt,
    records_consumed: AtomicU64,
    bytes_consumed: AtomicU64,
}

fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

//! What the producers and consumers of one thread share: its clock, buffers, routes and tally.

use std::io;
use std::net::TcpStream;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use mio::{Registry, Token};

use super::batcher::{Batcher, Slot};
use super::generator::Shared;
use super::job::Plan;
use super::link::Link;
use super::routes::{Node, Routes};
use super::stamp::Payloads;
use super::tally::Tally;
use super::wire::{Request, Writer};
use crate::bench::topics::Offsets;
use crate::client::{Connection, Isolation, Position, Stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE_NS: u64 = 100_000_000;
/// A token is a client's place, and below it a broker's.
pub const NODE_BITS: usize = 17;
/// The place of a consumer's link to its coordinator, which no leader has.
pub const COORDINATOR: usize = 1 << 16;

/// The state that one thread's producers and consumers share.
pub struct Context<'a> {
    pub plan: &'a Plan<'a>,
    pub shared: &'a Shared,
    pub routes: Arc<Routes>,
    /// Times count from here.
    pub epoch: Instant,
    pub now_ns: u64,
    /// Records are scheduled before this time.
    pub end_ns: u64,
    /// How many more records the thread may send after the warm-up, if they have no schedule.
    pub quota: u64,
    /// The offsets that the consumers are to reach.
    pub goal: Option<&'a Offsets>,
    pub tally: Tally,
    pub batcher: Batcher<'a>,
    pub writer: Writer,
    /// Empty between calls. One buffer for every socket stays in the cache.
    pub output: Vec<u8>,
    pub slots: Vec<Slot>,
    pub spare_requests: Vec<Request>,
    registry: Registry,
}

impl<'a> Context<'a> {
    pub fn new(plan: &'a Plan<'a>, shared: &'a Shared, thread: usize, registry: Registry) -> Self {
        let seed = plan.workload.seed.wrapping_add((thread as u64) << 32);
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            plan,
            shared,
            routes: shared.router.routes(),
            epoch: Instant::now(),
            now_ns: 0,
            end_ns: plan.end_ns.unwrap_or(u64::MAX),
            quota: 0,
            goal: None,
            tally: Tally::default(),
            writer: Writer::new(
                plan.workload,
                Payloads::new(plan.workload, plan.payload, &mut random),
            ),
            batcher: Batcher::new(plan.workload, plan.partitions, &plan.key_tables, random),
            output: Vec::new(),
            slots: Vec::new(),
            spare_requests: Vec::new(),
            registry,
        }
    }

    #[inline]
    pub fn read_clock(&mut self) {
        self.now_ns = self.epoch.elapsed().as_nanos() as u64;
    }

    /// Waits for the connection, so it is for use before the clock starts.
    pub fn connect(&self, client: usize, node: usize) -> anyhow::Result<Link> {
        self.open(client, node, true).with_context(|| {
            format!("cannot open another connection to {}", self.routes.nodes[node].address)
        })
    }

    pub fn reconnect(&self, client: usize, node: usize) -> io::Result<Link> {
        self.open(client, node, false)
    }

    /// A handshake is always waited for.
    fn open(&self, client: usize, node: usize, wait: bool) -> io::Result<Link> {
        let (Node { advertised, address, .. }, security) =
            (&self.routes.nodes[node], &self.shared.security);
        let stream = match (security.is_none(), wait) {
            (true, true) => {
                Stream { socket: TcpStream::connect_timeout(address, CONNECT_TIMEOUT)?, tls: None }
            }
            (true, false) => {
                Stream { socket: mio::net::TcpStream::connect(*address)?.into(), tls: None }
            }
            (false, _) => {
                let opened = Connection::open(
                    advertised,
                    security,
                    CONNECT_TIMEOUT,
                    self.shared.end.clone(),
                );
                opened.map_err(io::Error::other)?.into_parts().0
            }
        };
        self.register(stream, client, node)
    }

    pub fn register(&self, stream: Stream, client: usize, node: usize) -> io::Result<Link> {
        Link::new(stream, &self.registry, Token(client << NODE_BITS | node))
    }

    /// The place in the routes of the leader of a set's partition.
    #[inline]
    pub fn leader(&self, set: usize, partition: u32) -> usize {
        self.routes.leaders[set * self.plan.partitions as usize + partition as usize].into()
    }

    /// Fails if a reply that has been owed since some time is overdue.
    #[inline]
    pub fn check_wait(&self, since_ns: Option<u64>) -> io::Result<()> {
        match since_ns {
            Some(since_ns) if self.now_ns > since_ns + self.plan.timeout_ns => {
                Err(io::Error::other("no reply came in time"))
            }
            _ => Ok(()),
        }
    }

    /// Counts a request that has been answered, and keeps its memory.
    #[inline]
    pub fn finish(&mut self, mut request: Request) {
        self.tally.requests += 1;
        self.tally.wire_bytes += request.sent_bytes;
        request.batches.clear();
        request.slots.clear();
        request.is_retry = false;
        self.spare_requests.push(request);
    }

    /// Where a partition starts. Kafka's refusal of a fetch does not say, and then the thread
    /// blocks to ask.
    pub fn log_start(&self, set: usize, partition: u32, reported: i64) -> anyhow::Result<i64> {
        if reported >= 0 {
            return Ok(reported);
        }
        let mut cluster = self.shared.cluster.lock().unwrap_or_else(PoisonError::into_inner);
        let (name, index) = self.plan.set(set).locate(partition);
        let starts =
            cluster.offsets().find(name, &[index], Position::Start, Isolation::ReadUncommitted)?;
        starts.into_values().next().context("the broker did not say where a partition starts")
    }
}

/// A client's present run of failures.
#[derive(Default)]
pub struct Backoff {
    /// When it began, and its latest cause.
    latest: Option<(u64, String)>,
    /// Nothing is tried again before this time.
    pub retry_ns: u64,
}

impl Backoff {
    pub fn note(&mut self, cause: String, context: &mut Context<'_>) {
        *context.tally.errors.entry(cause.clone()).or_default() += 1;
        context.shared.router.ask_for_refresh();
        let since_ns = self.latest.take().map_or(context.now_ns, |latest| latest.0);
        self.latest = Some((since_ns, cause));
        self.retry_ns = context.now_ns + RETRY_PAUSE_NS;
    }

    #[inline]
    pub fn clear(&mut self) {
        self.latest = None;
    }

    /// Fails once it has lasted for the workload's timeout.
    pub fn check(&self, context: &Context<'_>) -> anyhow::Result<()> {
        if let Some((since_ns, cause)) = &self.latest
            && context.check_wait(Some(*since_ns)).is_err()
        {
            let timeout = humantime::format_duration(context.plan.workload.timeout);
            bail!("gave up after retrying for {timeout}: {cause}");
        }
        Ok(())
    }
}

//! Clients that speak Kafka's protocol to the real server, over simulated sockets. They join the
//! seeded runs of one node and of a cluster, with topics of their own.

mod connection;
mod consumer;
mod marks;
mod model;
mod moved_partitions;
mod producer;
mod slow_clients;

use std::cell::RefMut;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use corelog::io::Runtime;
use corelog::io::sim::socket::SocketProfile;
use corelog::protocol::{ErrorCode, Request};
use corelog::storage::LogId;
use fastrand::Rng;

pub use connection::{Connection, RELIABLE};
pub use consumer::Consumer;
pub use marks::MARKS;
pub use model::Model;
pub use producer::Producer;

use self::marks::{Mark, reach};
use crate::harness::history::History;
use crate::harness::{Process, pick};

/// How many consumers a run may have at once.
pub const CONSUMERS: usize = 2;
/// How long a client waits for one reply.
const PATIENCE: Duration = Duration::from_secs(3);

/// Which seeds have these clients. The others spend their time on storage and replication.
pub fn joins(seed: u64) -> bool {
    seed % 4 == 3
}

/// What the clients need to know of the run that they are in.
pub trait Brokers {
    /// Whether there is one broker, which then has all that was ever acknowledged.
    const IS_LONE: bool;

    fn runtime(&self) -> &Rc<dyn Runtime>;
    fn history(&self) -> RefMut<'_, History>;
    /// The usual time between one client's requests.
    fn pause(&self) -> Duration;
    /// A broker that serves, and may be the partition's leader.
    fn likely_leader(&self, log: LogId, rng: &mut Rng) -> Option<Rc<Process>>;
    /// Whether a fault explains this error for a partition that exists.
    fn explains(&self, code: ErrorCode) -> bool;
    /// Whether a fault explains a connection that is closed or gets no reply.
    fn explains_silence(&self) -> bool;
}

/// A connection with seeded faults, and the broker at its other end.
struct Link {
    connection: Connection,
    process: Rc<Process>,
    may_reset: bool,
}

impl Link {
    fn open(brokers: &impl Brokers, log: LogId, rng: &mut Rng) -> Option<Self> {
        let process = brokers.likely_leader(log, rng)?;
        let profile = SocketProfile {
            buffer_bytes: pick(rng, &[200, 4 << 10, 64 << 10, 64 << 10]),
            delay_max: Duration::from_micros(pick(rng, &[0, 50, 300])),
            short_chance: pick(rng, &[0.0, 0.1, 0.6]),
            reset_chance: pick(rng, &[0.0, 0.0, 0.02]),
        };
        let socket =
            process.connect(brokers.runtime(), profile).expect("a broker that serves listens");
        Some(Self {
            connection: Connection::new(socket),
            process,
            may_reset: profile.reset_chance > 0.0,
        })
    }

    /// The next reply. After `None`, the link is fit only to be dropped.
    async fn receive<R: Request>(&mut self, brokers: &impl Brokers) -> Option<R::Response> {
        let reply = brokers.runtime().timeout(PATIENCE, self.connection.receive::<R>()).await;
        let error = match reply.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
            Ok(reply) => return Some(reply),
            Err(error) => error,
        };
        let was_reset = self.may_reset && error.kind() == io::ErrorKind::ConnectionReset;
        assert!(was_reset || brokers.explains_silence(), "{} got no reply: {error}", R::KEY);
        reach(Mark::ConnectionsLost);
        None
    }
}

/// Once the faults and the clients have stopped: every partition must take a batch, and each
/// consumer must be given all that was acknowledged, as must a new one that starts from nothing.
/// The caller sets a time limit.
pub async fn check_at_rest(brokers: &impl Brokers, model: &Rc<Model>) {
    let mut rng = Rng::with_seed(brokers.runtime().random());
    let end = |log| brokers.history().of(log).end();
    let mut producer = Producer::new(model);
    for (log, before) in Vec::from_iter(model.logs().map(|log| (log, end(log)))) {
        while end(log) == before {
            producer.step(brokers, &mut rng).await;
            brokers.runtime().sleep(brokers.pause()).await;
        }
    }
    for index in 0..=CONSUMERS {
        let mut consumer = Consumer::new(model, index);
        while model.logs().any(|log| model.position(index, log) < end(log)) {
            consumer.step(brokers, &mut rng).await;
            brokers.runtime().yield_now().await;
        }
    }
}

//! The leader's side of its workers: their threads, and their clocks.

use std::cell::RefCell;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use ring::hmac;

use super::channel::{self, Incoming, MESSAGE_BYTES_MAX, Outgoing, ToLeader, ToWorker};
use crate::bench::Generator;
use crate::bench::load::event_loop::Report;
use crate::bench::load::generator::{Order, Share, Threads};
use crate::bench::load::job::Job;
use crate::config::Address;

/// A clock is read this often, and the quickest answer counts.
const CLOCK_READINGS: usize = 16;
const START_DELAY: Duration = Duration::from_millis(200);

/// The workers that make a run's load.
#[derive(Clone, Debug)]
pub struct Workers {
    addresses: Vec<Address>,
    key: hmac::Key,
}

/// A worker that has admitted this leader.
struct Admitted {
    outgoing: Outgoing,
    incoming: Incoming,
    cpus: Vec<usize>,
    is_local: bool,
}

/// Leads the threads, given how many there are and what is known of them.
type Lead<'a, T> = &'a mut dyn FnMut(&dyn Threads, usize, Generator) -> anyhow::Result<T>;

impl Workers {
    pub fn new(addresses: Vec<Address>, token: &str) -> anyhow::Result<Self> {
        let mut listed = addresses.iter().enumerate();
        if let Some((_, twice)) = listed.find(|(index, it)| addresses[..*index].contains(it)) {
            bail!("--workers names {twice} twice");
        }
        Ok(Self { addresses, key: channel::key(token) })
    }

    /// Fails unless every worker is there, is free and takes the token.
    pub fn check(&self, bootstrap: &[Address]) -> anyhow::Result<()> {
        self.connect_all(bootstrap).map(drop)
    }

    fn connect_all(&self, bootstrap: &[Address]) -> anyhow::Result<Vec<Admitted>> {
        let is_loopback = |it: &Address| {
            it.host == "localhost"
                || it.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        };
        let connect = |address| {
            let worker =
                self.connect(address).with_context(|| format!("cannot use worker {address}"))?;
            ensure!(
                worker.is_local || !bootstrap.iter().any(is_loopback),
                "worker {address} cannot reach a broker on this machine's loopback; give --bootstrap an address that it can"
            );
            Ok(worker)
        };
        self.addresses.iter().map(connect).collect()
    }

    fn connect(&self, address: &Address) -> anyhow::Result<Admitted> {
        let socket = TcpStream::connect((address.host.as_str(), address.port))
            .map_err(|error| anyhow!("{error}; start `corelog bench worker` there"))?;
        let is_local = socket.peer_addr()?.ip().is_loopback();
        let (outgoing, mut incoming) = channel::split(socket)?;
        let ToLeader::Greeting { version, nonce } =
            incoming.receive(channel::GREETING_BYTES_MAX)?
        else {
            bail!("it is no worker");
        };
        ensure!(
            version == channel::VERSION,
            "it runs corelog {version:?}, and this is {}",
            channel::VERSION
        );
        outgoing.send(&ToWorker::Proof(hmac::sign(&self.key, &nonce).as_ref().to_vec()))?;
        match incoming.receive(MESSAGE_BYTES_MAX)? {
            ToLeader::Welcome { cpus } if !cpus.is_empty() => {
                Ok(Admitted { outgoing, incoming, cpus, is_local })
            }
            ToLeader::Report(Report::Failed(message)) => bail!(message),
            _ => bail!("it is no worker"),
        }
    }

    /// Runs the workers' threads for as long as `lead` does.
    pub(in crate::bench::load) fn generate<T>(
        &self,
        job: &Job,
        bootstrap: &[Address],
        reports: Sender<Report>,
        lead: Lead<'_, T>,
    ) -> anyhow::Result<T> {
        let admitted = self.connect_all(bootstrap)?;
        let counts =
            thread_counts(&Vec::from_iter(admitted.iter().map(|it| it.cpus.len())), job.clients());
        let (total, mut first) = (counts.iter().sum(), 0);
        let mut generator = Generator::default();
        let (mut running, mut times, mut relays) = (Vec::new(), Vec::new(), Vec::new());
        for ((worker, address), count) in admitted.into_iter().zip(&self.addresses).zip(counts) {
            let (job, bootstrap) =
                (Box::new(job.clone()), bootstrap.iter().map(Address::to_string).collect());
            let run = ToWorker::Run { job, bootstrap, share: Share { first, count, total } };
            worker.outgoing.send(&run).with_context(|| lost(address))?;
            first += count;
            generator.workers.push(address.to_string());
            generator.cpus.extend(worker.cpus.iter().take(count).filter(|_| worker.is_local));
            let (answers, answered) = mpsc::channel();
            running.push((address, worker.outgoing));
            times.push(answered);
            relays.push((worker.incoming, answers));
        }
        std::thread::scope(|scope| {
            for ((address, outgoing), (incoming, answers)) in running.iter().zip(relays) {
                let reports = reports.clone();
                scope.spawn(move || relay(address, (outgoing, incoming), &reports, &answers));
            }
            let threads = RemoteThreads {
                running: &running,
                times,
                origin: Instant::now(),
                at_start: RefCell::default(),
            };
            let led = lead(&threads, total, generator);
            running.iter().for_each(|(_, outgoing)| outgoing.close());
            led
        })
    }
}

fn lost(address: &Address) -> String {
    format!("worker {address} was lost, so the run has no result")
}

/// Deals threads to the workers in turn, one for each CPU at most, and no more than `clients`.
fn thread_counts(cpus: &[usize], clients: usize) -> Vec<usize> {
    let mut counts = vec![0; cpus.len()];
    let rounds = 0..cpus.iter().copied().max().unwrap_or(0);
    let turns = rounds.flat_map(|round| (0..cpus.len()).filter(move |&it| cpus[it] > round));
    turns.take(clients).for_each(|worker| counts[worker] += 1);
    counts
}

/// Passes a worker's messages on until its connection ends.
fn relay(
    address: &Address,
    (outgoing, mut incoming): (&Outgoing, Incoming),
    reports: &Sender<Report>,
    times: &Sender<(u64, Instant)>,
) {
    // A channel is closed only when the run is over.
    let failure = loop {
        match incoming.receive(MESSAGE_BYTES_MAX) {
            Ok(ToLeader::Report(Report::Failed(message))) => {
                break format!("on worker {address}: {message}");
            }
            Ok(ToLeader::Report(report)) => _ = reports.send(report),
            Ok(ToLeader::Time(ns)) => _ = times.send((ns, Instant::now())),
            Ok(_) => _ = outgoing.send(&ToWorker::Heartbeat),
            Err(error) => break format!("{}: {error}", lost(address)),
        }
    };
    let _ = reports.send(Report::Failed(failure));
}

/// How far a worker's clock is ahead of the leader's, and how far that may be wrong.
#[derive(Clone, Copy)]
struct Skew {
    ahead_ns: i64,
    error_ns: i64,
}

struct RemoteThreads<'a> {
    running: &'a [(&'a Address, Outgoing)],
    times: Vec<Receiver<(u64, Instant)>>,
    /// The leader's clock counts from here.
    origin: Instant,
    at_start: RefCell<Vec<Skew>>,
}

impl RemoteThreads<'_> {
    fn ns(&self, time: Instant) -> i64 {
        (time - self.origin).as_nanos() as i64
    }

    /// A worker reads its clock between the question and the answer, so half of that is the error.
    fn skews(&self) -> anyhow::Result<Vec<Skew>> {
        let mut skews = Vec::new();
        for ((address, outgoing), times) in self.running.iter().zip(&self.times) {
            let mut readings = Vec::new();
            for _ in 0..CLOCK_READINGS {
                let asked = self.ns(Instant::now());
                outgoing.send(&ToWorker::AskTime).with_context(|| lost(address))?;
                let (theirs, answered) = times.recv().ok().with_context(|| lost(address))?;
                let error_ns = (self.ns(answered) - asked) / 2;
                readings.push(Skew { ahead_ns: theirs as i64 - asked - error_ns, error_ns });
            }
            skews.extend(readings.into_iter().min_by_key(|it| it.error_ns));
        }
        Ok(skews)
    }
}

impl Threads for RemoteThreads<'_> {
    fn start(&self) -> anyhow::Result<Instant> {
        let skews = self.skews()?;
        let slowest_ns = skews.iter().map(|it| it.error_ns).max().unwrap_or(0);
        let epoch = Instant::now() + START_DELAY + Duration::from_nanos(2 * slowest_ns as u64);
        for ((address, outgoing), skew) in self.running.iter().zip(&skews) {
            let start = ToWorker::Start((self.ns(epoch) + skew.ahead_ns) as u64);
            outgoing.send(&start).with_context(|| lost(address))?;
        }
        self.at_start.replace(skews);
        Ok(epoch)
    }

    fn order(&self, order: Order) {
        let message = ToWorker::Order(order);
        for (_, outgoing) in self.running {
            // Its relay then reports the loss.
            outgoing.send(&message).unwrap_or_else(|_| outgoing.close());
        }
    }

    fn clock_error_us(&self) -> anyhow::Result<Option<f64>> {
        let errors = self.skews()?.into_iter().zip(self.at_start.take()).map(|(end, start)| {
            start.error_ns.max((end.ahead_ns - start.ahead_ns).abs() + end.error_ns)
        });
        let mut errors = Vec::from_iter(errors);
        errors.sort_unstable();
        let worst_pair_ns: i64 = errors.iter().rev().take(2).sum();
        Ok(Some(if errors.len() < 2 { 0.0 } else { worst_pair_ns as f64 / 1e3 }))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_worker_gets_a_thread_before_any_gets_two() {
        assert_eq!(super::thread_counts(&[8, 1, 4], 6), [3, 1, 2]);
        assert_eq!(super::thread_counts(&[2, 2], 100), [2, 2]);
        assert_eq!(super::thread_counts(&[2, 2], 1), [1, 0]);
    }
}

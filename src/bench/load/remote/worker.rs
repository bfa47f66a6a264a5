//! A process that makes load when a leader who knows its token says so.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use ring::hmac;

use super::channel::{
    self, GREETING_BYTES_MAX, HEARTBEAT, Incoming, MESSAGE_BYTES_MAX, Outgoing, ToLeader, ToWorker,
};
use crate::bench::Target;
use crate::bench::load::event_loop::Report;
use crate::bench::load::generator::{Shared, Threads, generate};
use crate::client::Security;
use crate::config::Address;
use crate::io::system;

const CONNECTIONS_MAX: usize = 64;
/// How long a leader waits for the last one's threads to end.
const BUSY_WAIT: Duration = Duration::from_secs(5);

/// Runs one leader's job at a time, on brokers that it reaches with its own credentials.
pub struct Worker {
    listener: TcpListener,
    key: hmac::Key,
    cpus: Vec<usize>,
    security: Security,
    busy: Mutex<()>,
    /// Its clock counts from here.
    started: Instant,
}

impl Worker {
    pub fn bind(
        address: &Address,
        token: &str,
        cpus: Vec<usize>,
        security: Security,
    ) -> anyhow::Result<Self> {
        system::descriptor_limit();
        let listener = TcpListener::bind((address.host.as_str(), address.port))
            .with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
        let (key, started) = (channel::key(token), Instant::now());
        Ok(Self { listener, key, cpus, security, busy: Mutex::new(()), started })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Serves until the process ends. `note` is told why each job or connection has failed.
    pub fn serve(self, note: fn(&str)) -> ! {
        let worker = Arc::new(self);
        loop {
            match worker.listener.accept() {
                Ok(_) if Arc::strong_count(&worker) > CONNECTIONS_MAX => {}
                Ok((socket, peer)) => {
                    let worker = worker.clone();
                    std::thread::spawn(move || {
                        let served = worker.serve_leader(socket);
                        served.unwrap_or_else(|error| note(&format!("{peer}: {error:#}")));
                    });
                }
                Err(error) => {
                    note(&format!("cannot accept a connection: {error}"));
                    std::thread::sleep(HEARTBEAT);
                }
            }
        }
    }

    fn serve_leader(&self, socket: TcpStream) -> anyhow::Result<()> {
        let (outgoing, mut incoming) = channel::split(socket)?;
        let served = self.take_job(&outgoing, &mut incoming);
        if let Err(error) = &served {
            // The leader may be the one that has failed.
            let _ = outgoing.send(&ToLeader::Report(Report::Failed(format!("{error:#}"))));
        }
        served
    }

    fn take_job(&self, outgoing: &Outgoing, incoming: &mut Incoming) -> anyhow::Result<()> {
        let nonce = system::secret()?;
        outgoing.send(&ToLeader::Greeting { version: channel::VERSION.to_owned(), nonce })?;
        let is_proven = match incoming.receive(GREETING_BYTES_MAX)? {
            ToWorker::Proof(proof) => hmac::verify(&self.key, &nonce, &proof).is_ok(),
            _ => false,
        };
        ensure!(
            is_proven,
            "the token is wrong; give the leader and the worker the same --token-file"
        );
        let deadline = Instant::now() + BUSY_WAIT;
        let _busy = loop {
            match self.busy.try_lock() {
                Ok(guard) => break guard,
                Err(_) if Instant::now() < deadline => std::thread::sleep(BUSY_WAIT / 500),
                Err(_) => bail!("it is busy with another run"),
            }
        };
        outgoing.send(&ToLeader::Welcome { cpus: self.cpus.clone() })?;
        // A leader that only wanted to see whether it is admitted says no more.
        let Ok(ToWorker::Run { job, bootstrap, share }) = incoming.receive(MESSAGE_BYTES_MAX)
        else {
            return Ok(());
        };
        ensure!(share.count <= self.cpus.len() && share.total > 0, "it was given too many threads");
        let bootstrap = bootstrap.iter().map(|it| it.parse().map_err(|error| anyhow!("{error}")));
        let target = Target {
            bootstrap: bootstrap.collect::<anyhow::Result<_>>()?,
            security: self.security.clone(),
            generator_cpus: self.cpus.clone(),
            ..Target::default()
        };
        let (reports, inbox) = mpsc::channel();
        std::thread::scope(|scope| {
            // Heartbeats go on after the threads have ended, for as long as the leader stays.
            let _kept = reports.clone();
            scope.spawn(move || forward(&inbox, outgoing));
            generate(&job, &target, share, reports, |shared| self.obey(shared, outgoing, incoming))
        })
    }

    /// Returns when the leader has gone, which ends the load.
    fn obey(
        &self,
        shared: &Shared,
        outgoing: &Outgoing,
        incoming: &mut Incoming,
    ) -> anyhow::Result<()> {
        while let Ok(message) = incoming.receive(MESSAGE_BYTES_MAX) {
            match message {
                ToWorker::AskTime => {
                    outgoing.send(&ToLeader::Time(self.started.elapsed().as_nanos() as u64))?;
                }
                ToWorker::Start(ns) => {
                    _ = shared.epoch.set(self.started + Duration::from_nanos(ns))
                }
                ToWorker::Order(order) => shared.order(order),
                _ => {}
            }
        }
        Ok(())
    }
}

fn forward(inbox: &Receiver<Report>, outgoing: &Outgoing) {
    let mut heartbeat_at = Instant::now();
    loop {
        let message =
            match inbox.recv_timeout(heartbeat_at.saturating_duration_since(Instant::now())) {
                Ok(report) => ToLeader::Report(report),
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    heartbeat_at = Instant::now() + HEARTBEAT;
                    ToLeader::Heartbeat
                }
            };
        if outgoing.send(&message).is_err() {
            return outgoing.close();
        }
    }
}

//! What a leader and a worker say to each other: a line of JSON for each message.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use ring::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bench::load::event_loop::Report;
use crate::bench::load::generator::{Order, Share};
use crate::bench::load::job::Job;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Each side says something this often, and is given up after ten times as long.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
const SILENCE_MAX: Duration = Duration::from_secs(10);
/// The longest message before the token has been shown, and after.
pub const GREETING_BYTES_MAX: u64 = 4096;
pub const MESSAGE_BYTES_MAX: u64 = 1 << 30;

/// A leader's message.
#[derive(Serialize, Deserialize)]
pub enum ToWorker {
    /// The greeting's nonce, signed with the token, which itself never travels.
    Proof(Vec<u8>),
    Run {
        job: Box<Job>,
        bootstrap: Vec<String>,
        share: Share,
    },
    AskTime,
    /// The epoch, in nanoseconds on the worker's clock.
    Start(u64),
    Order(Order),
    Heartbeat,
}

/// A worker's message.
#[derive(Serialize, Deserialize)]
pub enum ToLeader {
    Greeting {
        version: String,
        nonce: [u8; 24],
    },
    /// It can run a thread on each.
    Welcome {
        cpus: Vec<usize>,
    },
    Time(u64),
    Report(Report),
    Heartbeat,
}

pub fn key(token: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes())
}

/// The sending half of a connection, which threads may share.
pub struct Outgoing(Mutex<TcpStream>);

/// The receiving half.
pub struct Incoming(BufReader<TcpStream>);

pub fn split(socket: TcpStream) -> io::Result<(Outgoing, Incoming)> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(SILENCE_MAX))?;
    socket.set_write_timeout(Some(SILENCE_MAX))?;
    Ok((Outgoing(socket.try_clone()?.into()), Incoming(BufReader::new(socket))))
}

impl Outgoing {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line)
    }

    /// Also ends a wait in the receiving half.
    pub fn close(&self) {
        // It fails only if the other side has closed first.
        let _ = self.0.lock().unwrap_or_else(PoisonError::into_inner).shutdown(Shutdown::Both);
    }
}

impl Incoming {
    pub fn receive<T: DeserializeOwned>(&mut self, limit_bytes: u64) -> io::Result<T> {
        let mut line = Vec::new();
        match self.0.by_ref().take(limit_bytes).read_until(b'\n', &mut line) {
            Ok(0) => Err(io::Error::other("it closed the connection")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(io::Error::other(format!("it has been silent for {SILENCE_MAX:?}")))
            }
            Err(error) => Err(error),
            Ok(_) => serde_json::from_slice(&line)
                .map_err(|_| io::Error::other("it does not speak as this release of corelog does")),
        }
    }
}

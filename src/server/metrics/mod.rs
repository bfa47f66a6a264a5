//! The HTTP port for watching a broker. Its threads gather, merge and format, so a core does no
//! more for a scrape than copy its own counters.

pub mod activity;
mod cluster;
mod collect;
mod http;
mod page;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ureq_proto::http::StatusCode;

use crate::config::Address;
use crate::io::tls::Certificates;
use crate::shard::stats::Detail;
use http::{Response, Slots};

pub(super) use collect::Source;

/// The most that the port takes: its connections, its listener, and files of `/proc`.
pub(super) const DESCRIPTORS: usize = http::CONNECTIONS_MAX + 3 + PAGES_MAX;
/// How many pages are built or sent at once, which bounds their memory.
const PAGES_MAX: usize = 4;
/// Each `top` holds a connection and a snapshot for the whole of its interval.
const WATCHERS_MAX: usize = 4;
pub const TOP_INTERVAL_MS: RangeInclusive<u128> = 100..=10_000;

/// Where the broker is in its life, which decides what the port can answer.
#[derive(Clone)]
pub(super) enum Phase {
    Recovering,
    Serving(Source),
    Stopping,
}

/// Dropping it closes the port.
pub(super) struct Server {
    http: http::Server,
    routes: Arc<Routes>,
}

struct Routes {
    phase: Mutex<Phase>,
    pages: Slots,
    watchers: Slots,
}

impl Server {
    pub fn start(address: &Address, tls: Option<Arc<Certificates>>) -> anyhow::Result<Self> {
        let listener = super::resources::bind(address, "--metrics")?;
        super::gate::warn_if_exposed(
            &listener,
            "shows anyone the names of topics and groups; firewall it",
        );
        let routes = Arc::new(Routes {
            phase: Mutex::new(Phase::Recovering),
            pages: Slots::new(PAGES_MAX),
            watchers: Slots::new(WATCHERS_MAX),
        });
        let shared = routes.clone();
        let http =
            http::Server::start(listener, tls, move |path, query| shared.answer(path, query))?;
        tracing::info!(address = %http.address, "serving metrics");
        Ok(Self { http, routes })
    }

    pub fn address(&self) -> SocketAddr {
        self.http.address
    }

    pub fn enter(&self, phase: Phase) {
        *self.routes.phase.lock().unwrap_or_else(PoisonError::into_inner) = phase;
    }
}

impl Routes {
    fn answer(&self, path: &str, query: &str) -> Result<Response, Response> {
        match path {
            "/healthz" => Ok(Response::text(StatusCode::OK, "ok")),
            "/readyz" => readiness(&self.source()?),
            "/readyz/rolling" => match &self.source()?.cluster()?.reasons_to_wait()[..] {
                [] => Ok(Response::text(StatusCode::OK, "ready")),
                reasons => Err(Response::text(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("not ready: {}", reasons.join("; ")),
                )),
            },
            "/metrics" => {
                let (detail, slot) = (parse_detail(query)?, self.pages.take()?);
                let page = page::render(self.source()?.snapshot(detail)?);
                Ok(Response::large(page::CONTENT_TYPE, page, slot))
            }
            "/top" => {
                let (interval, slot) = (parse_interval(query)?, self.watchers.take()?);
                let activity = activity::watch(&self.source()?, interval)?;
                let body = serde_json::to_string(&activity).expect("it has no map to refuse");
                Ok(Response::large("application/json", body, slot))
            }
            _ => Err(Response::text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz")),
        }
    }

    fn source(&self) -> Result<Source, Response> {
        match &*self.phase.lock().unwrap_or_else(PoisonError::into_inner) {
            Phase::Serving(source) => Ok(source.clone()),
            Phase::Recovering => {
                Err(Response::text(StatusCode::SERVICE_UNAVAILABLE, "not ready: recovering"))
            }
            Phase::Stopping => {
                Err(Response::text(StatusCode::SERVICE_UNAVAILABLE, "not ready: stopping"))
            }
        }
    }
}

impl From<collect::Unanswered> for Response {
    fn from(error: collect::Unanswered) -> Self {
        Self::text(StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {error}"))
    }
}

/// A broker with a full drive stays ready, because consumers and deletions must still reach it.
fn readiness(source: &Source) -> Result<Response, Response> {
    let drives = source.drives()?;
    let (status, verdict) = match drives.iter().any(|drive| drive.online) {
        true => (StatusCode::OK, "ready"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready: no drive is online"),
    };
    let troubles = drives.iter().filter(|drive| !drive.online || drive.full).map(|drive| {
        format!("\ndrive {:?} is {}", drive.path, if drive.online { "full" } else { "offline" })
    });
    Ok(Response::text(status, verdict.to_owned() + &troubles.collect::<String>()))
}

/// Topic names have no character that a URL must escape.
fn parse_detail(query: &str) -> Result<Detail, Response> {
    match query.split_once('=') {
        _ if query.is_empty() => Ok(Detail::None),
        Some(("partitions", "*" | "%2A" | "%2a")) => Ok(Detail::All),
        Some(("partitions", topic)) if !topic.is_empty() && !topic.contains(['&', '%', ',']) => {
            Ok(Detail::Topic(topic.to_owned()))
        }
        _ => Err(Response::text(
            StatusCode::BAD_REQUEST,
            "the only parameter is partitions=TOPIC, or partitions=* for every topic",
        )),
    }
}

fn parse_interval(query: &str) -> Result<Duration, Response> {
    let ms = query.strip_prefix("interval_ms=").and_then(|ms| ms.parse().ok());
    let interval = ms.map(Duration::from_millis);
    interval.filter(|interval| TOP_INTERVAL_MS.contains(&interval.as_millis())).ok_or_else(|| {
        Response::text(StatusCode::BAD_REQUEST, "give interval_ms, from 100 to 10000")
    })
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    fn get(server: &Server, path: &str) -> String {
        let (mut stream, mut reply) =
            (TcpStream::connect(server.address()).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    #[test]
    fn a_broker_that_is_recovering_or_stopping_is_healthy_but_not_ready() {
        let server = Server::start(&"127.0.0.1:0".parse().unwrap(), None).unwrap();
        for (phase, reason) in
            [(Phase::Recovering, "recovering\n"), (Phase::Stopping, "stopping\n")]
        {
            server.enter(phase);
            assert!(get(&server, "/healthz").starts_with("HTTP/1.1 200"));
            for reply in [get(&server, "/readyz"), get(&server, "/metrics")] {
                assert!(reply.starts_with("HTTP/1.1 503") && reply.ends_with(reason), "{reply}");
            }
        }
    }

    #[test]
    fn a_slot_is_refused_at_the_limit_and_given_again_once_one_is_dropped() {
        let slots = Slots::new(2);
        let (first, second) = (slots.take(), slots.take());
        assert!(first.is_ok() && second.is_ok() && slots.take().is_err());
        drop(first);
        assert!(slots.take().is_ok());
    }
}

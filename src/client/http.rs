//! Asks a broker's metrics port for a page, or an OpenID provider for keys or a token.

use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use ureq::Agent;
use ureq::http::Response;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};

use crate::config::Address;
use crate::io::text;
use crate::io::tls::Profile;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(45);
const IDLE_CONNECTIONS_MAX: usize = 64;
const REPLY_MAX_BYTES: u64 = 16 << 20;

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(10);
const PROVIDER_REPLY_MAX_BYTES: u64 = 1 << 20;

/// It asks only the address that it is given: no proxy, and no redirect's target.
fn agent(tls: Option<&Profile>, timeout: Duration) -> io::Result<Agent> {
    let config = Agent::config_builder()
        .max_idle_connections(IDLE_CONNECTIONS_MAX)
        .max_idle_connections_per_host(IDLE_CONNECTIONS_MAX)
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(timeout));
    let Some(tls) = tls else { return Ok(config.build().into()) };
    let connector = ().chain(TcpConnector::default()).chain(tls.connector()?);
    Ok(Agent::with_parts(config.build(), connector, DefaultResolver::default()))
}

/// The reply, whatever its status, with its body yet to be read.
pub fn http_open(
    address: &Address,
    tls: Option<&Profile>,
    target: &str,
) -> Result<Response<ureq::Body>, ureq::Error> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let request = agent(tls, REPLY_TIMEOUT)?.get(format!("{scheme}://{address}{target}"));
    request.header("Connection", "close").call()
}

/// The same, for a body that is short.
pub fn http_get(
    address: &Address,
    tls: Option<&Profile>,
    target: &str,
) -> Result<Response<String>, ureq::Error> {
    let (head, body) = http_open(address, tls, target)?.into_parts();
    let text = body.into_with_config().limit(REPLY_MAX_BYTES).lossy_utf8(true).read_to_string()?;
    Ok(Response::from_parts(head, text))
}

/// The text at an https, http or file URL. It trusts the system's authorities.
pub fn read_url(url: &str) -> io::Result<String> {
    match url.strip_prefix("file:") {
        Some(path) => text::read(path.as_ref(), PROVIDER_REPLY_MAX_BYTES).map_err(io::Error::other),
        None => provider_reply(provider_agent(url)?.get(url).call()),
    }
}

/// An access token for a client's id and secret. A file URL has the token itself.
pub fn fetch_token(
    url: &str,
    (id, secret): (&str, &str),
    scope: Option<&str>,
) -> io::Result<String> {
    if url.starts_with("file:") {
        return Ok(read_url(url)?.trim().to_owned());
    }
    let form =
        [("grant_type", "client_credentials")].into_iter().chain(scope.map(|it| ("scope", it)));
    let login = format!("Basic {}", BASE64.encode(format!("{id}:{secret}")));
    let reply = provider_reply(
        provider_agent(url)?.post(url).header("Authorization", login).send_form(form),
    )?;
    let reply: serde_json::Value = serde_json::from_str(&reply)?;
    reply["access_token"]
        .as_str()
        .map(Into::into)
        .ok_or(io::Error::other("its reply has no access_token"))
}

/// For the host of an https or http URL. It trusts the system's authorities.
pub fn agent_for(url: &str, timeout: Duration) -> io::Result<Agent> {
    agent(url.to_lowercase().starts_with("https:").then(Profile::default).as_ref(), timeout)
}

fn provider_agent(url: &str) -> io::Result<Agent> {
    agent_for(url, PROVIDER_TIMEOUT)
}

fn provider_reply(reply: Result<Response<ureq::Body>, ureq::Error>) -> io::Result<String> {
    let (head, body) = reply.map_err(ureq::Error::into_io)?.into_parts();
    if !head.status.is_success() {
        return Err(io::Error::other(format!("it answers {}", head.status)));
    }
    body.into_with_config()
        .limit(PROVIDER_REPLY_MAX_BYTES)
        .read_to_string()
        .map_err(ureq::Error::into_io)
}

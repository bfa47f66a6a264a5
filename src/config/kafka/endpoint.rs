//! The lists in `listeners`, `advertised.listeners` and `listener.security.protocol.map`.

use std::collections::BTreeMap;

use crate::config::listener::SecurityProtocol;
use crate::config::{Address, Problems, quote};

/// `NAME://HOST:PORT`. An empty host is held as the wildcard.
#[derive(Clone)]
pub struct Endpoint {
    /// In capitals.
    pub name: String,
    pub address: Address,
}

pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn parse_endpoints(key: &str, text: &str, problems: &mut Problems) -> Vec<Endpoint> {
    let mut endpoints = Vec::<Endpoint>::new();
    for item in items(text) {
        let is_name =
            |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
        let parts = item.split_once("://").filter(|(name, _)| !name.is_empty() && is_name(name));
        let parsed = parts.and_then(|(name, address)| {
            let host = if address.starts_with(':') { "0.0.0.0" } else { "" };
            Some(Endpoint {
                name: name.to_uppercase(),
                address: format!("{host}{address}").parse().ok()?,
            })
        });
        match parsed {
            None => problems.add(format!(
                "{key} has {}: write NAME://HOST:PORT, such as PLAINTEXT://:9092",
                quote(item)
            )),
            Some(new) if endpoints.iter().any(|it| it.name == new.name) => problems
                .add(format!("{key} has {} twice: give each listener a name of its own", new.name)),
            Some(new) => endpoints.push(new),
        }
    }
    endpoints
}

/// A listener that has the name of a protocol need not be in the text.
pub fn parse_protocols(text: &str, problems: &mut Problems) -> BTreeMap<String, SecurityProtocol> {
    let mut protocols = BTreeMap::from(SecurityProtocol::ALL.map(|it| (it.name().to_owned(), it)));
    for item in items(text) {
        let (name, protocol) = item.split_once(':').unwrap_or_default();
        match SecurityProtocol::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(protocol.trim())) {
            Some(protocol) => drop(protocols.insert(name.trim().to_uppercase(), protocol)),
            None => problems.add(format!(
                "listener.security.protocol.map has {}: write NAME:PROTOCOL, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL",
                quote(item)
            )),
        }
    }
    protocols
}

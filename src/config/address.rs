//! A host and a port, as given to `listen` and `advertise`, and a voter as given to `voters`.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// `HOST:PORT`. An IPv6 host is written in brackets and held without them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Whether the host means "every interface", which no client can connect to.
    pub fn is_wildcard(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "expected HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092";
        const HOST_LEN_MAX: usize = 253;
        if text.contains("://") {
            return Err(format!("{FORM}, with no scheme before it"));
        }
        let (host, port) = text.trim().rsplit_once(':').ok_or(FORM)?;
        let port = port.parse().map_err(|_| format!("{FORM}, with a port up to 65535"))?;
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ip) if ip.parse::<Ipv6Addr>().is_ok() => ip,
            None if (1..=HOST_LEN_MAX).contains(&host.len()) && host.chars().all(in_name) => host,
            _ => return Err(FORM.to_owned()),
        };
        Ok(Self { host: host.to_owned(), port })
    }
}

/// `ID@HOST:PORT`: a node, and where its peers reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    pub node_id: i32,
    pub address: Address,
}

impl Voter {
    /// Stands for the id of one that the settings know only by its address.
    pub const UNKNOWN_ID: i32 = -1;

    /// Whether it is the node with this id, which others reach at `address`.
    pub fn is(&self, node_id: i32, address: &str) -> bool {
        match self.node_id {
            Self::UNKNOWN_ID => self.address.to_string() == address,
            known => known == node_id,
        }
    }
}

pub(super) fn parse_voters(items: &[&str]) -> Result<Vec<Voter>, String> {
    const FORM: &str = "expected a list of ID@HOST:PORT, such as 1@10.0.0.1:9093,2@10.0.0.2:9093";
    let mut voters = Vec::<Voter>::new();
    for item in items {
        let (id, address) = item.split_once('@').ok_or(FORM)?;
        let node_id = id.trim().parse().ok().filter(|id| *id >= 0).ok_or(FORM)?;
        let address: Address = address.parse()?;
        if address.is_wildcard() || address.port == 0 {
            return Err(format!("peers cannot connect to {address}: give its real host and port"));
        }
        if voters.iter().any(|known| known.node_id == node_id || known.address == address) {
            return Err(format!("{node_id}@{address} repeats an id or an address"));
        }
        voters.push(Voter { node_id, address });
    }
    Ok(voters)
}

impl fmt::Display for Voter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node_id {
            Self::UNKNOWN_ID => self.address.fmt(f),
            id => write!(f, "{id}@{}", self.address),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

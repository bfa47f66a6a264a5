//! Follows a client's first steps: the bootstrap address, and then each address that the cluster
//! advertises.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::time::Duration;

use super::Finding;
use crate::client::{ClientError, Connection, Interrupt, Security};
use crate::config::Address;
use crate::protocol::metadata::{MetadataRequest, MetadataResponse, MetadataResponseBroker};

const TIMEOUT: Duration = Duration::from_secs(5);
const BROKERS_MAX: usize = 100;
const CHECK: &str = "advertised";

pub fn examine(bootstrap: &Address, security: &Security) -> Vec<Finding> {
    let cluster = match ask(bootstrap, security) {
        Ok(cluster) => cluster,
        Err(error) => {
            let remedy = format!("{}; check --bootstrap and the broker's --listen", cause(&error));
            return vec![Finding::problem("bootstrap", error.to_string(), &remedy)];
        }
    };
    let brokers = cluster.brokers.iter().take(BROKERS_MAX);
    let advertised = brokers.map(|broker| follow(bootstrap, security, &cluster, broker));
    let answers = Finding::new("bootstrap", format!("{bootstrap} answers"));
    std::iter::once(answers).chain(advertised).collect()
}

fn ask(address: &Address, security: &Security) -> Result<MetadataResponse, ClientError> {
    Connection::open(address, security, TIMEOUT, Interrupt::default())?
        .call(&MetadataRequest::default(), TIMEOUT)
}

fn follow(
    bootstrap: &Address,
    security: &Security,
    cluster: &MetadataResponse,
    MetadataResponseBroker { node_id, host, port, .. }: &MetadataResponseBroker,
) -> Finding {
    let address = Address { host: host.to_string(), port: u16::try_from(*port).unwrap_or(0) };
    let claim = format!("broker {node_id} is advertised at {address}");
    let trouble = match ruled_out(bootstrap, &address).ok_or_else(|| ask(&address, security)) {
        Ok(reason) => reason,
        Err(Ok(reply)) if reply.cluster_id == cluster.cluster_id => {
            return Finding::new(CHECK, format!("{claim}, and answers there"));
        }
        Err(Ok(_)) => "a broker of another cluster answers there",
        Err(Err(error)) => cause(&error),
    };
    let remedy = format!(
        "clients leave the bootstrap address for the advertised one, so advertise one that they \
         can reach: --advertise for corelog, advertised.listeners for Kafka. If this broker is \
         the one that answered, that is {bootstrap}"
    );
    Finding::problem(CHECK, format!("{claim}, but {trouble}"), &remedy)
}

/// Why an advertised address cannot be right, whatever answers there.
fn ruled_out(bootstrap: &Address, advertised: &Address) -> Option<&'static str> {
    let is_loopback =
        |host: &str| host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    if advertised.is_wildcard() || advertised.port == 0 {
        return Some("that is a wildcard, which no client can connect to");
    }
    (is_loopback(&advertised.host) && !is_loopback(&bootstrap.host))
        .then_some("to a client on any other machine or container that means the client itself")
}

fn cause(error: &ClientError) -> &'static str {
    let cause = match error {
        ClientError::Connect { cause, .. } => cause,
        ClientError::Tls { .. } => return "one end does not accept the other's certificate",
        ClientError::Login { .. } => return "it refuses the login",
        _ => return "what listens there does not speak Kafka's protocol, or wants --tls or --user",
    };
    match cause.kind() {
        ErrorKind::ConnectionRefused => {
            "nothing listens there, as when a container's port is published under another number"
        }
        ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
            "it is out of reach from here: a firewall, or an address inside a private network"
        }
        _ if cause.raw_os_error().is_none() => "that name does not resolve from here",
        _ => "this machine cannot open a connection to it",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_wrong_only_for_a_broker_that_was_reached_from_outside() {
        let wrong = |from: &str, to: &str| {
            ruled_out(&from.parse().unwrap(), &to.parse().unwrap()).is_some()
        };
        assert!(wrong("broker.example:9092", "localhost:9092"));
        assert!(wrong("localhost:9092", "0.0.0.0:9092"));
        assert!(!wrong("[::1]:9092", "127.0.0.1:9092"));
        assert!(!wrong("localhost:9092", "broker.example:9092"));
    }
}

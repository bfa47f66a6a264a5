//! TLS, logins, ACLs and quotas.

/// A struct with some of its fields set.
macro_rules! some {
    ($($path:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut made = p::$($path)::+::default();
        $(made.$field = $value;)*
        made
    }};
}

mod acls;
mod login;
mod passwords;
mod quotas;
mod rights;
mod sessions;
mod tls;

use std::fs;

use corelog::client::{Connection, Interrupt, Security};
use corelog::security::{Login, Mechanism};

use crate::cli::Cli;
use crate::metrics::Port;
use crate::support::{Broker, Launch, PATIENCE, wait_for};

const PASSWORD: &str = "correct horse";

/// A broker that wants a login, and has the users admin and ann.
fn with_users(protocol: &str) -> Launch {
    let launch = Launch::new();
    fs::write(launch.directory().join("users"), format!("admin={PASSWORD}\nann={PASSWORD}\n"))
        .unwrap();
    fs::write(launch.directory().join("password"), format!("{PASSWORD}\n")).unwrap();
    launch
        .flag("--metrics", "127.0.0.1:0")
        .set("security.protocol", protocol)
        .set("sasl.users.file", "users")
        .set("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512")
        .set("offsets.topic.num.partitions", "1")
        .set("transaction.state.log.num.partitions", "1")
        .set("group.initial.rebalance.delay.ms", "0")
}

fn path(launch: &Launch, name: &str) -> String {
    launch.directory().join(name).display().to_string()
}

fn cli_as(launch: &Launch, address: &str, user: &str) -> Cli {
    Cli::at(address).with(&["--user", user, "--password-file", &path(launch, "password")])
}

fn login(user: &str) -> Security {
    Security {
        tls: None,
        tokens: None,
        login: Some(Login {
            mechanism: Mechanism::Plain,
            user: user.into(),
            password: PASSWORD.into(),
        }),
    }
}

pub fn connect(address: &str, security: &Security) -> Connection {
    Connection::open(&address.parse().unwrap(), security, PATIENCE, Interrupt::default()).unwrap()
}

/// Waits until the broker's only fetch has passed its checks and waits for records. It holds memory
/// from just before those checks, and a scrape cannot come between the two.
fn wait_until_parked(broker: &Broker) {
    let port = Port::of(broker);
    wait_for("the fetch to park", || {
        (port.page("").sum("memory_used_bytes", r#"share="fetches""#) > 0.0).then_some(())
    });
}

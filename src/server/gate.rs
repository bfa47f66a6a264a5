//! What a listener asks of its clients, and the certificates that it shows them.

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;

use super::provider::{self, Provider};
use crate::config::{Listener, Problems, Settings, jaas};
use crate::io::text::{self, TextError};
use crate::io::tls::Certificates;
use crate::security::{FileUsers, Mechanism, PrincipalRules};
use crate::shard::Shard;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const USERS_FILE_BYTES_MAX: u64 = 1 << 20;

/// One listener's name, and how its clients must connect and log in. The default asks nothing.
#[derive(Default)]
pub struct Gate {
    /// Empty for the main listener.
    pub name: String,
    pub tls: Option<Arc<Certificates>>,
    /// Empty if clients do not log in.
    pub mechanisms: Vec<Mechanism>,
    pub principal_rules: PrincipalRules,
    /// If its JAAS settings have users, PLAIN takes only those.
    pub plain_users: Option<FileUsers>,
    pub provider: Option<Arc<Provider>>,
    /// The longest that a login lasts.
    pub session_max: Option<Duration>,
}

impl Gate {
    pub fn new(listener: &Listener, socket: &TcpListener) -> anyhow::Result<Arc<Self>> {
        let setting = listener.setting("security.protocol");
        if !listener.authenticates() {
            warn_if_exposed(socket, &format!("asks nobody who they are; set {setting}=SASL_SSL"));
        } else if listener.tls.is_none() {
            warn_if_exposed(
                socket,
                &format!("sends logins and records unencrypted; set {setting}=SASL_SSL"),
            );
        }
        Ok(Arc::new(Self {
            name: listener.name.clone(),
            tls: certificates(listener)?,
            mechanisms: listener.mechanisms.iter().filter_map(|it| Mechanism::named(it)).collect(),
            principal_rules: principal_rules(listener)?,
            plain_users: plain_users(listener)?,
            provider: listener.oauth.clone().map(Provider::start).transpose()?,
            session_max: listener.session_max,
        }))
    }

    /// Finds all that [`Gate::new`] would refuse.
    pub fn check(listener: &Listener, problems: &mut Problems) {
        problems.note(certificates(listener));
        problems.note(principal_rules(listener));
        problems.note(plain_users(listener));
        let file =
            listener.oauth.as_ref().map(|it| &*it.keys_url).filter(|it| it.starts_with("file:"));
        problems.note(file.map(provider::fetch).transpose());
    }
}

/// The settings' own check reports a listener that has no certificate.
fn certificates(listener: &Listener) -> std::io::Result<Option<Arc<Certificates>>> {
    let tls = listener.tls.clone().filter(|(profile, _)| profile.identity.is_some());
    tls.map(|(profile, client_auth)| Certificates::load(profile, client_auth)).transpose()
}

fn principal_rules(listener: &Listener) -> anyhow::Result<PrincipalRules> {
    let setting = listener.setting("ssl.principal.mapping.rules");
    PrincipalRules::parse(&listener.principal_rules).map_err(|why| anyhow!("{setting} {why}"))
}

fn plain_users(listener: &Listener) -> anyhow::Result<Option<FileUsers>> {
    if listener.mechanisms.is_empty() {
        return Ok(None);
    }
    let modules =
        jaas::of_listener(&listener.kafka_name, &listener.jaas).map_err(|why| anyhow!(why))?;
    let mut users = modules.iter().filter(|it| it.is_plain()).flat_map(|it| it.users()).peekable();
    Ok(users.peek().is_some().then(|| FileUsers::from_pairs(users)))
}

pub fn warn_if_exposed(socket: &TcpListener, weakness: &str) {
    if let Some(address) =
        socket.local_addr().ok().filter(|it| !it.ip().to_canonical().is_loopback())
    {
        tracing::warn!("{address} can be reached from other machines, and {weakness}");
    }
}

/// The users of `sasl.users.file`.
pub fn read_users(settings: &Settings) -> anyhow::Result<FileUsers> {
    let Some(path) = &settings.users_file else { return Ok(FileUsers::default()) };
    let name = path.display();
    let text = text::read(path, USERS_FILE_BYTES_MAX).map_err(|error| match error {
        TextError::TooLong { .. } => anyhow!("{name} is over 1 MiB: is it the file of users?"),
        error => anyhow!("cannot read sasl.users.file {name}: {error}"),
    })?;
    FileUsers::parse(&text).map_err(|(line, problem)| anyhow!("{name}:{line}: {problem}"))
}

/// Takes up new certificates for as long as the broker runs. Open connections keep their sessions.
pub async fn keep_fresh(shard: Rc<Shard>, certificates: Arc<Certificates>) {
    let (file, mut complaint) = (certificates.source(), None);
    loop {
        shard.runtime.sleep(RELOAD_INTERVAL).await;
        let certificates = certificates.clone();
        let outcome =
            crate::io::blocking(move || certificates.reload()).await.map_err(|it| it.to_string());
        match &outcome {
            Ok(true) => tracing::info!(%file, "reloaded a certificate"),
            Err(error) if complaint.as_ref() != Some(error) => {
                tracing::warn!("{error}; the certificate from before stays in use");
            }
            _ => {}
        }
        complaint = outcome.err();
    }
}

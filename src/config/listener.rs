//! The listeners that the settings describe: the main one, and one for each `listener.NAME`.

use std::collections::BTreeMap;

use super::broker::TABLE;
use super::kind::{Input, Value};
use super::{Address, ConfigError, Settings, bad_value, quote};
use crate::io::tls::{ClientAuth, Files};

/// What a named listener may set. It inherits all but its addresses from the main one.
const KEYS: [&str; 8] = [
    "listen",
    "advertise",
    "security.protocol",
    "ssl.certificate.file",
    "ssl.key.file",
    "ssl.ca.file",
    "ssl.client.auth",
    "sasl.enabled.mechanisms",
];
const NAME_LEN_MAX: usize = 64;

/// Whether a listener's clients use TLS, log in, or do both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecurityProtocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

/// A port for clients, with the TLS and the login that it asks of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    /// Empty for the main one.
    pub name: String,
    pub listen: Address,
    pub advertise: Option<Address>,
    pub tls: Option<(Files, ClientAuth)>,
    /// Empty if clients do not log in.
    pub mechanisms: Vec<String>,
}

impl Listener {
    /// What a user changes to set one of [`KEYS`] for this listener.
    pub fn setting(&self, key: &str) -> String {
        match &*self.name {
            "" if KEYS[..2].contains(&key) => format!("--{key}"),
            name => qualified(name, key),
        }
    }

    pub fn authenticates(&self) -> bool {
        !self.mechanisms.is_empty() || matches!(self.tls, Some((_, ClientAuth::Required)))
    }
}

fn qualified(name: &str, key: &str) -> String {
    if name.is_empty() { key.to_owned() } else { format!("listener.{name}.{key}") }
}

/// The `listener.NAME.*` settings, by the listener's name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedListeners(BTreeMap<String, BTreeMap<&'static str, Value>>);

impl NamedListeners {
    /// `None` if the key is no listener's.
    pub(super) fn set(&mut self, key: &str, input: &Input) -> Option<Result<(), ConfigError>> {
        let (name, own) = key.strip_prefix("listener.")?.split_once('.')?;
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_name = (1..=NAME_LEN_MAX).contains(&name.len()) && name.bytes().all(is_word);
        let Some(setting) =
            TABLE.iter().find(|it| is_name && it.name == own && KEYS.contains(&own))
        else {
            let message = format!(
                "unknown setting {}; write listener.NAME.KEY, where NAME is letters, digits, '-' and '_', and KEY is one of {}",
                quote(key),
                KEYS.join(", ")
            );
            return Some(Err(ConfigError(message)));
        };
        let value = setting.kind.parse(input).map_err(|why| bad_value(key, input, &why));
        Some(
            value.map(|it| {
                drop(self.0.entry(name.to_owned()).or_default().insert(setting.name, it))
            }),
        )
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl Settings {
    /// The main one is first.
    pub fn listeners(&self) -> Result<Vec<Listener>, ConfigError> {
        let mut listeners = vec![self.as_listener("")?];
        for (name, values) in &self.named_listeners.0 {
            if !values.contains_key("listen") {
                return Err(ConfigError(format!(
                    "listener {name} has no address: set listener.{name}.listen"
                )));
            }
            let mut own = Self { advertise: None, ..self.clone() };
            for setting in TABLE {
                values.get(setting.name).inspect(|&value| (setting.set)(&mut own, value.clone()));
            }
            let listener = own.as_listener(name)?;
            if let Some(key) =
                values.keys().find(|it| it.starts_with("ssl.") && listener.tls.is_none())
            {
                return Err(ConfigError(format!(
                    "listener.{name}.{key} is set, but the listener has no TLS: set listener.{name}.security.protocol to SSL or SASL_SSL"
                )));
            }
            listeners.push(listener);
        }
        // An operator who has given a certificate believes that it is in use.
        if self.certificate_file.is_some() && listeners.iter().all(|it| it.tls.is_none()) {
            let message = "ssl.certificate.file is set, but no listener uses TLS: set security.protocol to SSL or SASL_SSL";
            return Err(ConfigError(message.to_owned()));
        }
        if self.users_file.is_some() && listeners.iter().all(|it| it.mechanisms.is_empty()) {
            let message = "sasl.users.file is set, but no listener asks for a login: set security.protocol to SASL_SSL";
            return Err(ConfigError(message.to_owned()));
        }
        Ok(listeners)
    }

    /// The names of the listeners that ask their clients who they are.
    pub fn login_listeners(&self) -> Vec<String> {
        let listeners = self.listeners().unwrap_or_default().into_iter();
        listeners.filter(Listener::authenticates).map(|listener| listener.name).collect()
    }

    fn as_listener(&self, name: &str) -> Result<Listener, ConfigError> {
        let (has_tls, has_sasl) = match self.security_protocol {
            SecurityProtocol::Plaintext => (false, false),
            SecurityProtocol::Ssl => (true, false),
            SecurityProtocol::SaslPlaintext => (false, true),
            SecurityProtocol::SaslSsl => (true, true),
        };
        let client_auth = self.client_auth;
        let identity = self.certificate_file.clone().zip(self.key_file.clone());
        let authorities = self.authorities_file.clone().filter(|_| client_auth != ClientAuth::None);
        let (key, problem) =
            if self.advertise.as_ref().is_some_and(|to| to.is_wildcard() || to.port == 0) {
                (
                    "advertise",
                    "must be an address that clients can connect to, not a wildcard or port 0",
                )
            } else if has_tls && identity.is_none() {
                ("security.protocol", "asks for TLS: set ssl.certificate.file and ssl.key.file")
            } else if has_tls && client_auth != ClientAuth::None && authorities.is_none() {
                (
                    "ssl.client.auth",
                    "asks clients for certificates: set ssl.ca.file to say who signs them",
                )
            } else if has_sasl && self.sasl_mechanisms.is_empty() {
                ("sasl.enabled.mechanisms", "is empty: name at least one")
            } else {
                return Ok(Listener {
                    name: name.to_owned(),
                    listen: self.listen.clone(),
                    advertise: self.advertise.clone(),
                    tls: has_tls.then_some((Files { identity, authorities }, client_auth)),
                    mechanisms: if has_sasl { self.sasl_mechanisms.clone() } else { Vec::new() },
                });
            };
        Err(ConfigError(format!("{} {problem}", qualified(name, key))))
    }

    /// The files for links between nodes, if those use TLS.
    pub fn peer_tls(&self) -> Result<Option<Files>, ConfigError> {
        let identity = self.peer_certificate_file.clone().zip(self.peer_key_file.clone());
        match [&self.peer_certificate_file, &self.peer_key_file, &self.peer_authorities_file] {
            [None, None, None] => Ok(None),
            [Some(_), Some(_), authorities @ Some(_)] => Ok(Some(Files { identity, authorities: authorities.clone() })),
            _ => Err(ConfigError(
                "set all of peer.ssl.certificate.file, peer.ssl.key.file and peer.ssl.ca.file, or none".to_owned(),
            )),
        }
    }
}

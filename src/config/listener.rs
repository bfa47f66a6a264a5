//! The listeners that the settings describe: the main one, and one for each `listener.NAME`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::broker::{BrokerSetting, TABLE};
use super::kind::{Input, Value};
use super::{Address, ConfigError, Problems, Role, Settings, bad_value};
use crate::io::Secret;
use crate::io::tls::{ClientAuth, Identity, Profile, Store};

const NAME_LEN_MAX: usize = 64;

/// Whether a listener's clients use TLS, log in, or do both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecurityProtocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl SecurityProtocol {
    pub(super) const ALL: [Self; 4] =
        [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub fn name(self) -> &'static str {
        ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"][self as usize]
    }

    pub(super) fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub(super) fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// A port for clients, with the TLS and the login that it asks of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    /// Empty for the main one.
    pub name: String,
    /// What Kafka's settings and tools call it.
    pub kafka_name: String,
    pub listen: Address,
    pub advertise: Option<Address>,
    pub protocol: SecurityProtocol,
    pub tls: Option<(Profile, ClientAuth)>,
    pub principal_rules: String,
    /// Empty if clients do not log in.
    pub mechanisms: Vec<String>,
    pub jaas: (Secret, Option<PathBuf>),
    pub oauth: Option<OAuth>,
    /// The longest that a login lasts.
    pub session_max: Option<Duration>,
    /// Whether Kafka's `listeners` has made it.
    is_kafkas: bool,
}

/// Whose tokens a listener takes. What is empty is not checked.
#[derive(Clone, Debug, PartialEq)]
pub struct OAuth {
    pub keys_url: String,
    pub refresh: Duration,
    pub audiences: Vec<String>,
    pub issuer: String,
    pub skew: Duration,
    pub user_claim: String,
}

impl Listener {
    /// What a user changes to set `key` for this listener.
    pub fn setting(&self, key: &str) -> String {
        match (key, &*self.name) {
            ("listen", _) if self.is_kafkas => "listeners".to_owned(),
            ("advertise", _) if self.is_kafkas => "advertised.listeners".to_owned(),
            ("security.protocol", _) if self.is_kafkas => {
                format!("listener.security.protocol.map's {}", self.kafka_name)
            }
            _ if self.is_kafkas => format!("{key} of listener {}", self.kafka_name),
            ("listen" | "advertise", "") => format!("--{key}"),
            (_, "") => key.to_owned(),
            (_, name) => format!("listener.{name}.{key}"),
        }
    }

    pub fn authenticates(&self) -> bool {
        !self.mechanisms.is_empty() || matches!(self.tls, Some((_, ClientAuth::Required)))
    }
}

/// The setting that a listener may have of its own. It inherits all but its addresses.
pub(super) fn own_setting(key: &str) -> Option<&'static BrokerSetting> {
    let is_own = ["listen", "advertise", "security.protocol", "connections.max.reauth.ms"]
        .contains(&key)
        || key.starts_with("ssl.")
        || (key.starts_with("sasl.") && !key.ends_with(".file"));
    TABLE.iter().find(|setting| is_own && setting.name == key)
}

/// What one listener has of its own.
pub(super) type OwnValues = BTreeMap<&'static str, Value>;

/// Each listener's own settings, by its name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedListeners(BTreeMap<String, OwnValues>);

impl NamedListeners {
    /// `None` if the key is no listener's.
    pub(super) fn set(&mut self, key: &str, input: &Input) -> Option<Result<(), ConfigError>> {
        let (name, own) = key.strip_prefix("listener.")?.split_once('.')?;
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_name = (1..=NAME_LEN_MAX).contains(&name.len()) && name.bytes().all(is_word);
        let Some(setting) = own_setting(own).filter(|_| is_name) else {
            let hint = Settings::unknown(key);
            return Some(Err(ConfigError(format!(
                "{hint}. A listener's is listener.NAME.KEY, where NAME is letters, digits, '-' and '_', and KEY is listen, advertise, security.protocol, or starts with ssl. or sasl."
            ))));
        };
        let value = setting.kind.parse_any_case(input).map_err(|why| bad_value(key, input, &why));
        Some(
            value.map(|it| {
                drop(self.0.entry(name.to_owned()).or_default().insert(setting.name, it))
            }),
        )
    }

    /// Gives a listener these values, where it has none yet.
    pub(super) fn fill(&mut self, name: &str, mut values: OwnValues) {
        let own = self.0.entry(name.to_owned()).or_default();
        values.append(own);
        *own = values;
    }

    pub fn count(&self) -> usize {
        self.0.keys().filter(|name| !name.is_empty()).count()
    }
}

impl Settings {
    /// These settings as a listener sees them.
    pub(super) fn with(&self, values: &OwnValues) -> Self {
        let mut own = self.clone();
        for setting in TABLE {
            values.get(setting.name).inspect(|&value| (setting.set)(&mut own, value.clone()));
        }
        own
    }

    fn main_listener_settings(&self) -> Self {
        self.with(self.named_listeners.0.get("").unwrap_or(&OwnValues::new()))
    }

    /// The main one is first. A node that is only a controller has none.
    pub fn listeners(&self) -> Result<Vec<Listener>, ConfigError> {
        let mut problems = Problems::default();
        let listeners = self.listeners_as_far_as_known(&mut problems);
        problems.finish().map(|()| listeners)
    }

    /// The same, with those that have faults too.
    pub fn listeners_as_far_as_known(&self, problems: &mut Problems) -> Vec<Listener> {
        if self.kraft.role == Role::Controller {
            return Vec::new();
        }
        let mut listeners = vec![self.main_listener_settings().as_listener("", problems)];
        for (name, values) in self.named_listeners.0.iter().filter(|(name, _)| !name.is_empty()) {
            if !values.contains_key("listen") {
                problems.add(format!("listener {name} has no address: set listener.{name}.listen"));
            }
            let own = Self { advertise: None, ..self.clone() }.with(values);
            let key =
                values.keys().find(|it| it.starts_with("ssl.") && !own.security_protocol.has_tls());
            if let Some(key) = key {
                problems.add(format!(
                    "listener.{name}.{key} is set, but the listener has no TLS: set listener.{name}.security.protocol to SSL or SASL_SSL"
                ));
            }
            listeners.push(own.as_listener(name, problems));
        }
        let mut taken = Vec::from_iter(&self.peer_listen);
        for address in listeners.iter().map(|it| &it.listen).filter(|it| it.port != 0) {
            let overlaps = |other: &Address| {
                other.host == address.host || [other, address].iter().any(|it| it.host == "0.0.0.0")
            };
            if taken.iter().any(|other| other.port == address.port && overlaps(other)) {
                problems.add(format!(
                    "two listeners have port {}: give each a port of its own",
                    address.port
                ));
            }
            taken.push(address);
        }
        // An operator who has given a certificate believes that it is in use.
        let has_certificate = self.certificate_file.is_some()
            || (self.kraft.main_listener.is_none() && self.identity().is_some());
        if has_certificate && !self.metrics_tls && listeners.iter().all(|it| it.tls.is_none()) {
            problems.add("ssl.certificate.file or a keystore is set, but no listener uses TLS: set security.protocol to SSL or SASL_SSL");
        }
        if self.users_file.is_some() && listeners.iter().all(|it| it.mechanisms.is_empty()) {
            problems.add("sasl.users.file is set, but no listener asks for a login: set security.protocol to SASL_SSL");
        }
        listeners
    }

    /// The names of the listeners that ask their clients who they are.
    pub fn login_listeners(&self) -> Vec<String> {
        let listeners = self.listeners().unwrap_or_default().into_iter();
        let names = listeners.filter(Listener::authenticates).map(|listener| listener.name);
        // No listener for clients has such a name.
        names.chain(self.kraft.nodes_log_in.then(|| "/controller".to_owned())).collect()
    }

    fn as_listener(&self, name: &str, problems: &mut Problems) -> Listener {
        let protocol = self.security_protocol;
        let mechanisms =
            if protocol.has_sasl() { self.sasl_mechanisms.clone() } else { Vec::new() };
        let oauth = mechanisms.iter().any(|it| it == "OAUTHBEARER").then(|| OAuth {
            keys_url: self.jwks_url.clone(),
            refresh: self.jwks_refresh,
            audiences: self.token_audiences.clone(),
            issuer: self.token_issuer.clone(),
            skew: self.token_skew,
            user_claim: self.token_user_claim.clone(),
        });
        let main_name = self.kraft.main_listener.as_deref().unwrap_or(protocol.name());
        let listener = Listener {
            name: name.to_owned(),
            kafka_name: if name.is_empty() { main_name } else { name }.to_uppercase(),
            listen: self.listen.clone(),
            advertise: self.advertise.clone(),
            protocol,
            tls: protocol.has_tls().then(|| (self.tls_profile(), self.client_auth)),
            principal_rules: self.principal_rules.clone(),
            jaas: (self.jaas.clone(), self.jaas_file.clone()),
            session_max: Some(self.session_max).filter(|it| !it.is_zero()),
            is_kafkas: self.kraft.main_listener.is_some(),
            mechanisms,
            oauth,
        };
        for (key, problem) in self.faults(&listener) {
            problems.add(format!("{} {problem}", listener.setting(key)));
        }
        listener
    }

    /// Each setting that the listener cannot work with, and why.
    fn faults(&self, listener: &Listener) -> impl Iterator<Item = (&'static str, &'static str)> {
        let (tls, has_oauth) = (listener.tls.as_ref(), listener.oauth.is_some());
        let is_url =
            ["https://", "http://", "file:"].iter().any(|it| self.jwks_url.starts_with(it));
        let faults = [
            (
                self.advertise.as_ref().is_some_and(|to| to.is_wildcard() || to.port == 0),
                "advertise",
                "must be an address that clients can connect to, not a wildcard or port 0",
            ),
            (
                tls.is_some_and(|(profile, _)| profile.identity.is_none()),
                "security.protocol",
                "asks for TLS: set ssl.certificate.file and ssl.key.file, or ssl.keystore.location",
            ),
            (
                tls.is_some_and(|(profile, asks)| {
                    *asks != ClientAuth::None && profile.authorities.is_none()
                }),
                "ssl.client.auth",
                "asks clients for certificates: set ssl.ca.file or ssl.truststore.location to say who signs them",
            ),
            (
                tls.is_some() && self.keystore.is_some() && self.certificate_file.is_some(),
                "ssl.keystore.location",
                "and ssl.certificate.file are both set: keep one, or set the other to off",
            ),
            (
                tls.is_some() && self.truststore.is_some() && self.authorities_file.is_some(),
                "ssl.truststore.location",
                "and ssl.ca.file are both set: keep one, or set the other to off",
            ),
            (
                listener.protocol.has_sasl() && listener.mechanisms.is_empty(),
                "sasl.enabled.mechanisms",
                "is empty or has only GSSAPI, and corelog has no Kerberos: name PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER",
            ),
            (
                has_oauth && !is_url,
                "sasl.oauthbearer.jwks.endpoint.url",
                "must be the https, http or file URL of the provider's keys, since corelog takes no unsigned token",
            ),
            (
                self.jwks_url.split('/').nth(2).is_some_and(|host| host.contains('@'))
                    && !self.jwks_url.starts_with("file:"),
                "sasl.oauthbearer.jwks.endpoint.url",
                "has a login in it, which logs and tools would show: take that out",
            ),
            (
                has_oauth && self.token_audiences.is_empty() && !self.allows_any_audience,
                "sasl.oauthbearer.expected.audience",
                "is not set, so tokens for any service would do: set it",
            ),
            (
                has_oauth && self.token_issuer.is_empty() && !self.allows_any_issuer,
                "sasl.oauthbearer.expected.issuer",
                "is not set, so tokens of any issuer with those keys would do: set it",
            ),
        ];
        faults.into_iter().filter(|(applies, ..)| *applies).map(|(_, key, problem)| (key, problem))
    }

    fn identity(&self) -> Option<Identity> {
        let (certificates, key) = match (&self.certificate_file, &self.key_file, &self.keystore) {
            (Some(certificates), Some(key), _) => (certificates.clone().into(), key.clone().into()),
            (.., Some(path)) => {
                let store = Store::File(path.clone(), self.keystore_password.clone());
                (store.clone(), store)
            }
            _ if self.key_text.is_empty() => return None,
            _ => (
                Store::Setting("ssl.keystore.certificate.chain", self.certificate_text.clone()),
                Store::Setting("ssl.keystore.key", self.key_text.clone()),
            ),
        };
        Some(Identity { certificates, key, key_password: self.key_password.clone() })
    }

    /// What the `ssl.` settings say. A client's properties have the same.
    pub fn tls_profile(&self) -> Profile {
        let text = Some(self.authorities_text.clone()).filter(|it| !it.is_empty());
        let authorities = (self.authorities_file.clone().map(Store::from))
            .or(self
                .truststore
                .clone()
                .map(|path| Store::File(path, self.truststore_password.clone())))
            .or(text.map(|text| Store::Setting("ssl.truststore.certificates", text)));
        Profile {
            identity: self.identity(),
            authorities,
            protocols: self.tls_protocols.clone(),
            cipher_suites: self.cipher_suites.clone(),
            skips_name_check: false,
        }
    }

    /// The metrics port's TLS, if it has any.
    pub fn metrics_profile(&self) -> Result<Option<Profile>, ConfigError> {
        match self.metrics_tls.then(|| self.main_listener_settings().tls_profile()) {
            Some(Profile { identity: None, .. }) => Err(ConfigError(
                "metrics.ssl.enable needs a certificate: set ssl.certificate.file and ssl.key.file, or ssl.keystore.location".to_owned(),
            )),
            profile => Ok(profile),
        }
    }

    /// The TLS of links between nodes, if they have any.
    pub fn peer_tls(&self) -> Result<Option<(Profile, ClientAuth)>, ConfigError> {
        match [&self.peer_certificate_file, &self.peer_key_file, &self.peer_authorities_file].map(|it| it.clone().map(Store::from)) {
            [None, None, None] => Ok(self.kraft.peer_tls.clone()),
            [Some(certificates), Some(key), authorities @ Some(_)] => {
                let identity = Some(Identity { certificates, key, key_password: self.key_password.clone() });
                Ok(Some((Profile { identity, authorities, ..Profile::default() }, ClientAuth::Required)))
            }
            _ => Err(ConfigError(
                "set all of peer.ssl.certificate.file, peer.ssl.key.file and peer.ssl.ca.file, or none".to_owned(),
            )),
        }
    }
}

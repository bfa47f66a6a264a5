//! Turns Kafka's listeners, roles and quorum into corelog's listeners, voters and links between nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;

use ring::pbkdf2;

use super::endpoint::{Endpoint, items, parse_endpoints, parse_protocols};
use super::{KafkaSettings, SESSION_LIMIT};
use crate::config::address::parse_voters;
use crate::config::kind::Value;
use crate::config::listener::{OwnValues, SecurityProtocol};
use crate::config::{Address, JoinToken, Problems, Settings, Voter, jaas, quote};
use crate::io::tls::{ClientAuth, Profile};
use crate::io::{Secret, system};

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// What `process.roles` makes of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// It serves clients, and votes if it is among the voters.
    #[default]
    Both,
    Broker,
    /// It votes, and has neither clients nor partitions.
    Controller,
}

/// What Kafka's settings say of a node that none of corelog's can.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kraft {
    pub role: Role,
    /// Kafka's name for the main listener, if `listeners` has made that.
    pub main_listener: Option<String>,
    pub controller_listener: Option<(String, SecurityProtocol)>,
    /// Clients may have certificates from the same authority, so these do not show who is a node.
    pub peer_tls: Option<(Profile, ClientAuth)>,
    /// The rules that give the principal of such a certificate.
    pub peer_principal_rules: String,
    /// Whether the controller's listener asks who calls.
    pub nodes_log_in: bool,
    /// Made from the name and password with which Kafka's nodes would log in to each other.
    pub node_secret: Option<JoinToken>,
    /// Whether other nodes reach this one on its main listener's port.
    pub shares_port: bool,
}

struct Translation<'a> {
    kafka: &'a KafkaSettings,
    given: &'a BTreeSet<String>,
    problems: &'a mut Problems,
    protocols: BTreeMap<String, SecurityProtocol>,
    controller_names: Vec<String>,
    listeners: Vec<Endpoint>,
    advertised: Vec<Endpoint>,
}

pub(super) fn apply(
    kafka: &KafkaSettings,
    settings: &mut Settings,
    given: &BTreeSet<String>,
    problems: &mut Problems,
) {
    let get = |key| kafka.together.get(key).map(String::as_str).filter(|it| !it.is_empty());
    let implies_listener =
        get("advertised.listeners").or(get("process.roles")).is_some() && !given.contains("listen");
    let listeners = get("listeners").or(implies_listener.then_some("PLAINTEXT://:9092"));
    let mut translation = Translation {
        protocols: parse_protocols(
            get("listener.security.protocol.map").unwrap_or_default(),
            problems,
        ),
        controller_names: items(get("controller.listener.names").unwrap_or_default())
            .map(str::to_uppercase)
            .collect(),
        listeners: parse_endpoints("listeners", listeners.unwrap_or_default(), problems),
        advertised: parse_endpoints(
            "advertised.listeners",
            get("advertised.listeners").unwrap_or_default(),
            problems,
        ),
        kafka,
        given,
        problems,
    };
    if let Some(path) = get("metadata.log.dir").filter(|_| !given.contains("log.dirs")) {
        settings.data_dirs = vec![path.into()];
    }
    settings.kraft.role = translation.role();
    translation.check_names(settings);
    translation.set_listeners(settings);
    translation.set_voters(settings);
    if !settings.voters.is_empty() {
        translation.secure_links(settings);
    }
}

impl<'a> Translation<'a> {
    fn get(&self, key: &str) -> Option<&'a str> {
        self.kafka.together.get(key).map(String::as_str).filter(|it| !it.is_empty())
    }

    fn role(&mut self) -> Role {
        let text = self.get("process.roles").unwrap_or_default().to_lowercase();
        match Vec::from_iter(BTreeSet::from_iter(items(&text)))[..] {
            [] | ["broker", "controller"] => Role::Both,
            ["broker"] => Role::Broker,
            ["controller"] => Role::Controller,
            _ => {
                self.problems.add(format!(
                    "process.roles cannot be {}: expected broker, controller or both",
                    quote(&text)
                ));
                Role::Both
            }
        }
    }

    /// A setting for a listener that does not exist would be passed over, and leave another open.
    fn check_names(&mut self, settings: &Settings) {
        let quorum =
            ["process.roles", "controller.quorum.voters", "controller.quorum.bootstrap.servers"];
        let needing = quorum.into_iter().find(|key| self.get(key).is_some());
        if let Some(key) = needing.filter(|_| self.controller_names.is_empty()) {
            self.problems.add(format!(
                "{key} is set, but controller.listener.names is not: name the controllers' listener"
            ));
        }
        if self.get("listener.security.protocol.map").is_none() {
            for name in &self.controller_names {
                self.protocols.entry(name.clone()).or_insert(SecurityProtocol::Plaintext);
            }
        }
        let used = self.listeners.iter().map(|it| &it.name).chain(self.controller_names.first());
        for name in used.filter(|name| !self.protocols.contains_key(*name)) {
            self.problems.add(format!(
                "listener {name} has no protocol: add it to listener.security.protocol.map"
            ));
        }
        let prefixed =
            self.kafka.listeners.keys().chain(self.kafka.jaas.keys().map(|(name, _)| name));
        for name in
            prefixed.filter(|name| self.listeners.is_empty() || !self.protocols.contains_key(*name))
        {
            self.problems.add(format!(
                "a setting starts with listener.name.{}, but listeners has no {name}: correct it",
                name.to_lowercase()
            ));
        }
        for Endpoint { name, .. } in &self.advertised {
            if !self.controller_names.contains(name)
                && self.listeners.iter().all(|it| it.name != *name)
            {
                self.problems.add(format!(
                    "advertised.listeners has {name}, and listeners does not: add it there"
                ));
            }
        }
        let wanted = settings.security_protocol;
        let is_met = self.listeners.is_empty()
            || self.listeners.iter().any(|it| self.protocol(&it.name) == wanted);
        if wanted != SecurityProtocol::Plaintext && !is_met {
            self.problems.add(format!("security.protocol is {}, but no listener of listeners is: say so in listener.security.protocol.map", wanted.name()));
        }
    }

    fn protocol(&self, name: &str) -> SecurityProtocol {
        self.protocols.get(name).copied().unwrap_or(SecurityProtocol::Plaintext)
    }

    /// A listener's settings, but for its addresses.
    fn own_values(&self, name: &str, settings: &Settings) -> OwnValues {
        let (protocol, mut values) =
            (self.protocol(name), self.kafka.listeners.get(name).cloned().unwrap_or_default());
        values.insert("security.protocol", Value::Word(protocol.name()));
        values.retain(|key, _| protocol.has_tls() || !key.starts_with("ssl."));
        // As in Kafka, a listener that has SASL asks for certificates only if it is told so itself.
        if protocol == SecurityProtocol::SaslSsl {
            values.entry("ssl.client.auth").or_insert(Value::Word("none"));
        }
        if !self.given.contains("sasl.enabled.mechanisms") {
            values.entry("sasl.enabled.mechanisms").or_insert(Value::Words(Vec::new()));
        }
        // A listener has one limit for all of its mechanisms, so the shortest holds.
        let of_mechanisms = self.kafka.session_limits.iter().filter(|((it, _), _)| it == name);
        let general = settings.with(&values).session_max.as_millis() as i64;
        let limits = of_mechanisms.map(|(_, ms)| *ms).chain([general]).filter(|ms| *ms > 0);
        values.extend(
            limits.min().filter(|ms| *ms != general).map(|ms| (SESSION_LIMIT, Value::Number(ms))),
        );
        if values.contains_key("ssl.keystore.key") {
            values.entry("ssl.keystore.location").or_insert(Value::Automatic);
        }
        if values.contains_key("ssl.truststore.certificates") {
            values.entry("ssl.truststore.location").or_insert(Value::Automatic);
        }
        let modules = self.kafka.jaas.iter().filter(|((listener, _), _)| listener == name);
        let modules = Vec::from_iter(
            modules.map(|(_, text)| format!("{};", text.expose().trim().trim_end_matches(';'))),
        );
        if !modules.is_empty() || settings.jaas_file.is_some() {
            values.insert("sasl.jaas.config", Value::Secret(Secret::new(modules.join("\n"))));
        }
        values
    }

    /// The one between brokers is the main one, since it has the same name on every node.
    fn set_listeners(&mut self, settings: &mut Settings) {
        let mut clients = self.listeners.clone();
        clients.retain(|it| !self.controller_names.contains(&it.name));
        match (settings.kraft.role, clients.first()) {
            (Role::Controller, Some(Endpoint { name, .. })) => {
                return self.problems.add(format!("listeners has {name}, but process.roles has no broker: remove the one or add the other"));
            }
            (Role::Controller, None) => return,
            (_, None) if self.listeners.is_empty() => return,
            (_, None) => {
                return self.problems.add(
                    "listeners has none for clients: add one, or set process.roles=controller",
                );
            }
            _ => {}
        }
        let named =
            self.get("inter.broker.listener.name").or(self.get("security.inter.broker.protocol"));
        let main = clients
            .iter()
            .position(|it| it.name.eq_ignore_ascii_case(named.unwrap_or("PLAINTEXT")));
        if let (Some(name), None) = (named, main) {
            self.problems.add(format!("the listener between brokers is {}, and listeners has no such: correct inter.broker.listener.name", quote(name)));
        }
        clients.swap(0, main.unwrap_or(0));
        for (index, Endpoint { name, address }) in clients.into_iter().enumerate() {
            let (mut values, advertised) =
                (self.own_values(&name, settings), self.advertised_address(&name, &address));
            if index > 0 {
                values.insert("listen", Value::Address(address));
                values.extend(advertised.map(|it| ("advertise", Value::Address(it))));
                settings.named_listeners.fill(&name, values);
                continue;
            }
            if !self.given.contains("listen") {
                settings.listen = address;
            }
            if !self.given.contains("advertise") {
                // The file's address leads to the file's port, not to the one that has replaced it.
                settings.advertise = advertised
                    .filter(|_| !self.given.contains("listen") || settings.listen.is_wildcard());
            }
            settings.security_protocol = self.protocol(&name);
            settings.named_listeners.fill("", values);
            settings.kraft.main_listener = Some(name);
        }
    }

    fn advertised_address(&mut self, name: &str, listen: &Address) -> Option<Address> {
        let listed = self.advertised.iter().find(|it| it.name == name).map(|it| &it.address);
        match listed.unwrap_or(listen) {
            address if address.is_wildcard() => {
                let host = system::host_name().map_err(|error| format!("cannot learn this machine's name ({error}): give {name} a host in advertised.listeners"));
                Some(Address { port: address.port, host: self.problems.note(host)? })
            }
            _ => listed.cloned(),
        }
    }

    fn set_voters(&mut self, settings: &mut Settings) {
        let own = self
            .controller_names
            .iter()
            .find_map(|name| self.listeners.iter().find(|it| it.name == *name))
            .cloned();
        if !self.given.contains("voters") {
            settings.voters = self.voters(settings.node_id, own.as_ref());
        }
        let (role, id, is_listed) = (
            settings.kraft.role,
            settings.node_id,
            settings.voter_address(settings.node_id).is_some(),
        );
        if settings.voters.is_empty() {
            if role != Role::Both {
                self.problems.add("process.roles names one role, so other nodes must have the other: set controller.quorum.voters");
            }
            return;
        }
        if role == Role::Broker && is_listed {
            self.problems.add(format!("node {id} is a voter, but process.roles has no controller: correct node.id or process.roles"));
        } else if role != Role::Broker && !is_listed && self.get("process.roles").is_some() {
            self.problems.add(format!("node {id} is a controller, but is not among the voters: give controller.quorum.voters, with each controller's ID@HOST:PORT"));
        }
        if settings.peer_listen.is_none() {
            settings.peer_listen = own.map(|it| it.address);
        }
        settings.kraft.shares_port = role == Role::Broker && settings.peer_listen.is_none();
        if settings.kraft.shares_port && settings.listen.port == 0 {
            self.problems.add("a broker is known by its address, so its listener between brokers cannot have port 0: choose a port");
        }
    }

    fn voters(&mut self, node_id: i32, own: Option<&Endpoint>) -> Vec<Voter> {
        if let Some(text) = self.get("controller.quorum.voters") {
            // Java takes the wildcard for this machine, which is right only for a lone voter.
            let text = if text.contains(',') {
                text.to_owned()
            } else {
                text.replace("@0.0.0.0:", "@127.0.0.1:")
            };
            let voters = parse_voters(&Vec::from_iter(items(&text)));
            let voters = voters.map_err(|why| {
                format!("controller.quorum.voters cannot be {}: {why}", quote(&text))
            });
            return self.problems.note(voters).unwrap_or_default();
        }
        let mut voters = Vec::new();
        for item in items(self.get("controller.quorum.bootstrap.servers").unwrap_or_default()) {
            let address = item.parse().map_err(|why| {
                format!("controller.quorum.bootstrap.servers has {}: {why}", quote(item))
            });
            let Some(address) = self.problems.note(address) else { continue };
            let is_own = own.is_some_and(|own| self.leads_to(&address, own));
            voters
                .push(Voter { node_id: if is_own { node_id } else { Voter::UNKNOWN_ID }, address });
        }
        voters
    }

    /// Whether an address is surely that of one of this node's listeners.
    fn leads_to(&self, address: &Address, own: &Endpoint) -> bool {
        let is_advertised =
            self.advertised.iter().any(|it| it.name == own.name && it.address == *address);
        let is_local = |host: &str| {
            LOOPBACK.contains(&host)
                || system::host_name()
                    .is_ok_and(|name| [Some(host), host.split('.').next()].contains(&Some(&name)))
        };
        let is_bound = address.host == own.address.host
            || (is_local(&address.host)
                && (own.address.is_wildcard() || is_local(&own.address.host)));
        is_advertised || (is_bound && address.port == own.address.port)
    }

    /// One link carries what Kafka sends over the controller's listener and over that between
    /// brokers, so it has TLS if either has.
    fn secure_links(&mut self, settings: &mut Settings) {
        let names = [self.controller_names.first(), settings.kraft.main_listener.as_ref()];
        let [controller, main] = names.map(|name| {
            name.map(|name| (name.clone(), settings.with(&self.own_values(name, settings))))
        });
        let both = || controller.iter().chain(&main);
        if let Some((name, own)) = both().find(|(_, own)| own.security_protocol.has_tls()) {
            let is_controllers = controller.as_ref().is_some_and(|it| it.0 == *name);
            if !is_controllers && settings.kraft.role == Role::Broker {
                self.problems.add(format!(
                    "listener {name} has TLS and the controllers' has none, but nodes have one kind of link, which would carry records unencrypted: give the controllers' listener TLS too"
                ));
            }
            let general = self.kafka.together.get("ssl.endpoint.identification.algorithm");
            let checks_name = self.kafka.name_checks.get(name).copied();
            let skips_name_check = checks_name.or(general.map(|it| !it.is_empty())) == Some(false);
            let profile = Profile { skips_name_check, ..own.tls_profile() };
            if profile.identity.is_none()
                || (own.client_auth != ClientAuth::None && profile.authorities.is_none())
            {
                self.problems.add(format!(
                    "listener {name} has TLS: set ssl.keystore.location and ssl.truststore.location"
                ));
            }
            settings.kraft.peer_tls = Some((profile, own.client_auth));
            settings.kraft.peer_principal_rules = own.principal_rules.clone();
        }
        if let Some((name, own)) = &controller {
            let protocol = own.security_protocol;
            if protocol.has_sasl()
                && own.sasl_mechanisms.is_empty()
                && settings.kraft.role != Role::Broker
            {
                self.problems.add(format!(
                    "listener {name} has only GSSAPI, and corelog has no Kerberos: give it PLAIN in sasl.enabled.mechanisms, and the nodes a JAAS username and password"
                ));
            }
            settings.kraft.nodes_log_in = protocol.has_sasl()
                || (protocol.has_tls() && own.client_auth == ClientAuth::Required);
            settings.kraft.controller_listener = Some((name.clone(), protocol));
        }
        if let Some((name, own)) = both().find(|(_, own)| own.security_protocol.has_sasl()) {
            let modules = self
                .problems
                .note(jaas::of_listener(name, &(own.jaas.clone(), own.jaas_file.clone())));
            let login = modules
                .iter()
                .flatten()
                .find_map(|it| it.option("username").zip(it.option("password")));
            settings.kraft.node_secret = login.map(|(user, password)| node_secret(user, password));
        }
    }
}

fn node_secret(user: &str, password: &str) -> JoinToken {
    const ITERATIONS: NonZero<u32> = NonZero::new(16_384).unwrap();
    let (salt, mut secret) = (format!("corelog node {user}"), [0; 32]);
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA256,
        ITERATIONS,
        salt.as_bytes(),
        password.as_bytes(),
        &mut secret,
    );
    JoinToken::from_bytes(&secret).expect("it has the length")
}

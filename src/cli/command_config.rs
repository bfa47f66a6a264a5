//! `--command-config`: the properties that Kafka's own tools connect with.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::client::TokenEndpoint;
use crate::config::{Address, Config, Problems, jaas, properties, quote};
use crate::io::tls::Profile;
use crate::security::{Login, Mechanism};

/// Each key that is read as one of the broker's settings, with librdkafka's names for them.
const TLS_KEYS: [(&str, &str); 13] = [
    ("ssl.ca.location", "ssl.ca.file"),
    ("ssl.certificate.location", "ssl.certificate.file"),
    ("ssl.key.location", "ssl.key.file"),
    ("ssl.cipher.suites", ""),
    ("ssl.enabled.protocols", ""),
    ("ssl.key.password", ""),
    ("ssl.keystore.certificate.chain", ""),
    ("ssl.keystore.key", ""),
    ("ssl.keystore.location", ""),
    ("ssl.keystore.password", ""),
    ("ssl.truststore.certificates", ""),
    ("ssl.truststore.location", ""),
    ("ssl.truststore.password", ""),
];
const OTHER_KEYS: [&str; 8] = [
    "bootstrap.servers",
    "sasl.jaas.config",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.endpoint.identification.algorithm",
];

/// How a file says to connect. Its keys for producers and consumers are passed over.
#[derive(Default)]
pub struct CommandConfig {
    pub bootstrap: Vec<Address>,
    pub tls: Option<Profile>,
    pub login: Option<Login>,
    pub tokens: Option<TokenEndpoint>,
}

struct Values(BTreeMap<String, String>);

impl CommandConfig {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut problems, mut values) = (Problems::default(), BTreeMap::new());
        let known = || TLS_KEYS.iter().map(|(key, _)| *key).chain(OTHER_KEYS);
        for entry in properties::read(path, &mut problems) {
            let key = entry.key.to_lowercase();
            let is_near = |it: &&str| {
                strsim::damerau_levenshtein(it, &key.chars().take(100).collect::<String>()) <= 2
            };
            if let Some(nearest) = known().find(is_near).filter(|_| known().all(|it| it != key)) {
                problems.add(format!(
                    "{}: unknown key {}; the nearest is {nearest}",
                    entry.origin,
                    quote(&entry.key)
                ));
            }
            values.insert(key, entry.value());
        }
        problems.finish()?;
        Values(values).interpret().with_context(|| format!("cannot use {}", path.display()))
    }
}

impl Values {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn interpret(&self) -> Result<CommandConfig> {
        let (has_tls, has_sasl) = match &*self
            .get("security.protocol")
            .unwrap_or("PLAINTEXT")
            .to_uppercase()
        {
            "PLAINTEXT" => (false, false),
            "SSL" => (true, false),
            "SASL_PLAINTEXT" => (false, true),
            "SASL_SSL" => (true, true),
            other => bail!(
                "security.protocol cannot be {}: expected PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL",
                quote(other)
            ),
        };
        let servers = self
            .get("bootstrap.servers")
            .unwrap_or_default()
            .split(',')
            .map(str::trim)
            .filter(|it| !it.is_empty());
        let bootstrap = servers.map(|it| it.rsplit("://").next().unwrap_or(it).parse());
        let (login, tokens) = has_sasl.then(|| self.login()).transpose()?.unzip();
        Ok(CommandConfig {
            bootstrap: bootstrap
                .collect::<Result<_, String>>()
                .map_err(|why| anyhow!("in bootstrap.servers, {why}"))?,
            tls: has_tls.then(|| self.profile()).transpose()?,
            login,
            tokens: tokens.flatten(),
        })
    }

    fn profile(&self) -> Result<Profile> {
        let mut config = Config::default();
        for (key, own) in TLS_KEYS {
            self.get(key)
                .map(|value| config.set(if own.is_empty() { key } else { own }, value))
                .transpose()?;
        }
        let check = self.0.get("ssl.endpoint.identification.algorithm");
        let skips_name_check = check.is_some_and(|it| it.is_empty() || it == "none");
        Ok(Profile { skips_name_check, ..config.settings().tls_profile() })
    }

    fn login(&self) -> Result<(Login, Option<TokenEndpoint>)> {
        let name = self.get("sasl.mechanism").or(self.get("sasl.mechanisms")).unwrap_or("GSSAPI");
        let mechanism = Mechanism::named(&name.to_uppercase()).with_context(|| {
            format!("sasl.mechanism is {}: set it to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER", quote(name))
        })?;
        let modules = jaas::parse(self.get("sasl.jaas.config").unwrap_or_default());
        let modules = modules.map_err(|why| anyhow!("sasl.jaas.config {why}"))?;
        let find = |keys: &[&str], option: &str| {
            let in_module = || modules.iter().find_map(|it| it.option(option));
            keys.iter().find_map(|key| self.get(key)).or_else(in_module).map(str::to_owned)
        };
        if mechanism != Mechanism::OAuthBearer {
            let pair =
                find(&["sasl.username"], "username").zip(find(&["sasl.password"], "password"));
            let (user, password) =
                pair.context(r#"sasl.jaas.config needs username="..." and password="...""#)?;
            return Ok((Login { mechanism, user, password }, None));
        }
        let url = self
            .get("sasl.oauthbearer.token.endpoint.url")
            .context("OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url")?;
        let id = find(
            &["sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"],
            "clientId",
        );
        let secret = find(
            &[
                "sasl.oauthbearer.client.credentials.client.secret",
                "sasl.oauthbearer.client.secret",
            ],
            "clientSecret",
        );
        ensure!(
            url.starts_with("file:") || (id.is_some() && secret.is_some()),
            "OAUTHBEARER needs sasl.oauthbearer.client.credentials.client.id and sasl.oauthbearer.client.credentials.client.secret"
        );
        let login =
            Login { mechanism, user: id.unwrap_or_default(), password: secret.unwrap_or_default() };
        Ok((
            login,
            Some(TokenEndpoint {
                url: url.to_owned(),
                scope: find(&["sasl.oauthbearer.scope"], "scope"),
            }),
        ))
    }
}

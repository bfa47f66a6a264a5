//! The flags for TLS and SASL. A password is never an argument, which any process could read.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::command_config::CommandConfig;
use super::output::escape;
use crate::client::Security;
use crate::config::Address;
use crate::io::Secret;
use crate::io::text::{self, TextError};
use crate::io::tls::{Identity, Profile};
use crate::security::scram::Hash;
use crate::security::{Login, Mechanism};

const PASSWORD_VARIABLE: &str = "CORELOG_PASSWORD";
const PASSWORD_BYTES_MAX: usize = 1024;

/// The flags for TLS and SASL.
#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct Credentials {
    /// Kafka's client.properties, for its brokers, TLS and login; the other flags override it
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// Connect with TLS; each of the other --tls flags implies it
    #[arg(long, global = true)]
    tls: bool,
    /// The authorities to trust, in PEM [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Log in with SASL as this user
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// A file whose first line is the password [default: $CORELOG_PASSWORD]
    #[arg(long, global = true, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512 [default: SCRAM-SHA-512]
    #[arg(long, global = true, value_name = "NAME", requires = "user", value_parser = parse_mechanism)]
    mechanism: Option<Mechanism>,
}

impl Credentials {
    fn file(&self) -> Result<CommandConfig> {
        Ok(self.command_config.as_deref().map(CommandConfig::read).transpose()?.unwrap_or_default())
    }

    /// The brokers that a flag has given, or else those of the file.
    pub fn bootstrap(&self, given: &[Address]) -> Result<Vec<Address>> {
        Ok(if given.is_empty() { self.file()?.bootstrap } else { given.to_vec() })
    }

    pub fn tls_profile(&self) -> Result<Option<Profile>> {
        let has_flag = self.tls || self.tls_ca.is_some() || self.tls_cert.is_some();
        let Some(file) = self.file()?.tls.or(has_flag.then(Profile::default)) else {
            return Ok(None);
        };
        let identity =
            self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| Identity {
                certificates: certificate.into(),
                key: key.into(),
                key_password: Secret::default(),
            });
        let authorities = self.tls_ca.clone().map(Into::into);
        Ok(Some(Profile {
            identity: identity.or(file.identity),
            authorities: authorities.or(file.authorities),
            ..file
        }))
    }

    pub fn load(&self) -> Result<Security> {
        let tls = self.tls_profile()?.map(|it| it.connector()).transpose()?;
        let CommandConfig { login, tokens, .. } = self.file()?;
        let Some(user) = self.user.clone() else { return Ok(Security { tls, login, tokens }) };
        let mechanism = self
            .mechanism
            .or(login.map(|it| it.mechanism))
            .unwrap_or(Mechanism::Scram(Hash::Sha512));
        Ok(Security {
            tls,
            login: Some(Login { mechanism, user, password: self.password()? }),
            tokens,
        })
    }

    fn password(&self) -> Result<String> {
        let Some(path) = &self.password_file else {
            let found = std::env::var(PASSWORD_VARIABLE).ok().filter(|it| !it.is_empty());
            let found = found.with_context(|| {
                format!("--user needs --password-file, or the password in {PASSWORD_VARIABLE}")
            })?;
            return read_password(found.as_bytes())
                .with_context(|| format!("cannot read a password from {PASSWORD_VARIABLE}"));
        };
        let read = std::fs::File::open(path).map_err(Into::into).and_then(read_password);
        read.with_context(|| {
            format!("cannot read a password from {}", escape(path.display().to_string()))
        })
    }

    /// The same as the words of a command line.
    pub fn words(&self) -> Vec<String> {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|it| it.display().to_string());
        let valued = [
            ("--command-config", path(&self.command_config)),
            ("--tls-ca", path(&self.tls_ca)),
            ("--tls-cert", path(&self.tls_cert)),
            ("--tls-key", path(&self.tls_key)),
            ("--user", self.user.clone()),
            ("--password-file", path(&self.password_file)),
            ("--mechanism", self.mechanism.map(|it| it.name().to_owned())),
        ];
        let valued = valued.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        valued.flatten().chain(self.tls.then(|| "--tls".to_owned())).collect()
    }
}

/// The first line, without spaces at its ends, as in the broker's file of users.
pub fn read_password(source: impl Read) -> Result<String> {
    let line = match text::first_line(source, 2 * PASSWORD_BYTES_MAX as u64) {
        Err(TextError::Io(error)) => return Err(error.into()),
        line => line.ok(),
    };
    line.map(|line| line.trim().to_owned())
        .filter(|password| (1..=PASSWORD_BYTES_MAX).contains(&password.len()))
        .with_context(|| {
            format!("a password is one line of 1 to {PASSWORD_BYTES_MAX} bytes of UTF-8")
        })
}

fn parse_mechanism(text: &str) -> Result<Mechanism, &'static str> {
    Mechanism::named(&text.to_uppercase())
        .filter(|it| *it != Mechanism::OAuthBearer)
        .ok_or("expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
}

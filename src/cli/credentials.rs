//! The flags for TLS and SASL. A password is never an argument, which any process could read.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::output::escape;
use crate::client::Security;
use crate::io::text::{self, TextError};
use crate::io::tls::Files;
use crate::security::scram::Hash;
use crate::security::{Login, Mechanism};

const PASSWORD_VARIABLE: &str = "CORELOG_PASSWORD";
const PASSWORD_BYTES_MAX: usize = 1024;

/// The flags for TLS and SASL.
#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct Credentials {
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
    pub fn load(&self) -> Result<Security> {
        let identity = self.tls_cert.clone().zip(self.tls_key.clone());
        let files = Files { identity, authorities: self.tls_ca.clone() };
        let tls = (self.tls || files != Files::default()).then(|| files.connector()).transpose()?;
        let mechanism = self.mechanism.unwrap_or(Mechanism::Scram(Hash::Sha512));
        let login = self
            .user
            .clone()
            .map(|user| self.password().map(|password| Login { mechanism, user, password }));
        Ok(Security { tls, login: login.transpose()? })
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
    Mechanism::named(&text.to_uppercase()).ok_or("expected PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
}

//! The SASL mechanisms, and what a client logs in with.

use std::fmt;

use super::scram::Hash;

/// The SASL mechanisms by which a client can log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Hash),
    OAuthBearer,
}

impl Mechanism {
    const ALL: [Self; 4] =
        [Self::Plain, Self::Scram(Hash::Sha256), Self::Scram(Hash::Sha512), Self::OAuthBearer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Hash::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Hash::Sha512) => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }
}

/// What a client needs to log in. For OAUTHBEARER, they are its id and secret at the provider.
#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

impl Login {
    /// The one message of PLAIN (RFC 4616).
    pub fn to_plain(&self) -> String {
        format!("\0{}\0{}", self.user, self.password)
    }

    pub fn from_plain(message: &[u8]) -> Result<Self, &'static str> {
        let parts = str::from_utf8(message).map(|text| Vec::from_iter(text.splitn(3, '\0')));
        match parts.as_deref() {
            Ok(&[acting_as, user, password]) if ["", user].contains(&acting_as) => Ok(Self {
                mechanism: Mechanism::Plain,
                user: user.into(),
                password: password.into(),
            }),
            Ok([_, _, _]) => Err("one user cannot act as another"),
            _ => Err("the PLAIN message is malformed"),
        }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} by {}", self.user, self.mechanism.name())
    }
}

//! Users, each with a credential for one or both kinds of SCRAM. PLAIN is checked against either.

use bytes::Bytes;
use imbl::OrdMap;

use super::NAME_BYTES_MAX;
use super::scram::{Credential, Hash, ITERATIONS, SALT_BYTES};
use crate::protocol::{Str, messages};

messages! {
    /// A user with no credentials does not exist.
    pub struct User {
        name: Str,
        credentials: Vec<Credential>,
    }
}

#[derive(Clone, Debug, Default)]
pub struct Users(OrdMap<Str, Vec<Credential>>);

impl Users {
    /// Reads lines of `NAME=PASSWORD`. An error has its line's number, and none of its text.
    pub fn parse(text: &str, secret: &[u8]) -> Result<Self, (usize, &'static str)> {
        let mut users = Self::default();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let line = line.trim();
            // Lines that end in a lone CR would all pass for one comment.
            if line.contains(|it: char| it.is_control() && it != '\t') {
                return Err((
                    number,
                    "the line holds a control character; end lines with LF or CRLF",
                ));
            }
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (name, password) =
                line.split_once('=').ok_or((number, "expected NAME=PASSWORD"))?;
            let (name, password) = (name.trim(), password.trim());
            let is_quoted = |text: &str| {
                ['"', '\''].iter().any(|it| text.starts_with(*it) && text.ends_with(*it))
            };
            let problem = match () {
                () if name.is_empty() || name.len() > NAME_BYTES_MAX => {
                    "a name has 1 to 1024 bytes"
                }
                () if password.is_empty() => "the password is empty",
                () if is_quoted(name) || is_quoted(password) => "leave the quotes out",
                () if users.0.contains_key(name) => "this user is named twice",
                () => "",
            };
            if !problem.is_empty() {
                return Err((number, problem));
            }
            let credentials = Hash::ALL.map(|hash| {
                let salt = &hash.sign(secret, name.as_bytes())[..SALT_BYTES];
                Credential::from_password(hash, password.as_bytes(), salt, *ITERATIONS.start())
            });
            users.0.insert(name.into(), credentials.into());
        }
        Ok(users)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn credentials(&self, name: &str) -> Option<&[Credential]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// In order of their names.
    pub fn all(&self) -> impl Iterator<Item = User> {
        self.0.iter().map(|(name, it)| User { name: name.clone(), credentials: it.clone() })
    }

    pub fn set(&mut self, user: &User) {
        let detach = |it: &Credential| {
            let [salt, stored_key, server_key] =
                [&it.salt, &it.stored_key, &it.server_key].map(|it| Bytes::copy_from_slice(it));
            Credential { salt, stored_key, server_key, ..*it }
        };
        match &user.credentials[..] {
            [] => self.0.remove(&user.name),
            some => self.0.insert(user.name.detached(), some.iter().map(detach).collect()),
        };
    }
}

//! The users of `sasl.users.file`. They have no salts of their own: each takes its name's decoy's,
//! so that a stranger is told the same by a node that has the user and by one that has not.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use subtle::ConstantTimeEq;

use super::NAME_BYTES_MAX;
use super::scram::{Credential, Hash};

/// The names and passwords of a file of users, and the SCRAM credentials made from them.
#[derive(Default)]
pub struct FileUsers {
    passwords: BTreeMap<String, String>,
    /// The last credential that was made for each user and hash.
    derived: Mutex<BTreeMap<(String, i8), Credential>>,
}

impl FileUsers {
    /// Reads lines of `NAME=PASSWORD`. An error has its line's number, and none of its text.
    pub fn parse(text: &str) -> Result<Self, (usize, &'static str)> {
        let mut users = Self::default();
        for (line, number) in text.lines().zip(1..) {
            let line = line.trim();
            if line.contains(|it: char| it.is_control() && it != '\t') {
                return Err((number, "the line holds a control character; remove it"));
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
            let faults = [
                (name.is_empty() || name.len() > NAME_BYTES_MAX, "a name has 1 to 1024 bytes"),
                (password.is_empty(), "the password is empty"),
                (is_quoted(name) || is_quoted(password), "leave the quotes out"),
                (users.passwords.contains_key(name), "this user is named twice"),
            ];
            if let Some((_, problem)) = faults.into_iter().find(|(applies, _)| *applies) {
                return Err((number, problem));
            }
            users.passwords.insert(name.into(), password.into());
        }
        Ok(users)
    }

    /// An empty password would let anyone in, so such a user is left out.
    pub fn from_pairs<'a>(users: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let users = users.filter(|(_, password)| !password.is_empty());
        Self {
            passwords: users.map(|(name, password)| (name.into(), password.into())).collect(),
            ..Self::default()
        }
    }

    pub fn contains(&self, user: &str) -> bool {
        self.passwords.contains_key(user)
    }

    pub fn has_password(&self, user: &str, given: &str) -> bool {
        // Digests, so that the time taken says nothing of the length either.
        let digest = |password: &str| Hash::Sha256.sign(b"PLAIN", password.as_bytes());
        self.passwords.get(user).is_some_and(|known| digest(known).ct_eq(&digest(given)).into())
    }

    /// What [`FileUsers::derive`] has given for this decoy, if it has been asked.
    pub fn derived(&self, user: &str, decoy: &Credential) -> Option<Credential> {
        let derived = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        let known = derived.get(&(user.to_owned(), decoy.hash))?;
        ((&known.salt, known.iterations) == (&decoy.salt, decoy.iterations)).then(|| known.clone())
    }

    /// The user's credential with the decoy's salt. It is as slow as [`Hash::salt_password`].
    pub fn derive(&self, user: &str, decoy: &Credential) -> Option<Credential> {
        let (hash, password) = (Hash::from_code(decoy.hash)?, self.passwords.get(user)?);
        let made =
            Credential::from_password(hash, password.as_bytes(), &decoy.salt, decoy.iterations);
        let mut derived = self.derived.lock().unwrap_or_else(PoisonError::into_inner);
        derived.insert((user.to_owned(), decoy.hash), made.clone());
        Some(made)
    }
}

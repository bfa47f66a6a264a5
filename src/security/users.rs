//! Users, each with a credential for one or both kinds of SCRAM.

use bytes::Bytes;
use imbl::OrdMap;

use super::decoy::Decoys;
use super::scram::{Credential, Hash};
use crate::protocol::{Str, messages};

messages! {
    /// A user's name and SCRAM credentials.
    /// A user with no credentials does not exist.
    pub struct User {
        name: Str,
        credentials: Vec<Credential>,
    }
}

/// All of the cluster's SCRAM users, by name.
#[derive(Clone, Debug, Default)]
pub struct Users {
    by_name: OrdMap<Str, Vec<Credential>>,
    decoys: Decoys,
}

impl Users {
    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn credentials(&self, name: &str) -> Option<&[Credential]> {
        self.by_name.get(name).map(Vec::as_slice)
    }

    /// A credential that no password fits, and that looks like those of these users.
    pub fn decoy(&self, hash: Hash, name: &str, secret: &[u8]) -> Credential {
        self.decoys.make(hash, name, secret)
    }

    /// Whether neither has been changed since one was cloned from the other.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.by_name.ptr_eq(&other.by_name)
    }

    /// In order of their names.
    pub fn all(&self) -> impl Iterator<Item = User> {
        self.by_name.iter().map(|(name, it)| User { name: name.clone(), credentials: it.clone() })
    }

    pub fn set(&mut self, user: &User) {
        let detach = |it: &Credential| {
            let [salt, stored_key, server_key] =
                [&it.salt, &it.stored_key, &it.server_key].map(|it| Bytes::copy_from_slice(it));
            Credential { salt, stored_key, server_key, ..*it }
        };
        let old = match &user.credentials[..] {
            [] => self.by_name.remove(&user.name),
            some => self.by_name.insert(user.name.detached(), some.iter().map(detach).collect()),
        };
        old.iter().flatten().for_each(|it| self.decoys.count(it, false));
        user.credentials.iter().for_each(|it| self.decoys.count(it, true));
    }
}

/// Whether PLAIN takes a password: it must fit each of the credentials that were set last. A decoy
/// stands in for any other, so that every name takes as long.
pub fn fits_plain(stored: &[Credential], decoys: &[Credential; 2], password: &[u8]) -> bool {
    let verdicts = decoys.each_ref().map(|decoy| {
        let real = stored.iter().find(|it| it.hash == decoy.hash && !it.is_superseded);
        let fits = real.unwrap_or(decoy).fits(password);
        real.map(|_| fits)
    });
    verdicts.contains(&Some(true)) && !verdicts.contains(&Some(false))
}

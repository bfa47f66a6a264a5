//! Admin calls for SCRAM users.

use bytes::Bytes;

use crate::client::{Cluster, Result, check};
use crate::protocol::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, ScramCredentialDeletion, ScramCredentialUpsertion,
};
use crate::protocol::describe_user_scram_credentials::DescribeUserScramCredentialsRequest;
use crate::protocol::{ErrorCode, Str};
use crate::security::scram::{Hash, ITERATIONS};

/// Lists users, and sets and deletes their passwords.
pub struct UserAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> UserAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    /// Each user, with the kinds of SCRAM for which it has a password.
    pub fn list(&mut self) -> Result<Vec<(Str, Vec<Hash>)>> {
        let reply = self.cluster.retry(|cluster| {
            cluster.call_any(&DescribeUserScramCredentialsRequest { users: None })
        })?;
        check(reply.error_code, reply.error_message.as_deref())?;
        let users = reply.results.into_iter().map(|it| {
            (
                it.user,
                it.credential_infos
                    .iter()
                    .filter_map(|info| Hash::from_code(info.mechanism))
                    .collect(),
            )
        });
        Ok(users.collect())
    }

    /// Sets it for each hash, with that one's salt. The password itself is not sent.
    pub fn set_password(
        &mut self,
        name: &str,
        password: &str,
        salts: &[(Hash, &[u8])],
    ) -> Result<()> {
        let iterations = *ITERATIONS.start();
        let upsertions = salts.iter().map(|&(hash, salt)| ScramCredentialUpsertion {
            name: name.into(),
            mechanism: hash as i8,
            iterations,
            salt: Bytes::copy_from_slice(salt),
            salted_password: hash.salt_password(password.as_bytes(), salt, iterations).into(),
        });
        self.alter_user(upsertions.collect(), |upsertions| AlterUserScramCredentialsRequest {
            deletions: Vec::new(),
            upsertions,
        })
    }

    pub fn delete_passwords(&mut self, name: &str, hashes: &[Hash]) -> Result<()> {
        let deletions = hashes
            .iter()
            .map(|it| ScramCredentialDeletion { name: name.into(), mechanism: *it as i8 });
        self.alter_user(deletions.collect(), |deletions| AlterUserScramCredentialsRequest {
            deletions,
            upsertions: Vec::new(),
        })
    }

    /// The changes go in one request, since the first ends the user's logins and this may be one.
    /// Kafka takes only one change of a user at a time.
    fn alter_user<T: Clone>(
        &mut self,
        changes: Vec<T>,
        request: impl Fn(Vec<T>) -> AlterUserScramCredentialsRequest,
    ) -> Result<()> {
        match self.alter_users(&request(changes.clone())) {
            Err(error) if error.code() == Some(ErrorCode::DUPLICATE_RESOURCE) => {
                changes.into_iter().try_for_each(|change| self.alter_users(&request(vec![change])))
            }
            outcome => outcome,
        }
    }

    fn alter_users(&mut self, request: &AlterUserScramCredentialsRequest) -> Result<()> {
        self.cluster.retry(|cluster| {
            let results = cluster.call_any(request)?.results;
            results.iter().try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
    }
}

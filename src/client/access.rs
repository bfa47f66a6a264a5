//! Users and ACLs.

use bytes::Bytes;

use super::{Cluster, Result, check};
use crate::protocol::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, ScramCredentialDeletion, ScramCredentialUpsertion,
};
use crate::protocol::create_acls::{AclCreation, CreateAclsRequest};
use crate::protocol::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use crate::protocol::describe_acls::DescribeAclsRequest;
use crate::protocol::describe_user_scram_credentials::DescribeUserScramCredentialsRequest;
use crate::protocol::{ErrorCode, Str};
use crate::security::Acl;
use crate::security::scram::{Hash, ITERATIONS};

impl Cluster {
    /// Each user, with the kinds of SCRAM for which it has a password.
    pub fn users(&mut self) -> Result<Vec<(Str, Vec<Hash>)>> {
        let reply = self.retry(|cluster| {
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
        self.retry(|cluster| {
            let results = cluster.call_any(request)?.results;
            results.iter().try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
    }

    pub fn acls(&mut self, filter: DeleteAclsFilter) -> Result<Vec<Acl>> {
        let request = DescribeAclsRequest {
            resource_type_filter: filter.resource_type_filter,
            resource_name_filter: filter.resource_name_filter,
            pattern_type_filter: filter.pattern_type_filter,
            principal_filter: filter.principal_filter,
            host_filter: filter.host_filter,
            operation: filter.operation,
            permission_type: filter.permission_type,
        };
        let reply = self.retry(|cluster| cluster.call_any(&request))?;
        check(reply.error_code, reply.error_message.as_deref())?;
        let acls = reply.resources.iter().flat_map(|found| {
            found.acls.iter().map(|it| Acl {
                resource: found.resource_type,
                name: found.resource_name.clone(),
                pattern: found.pattern_type,
                principal: it.principal.clone(),
                host: it.host.clone(),
                operation: it.operation,
                permission: it.permission_type,
            })
        });
        Ok(acls.collect())
    }

    pub fn create_acls(&mut self, acls: &[Acl]) -> Result<()> {
        let creations = acls.iter().cloned().map(|acl| AclCreation {
            resource_type: acl.resource,
            resource_name: acl.name,
            resource_pattern_type: acl.pattern,
            principal: acl.principal,
            host: acl.host,
            operation: acl.operation,
            permission_type: acl.permission,
        });
        let request = CreateAclsRequest { creations: creations.collect() };
        self.retry(|cluster| {
            let results = cluster.call_any(&request)?.results;
            results.iter().try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
    }

    /// Says how many it has removed.
    pub fn delete_acls(&mut self, filters: Vec<DeleteAclsFilter>) -> Result<usize> {
        let request = DeleteAclsRequest { filters };
        self.retry(|cluster| {
            let results = cluster.call_any(&request)?.filter_results;
            results
                .iter()
                .map(|it| {
                    check(it.error_code, it.error_message.as_deref())
                        .map(|()| it.matching_acls.len())
                })
                .sum()
        })
    }
}

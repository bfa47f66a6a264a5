//! Admin calls for ACLs.

use crate::client::{Cluster, Result, check};
use crate::protocol::create_acls::{AclCreation, CreateAclsRequest};
use crate::protocol::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use crate::protocol::describe_acls::DescribeAclsRequest;
use crate::security::Acl;

/// Lists, creates and deletes ACLs.
pub struct AclAdmin<'a> {
    cluster: &'a mut Cluster,
}

impl<'a> AclAdmin<'a> {
    pub(super) fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster }
    }

    pub fn list(&mut self, filter: DeleteAclsFilter) -> Result<Vec<Acl>> {
        let request = DescribeAclsRequest {
            resource_type_filter: filter.resource_type_filter,
            resource_name_filter: filter.resource_name_filter,
            pattern_type_filter: filter.pattern_type_filter,
            principal_filter: filter.principal_filter,
            host_filter: filter.host_filter,
            operation: filter.operation,
            permission_type: filter.permission_type,
        };
        let reply = self.cluster.retry(|cluster| cluster.call_any(&request))?;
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

    pub fn create(&mut self, acls: &[Acl]) -> Result<()> {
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
        self.cluster.retry(|cluster| {
            let results = cluster.call_any(&request)?.results;
            results.iter().try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
    }

    /// Says how many it has removed.
    pub fn delete(&mut self, filters: Vec<DeleteAclsFilter>) -> Result<usize> {
        let request = DeleteAclsRequest { filters };
        self.cluster.retry(|cluster| {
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

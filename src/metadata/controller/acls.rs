//! CreateAcls, DeleteAcls and DescribeAcls.

use super::{Context, Draft, check_entries, code_and_message, invalid_request};
use crate::metadata::record::AclsChanged;
use crate::metadata::{Image, Record};
use crate::protocol::create_acls::{
    AclCreation, AclCreationResult, CreateAclsRequest, CreateAclsResponse,
};
use crate::protocol::delete_acls::{
    DeleteAclsFilter, DeleteAclsFilterResult, DeleteAclsMatchingAcl, DeleteAclsRequest,
    DeleteAclsResponse,
};
use crate::protocol::describe_acls::{
    AclDescription, DescribeAclsRequest, DescribeAclsResource, DescribeAclsResponse,
};
use crate::protocol::{ApiError, ErrorCode};
use crate::security::Acl;

/// Each filter of a request is tried on every ACL.
const FILTERS_MAX: usize = 1000;
const REMOVALS_PER_RECORD_MAX: usize = 500;

fn check_enabled(context: &Context<'_>) -> Result<(), ApiError> {
    let message = "ACLs are off: set acl.enable=true on every broker";
    context
        .settings
        .acl_enable
        .then_some(())
        .ok_or_else(|| ApiError::new(ErrorCode::SECURITY_DISABLED, message))
}

fn check_filter(context: &Context<'_>, filter: &DeleteAclsFilter) -> Result<(), ApiError> {
    check_enabled(context)?;
    let DeleteAclsFilter {
        resource_type_filter,
        pattern_type_filter,
        operation,
        permission_type,
        ..
    } = *filter;
    match [resource_type_filter, pattern_type_filter, operation, permission_type]
        .iter()
        .all(|it| *it > 0)
    {
        true => Ok(()),
        false => Err(invalid_request("the filter has a type or an operation that is unknown")),
    }
}

pub fn create_acls(
    image: &Image,
    context: &Context<'_>,
    request: &CreateAclsRequest,
) -> (Vec<Record>, CreateAclsResponse) {
    let mut draft = Draft::new(image);
    let results = request.creations.iter().map(|creation| {
        let outcome = check_enabled(context).and_then(|()| create(&mut draft, creation.clone()));
        let (error_code, error_message) = code_and_message(&outcome);
        AclCreationResult { error_code, error_message }
    });
    let response = CreateAclsResponse { throttle_time_ms: 0, results: results.collect() };
    (draft.records, response)
}

fn create(draft: &mut Draft, creation: AclCreation) -> Result<(), ApiError> {
    let acl = Acl {
        resource: creation.resource_type,
        name: creation.resource_name,
        pattern: creation.resource_pattern_type,
        principal: creation.principal,
        host: creation.host,
        operation: creation.operation,
        permission: creation.permission_type,
    };
    acl.check().map_err(invalid_request)?;
    let acls = &draft.image.policy().acls;
    if acls.contains(&acl) {
        return Ok(());
    }
    check_entries(acls.count(), "ACLs")?;
    draft.push(Record::AclsChanged(AclsChanged { added: vec![acl], removed: Vec::new() }))
}

/// An ACL that several filters match is reported under the first.
pub fn delete_acls(
    image: &Image,
    context: &Context<'_>,
    request: &DeleteAclsRequest,
) -> (Vec<Record>, DeleteAclsResponse) {
    let (mut left, mut removed) = (image.policy().acls.all(), Vec::new());
    let results = request.filters.iter().map(|filter| {
        let outcome = match request.filters.len() > FILTERS_MAX {
            true => {
                Err(invalid_request(format!("send at most {FILTERS_MAX} filters in one request")))
            }
            false => check_filter(context, filter),
        };
        let (first, (error_code, error_message)) = (removed.len(), code_and_message(&outcome));
        if outcome.is_ok() {
            removed.extend(left.extract_if(.., |acl| acl.matches(filter)));
        }
        let matching = removed[first..].iter().cloned().map(|acl| DeleteAclsMatchingAcl {
            error_code: ErrorCode::NONE,
            error_message: None,
            resource_type: acl.resource,
            resource_name: acl.name,
            pattern_type: acl.pattern,
            principal: acl.principal,
            host: acl.host,
            operation: acl.operation,
            permission_type: acl.permission,
        });
        DeleteAclsFilterResult { error_code, error_message, matching_acls: matching.collect() }
    });
    let response = DeleteAclsResponse { throttle_time_ms: 0, filter_results: results.collect() };
    let record = |acls: &[Acl]| {
        Record::AclsChanged(AclsChanged { added: Vec::new(), removed: acls.to_vec() })
    };
    (removed.chunks(REMOVALS_PER_RECORD_MAX).map(record).collect(), response)
}

pub fn describe_acls(
    image: &Image,
    context: &Context<'_>,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let filter = DeleteAclsFilter {
        resource_type_filter: request.resource_type_filter,
        resource_name_filter: request.resource_name_filter,
        pattern_type_filter: request.pattern_type_filter,
        principal_filter: request.principal_filter,
        host_filter: request.host_filter,
        operation: request.operation,
        permission_type: request.permission_type,
    };
    let outcome = check_filter(context, &filter).map(|()| image.policy().acls.all());
    let ((error_code, error_message), mut acls) =
        (code_and_message(&outcome), outcome.unwrap_or_default());
    acls.retain(|acl| acl.matches(&filter));
    let patterns =
        acls.chunk_by(|a, b| (a.resource, &a.name, a.pattern) == (b.resource, &b.name, b.pattern));
    let resources = patterns.map(|acls| {
        let describe = |Acl { principal, host, operation, permission, .. }| AclDescription {
            principal,
            host,
            operation,
            permission_type: permission,
        };
        DescribeAclsResource {
            resource_type: acls[0].resource,
            resource_name: acls[0].name.clone(),
            pattern_type: acls[0].pattern,
            acls: acls.iter().cloned().map(describe).collect(),
        }
    });
    DescribeAclsResponse {
        throttle_time_ms: 0,
        error_code,
        error_message,
        resources: resources.collect(),
    }
}

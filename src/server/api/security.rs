//! Requests about users, ACLs and quotas. The controller decides changes, and any core describes.

use std::collections::BTreeSet;

use super::admin::{decide, spoil};
use super::{Answer, Call};
use crate::metadata::controller;
use crate::protocol::ErrorCode;
use crate::protocol::alter_client_quotas::AlterClientQuotasRequest;
use crate::protocol::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest as AlterUsers, AlterUserScramCredentialsResult,
};
use crate::protocol::create_acls::CreateAclsRequest;
use crate::protocol::delete_acls::DeleteAclsRequest;
use crate::protocol::describe_acls::DescribeAclsRequest;
use crate::protocol::describe_client_quotas::DescribeClientQuotasRequest;
use crate::protocol::describe_user_scram_credentials::DescribeUserScramCredentialsRequest as DescribeUsers;
use crate::protocol::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use crate::protocol::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};

/// The first login is over before any request is routed, so this begins its renewal.
pub async fn handshake(call: Call, request: SaslHandshakeRequest) -> Answer<SaslHandshakeRequest> {
    let mechanism = call.client.session.mechanism().filter(|_| call.version() > 0);
    let error_code = match mechanism {
        None => ErrorCode::ILLEGAL_SASL_STATE,
        Some(own) if request.mechanism != own.name() => ErrorCode::UNSUPPORTED_SASL_MECHANISM,
        Some(_) => {
            call.client.session.begin_renewal();
            ErrorCode::NONE
        }
    };
    Ok(SaslHandshakeResponse {
        error_code,
        mechanisms: mechanism.iter().map(|it| it.name().into()).collect(),
    })
}

pub async fn authenticate(
    call: Call,
    request: SaslAuthenticateRequest,
) -> Answer<SaslAuthenticateRequest> {
    Ok(match call.client.session.renew(&call.client, &request.auth_bytes).await {
        Some(Ok((token, session_lifetime_ms))) => SaslAuthenticateResponse {
            auth_bytes: token.into(),
            session_lifetime_ms,
            ..Default::default()
        },
        Some(Err(reason)) => login_refusal(reason),
        None => SaslAuthenticateResponse {
            error_code: ErrorCode::ILLEGAL_SASL_STATE,
            error_message: Some(
                "No SaslHandshake came first, or the listener asks for no login.".into(),
            ),
            ..Default::default()
        },
    })
}

pub fn login_refusal(reason: &str) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse {
        error_code: ErrorCode::SASL_AUTHENTICATION_FAILED,
        error_message: Some(format!("Authentication failed: {reason}").into()),
        ..Default::default()
    }
}

pub async fn describe_acls(
    call: Call,
    request: DescribeAclsRequest,
) -> Answer<DescribeAclsRequest> {
    Ok(call
        .shard()
        .controller()
        .run_locally(|image, context| controller::describe_acls(image, context, request)))
}

pub async fn create_acls(call: Call, request: CreateAclsRequest) -> Answer<CreateAclsRequest> {
    decide(&call, request, |response, error| {
        response
            .results
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}

pub async fn delete_acls(call: Call, request: DeleteAclsRequest) -> Answer<DeleteAclsRequest> {
    decide(&call, request, |response, error| {
        for result in &mut response.filter_results {
            result.matching_acls.clear();
            spoil(&mut result.error_code, &mut result.error_message, error);
        }
    })
    .await
}

pub async fn describe_quotas(
    call: Call,
    request: DescribeClientQuotasRequest,
) -> Answer<DescribeClientQuotasRequest> {
    Ok(controller::describe_quotas(&call.shard().image(), &request))
}

pub async fn alter_quotas(
    call: Call,
    request: AlterClientQuotasRequest,
) -> Answer<AlterClientQuotasRequest> {
    decide(&call, request, |response, error| {
        response
            .entries
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}

pub async fn describe_users(call: Call, request: DescribeUsers) -> Answer<DescribeUsers> {
    Ok(controller::describe_users(&call.shard().image(), &request))
}

/// A user of `sasl.users.file` is refused, since no change to the cluster's would affect its logins.
pub async fn alter_users(call: Call, mut request: AlterUsers) -> Answer<AlterUsers> {
    let in_file = |name: &str| call.client.endpoint.users.contains(name);
    let mut refused = BTreeSet::new();
    refused.extend(request.deletions.extract_if(.., |it| in_file(&it.name)).map(|it| it.name));
    refused.extend(request.upsertions.extract_if(.., |it| in_file(&it.name)).map(|it| it.name));
    let mut response = decide(&call, request, |response, error| {
        response
            .results
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await?;
    let message = "this user is in sasl.users.file; change it there, on each node, and restart";
    response.results.extend(refused.into_iter().map(|user| AlterUserScramCredentialsResult {
        user,
        error_code: ErrorCode::INVALID_REQUEST,
        error_message: Some(message.into()),
    }));
    Ok(response)
}

//! Requests about topics and their settings. The controller decides them; this only carries them there.

use super::{Answer, Call};
use crate::metadata::controller;
use crate::protocol::alter_configs::AlterConfigsRequest;
use crate::protocol::create_partitions::CreatePartitionsRequest;
use crate::protocol::create_topics::CreateTopicsRequest;
use crate::protocol::delete_topics::DeleteTopicsRequest;
use crate::protocol::describe_configs::DescribeConfigsRequest;
use crate::protocol::incremental_alter_configs::IncrementalAlterConfigsRequest;
use crate::protocol::list_config_resources::ListConfigResourcesRequest;
use crate::protocol::{ApiError, ErrorCode, Request, Str};
use crate::shard::Question;

/// Has the controller decide. If its records are not committed, `fail` spoils the answer.
pub(super) async fn decide<R: Request + Question<Answer = R::Response>>(
    call: &Call,
    request: R,
    fail: impl FnOnce(&mut R::Response, &ApiError),
) -> Answer<R> {
    let (mut response, committed) = call.shard().ask(request, call.version()).await;
    if let Err(error) = committed {
        fail(&mut response, &error);
    }
    Ok(response)
}

/// Turns a success that could not be stored into its error.
pub(super) fn spoil(code: &mut ErrorCode, message: &mut Option<Str>, error: &ApiError) {
    if code.is_ok() {
        (*code, *message) = (error.code, Some(error.message.as_str().into()));
    }
}

pub async fn create_topics(
    call: Call,
    request: CreateTopicsRequest,
) -> Answer<CreateTopicsRequest> {
    decide(&call, request, |response, error| {
        response
            .topics
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}

pub async fn delete_topics(
    call: Call,
    request: DeleteTopicsRequest,
) -> Answer<DeleteTopicsRequest> {
    decide(&call, request, |response, error| {
        response
            .responses
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}

pub async fn create_partitions(
    call: Call,
    request: CreatePartitionsRequest,
) -> Answer<CreatePartitionsRequest> {
    decide(&call, request, |response, error| {
        response
            .results
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}

pub async fn alter_configs(
    call: Call,
    request: AlterConfigsRequest,
) -> Answer<AlterConfigsRequest> {
    decide(&call, request, |response, error| {
        response
            .responses
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}

pub async fn incremental_alter_configs(
    call: Call,
    request: IncrementalAlterConfigsRequest,
) -> Answer<IncrementalAlterConfigsRequest> {
    decide(&call, request, |response, error| {
        response
            .responses
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await
}

pub async fn describe_configs(
    call: Call,
    request: DescribeConfigsRequest,
) -> Answer<DescribeConfigsRequest> {
    Ok(call
        .shard()
        .with_context(|image, context| controller::describe_configs(image, context, &request)))
}

pub async fn list_config_resources(
    call: Call,
    request: ListConfigResourcesRequest,
) -> Answer<ListConfigResourcesRequest> {
    Ok(controller::list_config_resources(&call.shard().image(), &request, call.version()))
}

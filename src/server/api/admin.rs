//! Requests about topics and their settings. The controller decides them; this only carries them there.

use super::{Answer, Call};
use crate::config::{ACCESS, quote};
use crate::metadata::controller::{self, BROKER, BROKER_LOGGER};
use crate::protocol::alter_configs::{self, AlterConfigsRequest};
use crate::protocol::create_partitions::CreatePartitionsRequest;
use crate::protocol::create_topics::CreateTopicsRequest;
use crate::protocol::delete_topics::DeleteTopicsRequest;
use crate::protocol::describe_configs::DescribeConfigsRequest;
use crate::protocol::incremental_alter_configs::{
    AlterConfigsResource, AlterConfigsResourceResponse, AlterableConfig,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse,
};
use crate::protocol::list_config_resources::ListConfigResourcesRequest;
use crate::protocol::{ApiError, ErrorCode, Request, Str};
use crate::security::Operation;
use crate::server::loggers;
use crate::shard::ControllerRequest;

/// Has the controller decide. If its records are not committed, `fail` spoils the answer.
pub(super) async fn decide<R: Request + ControllerRequest<Answer = R::Response>>(
    call: &Call,
    request: R,
    fail: impl FnOnce(&mut R::Response, &ApiError),
) -> Answer<R> {
    let (mut response, committed) =
        call.shard().controller().forward(request, call.version()).await;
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
    mut request: AlterConfigsRequest,
) -> Answer<AlterConfigsRequest> {
    // It resets what it does not name, so it changes who is let in if any of that has been set.
    let image = call.shard().image();
    let layers = image.effective_settings().layers();
    let resets_access =
        ACCESS.iter().any(|it| layers.cluster.contains(it) || layers.node.contains(it));
    let refused = request.resources.extract_if(.., |it| {
        let sets_access = it.configs.iter().any(|it| ACCESS.contains(&&*it.name));
        it.resource_type == BROKER && (resets_access || sets_access) && !may_change_access(&call)
    });
    let refused = refused.map(|it| alter_configs::AlterConfigsResourceResponse {
        error_code: ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
        error_message: Some(ACCESS_DENIED.into()),
        resource_type: it.resource_type,
        resource_name: it.resource_name,
    });
    let refused: Vec<_> = refused.collect();
    let mut response = decide(&call, request, |response, error| {
        response
            .responses
            .iter_mut()
            .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
    })
    .await?;
    response.responses.extend(refused);
    Ok(response)
}

pub async fn incremental_alter_configs(
    call: Call,
    mut request: IncrementalAlterConfigsRequest,
) -> Answer<IncrementalAlterConfigsRequest> {
    let (validate_only, mut answered) = (request.validate_only, Vec::new());
    request.resources.retain(|it| {
        let sets_access = it.configs.iter().any(|it| ACCESS.contains(&&*it.name));
        let outcome = match it.resource_type {
            BROKER_LOGGER => alter_loggers(&call, it, validate_only),
            BROKER if sets_access && !may_change_access(&call) => {
                Err(ApiError::new(ErrorCode::CLUSTER_AUTHORIZATION_FAILED, ACCESS_DENIED))
            }
            _ => return true,
        };
        let (resource_type, resource_name) = (it.resource_type, it.resource_name.clone());
        let mut answer =
            AlterConfigsResourceResponse { resource_type, resource_name, ..Default::default() };
        outcome
            .err()
            .inspect(|error| spoil(&mut answer.error_code, &mut answer.error_message, error));
        answered.push(answer);
        false
    });
    // Log levels must change even while there is no controller.
    let mut response = if request.resources.is_empty() {
        IncrementalAlterConfigsResponse::default()
    } else {
        decide(&call, request, |response, error| {
            response
                .responses
                .iter_mut()
                .for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
        })
        .await?
    };
    response.responses.extend(answered);
    Ok(response)
}

const ACCESS_DENIED: &str =
    "Changing who is let in needs alter on the cluster, as changing ACLs does.";

fn may_change_access(call: &Call) -> bool {
    call.client.may_on_cluster(Operation::Alter)
}

fn alter_loggers(
    call: &Call,
    resource: &AlterConfigsResource,
    validate_only: bool,
) -> Result<(), ApiError> {
    let invalid = |message: String| ApiError::new(ErrorCode::INVALID_REQUEST, message);
    let (node, name) = (call.shard().node_id(), &resource.resource_name);
    if name.parse() != Ok(node) {
        return Err(invalid(format!("this is broker {node}, not {}", quote(name))));
    }
    fn change(config: &AlterableConfig) -> Option<(&str, Option<&str>)> {
        match (config.config_operation, config.value.as_deref()) {
            (0, level @ Some(_)) => Some((&config.name, level)),
            (1, _) => Some((&config.name, None)),
            _ => None,
        }
    }
    let changes: Option<Vec<_>> = resource.configs.iter().map(change).collect();
    loggers::alter(
        &changes.ok_or_else(|| invalid("a log level is set or deleted".into()))?,
        validate_only,
    )
}

pub async fn describe_configs(
    call: Call,
    request: DescribeConfigsRequest,
) -> Answer<DescribeConfigsRequest> {
    Ok(call.shard().controller().run_locally(|image, context| {
        controller::describe_configs(image, context, &loggers::describe, &request)
    }))
}

pub async fn list_config_resources(
    call: Call,
    request: ListConfigResourcesRequest,
) -> Answer<ListConfigResourcesRequest> {
    Ok(controller::list_config_resources(&call.shard().image(), &request, call.version()))
}

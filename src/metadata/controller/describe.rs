//! DescribeConfigs and ListConfigResources, which change nothing.

use std::collections::BTreeSet;

use super::{BROKER, BROKER_LOGGER, Context, GROUP, TOPIC, code_and_message};
use super::{invalid_request, unknown_resource_type, unknown_topic};
use crate::config::{Address, Description, Scope, Source, ValueType, Values, quote};
use crate::metadata::{Broker, Image, check_topic_name};
use crate::protocol::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResourceResult,
    DescribeConfigsResponse, DescribeConfigsResult, DescribeConfigsSynonym,
};
use crate::protocol::list_config_resources::{
    ConfigResource, ListConfigResourcesRequest, ListConfigResourcesResponse,
};
use crate::protocol::{ApiError, ErrorCode, Str};

/// It is kept with the broker's directories, and not with its settings.
pub(super) const CORDONED: &str = "cordoned.log.dirs";
/// Kafka's other type of resource. None exists here.
const CLIENT_METRICS: i8 = 16;

/// Repeats are answered, as by Kafka, but only so many: a few bytes of request cost kilobytes.
const REPEATS_MAX: usize = 100;

/// `loggers` gives this broker's log levels, which are no part of the metadata.
pub fn describe_configs(
    image: &Image,
    context: &Context<'_>,
    loggers: &dyn Fn() -> Vec<Description>,
    request: &DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let mut seen = BTreeSet::new();
    let results = request.resources.iter().enumerate().map(|(earlier, resource)| {
        let repeated = !seen.insert((resource.resource_type, &resource.resource_name));
        let outcome = if repeated && earlier - seen.len() >= REPEATS_MAX {
            Err(invalid_request("the request repeats itself too often"))
        } else {
            settings_of(image, context, loggers, resource)
        };
        let (error_code, error_message) = code_and_message(&outcome);
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let configs = (outcome.unwrap_or_default().into_iter())
            .filter(|setting| keys.is_empty() || keys.iter().any(|key| key == setting.name))
            .map(|setting| entry(setting, resource.resource_type == BROKER, request));
        DescribeConfigsResult {
            error_code,
            error_message,
            resource_type: resource.resource_type,
            resource_name: resource.resource_name.clone(),
            configs: configs.collect(),
        }
    });
    DescribeConfigsResponse { throttle_time_ms: 0, results: results.collect() }
}

pub fn list_config_resources(
    image: &Image,
    request: &ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    let mut response = ListConfigResourcesResponse::default();
    let types = &request.resource_types;
    if !types
        .iter()
        .all(|each| [TOPIC, BROKER, BROKER_LOGGER, GROUP, CLIENT_METRICS].contains(each))
    {
        response.error_code = ErrorCode::UNSUPPORTED_VERSION;
        return response;
    }
    // Version 0 lists only client metrics.
    let wanted =
        |resource_type| version > 0 && (types.is_empty() || types.contains(&resource_type));
    for resource_type in [BROKER, BROKER_LOGGER].into_iter().filter(|it| wanted(*it)) {
        let brokers = image.brokers().filter(|it| !it.is_controller_only()).map(|broker| {
            ConfigResource { resource_name: broker.node_id.to_string().into(), resource_type }
        });
        response.config_resources.extend(brokers);
    }
    if wanted(GROUP) {
        let groups = image.group_settings().all().keys();
        response.config_resources.extend(
            groups.map(|name| ConfigResource { resource_name: name.clone(), resource_type: GROUP }),
        );
    }
    if wanted(TOPIC) {
        let topics = (image.topics()).map(|topic| ConfigResource {
            resource_name: topic.name.clone(),
            resource_type: TOPIC,
        });
        response.config_resources.extend(topics);
    }
    response
}

/// The broker with an id, or none for the empty name that stands for all brokers.
pub(super) fn named_broker<'a>(
    image: &'a Image,
    name: &str,
) -> Result<Option<&'a Broker>, ApiError> {
    match name.parse().ok().and_then(|id| image.broker(id)) {
        None if !name.is_empty() => {
            Err(invalid_request(format!("there is no broker {}", quote(name))))
        }
        found => Ok(found),
    }
}

fn cordon(broker: &Broker) -> Description {
    let paths: Vec<_> =
        broker.directories.iter().filter(|it| it.cordoned).map(|it| &*it.path).collect();
    let source = if broker.cordoned || !paths.is_empty() { Source::Node } else { Source::Default };
    let value = Some(if broker.cordoned { "*".to_owned() } else { paths.join(",") });
    let doc = "The data directories that get no new replicas, or * for all.";
    let synonyms = vec![(CORDONED, value.clone(), source)];
    Description { name: CORDONED, value, source, value_type: ValueType::List, doc, synonyms }
}

fn settings_of(
    image: &Image,
    context: &Context<'_>,
    loggers: &dyn Fn() -> Vec<Description>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Description>, ApiError> {
    let name = &resource.resource_name;
    match resource.resource_type {
        TOPIC => {
            check_topic_name(name)?;
            let topic = image.topic(name).ok_or_else(|| unknown_topic(name))?;
            Ok(image.effective_settings().describe_topic(&topic.overrides))
        }
        // The empty name asks for what was set on all brokers while they ran.
        BROKER if name.is_empty() => Ok(image.effective_settings().describe_cluster()),
        BROKER_LOGGER if name.parse() == Ok(context.node_id) => Ok(loggers()),
        BROKER if name.parse() == Ok(context.node_id) => {
            let (own, effective) = (image.broker(context.node_id), image.effective_settings());
            let kafkas = effective.settings().describe_as_kafka(|listener| {
                let (host, port) = own?.address(listener)?;
                Some(Address { host: host.to_string(), port: port as u16 })
            });
            Ok(effective.describe().into_iter().chain(kafkas).chain(own.map(cordon)).collect())
        }
        GROUP if name.is_empty() => Err(invalid_request("name a group")),
        GROUP => {
            Ok(image.group_settings().of(name).describe(image.effective_settings().settings()))
        }
        BROKER | BROKER_LOGGER => {
            Err(invalid_request(format!("this is broker {}, not {}", context.node_id, quote(name))))
        }
        other => Err(unknown_resource_type(other)),
    }
}

fn entry(
    setting: Description,
    is_of_broker: bool,
    request: &DescribeConfigsRequest,
) -> DescribeConfigsResourceResult {
    let synonyms = setting.synonyms.into_iter().filter(|_| request.include_synonyms);
    let synonyms = synonyms.map(|(name, value, source)| DescribeConfigsSynonym {
        name: Str::from_static(name),
        value: value.map(Str::from),
        source: source as i8,
    });
    DescribeConfigsResourceResult {
        name: Str::from_static(setting.name),
        value: setting.value.map(Str::from),
        read_only: is_of_broker
            && setting.name != CORDONED
            && Values::main_name(setting.name).ok().is_none_or(|it| Scope::of(it) == Scope::Start),
        is_default: setting.source == Source::Default,
        config_source: setting.source as i8,
        is_sensitive: setting.value_type == ValueType::Password,
        synonyms: synonyms.collect(),
        config_type: setting.value_type as i8,
        documentation: request.include_documentation.then(|| Str::from_static(setting.doc)),
    }
}

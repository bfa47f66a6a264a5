//! AlterConfigs and IncrementalAlterConfigs.

use std::collections::BTreeSet;

use super::alter_brokers::alter_brokers;
use super::create::INTERNAL_SETTINGS;
use super::{BROKER, Context, Draft, TOPIC, check_request_size, code_and_message, invalid_config};
use super::{GROUP, check_entries, check_understood, check_upgraded};
use super::{count_each, invalid_request, once, unknown_resource_type, unknown_topic};
use crate::config::{ConfigError, GroupOverrides, Overrides, TopicConfig, quote};
use crate::metadata::groups::GroupSettings;
use crate::metadata::image::stored_settings;
use crate::metadata::record::TopicSettingsChanged;
use crate::metadata::{Image, Record, check_topic_name};
use crate::protocol::{
    ApiError, ErrorCode, Str, alter_configs as whole, incremental_alter_configs as incremental,
};
use crate::security::NAME_BYTES_MAX;

pub(super) const SET: i8 = 0;
pub(super) const DELETE: i8 = 1;
const APPEND: i8 = 2;
pub(super) const SUBTRACT: i8 = 3;

/// What either request asks of one resource.
pub(super) struct Alteration<'a> {
    resource_type: i8,
    pub name: &'a Str,
    /// Whether the settings that are not named go back to their defaults.
    pub replace: bool,
    pub edits: Vec<ConfigEdit<'a>>,
}

/// One operation on one setting.
pub(super) struct ConfigEdit<'a> {
    pub operation: i8,
    pub name: &'a str,
    pub value: Option<&'a str>,
}

impl ConfigEdit<'_> {
    /// The value that a setting has afterwards, or `None` if it goes back to its default. `items`
    /// gives those that it has, if it is a list, which has this `separator`.
    pub fn outcome(
        &self,
        separator: &str,
        items: impl FnOnce() -> Result<Vec<String>, ConfigError>,
    ) -> Result<Option<String>, ApiError> {
        let value = self.value.unwrap_or_default();
        match self.operation {
            SET => Ok(Some(value.to_owned())),
            DELETE => Ok(None),
            APPEND | SUBTRACT => {
                let old = items().map_err(invalid_config)?;
                let old = old.iter().map(String::as_str);
                let given = value.split(separator).map(str::trim).filter(|item| !item.is_empty());
                let items: Vec<_> = if self.operation == APPEND {
                    let mut seen = BTreeSet::new();
                    old.chain(given).filter(|item| seen.insert(*item)).collect()
                } else {
                    let unwanted: BTreeSet<_> = given.collect();
                    old.filter(|item| !unwanted.contains(item)).collect()
                };
                Ok(Some(items.join(separator)))
            }
            other => Err(invalid_request(format!("there is no operation {other} on a setting"))),
        }
    }
}

pub fn alter_configs(
    image: &Image,
    context: &Context<'_>,
    request: &whole::AlterConfigsRequest,
) -> (Vec<Record>, whole::AlterConfigsResponse) {
    let alterations = request.resources.iter().map(|resource| Alteration {
        resource_type: resource.resource_type,
        name: &resource.resource_name,
        replace: true,
        edits: (resource.configs.iter())
            .map(|each| ConfigEdit {
                operation: SET,
                name: &each.name,
                value: each.value.as_deref(),
            })
            .collect(),
    });
    let (records, responses) = alter_all(image, context, alterations, request.validate_only);
    (records, whole::AlterConfigsResponse { throttle_time_ms: 0, responses })
}

pub fn incremental_alter_configs(
    image: &Image,
    context: &Context<'_>,
    request: &incremental::IncrementalAlterConfigsRequest,
) -> (Vec<Record>, incremental::IncrementalAlterConfigsResponse) {
    let alterations = request.resources.iter().map(|resource| Alteration {
        resource_type: resource.resource_type,
        name: &resource.resource_name,
        replace: false,
        edits: (resource.configs.iter())
            .map(|each| ConfigEdit {
                operation: each.config_operation,
                name: &each.name,
                value: each.value.as_deref(),
            })
            .collect(),
    });
    let (records, responses) = alter_all(image, context, alterations, request.validate_only);
    let responses = responses.into_iter().map(|each| incremental::AlterConfigsResourceResponse {
        error_code: each.error_code,
        error_message: each.error_message,
        resource_type: each.resource_type,
        resource_name: each.resource_name,
    });
    let responses = responses.collect();
    (records, incremental::IncrementalAlterConfigsResponse { throttle_time_ms: 0, responses })
}

fn alter_all<'a>(
    image: &Image,
    context: &Context<'_>,
    alterations: impl Iterator<Item = Alteration<'a>>,
    validate_only: bool,
) -> (Vec<Record>, Vec<whole::AlterConfigsResourceResponse>) {
    let alterations: Vec<_> = alterations.collect();
    let counts = count_each(alterations.iter().map(|each| (each.resource_type, each.name)));
    // Each resource is judged with the earlier ones in place.
    let mut altered = Draft::new(image);
    let responses = alterations.iter().map(|alteration| {
        let &Alteration { resource_type, name, .. } = alteration;
        let outcome = check_request_size(alterations.len())
            .and(once(counts[&(resource_type, name)]))
            .and_then(|()| alter(&altered.image, alteration));
        let (error_code, error_message) = code_and_message(&outcome);
        outcome.into_iter().flatten().for_each(|record| altered.add(record));
        let resource_name = name.clone();
        whole::AlterConfigsResourceResponse {
            error_code,
            error_message,
            resource_type,
            resource_name,
        }
    });
    let responses = responses.collect();
    let mut draft = Draft::new(image);
    draft.reconfigure(context, altered.records);
    (draft.finish(validate_only), responses)
}

/// The records for one resource, if anything changes.
fn alter(image: &Image, alteration: &Alteration<'_>) -> Result<Vec<Record>, ApiError> {
    let edits = &alteration.edits;
    if count_each(edits.iter().map(|edit| edit.name)).len() < edits.len() {
        return Err(invalid_request("a setting is named more than once"));
    }
    if let Some(edit) = edits.iter().find(|edit| edit.value.is_none() && edit.operation != DELETE) {
        return Err(invalid_request(format!("{} has no value", quote(edit.name))));
    }
    match alteration.resource_type {
        TOPIC => alter_topic(image, alteration),
        BROKER => alter_brokers(image, alteration),
        GROUP => alter_group(image, alteration).map(Vec::from_iter),
        other => Err(unknown_resource_type(other)),
    }
}

fn alter_topic(image: &Image, alteration: &Alteration<'_>) -> Result<Vec<Record>, ApiError> {
    let name = alteration.name;
    // As in Kafka, a bad name is reported before a bad value, but after a bad edit of a list.
    let edits_list = |edit: &ConfigEdit<'_>| matches!(edit.operation, APPEND | SUBTRACT);
    if !name.is_empty() && !alteration.edits.iter().any(edits_list) {
        check_topic_name(name)?;
    }
    // As in Kafka, a bad setting is reported before a missing topic.
    let topic = image.topic(name);
    let kept = topic.filter(|_| !alteration.replace).map(|topic| topic.overrides.clone());
    let mut overrides = kept.unwrap_or_default();
    alteration.edits.iter().try_for_each(|edit| apply(&mut overrides, image.defaults(), edit))?;
    if name.is_empty() {
        return Err(invalid_request("name a topic: the defaults are settings of the broker"));
    }
    check_topic_name(name)?;
    let config = TopicConfig::resolve(image.defaults(), &overrides);
    config.check().map_err(invalid_config)?;
    let topic = topic.ok_or_else(|| unknown_topic(name))?;
    check_understood(image, &overrides)?;
    for (key, value) in INTERNAL_SETTINGS {
        if topic.internal && !overrides.iter().any(|kept| (kept.0, &*kept.1) == (key, value)) {
            let message = format!("{name} is internal: it must keep {key}={value}");
            return Err(ApiError::new(ErrorCode::INVALID_CONFIG, message));
        }
    }
    let emptied = super::remote::reconfigure(image, Some(topic), &config)?;
    let changed =
        TopicSettingsChanged { topic_id: topic.id, settings: stored_settings(&overrides) };
    Ok(emptied
        .into_iter()
        .chain((overrides != topic.overrides).then_some(Record::TopicSettingsChanged(changed)))
        .collect())
}

fn alter_group(image: &Image, alteration: &Alteration<'_>) -> Result<Option<Record>, ApiError> {
    let (name, groups) = (alteration.name, image.group_settings());
    if !(1..=NAME_BYTES_MAX).contains(&name.len()) {
        return Err(invalid_request(
            "name a group, in 1 to 1024 bytes: the defaults are settings of the broker",
        ));
    }
    let (old, none) = (groups.of(name), GroupOverrides::default());
    let mut new = if alteration.replace { none } else { old };
    for edit in &alteration.edits {
        if !matches!(edit.operation, SET | DELETE) {
            return Err(ApiError::new(
                ErrorCode::INVALID_CONFIG,
                "no setting of a group is a list",
            ));
        }
        new.set(edit.name, edit.value.filter(|_| edit.operation == SET)).map_err(invalid_config)?;
    }
    if new == old {
        return Ok(None);
    } else if old == none {
        check_upgraded(image, "a group's settings")?;
        check_entries(groups.all().len(), "groups with settings")?;
    }
    new.check(image.effective_settings().settings()).map_err(invalid_config)?;
    Ok(Some(GroupSettings::record(name, new)))
}

fn apply(
    overrides: &mut Overrides,
    defaults: &Overrides,
    edit: &ConfigEdit<'_>,
) -> Result<(), ApiError> {
    match edit.outcome(",", || overrides.items(defaults, edit.name))? {
        Some(value) => overrides.set(edit.name, &value).map_err(invalid_config)?,
        None => overrides.remove(edit.name),
    }
    Ok(())
}

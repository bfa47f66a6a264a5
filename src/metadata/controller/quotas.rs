//! AlterClientQuotas and DescribeClientQuotas.

use super::{Context, Draft, check_entries, code_and_message, distinct, invalid_request};
use crate::config::quote;
use crate::metadata::{Image, Record};
use crate::protocol::alter_client_quotas::{
    self, AlterClientQuotasRequest, AlterClientQuotasResponse, EntryResult,
};
use crate::protocol::describe_client_quotas::{
    ComponentData, DescribeClientQuotasRequest, DescribeClientQuotasResponse, EntityData,
    EntryData, ValueData,
};
use crate::protocol::{ApiError, Str};
use crate::security::quota::{CLIENT_ID, Entity, KEYS, UNITS, USER};
use crate::security::{NAME_BYTES_MAX, Quota};

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

pub fn alter_quotas(
    image: &Image,
    _: &Context<'_>,
    request: &AlterClientQuotasRequest,
) -> (Vec<Record>, AlterClientQuotasResponse) {
    let mut draft = Draft::new(image);
    let entries = request.entries.iter().map(|entry| {
        let (error_code, error_message) = code_and_message(&alter(&mut draft, entry));
        EntryResult { error_code, error_message, entity: entry.entity.clone() }
    });
    let response = AlterClientQuotasResponse { throttle_time_ms: 0, entries: entries.collect() };
    (draft.finish(request.validate_only), response)
}

fn entity(parts: &[EntityData]) -> Result<Entity, ApiError> {
    let mut entity = Entity::default();
    for EntityData { entity_type, entity_name } in parts {
        let place = match &**entity_type {
            USER => &mut entity.0,
            CLIENT_ID => &mut entity.1,
            other => {
                return Err(invalid_request(format!(
                    "quotas are for a user or a client-id, not {}",
                    quote(other)
                )));
            }
        };
        let is_fit =
            entity_name.as_ref().is_none_or(|name| (1..=NAME_BYTES_MAX).contains(&name.len()));
        if place.replace(entity_name.clone().unwrap_or_default()).is_some() || !is_fit {
            return Err(invalid_request(format!("give one {entity_type}, of 1 to 1024 bytes")));
        }
    }
    if parts.is_empty() {
        Err(invalid_request("name a user, a client-id or both"))
    } else {
        Ok(entity)
    }
}

fn alter(draft: &mut Draft, entry: &alter_client_quotas::EntryData) -> Result<(), ApiError> {
    let (entity, quotas) = (entity(&entry.entity)?, &draft.image.policy().quotas);
    let (old, mut rates) = (quotas.rates(&entity), quotas.rates(&entity));
    for (operation, unique) in distinct(&entry.ops, |it| &it.key) {
        unique?;
        let index = KEYS.iter().position(|key| operation.key == *key).ok_or_else(|| {
            invalid_request(format!(
                "{} is not supported; the quotas are {}",
                quote(&operation.key),
                KEYS.join(", ")
            ))
        })?;
        rates[index] = match operation.value {
            _ if operation.remove => 0,
            share if UNITS[index] > 1.0 && share > 0.0 && share.is_finite() => {
                ((share * UNITS[index]).round() as u64).max(1)
            }
            rate if (1.0..=i64::MAX as f64).contains(&rate) && rate.fract() == 0.0 => rate as u64,
            _ => {
                return Err(invalid_request(format!(
                    "{} must be a {}number above 0",
                    KEYS[index],
                    if UNITS[index] > 1.0 { "" } else { "whole " }
                )));
            }
        };
    }
    if rates == old {
        return Ok(());
    }
    if old == [0; 3] {
        check_entries(quotas.count(), "quotas")?;
    }
    draft.push(Record::QuotaChanged(Quota::new(entity, rates)))
}

fn check_filter(components: &[ComponentData]) -> Result<(), ApiError> {
    distinct(components, |it| &it.entity_type).try_for_each(|(component, unique)| {
        match (component.match_type, &component.name) {
            (MATCH_NAME, Some(_)) | (MATCH_DEFAULT | MATCH_ANY, _) => unique,
            _ => Err(invalid_request("a filter matches a name, the default, or any")),
        }
    })
}

pub fn describe_quotas(
    image: &Image,
    request: &DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let outcome = check_filter(&request.components);
    let (error_code, error_message) = code_and_message(&outcome);
    let is_wanted = |EntryData { entity, .. }: &EntryData| {
        let is_met = |wanted: &ComponentData| {
            let part = entity.iter().find(|part| part.entity_type == wanted.entity_type);
            part.is_some_and(|part| match wanted.match_type {
                MATCH_NAME => part.entity_name == wanted.name,
                MATCH_DEFAULT => part.entity_name.is_none(),
                _ => true,
            })
        };
        request.components.iter().all(is_met)
            && !(request.strict && entity.len() > request.components.len())
    };
    let entries =
        outcome.ok().map(|()| image.policy().quotas.all().map(entry).filter(is_wanted).collect());
    DescribeClientQuotasResponse { throttle_time_ms: 0, error_code, error_message, entries }
}

fn entry(quota: Quota) -> EntryData {
    let (rates, Quota { user, client_id, .. }) = (quota.rates(), quota);
    let parts = [(USER, user), (CLIENT_ID, client_id)].into_iter().filter_map(|(kind, name)| {
        let entity_name = Some(name?).filter(|name| !name.is_empty());
        Some(EntityData { entity_type: Str::from_static(kind), entity_name })
    });
    let values = (0..KEYS.len()).filter(|index| rates[*index] > 0).map(|index| ValueData {
        key: Str::from_static(KEYS[index]),
        value: rates[index] as f64 / UNITS[index],
    });
    EntryData { entity: parts.collect(), values: values.collect() }
}

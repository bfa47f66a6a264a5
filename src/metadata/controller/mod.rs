//! Decides the requests of clients and brokers. Each function takes an image and a request, and returns the
//! records that carry it out with the reply to send once they are durable.
//!
//! The records fit only the image that they were made from, so decide one request at a time.
//! They are in an order in which every prefix is safe, so they may be stored as several entries.

mod acls;
mod agree;
mod alter;
mod alter_brokers;
mod balance;
mod broker;
mod create;
mod delete;
mod describe;
mod draft;
mod elect;
mod import;
mod members;
mod partition_change;
mod partitions;
mod place;
mod quotas;
mod reassign;
mod rebuild;
mod remote;
mod report;
#[cfg(test)]
mod tests;
mod transfer;
mod users;

use std::collections::BTreeMap;
use std::time::Duration;

pub use acls::{create_acls, delete_acls, describe_acls};
pub use agree::agree_on_settings;
pub use alter::{alter_configs, incremental_alter_configs};
pub use balance::start_moves;
pub use broker::{register, set_states, take_producer_ids, unregister};
pub use create::{auto_create_topics, create_topics, import_topics};
pub use delete::delete_topics;
pub use describe::{describe_configs, list_config_resources};
pub use elect::{UNCLEAN, awaits_log_ends, elect_leaders, prefer_leaders};
pub use members::{adjust_votes, describe_quorum, join};
pub use partitions::create_partitions;
pub use quotas::{alter_quotas, describe_quotas};
pub use reassign::{list_reassignments, reassign, widen_internal_topics};
pub use rebuild::rebuild_quorum;
pub use report::report;
pub use transfer::begin_transfers;
pub use users::{alter_users, describe_users};

use self::draft::Draft;
use super::{Image, Record};
use crate::config::{ConfigError, Overrides, Settings, TopicConfig, quote};
use crate::protocol::balance::Plan;
use crate::protocol::peer::Outcome;
use crate::protocol::{ApiError, ErrorCode, Str, Uuid};
use crate::security::ENTRIES_MAX;

/// The resource types of the config APIs that have settings here.
const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const GROUP: i8 = 32;

/// The most topics that one request may create or alter. It bounds the reply and the time taken.
const TOPICS_PER_REQUEST_MAX: usize = 10_000;

/// What the controller needs to know beside the image.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub node_id: i32,
    /// This node's directories that have failed, of which the image may not know yet.
    pub failed_directories: &'a [Uuid],
    pub quorum: &'a Standing,
    /// The balancer's latest.
    pub plan: &'a Plan,
    pub settings: &'a Settings,
    /// Gives a fresh random id at each call.
    pub new_id: &'a dyn Fn() -> Uuid,
    /// Gives a key for a cluster that has none.
    pub new_key: &'a dyn Fn() -> [u8; 32],
}

/// The metadata log's group, as its leader sees it.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    pub term: u64,
    pub commit: u64,
    pub now_ms: i64,
    /// By member id.
    pub members: BTreeMap<u64, Contact>,
}

/// What the leader of the metadata log has heard from one member.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contact {
    /// The last entry that the member is known to have.
    pub matched: u64,
    pub silence: Duration,
    /// The run that sent its last message, if any has come in this term.
    pub incarnation: Option<u64>,
}

/// The records that finish whatever an earlier controller left half done.
pub fn update_all_partitions(image: &Image, context: &Context<'_>) -> Vec<Record> {
    let mut draft = Draft::new(image);
    draft.update_partitions(context);
    draft.records
}

fn outcome(result: Result<(), ApiError>) -> Outcome {
    let refusal = |error: ApiError| Outcome {
        error_code: error.code,
        error_message: error.message.into(),
        ..Outcome::default()
    };
    result.err().map(refusal).unwrap_or_default()
}

/// The first item with each key, in order, and an error for those whose key came again.
fn distinct<'a, T, K: Ord>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = (&'a T, Result<(), ApiError>)> {
    let mut counts = count_each(items.iter().map(&key));
    items.iter().filter_map(move |item| Some((item, once(counts.remove(&key(item))?))))
}

fn count_each<K: Ord>(keys: impl Iterator<Item = K>) -> BTreeMap<K, usize> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1);
    counts
}

fn once(count: usize) -> Result<(), ApiError> {
    if count > 1 { Err(invalid_request("the request names this more than once")) } else { Ok(()) }
}

fn check_request_size(topics: usize) -> Result<(), ApiError> {
    if topics > TOPICS_PER_REQUEST_MAX {
        let message = format!("send at most {TOPICS_PER_REQUEST_MAX} topics in one request");
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

/// Refuses what a node of the release that wrote format 1 could not apply.
fn check_upgraded(image: &Image, what: &str) -> Result<(), ApiError> {
    match image.shared_settings() {
        None => Err(invalid_request(format!(
            "{what} can be set only once every node has been upgraded"
        ))),
        Some(_) => Ok(()),
    }
}

/// The same for a topic's own settings.
fn check_understood(image: &Image, overrides: &Overrides) -> Result<(), ApiError> {
    let compression = TopicConfig::resolve(&Overrides::default(), overrides).compression;
    compression.map_or(Ok(()), |_| check_upgraded(image, "compression.type"))
}

/// Whether there is room for one more.
fn check_entries(count: usize, what: &str) -> Result<(), ApiError> {
    if count >= ENTRIES_MAX {
        let message =
            format!("the cluster has {ENTRIES_MAX} {what}, which is the most: remove some");
        return Err(ApiError::new(ErrorCode::POLICY_VIOLATION, message));
    }
    Ok(())
}

/// The two fields in which a reply carries an outcome.
fn code_and_message<T>(outcome: &Result<T, ApiError>) -> (ErrorCode, Option<Str>) {
    match outcome {
        Ok(_) => (ErrorCode::NONE, None),
        Err(error) => (error.code, Some(error.message.as_str().into())),
    }
}

fn invalid_request(message: impl Into<String>) -> ApiError {
    ApiError::new(ErrorCode::INVALID_REQUEST, message)
}

fn invalid_config(error: ConfigError) -> ApiError {
    ApiError::new(ErrorCode::INVALID_CONFIG, error.to_string())
}

fn unknown_topic(name: &str) -> ApiError {
    let message = format!("there is no topic {}", quote(name));
    ApiError::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message)
}

fn unknown_resource_type(resource_type: i8) -> ApiError {
    invalid_request(format!(
        "only topics, groups and brokers have settings, not type {resource_type}"
    ))
}
